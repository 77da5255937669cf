"""What the form says under itself: whether the job can start, and what it would do."""

from collections.abc import Collection
from pathlib import Path

from textual.content import Content

from cockpit.config.paths import split_function
from cockpit.config.values import Values, leaves
from cockpit.preflight.check import Plan
from cockpit.text import counted
from cockpit.ui.pane import MUTED, styled


def ready_lines(plan: Plan, values: Values, shown_keys: Collection[str]) -> Content:
    train = plan.job.train
    facts = [
        *([counted(len(plan.job.env.task_arguments), "task")] if plan.job.env else []),
        *([counted(plan.rows, "prompt" if plan.job.is_rl else "row")] if plan.rows else []),
        counted(train.steps, "step") if train.steps else f"{train.epochs:g} epoch{'s' * (train.epochs != 1)}",
        f"on {', '.join(gpu.name for gpu in plan.gpus) or 'the CPU'}",
    ]
    lines = [
        styled(
            ("✓ Ready: ", "bold $success"),
            ", ".join(facts),
            ". Press ",
            ("ctrl+r", "bold"),
            " to queue it." if plan.waits else " to start.",
        )
    ]
    if plan.code:
        names = dict.fromkeys(_short(code) for code in plan.code)
        lines.append(styled((f"It runs {', '.join(names)}.", "$warning")))
    if offer := " ".join(f"{key}={str(value).lower()}" for key, value in plan.offer.items()):
        lines.append(styled(f"The self-test found {offer} fastest here: ", ("ctrl+l", "bold"), " sets it."))
    keys = dict.fromkeys(".".join(key.split(".")[:2]) for key, _ in leaves(values))
    unseen = [key for key in keys if key not in {*shown_keys, "data", "description"}]
    if sum("source" in table for table in values.get("data", [])) > 1:
        unseen.append("further data")
    if unseen:
        lines.append(styled((f"The job also sets {', '.join(unseen)}.", MUTED)))
    return lines[0] + styled("\n" if lines[1:] else "") + Content(" ").join(lines[1:])


def _short(code: str) -> str:
    """A file by its name; a command in full."""
    function = split_function(code)
    return function[0].name if function else "/".join(Path(code).parts[-2:]) if Path(code).is_file() else code
