"""Writing a run's report."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cockpit.errors import CockpitError, InputError
from cockpit.evaluation.report.charts import write_charts
from cockpit.evaluation.report.evidence import Evidence
from cockpit.evaluation.report.markdown import episodes_page, summary_page
from cockpit.runs.folder import Run


def write_report(run: Run, folder: Path | None = None) -> Path:
    """Returns the summary's path. Only the run's own report folder is ever written over."""
    if folder and folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"{folder} is not empty.", "Choose a new folder.")
    evidence = Evidence.of(run)
    if not evidence.summary.job:
        raise CockpitError(evidence.summary.state.error or "")
    folder = folder or run.folder / "report"
    folder.mkdir(parents=True, exist_ok=True)
    pages = {
        "summary.md": summary_page(evidence, write_charts(evidence, folder)),
        "episodes.md": episodes_page(evidence, run.rollouts.at(evidence.summary.state.step)),
        "log.txt": "".join(_log(run, evidence)),
    }
    for name, text in pages.items():
        (folder / name).write_text(text, encoding="utf-8")
    return folder / "summary.md"


def _log(run: Run, evidence: Evidence) -> Iterator[str]:
    """A tag and key=value pairs on each line, the values in JSON."""

    def line(tag: str, fields: dict[str, Any]) -> str:
        pairs = (
            f"{''.join(filter(str.isprintable, k)).replace(' ', '_')}={json.dumps(v)}"
            for k, v in fields.items()
        )
        return f"[{tag}] {' '.join(pairs)}\n"

    def held_out(moment: str) -> Iterator[str]:
        for e in evidence.held_out[moment]:
            fields = {
                "task": e.get("task"),
                "episode": e["group"],
                "turns": len(e["turns"]),
                "score": e["reward"],
            }
            yield line("EVAL", {"moment": moment} | fields)

    summary, marks = evidence.summary, dict(evidence.stage_marks)
    yield line(
        "START", {"run": run.name, **{key: summary.job[key] for key in ("model", "algorithm", "seed")}}
    )
    yield from held_out("before")
    for record in run.metrics.read():
        if record["step"] in marks:
            yield line("STAGE", {"step": record["step"], "tasks": marks[record["step"]]})
        yield line("STEP", record)
    yield from held_out("after")
    for task, row in evidence.tasks.items():
        yield line("RESULT", {"task": task} | {k: v for k, v in row.items() if not isinstance(v, dict)})
    for name, rival in evidence.rivals.items():
        yield line("TRIVIAL", {"policy": name, **rival})
    yield line("END", {"status": summary.state.status, "step": summary.state.step})
