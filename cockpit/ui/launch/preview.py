"""Beside the form: a row as the model will see it, lengths, memory, and whether the job can start."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from textual.app import ComposeResult
from textual.containers import Horizontal, Vertical
from textual.content import Content
from textual.widgets import Static

from cockpit.config.devices import GIB
from cockpit.config.job import Job
from cockpit.config.paths import split_function
from cockpit.errors import InputError
from cockpit.preflight.check import Plan
from cockpit.preflight.findings import CheckFindings, Space
from cockpit.preflight.live_preview import MOST_ROWS, shows_rows
from cockpit.runs.result import FEWEST_FOR_A_VERDICT
from cockpit.runs.tailored import fill_open_keys
from cockpit.text import counted, duration, listed, one_line
from cockpit.ui.launch.fixes import Offer
from cockpit.ui.pane import MUTED, put, styled

_LEVELS = " ▁▂▃▄▅▆▇█"


@dataclass
class Outlook:
    """An outlook is what is known so far of the job in the form."""

    plan: Plan | None = None
    problems: list[InputError] = field(default_factory=list)
    found: CheckFindings | None = None
    """The live preview gives these findings, once it has answered."""
    pace: float | None = None

    @property
    def job(self) -> Job | None:
        """Return the job with its defaults, including those that follow from the rows once they are read."""
        found = self.found or {}
        tailored = dict(found.get("tailored", {}))
        if found.get("kept", 0) >= MOST_ROWS:  # Only a sample was read.
            tailored.pop("train.epochs", None)
            tailored.pop("train.batch_size", None)
        return fill_open_keys(self.plan.job.model_copy(deep=True), tailored) if self.plan else None


class Preview(Vertical):
    def compose(self) -> ComposeResult:
        row, lengths, memory = (Static(id=name, classes="box") for name in ("row", "lengths", "memory"))
        row.border_title = "What will be trained"
        lengths.border_title = "Tokens a row"
        memory.border_title = "Memory"
        yield from (row, Horizontal(lengths, memory, id="gauges"), Static(id="verdict"))

    def show(self, outlook: Outlook, awaited: str | None, fix: Offer | None, keys: dict[str, str]) -> None:
        """`awaited` asks for what is merely still empty. `keys` are those of the pane's actions."""
        row, lengths, memory, verdict = self.query(Static)
        found = outlook.found or {}
        put(verdict, Content("\n").join(_verdict(outlook, awaited, fix, keys)), resizes=True)
        room = max(row.content_size.width, 20) * max(row.content_size.height - 3, 2) * 4 // 5
        put(row, _row(outlook, room, keys["check"]))
        has_marks = any(is_learned for pieces in found.get("rows", []) for is_learned, _ in pieces)
        row.border_subtitle = "marked text is learned" if has_marks else ""
        put(lengths, _lengths(found.get("lengths", []), lengths.content_size.width))
        put(memory, _memory(found.get("memory"), memory.content_size.width))


def _row(outlook: Outlook, room: int, check_key: str) -> Content:
    plan, rows = outlook.plan, (outlook.found or {}).get("rows")
    if plan and not shows_rows(plan.job):
        maker = "the environment" if plan.job.env else "your code"
        return styled((f"The prompts come from {maker}. {check_key} runs it, and checks the job.", MUTED))
    if not rows:
        is_coming = plan and not outlook.problems
        return styled(("Reading the model's template…" if is_coming else "A row will appear here.", MUTED))
    shown: list[Content] = []
    for pieces in rows:
        most = max(room // (sum(len(text) > 60 for _, text in pieces) or 1), 60)
        cut = (
            (on, text if len(text) <= most else f"{text[: most // 4]} … {text[-most * 3 // 4 :]}")
            for on, text in pieces
        )
        shown.append(styled(*((text, "bold reverse $success" if on else "") for on, text in cut)))
    return styled(("\n─\n", MUTED)).join(shown)


def _lengths(lengths: Sequence[tuple[int, int]], width: int) -> Content:
    if not lengths:
        return Content()
    low, high = lengths[0][0], lengths[-1][0]
    counts = [0] * max(min(width - len(f"{low}{high}") - 2, high - low + 1), 1)
    for length, count in lengths:
        counts[(length - low) * len(counts) // (high - low + 1)] += count
    bars = "".join(_LEVELS[-(-8 * count // max(counts))] for count in counts)
    return styled((f"{low} ", MUTED), (bars, "$primary"), (f" {high}", MUTED))


def _memory(memory: Space | None, width: int) -> Content:
    if not memory:
        return Content()
    needed, free = memory["needed"] / GIB, memory["free"] / GIB
    figures = f" {needed:.{int(needed < 10)}f}/{free:.0f} GiB"
    size = max(width - len(figures), 0)
    used = min(round(size * needed / (free or 1)), size)
    style = "$error" if needed > free else "$primary"
    return styled(("█" * used, style), ("░" * (size - used), MUTED), figures)


def _verdict(outlook: Outlook, awaited: str | None, fix: Offer | None, keys: dict[str, str]) -> list[Content]:
    """The fix comes before its problem, since a long one is cut off."""
    offer = [styled((f"{keys['fix']} ", "bold $primary"), (fix.label, "$primary"))] if fix else []
    if awaited:
        return [styled((awaited, "$warning"))]
    if outlook.problems or not (plan := outlook.plan):
        return [*offer, *(styled((f"✗ {problem}", "$error")) for problem in outlook.problems[:1])]
    job, found, facts = outlook.job or plan.job, outlook.found or {}, list[str]()
    is_whole = "kept" in found and found["kept"] < MOST_ROWS and "sample" not in found["topics"]
    noun = "prompt" if job.is_rl else "row"
    if is_whole:
        facts.append(f"{counted(found['train'], noun)} to train, {found['held_out']:,} held out")
    elif job.env:
        facts.append(counted(len(job.env.task_arguments), "task"))
    elif plan.rows:
        facts.append(counted(plan.rows, noun))
    steps = job.steps_for(found["train"]) if is_whole else job.train.steps
    epochs = job.train.epochs or 1
    unit = "epoch" if epochs == 1 else "epochs"
    length = counted(steps, "step") if steps else f"{epochs:g} {unit}"
    time = f", about {duration(steps * outlook.pace)}" if steps and outlook.pace else ""
    facts.append(f"{length} on {', '.join(gpu.name for gpu in plan.gpus) or 'the CPU'}{time}")
    if job.task_prompt != plan.job.task_prompt:
        facts.append("a task prompt is added")
    action = f"{keys['start']} {'queues' if plan.waits else 'starts'} it"
    head = ("✓ Ready: ", "bold $success") if found else ("Checking memory… ", MUTED)
    warnings = [note for topic, note in found.get("topics", {}).items() if topic != "sample"]
    if is_whole and 0 < found["held_out"] < FEWEST_FOR_A_VERDICT:
        warnings.insert(0, f"Too few for a verdict: that takes {5 * FEWEST_FOR_A_VERDICT} {noun}s or more.")
    if plan.code:
        warnings.append(f"It runs {listed(list(dict.fromkeys(map(_short, plan.code))))}.")
    if fastest := " ".join(f"{key}={str(value).lower()}" for key, value in plan.offer.items()):
        warnings.append(f"The self-test found {fastest} fastest here: {keys['fastest']} sets it.")
    return [
        styled(head, action),
        *(styled(("✓ ", "$success"), fact) for fact in facts),
        *offer,
        *(styled((f"! {one_line(warning, 160)}", "$warning")) for warning in warnings),
    ]


def _short(code: str) -> str:
    """Shorten a file to its name, and leave a command in full."""
    function = split_function(code)
    return function[0].name if function else "/".join(Path(code).parts[-2:]) if Path(code).is_file() else code
