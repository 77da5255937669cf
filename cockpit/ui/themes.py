"""Themes from files."""

import re
from dataclasses import asdict, dataclass, fields
from pathlib import Path

from textual.dom import DOMNode
from textual.theme import Theme

from cockpit.errors import InputError, suggest
from cockpit.files import read_toml
from cockpit.home import content

DEFAULT_THEME = "dark"
_COLOUR = re.compile("#[0-9a-fA-F]{6}")


@dataclass(frozen=True)
class Palette:
    """A theme's colours. They are checked without pydantic, which would slow the first frame by a quarter."""

    dark: bool
    background: str
    surface: str
    panel: str
    foreground: str
    muted: str
    primary: str
    success: str
    warning: str
    error: str
    charts: list[str]

    def as_theme(self, name: str) -> Theme:
        variables = {
            "foreground-muted": self.muted,
            "text-muted": self.muted,
            "block-cursor-background": self.primary,
            "block-cursor-foreground": self.background,
            "footer-key-foreground": self.primary,
            "scrollbar": self.muted,
            "scrollbar-background": self.surface,
        }
        colours = {key: value for key, value in asdict(self).items() if key not in ("muted", "charts")}
        return Theme(name=name, accent=self.primary, variables=variables, **colours)


def load_palettes() -> tuple[dict[str, Palette], list[InputError]]:
    """Return every theme that can be read, and what is wrong with the others."""
    palettes, problems = {}, []
    for name, file in content("themes").items():
        try:
            palettes[name] = _read_palette(file)
        except InputError as error:
            problems.append(error)
    return palettes, problems


def palette_of(node: DOMNode) -> Palette:
    return node.app.palettes[node.app.theme]  # type: ignore[attr-defined]


def _read_palette(file: Path) -> Palette:
    values, keys = read_toml(file), [field.name for field in fields(Palette)]
    if unknown := [key for key in values if key not in keys]:
        raise InputError(f"{file}: unknown key {unknown[0]}.", suggest(unknown[0], keys))
    if not isinstance(values.get("dark"), bool):
        raise InputError(f"{file}: dark must be true or false.")
    if not (isinstance(values.get("charts"), list) and values["charts"]):
        raise InputError(f"{file}: charts must be a list of colours.")
    for key in keys[1:]:
        for colour in values[key] if key == "charts" else [values.get(key)]:
            if not _COLOUR.fullmatch(str(colour)):
                raise InputError(f'{file}: {key} needs a colour such as "#5fafff".')
    return Palette(**values)
