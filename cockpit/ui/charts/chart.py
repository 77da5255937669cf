"""One bordered chart. Its lines are drawn seldom; the cursor is laid over them, so that it moves at once."""

from collections.abc import Sequence
from dataclasses import dataclass

from rich.cells import set_cell_size
from rich.segment import Segment
from rich.style import Style
from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

from cockpit.text import number, one_line
from cockpit.ui.charts.plot import GUTTER, Curve, axis, plot
from cockpit.ui.charts.view import View
from cockpit.ui.pane import MUTED, styled
from cockpit.ui.themes import Palette


@dataclass(frozen=True)
class Mark:
    step: int
    symbol: str
    caption: str
    tone: str = "warning"
    """A colour of the palette. A muted mark gets no vertical line."""


@dataclass(frozen=True)
class Picture:
    lines: Sequence[Curve]
    view: View
    palette: Palette
    heading: str = ""
    empty: str = ""
    """Says why there are no lines."""
    marks: Sequence[Mark] = ()
    smoothing: float = 0
    log: bool = False
    remark: str = ""


class Chart(Widget):
    def __init__(self) -> None:
        super().__init__()
        self.picture: Picture | None = None
        self._strips: list[Strip] = []
        self._drawn: object = None
        self._titles: tuple[object, ...] = ()
        self._framed: list[Strip] = []
        self._framed_look: object = None
        self._drawn_view, self._gaps = View(), list[float]()

    @property
    def columns(self) -> int:
        return max(self.size.width - GUTTER, 1)

    def show(self, picture: Picture) -> None:
        """The title and the cursor change now, and the lines with `paint`."""
        moved = self.picture is None or self.picture.view.cursor != picture.view.cursor
        self.picture = picture
        self._entitle(picture)
        if moved:
            self.refresh()

    def on_resize(self) -> None:
        self.paint()

    def paint(self) -> bool:
        """Returns whether there was anything to do."""
        picture, (width, height) = self.picture, self.size
        if picture is None or not self.display or not height:
            return False
        view, muted = picture.view, Style(color=picture.palette.muted)
        data = [(line, len(line.series), line.series.values[-1:].tobytes()) for line in picture.lines]
        key = (
            data,
            view.first,
            view.last,
            self.size,
            picture.palette,
            picture.marks,
            picture.smoothing,
            picture.log,
            picture.empty,
        )
        if key == self._drawn:
            return False
        self._drawn, self._drawn_view = key, view
        if picture.lines and self.columns >= 4 and height >= 2:
            self._strips = self._lines(picture, height - (height >= 4))
            self._strips.append(Strip([Segment(" " * GUTTER + axis(view, self.columns), muted)]))
        else:
            self._strips = [
                Strip([Segment("" if picture.lines else f" {one_line(picture.empty, width - 1)}", muted)])
            ]
        self._entitle(picture)
        self.refresh()
        return True

    def render_line(self, y: int) -> Strip:
        strip = self._strips[y] if y < len(self._strips) else Strip([])
        return strip.adjust_cell_length(self.size.width).apply_style(self.rich_style)

    def render_lines(self, crop: Region) -> list[Strip]:
        """Textual would style every line again for each new title, so the framed lines are kept."""
        whole = self.outer_size.region
        look = self._drawn, whole, self.styles.border_top, self.rich_style, self._titles[1:]
        if look != self._framed_look:
            self._framed, self._framed_look = super().render_lines(whole), look
        elif crop.y == 0:
            self._framed[:1] = super().render_lines(Region(0, 0, whole.width, 1))
        strips, cursor = self._framed[crop.y : crop.bottom], self._cursor_region()
        if self.picture and cursor:
            palette = self.picture.palette
            style = Style() if self.app.no_color else Style(color=palette.foreground, bgcolor=palette.panel)
            strips = [
                _overlaid(strip, cursor.x, "│", style, lights_up=True) if y in cursor.line_range else strip
                for y, strip in enumerate(strips, crop.y)
            ]
        return [strip.crop(crop.x, crop.right) for strip in strips]

    def _cursor_region(self) -> Region | None:
        """Within the frame."""
        if not self.picture or self.picture.view.cursor is None or len(self._strips) < 2:
            return None
        column = self._drawn_view.column_of(self.picture.view.cursor, columns := self.columns)
        return Region(1 + GUTTER + column, 1, 1, len(self._strips) - 1) if 0 <= column < columns else None

    def _lines(self, picture: Picture, height: int) -> list[Strip]:
        view, palette = picture.view, picture.palette
        drawing = plot(picture.lines, view, (self.columns, height), palette, picture.smoothing, picture.log)
        self._gaps = drawing.gaps
        strips = []
        for y, row in enumerate(drawing.rows):
            label = set_cell_size(drawing.levels.get(y, "").rjust(GUTTER - 1), GUTTER)
            strips.append(Strip([Segment(label, Style(color=palette.muted)), *row.render(self.app.console)]))
        marks = [*picture.marks, *(Mark(int(step), "✗", "", "error") for step in drawing.gaps)]
        shown = {view.column_of(m.step, self.columns): m for m in marks if view.first <= m.step <= view.last}
        for column, mark in shown.items():
            style = Style(color=getattr(palette, mark.tone))
            for y in range(len(strips)) if mark.tone != "muted" else [len(strips) - 1]:
                is_symbol = y == len(strips) - 1
                strips[y] = _overlaid(
                    strips[y], GUTTER + column, mark.symbol if is_symbol else "┊", style, covers=is_symbol
                )
        return strips

    def _entitle(self, picture: Picture) -> None:
        cursor, values = picture.view.cursor, []
        for line in picture.lines:
            value = number(line.series.latest)
            if cursor is not None:
                point = line.series.at(cursor)
                value = (
                    "-" if not point else f"{point[1]:.6g}" + (f" @{point[0]}" if point[0] != cursor else "")
                )
            values.append(value)
        # Names give way to values.
        names = [
            one_line(name, 60) for name in (picture.heading or "", *(line.label for line in picture.lines))
        ]
        room = (self.outer_size.width or 200) - 6 - sum(len(value) + 3 for value in values) - 4 * picture.log
        while sum(map(len, names)) + 2 * bool(names[0]) > room and len(longest := max(names, key=len)) > 2:
            names[names.index(longest)] = f"…{longest[2:]}"
        legend = [
            (f"{n} {v}  ", line.colour) for n, v, line in zip(names[1:], values, picture.lines, strict=True)
        ]
        heading = (f"{names[0]}  ", MUTED) if picture.heading else ""
        title = styled(heading, *legend, ("log" * picture.log, MUTED)).rstrip()
        broken = (
            styled((f"✗ not finite at step {max(self._gaps):.0f}", "$error"))
            if self._gaps and picture.lines
            else None
        )
        subtitle = broken or styled((picture.remark, MUTED))
        if (titles := (title, subtitle, picture.palette)) != self._titles:  # setting either redraws the chart
            self._titles, self.border_title, self.border_subtitle = titles, title, subtitle


def _overlaid(
    strip: Strip, x: int, character: str, style: Style, covers: bool = False, lights_up: bool = False
) -> Strip:
    """Unless it `covers`, the character only fills an empty cell."""
    if x >= strip.cell_length:
        return strip
    left, cell, *right = strip.divide([x, x + 1, strip.cell_length])
    is_empty = not cell.text.strip()
    if not (covers or is_empty or lights_up):
        return strip
    own = Segment(character if covers or is_empty else cell.text, style)
    return Strip([*left, own, *(right[0] if right else ())], strip.cell_length)
