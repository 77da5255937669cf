"""Drawing lines with plotext. Its figure is global, so this runs on the app's thread only."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

import numpy as np
from rich.text import Text
from textual.color import Color

from cockpit.runs.series import Numbers, Series
from cockpit.text import number
from cockpit.ui.charts.view import View
from cockpit.ui.themes import Palette

GUTTER = 8
_FEWEST_TO_SMOOTH = 12
_Points = tuple[Numbers, Numbers, str]
_Stroke = tuple[tuple[float, ...], tuple[float, ...], str]


@dataclass(frozen=True)
class Curve:
    label: str
    series: Series
    colour: str


@dataclass(frozen=True)
class Drawing:
    rows: Sequence[Text]
    levels: dict[int, str]
    """Some rows have a label on the vertical axis, given here by row."""
    gaps: list[float]
    """The values at these steps are not finite."""


def plot(
    lines: Sequence[Curve],
    view: View,
    size: tuple[int, int],
    palette: Palette,
    smoothing: float = 0,
    log: bool = False,
) -> Drawing:
    width, height = size
    raw: list[_Points] = []
    smooth: list[_Points] = []
    gaps: list[float] = []
    for line in lines:
        steps, values = line.series.between(view.first, view.last)
        if not (finite := np.isfinite(values)).all():
            gaps += envelope(steps[~finite], steps[~finite], width)[0].tolist()
        if not (drawable := finite & (values > 0) if log else finite).all():
            steps, values = steps[drawable], values[drawable]
        values, colour = np.log10(values) if log else values, line.colour
        if smoothing and len(steps) >= _FEWEST_TO_SMOOTH:
            smooth.append((*smoothed(steps, values, width, smoothing), colour))
            colour = Color.parse(colour).blend(Color.parse(palette.background), 0.55).hex
        if len(steps):
            raw.append((*envelope(steps, values, width), colour))
    low, high = (float(pick((pick(values) for _, values, _ in raw), default=0)) for pick in (min, max))

    # plotext aborts the process on NaN and on far-off points, so it only ever sees 0 to 1.
    def shares(values: Numbers, least: float, most: float, dots: int) -> tuple[float, ...]:
        half_range = most / 2 - least / 2
        if not half_range:
            found = np.full(len(values), 0.5)
        else:
            found = np.nan_to_num((values / 2 - least / 2) / half_range)
        return tuple(((found.clip(0, 1) * (dots - 1)).round() / (dots - 1)).tolist())

    strokes = tuple(
        (shares(steps, view.first, view.last, 2 * width), shares(values, low, high, 4 * height), colour)
        for steps, values, colour in raw + smooth
    )
    middle = [(height - 1) // 2] if height >= 5 else []
    rows = sorted({0, height - 1, *middle}) if high > low else [height // 2]
    levels = {row: high * (1 - (down := row / max(height - 1, 1))) + low * down for row in rows if raw}
    half_range = high / 2 - low / 2
    labels = {row: number(10**level) if log else _label(level, half_range) for row, level in levels.items()}
    return Drawing(_draw(strokes, size, palette.background), labels, gaps)


def axis(view: View, width: int) -> str:
    """Return the horizontal axis: round step numbers, each under its column."""
    span = max(view.last - view.first, 1)
    most = max(width // (len(str(view.last)) + 6), 1)
    magnitude = 10 ** max(math.floor(math.log10(span / most)), 0)
    gap = next(magnitude * n for n in (1, 2, 5, 10) if span / (magnitude * n) <= most)
    text = ""
    for step in sorted({view.first, *range(-(-view.first // gap) * gap, view.last + 1, gap)}):
        column = min(max(view.column_of(step, width) - len(str(step)) // 2, 0), width - len(str(step)))
        if not text or column > len(text):
            text = text.ljust(column) + str(step)
    return text


@lru_cache(maxsize=32)  # in a long run, most new steps move no dot
def _draw(strokes: tuple[_Stroke, ...], size: tuple[int, int], background: str) -> Sequence[Text]:
    import plotext  # slow to import, and the first frame has no chart

    figure = plotext.figure
    plotext.terminal.limit(False, False)
    figure.clear()
    figure.plot_size(*size)
    figure.theme("colorless")
    figure.axes(False)
    for xs, ys, colour in strokes:
        pixel = plotext.pixel(Color.parse(colour).rgb, Color.parse(background).rgb)
        figure.draw(figure.signal(list(xs), list(ys), marker=plotext.marker("braille", pixel)).lines())
    for name in "xy":
        figure.ruler(name).lim(0, 1).ticks([], [])
    return list(Text.from_ansi(figure.build().string().rstrip("\n")).split("\n", allow_blank=True))


def _label(level: float, half_range: float) -> str:
    """Format a level with as many digits as it takes to tell the levels apart."""
    if not 1e-3 < half_range < 500 or abs(level) >= 1e3:
        return number(level)
    return f"{level:z.{max(1 - math.floor(math.log10(half_range)), 0)}f}"


def envelope(steps: Numbers, values: Numbers, columns: int) -> tuple[Numbers, Numbers]:
    """Return the lowest and highest point of each column, so that every spike stays."""
    if len(steps) <= 2 * columns:
        return steps, values
    bounds = pairwise([*_starts(steps, columns).tolist(), len(steps)])
    kept = sorted({a + int(i) for a, b in bounds for i in (values[a:b].argmin(), values[a:b].argmax())})
    return steps[kept], values[kept]


def smoothed(steps: Numbers, values: Numbers, columns: int, share: float) -> tuple[Numbers, Numbers]:
    """Return a moving average over `share` of the points. It is centred, so that it does not lag."""
    starts = _starts(steps, columns) if len(steps) > columns else np.arange(len(steps))
    counts = np.diff(starts, append=len(steps))
    window = np.ones(min(max(round(len(starts) * share / 2), 1) * 2 + 1, (len(starts) - 1) // 2 * 2 + 1))
    sums = np.convolve(np.add.reduceat(values / len(values), starts), window, "same")
    return np.add.reduceat(steps, starts) / counts, sums / np.convolve(counts, window, "same") * len(values)


def _starts(steps: Numbers, columns: int) -> "np.ndarray[tuple[int], np.dtype[np.intp]]":
    return np.unique(steps.searchsorted(np.linspace(steps[0], steps[-1], columns, endpoint=False)))
