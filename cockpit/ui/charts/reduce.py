"""Any number of points as the few that a chart has room for."""

from itertools import pairwise

import numpy as np

from cockpit.runs.series import Numbers


def envelope(steps: Numbers, values: Numbers, columns: int) -> tuple[Numbers, Numbers]:
    """The lowest and highest point of each column, so that every spike stays."""
    if len(steps) <= 2 * columns:
        return steps, values
    bounds = pairwise([*_starts(steps, columns).tolist(), len(steps)])
    kept = sorted({a + int(i) for a, b in bounds for i in (values[a:b].argmin(), values[a:b].argmax())})
    return steps[kept], values[kept]


def smoothed(steps: Numbers, values: Numbers, columns: int, share: float) -> tuple[Numbers, Numbers]:
    """A centred moving average over `share` of the points. Centred, it does not lag behind them."""
    starts = _starts(steps, columns) if len(steps) > columns else np.arange(len(steps))
    counts = np.diff(starts, append=len(steps))
    window = np.ones(min(max(round(len(starts) * share / 2), 1) * 2 + 1, (len(starts) - 1) // 2 * 2 + 1))
    sums = np.convolve(np.add.reduceat(values / len(values), starts), window, "same")
    return np.add.reduceat(steps, starts) / counts, sums / np.convolve(counts, window, "same") * len(values)


def _starts(steps: Numbers, columns: int) -> "np.ndarray[tuple[int], np.dtype[np.intp]]":
    return np.unique(steps.searchsorted(np.linspace(steps[0], steps[-1], columns, endpoint=False)))
