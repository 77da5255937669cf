"""The report's figures and charts, on screen."""

from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import fmean, median

from textual import work
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import VerticalScroll
from textual.content import Content
from textual.widgets import Static

from cockpit.errors import CockpitError
from cockpit.evaluation.report.evidence import Evidence
from cockpit.runs.folder import Run
from cockpit.runs.result import interval, result_lines
from cockpit.runs.series import Series
from cockpit.text import number, one_line
from cockpit.ui.charts.chart import Chart, Mark, Picture
from cockpit.ui.charts.plot import Line
from cockpit.ui.charts.view import View
from cockpit.ui.dialogs import Dialog
from cockpit.ui.monitor.lines import verdict_style
from cockpit.ui.pane import MUTED, styled
from cockpit.ui.themes import palette_of

_LEVELS = " ▁▂▃▄▅▆▇█"
_BINS, _BAR = 16, 12


class Outcome(Dialog[None]):
    BINDINGS = [Binding("w", "write"), Binding("o,q", "dismiss(None)")]

    def __init__(self, run: Run) -> None:
        super().__init__(f"Outcome of {run.name}", "w write report  ↑↓ scroll  esc close")
        self._run = run

    def compose(self) -> ComposeResult:
        yield self.box(VerticalScroll(Static(styled(("Reading…", MUTED))), Chart()))

    @work(thread=True)
    def on_mount(self) -> None:
        self.call_later(self._show, Evidence.of(self._run))

    @work(thread=True, exclusive=True)
    def action_write(self) -> None:
        from cockpit.evaluation.report.writing import write_report  # loads matplotlib

        try:
            self.notify(f"Wrote {write_report(self._run)}", markup=False, timeout=10)
        except (CockpitError, OSError) as error:
            self.notify(one_line(str(error)), severity="error", markup=False)

    def _show(self, evidence: Evidence) -> None:
        result, blocks = evidence.summary.result, []
        if result and result["after"] is not None:
            verdict, figures = result_lines(result)
            blocks += [
                styled((verdict, f"bold {verdict_style(result)}"), "\n", (figures, MUTED)),
                *([_tasks(evidence)] if evidence.tasks else []),
            ]
        else:
            blocks.append(styled(("There is no held-out result yet.", MUTED)))
        blocks += [styled((f"Earlier. {line}", MUTED)) for line in evidence.summary.earlier_lines]
        scores = {f"held out, {moment}": evidence.scores(moment) for moment in ("before", "after")}
        spreads = [*_histograms(scores), *_histograms({"turns in training": evidence.step_rewards})]
        self.query_one(Static).update(Content("\n\n").join([*blocks, Content("\n").join(spreads)]))
        palette, chart = palette_of(self), self.query_one(Chart)
        lines = (
            [Line(evidence.curve, Series(evidence.steps, evidence.values), palette.charts[0])]
            if evidence.steps
            else []
        )
        marks = [Mark(step, "◇", label, "primary") for step, label in evidence.stage_marks]
        remark = "".join(f"◇ {mark.caption} from step {mark.step}" for mark in marks[-1:])
        marks += [Mark(step, "◆", label, "primary") for step, label in evidence.change_marks]
        view = View(end=max(evidence.steps, default=1))
        chart.show(Picture(lines, view, palette, marks=marks, smoothing=0.1, remark=remark))
        chart.paint()


def _tasks(evidence: Evidence) -> Content:
    rows, trivial = evidence.tasks, (evidence.summary.result or {})["trivial"]
    scores = [row[moment] for row in rows.values() for moment in ("before", "after")]
    low, high = min(0, *scores), max(0, *scores, *(rival["score"] for rival in trivial.values()))

    def bar(score: float) -> str:
        return f"{score:5.2f} " + ("█" * round((score - low) / (high - low or 1) * _BAR)).ljust(_BAR + 1)

    lines = [styled((f"{'':<20}{'before':<19}{'after':<19}change, 95%", MUTED))]
    for task, row in rows.items():
        lines.append(
            styled(
                f"{one_line(task, 19):<20}",
                (bar(row["before"]), MUTED),
                (bar(row["after"]), "$primary"),
                interval(row),
            )
        )
    lines += [styled((f"{name:<39}{bar(rival['score'])}", "$warning")) for name, rival in trivial.items()]
    return Content("\n").join(lines)


def _histograms(samples: Mapping[str, Sequence[float]]) -> list[Content]:
    """One line each, on a common scale."""
    filled = {name: values for name, values in samples.items() if values}
    low, high = (pick((pick(values) for values in filled.values()), default=0) for pick in (min, max))
    lines = []
    for name, values in filled.items():
        counts = Counter(min(int((value - low) / (high - low or 1) * _BINS), _BINS - 1) for value in values)
        bars = "".join(_LEVELS[-(-8 * counts[index] // max(counts.values()))] for index in range(_BINS))
        centre = f"mean {fmean(values):.2f}, median {median(values):.2f}"
        lines.append(
            styled(
                f"{name:<18}",
                (f"{number(low):>6} ", MUTED),
                (bars, "$primary on $surface"),
                (f" {number(high):<6}", MUTED),
                centre,
            )
        )
    return lines
