"""Whether a run's replies have degenerated, which a loss, a preference or a reward may fail to show."""

import zlib
from collections.abc import Sequence

from cockpit.alerts.rules import chosen_collapse
from cockpit.alerts.window import WINDOW, MetricWindow
from cockpit.files import read_json
from cockpit.runs.folder import Run
from cockpit.runs.records import Record

_SHORTEST_LOOP, _END_OF_A_REPLY = 80, 240
# The end of prose, code or a table compresses to about a half or a third.
_LOOP_COMPRESSES_TO = 0.2


def degeneration(
    run: Run, before: Sequence[Record], after: Sequence[Record], has_replies: bool
) -> str | None:
    """Return the sign of it, as a clause. `has_replies` says that the model wrote the held-out episodes."""
    job, step = run.job_values(), run.checkpoints.last_step()
    window = MetricWindow(run, job)
    for record in run.metrics.read(step - WINDOW):
        if record["step"] <= step:
            window.add(record)
    if sign := chosen_collapse(window):
        return sign
    ends = [(before, after)] if has_replies else [(run.rollouts.at(0), run.rollouts.at(step))]
    if "preference" in job:  # Elsewhere a fall on general prompts is forgetting, which has its own verdict.
        start, end = (read_json(run.evaluation_file(f"general-{name}")) or [] for name in ("before", "after"))
        ends.append((start, end))
    for start, end in ends:
        then, now = (sum(map(_is_degenerate, some)) for some in (start, end))
        if len(start) > 1 and len(end) > 1 and now / len(end) - then / len(start) >= 0.5:
            return f"{now} of {len(end)} are empty or repeat themselves, where {then} did at the start"
    return None


def _is_degenerate(episode: Record) -> bool:
    if "error" in episode:
        return False
    text = episode["turns"][-1]["completion"].strip()
    end = text[-_END_OF_A_REPLY:].encode(errors="replace")
    is_loop = len(text) >= _SHORTEST_LOOP and len(zlib.compress(end, wbits=-15)) < _LOOP_COMPRESSES_TO * len(
        end
    )
    return is_loop or not text
