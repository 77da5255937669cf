from statistics import fmean

from cockpit.diagnosis.seen import Seen
from cockpit.runs.events import Alert
from cockpit.text import number


def check(seen: Seen) -> Alert | None:
    then, now = seen.then_and_now("entropy")
    if not (seen.is_rl and len(then) >= 3) or seen.reward_has_risen:
        return None
    start, latest = max(then), fmean(now[-3:])
    # TRL reports 0 for a step whose tokens are all masked.
    if latest > min(start / 10, 0.3) or (0 in now[-3:] and seen.setting("trl.mask_truncated_completions")):
        return None
    return Alert(
        "entropy_collapse",
        f"Entropy fell from {number(start)} to {number(latest)} with no gain in reward: "
        "the model has stopped exploring.",
        seen.scaled("rl.beta", 3, least=0.04),
    )
