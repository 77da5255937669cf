"""Where runs live, and where jobs, presets and themes are looked up."""

import os
import stat
from contextlib import suppress
from pathlib import Path

from platformdirs import user_data_path

_PACKAGE = Path(__file__).parent
# A wheel carries the content inside the package; a checkout keeps it at the top.
SHIPPED = _PACKAGE / "shipped" if (_PACKAGE / "shipped").is_dir() else _PACKAGE.parent


def home() -> Path:
    """Return the home folder, made private to the user since it holds their rows, answers and logs.

    One that has been set up for sharing, with the setgid or the sticky bit, keeps its mode.
    """
    chosen = os.environ.get("COCKPIT_HOME")
    folder = Path(chosen).expanduser().absolute() if chosen else user_data_path("training-cockpit")
    with suppress(OSError):  # Whatever writes there reports that it cannot.
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        mode = folder.stat().st_mode
        if mode & 0o077 and not mode & (stat.S_ISGID | stat.S_ISVTX):
            folder.chmod(mode & 0o700)
    return folder


def content(folder: str, pattern: str = "*.toml") -> dict[str, Path]:
    """Return the shipped files and the user's own, by name. The user's win."""
    return {path.stem: path for root in (SHIPPED, home()) for path in sorted((root / folder).glob(pattern))}
