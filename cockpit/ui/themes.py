"""Themes from files."""

from typing import Annotated

from pydantic import Field
from textual.dom import DOMNode
from textual.theme import Theme

from cockpit.errors import InputError
from cockpit.files import read_toml
from cockpit.home import content
from cockpit.spec.table import Table, validate

DEFAULT_THEME = "dark"
Colour = Annotated[str, Field(pattern=r"^#[0-9a-fA-F]{6}$")]


class Palette(Table):
    dark: bool
    background: Colour
    surface: Colour
    panel: Colour
    foreground: Colour
    muted: Colour
    primary: Colour
    success: Colour
    warning: Colour
    error: Colour
    charts: list[Colour] = Field(min_length=1)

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
        colours = self.model_dump(exclude={"muted", "charts"})
        return Theme(name=name, accent=self.primary, variables=variables, **colours)


def load_palettes() -> tuple[dict[str, Palette], list[InputError]]:
    """Every theme that can be read, and what is wrong with the others."""
    palettes, problems = {}, []
    for name, file in content("themes").items():
        try:
            palettes[name] = validate(Palette, read_toml(file), file)
        except InputError as error:
            problems.append(error)
    return palettes, problems


def palette_of(node: DOMNode) -> Palette:
    return node.app.palettes[node.app.theme]  # type: ignore[attr-defined]
