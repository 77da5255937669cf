from statistics import fmean

from cockpit.diagnosis.seen import Seen
from cockpit.runs.events import Alert
from cockpit.text import counted


def check(seen: Seen) -> Alert | None:
    room = (seen.setting("train.max_length") or 0) // 2
    remedy, is_masked = (
        seen.scaled("rl.max_new_tokens", 2, most=room),
        seen.setting("trl.mask_truncated_completions"),
    )
    latest = seen.recent("completions/clipped_ratio", 5)
    if is_masked and latest and min(latest) == 1:
        return Alert(
            "nothing_trained",
            f"Nothing is being trained: every completion of the last {counted(len(latest), 'step')} hit "
            "the length limit, and mask_truncated_completions leaves those out of the loss.",
            remedy,
        )
    if not (shares := seen.persists("completions/clipped_ratio", 0.5)):
        return None
    effect = "so they are left out of the loss" if is_masked else "so the reward sees unfinished answers"
    return Alert(
        "clipped",
        f"{fmean(shares):.0%} of completions hit the length limit in the last {len(shares)} steps, {effect}.",
        remedy,
    )
