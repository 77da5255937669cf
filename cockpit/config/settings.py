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
    return read_toml(config_file()).get(name) if config_file().exists() else None


def check_settings_known() -> None:
    """A misspelt webhook would otherwise just stay silent."""
    for name in read_toml(config_file()).keys() - _KNOWN if config_file().exists() else ():
        raise InputError(f"{config_file()}: unknown key {name}.", suggest(name, _KNOWN))


def remember(name: str, value: object) -> None:
    """The rest of the file stays as it was written."""
    import tomlkit  # not for the first frame, which only reads

    if value == setting(name):
        return
    file = config_file()
    config = tomlkit.parse("".join(line for _, line in numbered_lines(file)) if file.exists() else "")
    config[name] = value
    file.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(file.resolve(), config.as_string(), mode=0o600)  # it may hold a webhook's secret
