from statistics import fmean

from cockpit.diagnosis.seen import Seen
from cockpit.runs.events import Alert


def check(seen: Seen) -> Alert | None:
    # A rising reward is no comfort here: it rises as the model learns to stall.
    shares = seen.recent("stalling_ratio")
    if not shares or fmean(shares) < 0.1:
        return None
    return Alert(
        "stalling",
        f"In {fmean(shares):.0%} of groups in the last {len(shares)} steps, an episode that dragged on "
        "scored more than one that ended sooner and as well. Summing the step rewards teaches stalling.",
        ["env.score=last"],
    )
