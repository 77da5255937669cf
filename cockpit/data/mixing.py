"""Drawing rows from a source, and mixing sources by weight."""

import json
import random
import tempfile
from array import array
from collections.abc import Iterator
from pathlib import Path

from cockpit.data.reading import PlacedRow

_STREAM_BUFFER = 1000


def shuffled(rows: Iterator[PlacedRow], chance: random.Random, scratch: Path) -> Iterator[PlacedRow]:
    """Shuffle rows through the disk, so that a sample of a sorted file is fair and memory stays flat."""
    with tempfile.TemporaryFile(dir=scratch) as spool:
        offsets = array("q")
        for row in rows:
            offsets.append(spool.tell())
            spool.write(json.dumps(row).encode() + b"\n")
        chance.shuffle(offsets)
        for offset in offsets:
            spool.seek(offset)
            place, found = json.loads(spool.readline())
            yield place, found


def stirred(rows: Iterator[PlacedRow], chance: random.Random) -> Iterator[PlacedRow]:
    """Shuffle a stream within a buffer, so that it is read only as far as needed."""
    buffer: list[PlacedRow] = []
    for row in rows:
        buffer.append(row)
        if len(buffer) == _STREAM_BUFFER:
            yield buffer.pop(chance.randrange(len(buffer)))
    yield from chance.sample(buffer, len(buffer))


def in_turn(parts: dict[str, Iterator[PlacedRow]]) -> Iterator[tuple[str, PlacedRow]]:
    """Yield a row of each part in turn. None crowds out the rest, and a short one leaves them its share."""
    left = dict(parts)
    while left:
        for name, rows in list(left.items()):
            if row := next(rows, None):
                yield name, row
            else:
                del left[name]


def quotas(sizes: list[int], weights: list[float | None], total: int | None) -> list[int]:
    """Return each source's rows per epoch. Without a total, no row is left out and small sources repeat."""
    shares = [float(size) for size in sizes] if not any(weights) else [weight or 1.0 for weight in weights]
    if total is None:
        scale = max(size / share for size, share in zip(sizes, shares, strict=True) if share)
        return [round(scale * share) for share in shares]
    edges = [round(total * sum(shares[:index]) / sum(shares)) for index in range(len(shares) + 1)]
    return [edges[index + 1] - edges[index] for index in range(len(shares))]
