from statistics import fmean

from cockpit.diagnosis.seen import Seen
from cockpit.runs.events import Alert


def check(seen: Seen) -> Alert | None:
    if not (shares := seen.persists("unmatched_ratio", 0.5)):
        return None
    return Alert(
        "unmatched_starts",
        f"{fmean(shares):.0%} of episodes in the last {len(shares)} steps began unlike all others of their "
        "group, so nothing was learned from them. The environment's starts have changed since the run began.",
    )
