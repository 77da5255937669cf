"""Each metric's lowest and highest value in every stretch of steps, so that a long run opens at once."""

from operator import itemgetter

from cockpit.runs.folder import Run
from cockpit.runs.records import Record

STRETCH = 2000


def record_extremes(run: Run, step: int) -> None:
    """Does nothing unless `step`, the last in the metrics, ends a stretch."""
    if step % STRETCH:
        return
    records, found = list(run.metrics.read(step - STRETCH + 1)), dict[int, Record]()
    for name in {name for record in records for name in record} - {"step", "time"}:
        finite = [record for record in records if isinstance(record.get(name), int | float)]
        broken = [record for record in records if isinstance(record.get(name), str)]
        for record in [pick(finite, key=itemgetter(name)) for pick in (min, max) if finite] + broken[:1]:
            found.setdefault(record["step"], {"step": record["step"]})[name] = record[name]
    run.extremes.append(found[step] for step in sorted(found))


def outline(run: Run) -> list[Record]:
    """Evenly spaced steps, every extreme, and the steps since the last stretch."""
    last = run.metrics.last()
    recent = run.metrics.read(last["step"] // STRETCH * STRETCH) if last else []
    found = {record["step"]: record for record in run.extremes.read()}
    found |= {record["step"]: record for some in (run.metrics.sample(1000), recent) for record in some}
    return [found[step] for step in sorted(found)]
