from statistics import fmean

from cockpit.diagnosis.seen import Seen
from cockpit.runs.events import Alert


def check(seen: Seen) -> Alert | None:
    if not (shares := seen.persists("invalid_ratio", 0.5)):
        return None
    return Alert(
        "invalid_actions",
        f"{fmean(shares):.0%} of actions were refused in the last {len(shares)} steps. The rollouts say why. "
        "Show the format in the system prompt, or teach it with sft first.",
    )
