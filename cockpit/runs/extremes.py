"""Each metric's lowest and highest value in every stretch of steps, so that a long run opens at once."""

from operator import itemgetter

from cockpit.runs.folder import Run
from cockpit.runs.records import Record

STRETCH = 2000


def record_extremes(run: Run, step: int) -> None:
    """Append the extremes of the stretch that ends at `step`, the last in the metrics, if one does."""
    if step % STRETCH:
        return
    records, found = list(run.metrics.read(step - STRETCH + 1)), dict[int, Record]()
    for name in {name for record in records for name in record} - {"step", "time"}:
        finite = [record for record in records if isinstance(record.get(name), int | float)]
        broken = [record for record in records if isinstance(record.get(name), str)]
        ends = [min(finite, key=itemgetter(name)), max(finite, key=itemgetter(name))] if finite else []
        for record in ends + broken[:1]:
            found.setdefault(record["step"], {"step": record["step"]})[name] = record[name]
    run.extremes.append(found[step] for step in sorted(found))


def outline(run: Run) -> list[Record]:
    """Return the metrics of evenly spaced steps, every extreme, and the steps since the last stretch."""
    last = run.metrics.last()
    recent = run.metrics.read(last["step"] // STRETCH * STRETCH) if last else []
    found = {record["step"]: record for record in run.extremes.read()}
    found |= {record["step"]: record for some in (run.metrics.sample(1000), recent) for record in some}
    return [found[step] for step in sorted(found)]
