"""Whatever a job's data says that will not be trained on, counted so that the user can be told."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from cockpit.text import counted, one_line

_MOST_NAMED = 12


@dataclass
class Account:
    dropped: Counter[str] = field(default_factory=Counter)
    """The number of whole rows that were dropped, by reason."""
    lost: Counter[str] = field(default_factory=Counter)
    """The number of rows that are trained without some part, by that part."""
    _first: dict[str, str] = field(default_factory=dict)
    _unused: defaultdict[str, dict[str, None]] = field(default_factory=lambda: defaultdict(dict))

    def drop(self, reason: str, place: str) -> None:
        self.dropped[reason] += 1
        self._first.setdefault(reason, place)

    def lose(self, part: str, place: str) -> None:
        self.lost[part] += 1
        self._first.setdefault(part, place)

    def leave_unused(self, source: str, name: str) -> None:
        """Record that a file, split, sheet or column of a source is not used."""
        self._unused[source][name] = None

    def lines(self) -> dict[str, str]:
        """Return the lines to show the user, by topic."""
        lines = {
            what: f"{verb} {counted(count, 'row')}: {what} (first: {one_line(self._first[what])})."
            for verb, counts in (("Dropped", self.dropped), ("Lost in", self.lost))
            for what, count in counts.items()
        }
        for source, unused in self._unused.items():
            names, more = list(unused)[:_MOST_NAMED], len(unused) - _MOST_NAMED
            rest = f", and {more:,} more" if more > 0 else ""
            listing = ", ".join(one_line(name, 120) for name in names)
            lines[f"unused {source}"] = f"Unused in {source}: {listing}{rest}."
        return lines
