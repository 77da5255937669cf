"""How an export turned out, in words."""

from dataclasses import dataclass, field

from cockpit.text import one_line


@dataclass(frozen=True)
class Comparison:
    loader: str
    total: int
    differences: list[tuple[str, str]]
    """The run's answer and the export's, wherever they are not the same."""

    @property
    def same(self) -> int:
        return self.total - len(self.differences)

    def __str__(self) -> str:
        share = f"{self.same} of {self.total} prompts"
        return f"Loaded by {self.loader}, it gives the run's greedy answer to {share}."


@dataclass
class Outcome:
    comparisons: list[Comparison]
    notes: list[str] = field(default_factory=list)
    precision: str | None = None
    """fp16, bf16 or fp32, for whole models."""
    kept: float = 1.0
    """The share of what training changed."""

    @property
    def failed(self) -> bool:
        """Rounding tips a close choice of token now and then, but not in every answer."""
        return any(comparison.same == 0 for comparison in self.comparisons)

    def lines(self) -> list[str]:
        lines = list(self.notes)
        for comparison in self.comparisons:
            lines.append(str(comparison))
            for wanted, found in comparison.differences:
                lines += [f"  run:    {one_line(wanted)}", f"  export: {one_line(found)}"]
        return lines
