"""The user's config.toml, under COCKPIT_HOME."""

from pathlib import Path
from typing import Any

from cockpit.errors import InputError, suggest
from cockpit.files import numbered_lines, read_toml, write_atomically
from cockpit.home import home

_KNOWN = ("theme", "layouts", "keys", "webhook")


def config_file() -> Path:
    return home() / "config.toml"


def setting(name: str) -> Any:
    return _settings().get(name)


def check_settings_known() -> None:
    """Raise for an unknown key, since a misspelt webhook would otherwise just stay silent."""
    for name in _settings():
        if name not in _KNOWN:
            raise InputError(f"{config_file()}: unknown key {name}.", suggest(name, _KNOWN))


def remember(name: str, value: object) -> None:
    """Save one setting, and leave the rest of the file as it was written."""
    import tomlkit  # The first frame only reads, so it need not wait for this import.

    if value == setting(name):
        return
    file = config_file()
    config = tomlkit.parse("".join(line for _, line in numbered_lines(file)) if file.exists() else "")
    config[name] = value
    file.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(file.resolve(), config.as_string(), mode=0o600)  # It may hold a webhook's secret.


def _settings() -> dict[str, Any]:
    return read_toml(config_file()) if config_file().exists() else {}
