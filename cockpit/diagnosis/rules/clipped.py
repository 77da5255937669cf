from statistics import fmean

from cockpit.diagnosis.seen import Seen
from cockpit.runs.events import Alert


def check(seen: Seen) -> Alert | None:
    if not (shares := seen.persists("completions/clipped_ratio", 0.5)):
        return None
    room = (seen.setting("train.max_length") or 0) // 2
    return Alert(
        "clipped",
        f"{fmean(shares):.0%} of completions hit the length limit in the last {len(shares)} steps, "
        "so the reward sees unfinished answers.",
        seen.scaled("rl.max_new_tokens", 2, most=room),
    )
