from statistics import fmean

from cockpit.diagnosis.seen import Seen
from cockpit.runs.events import Alert


def check(seen: Seen) -> Alert | None:
    then, now = seen.then_and_now("completions/mean_length")
    then = then[:3]  # growth may set in at once
    if len(now) < 5 or fmean(now) < 1.5 * fmean(then) + 2 or seen.reward_has_risen:
        return None
    return Alert(
        "length_growth",
        f"Completions have grown from {fmean(then):.0f} to {fmean(now):.0f} tokens with no gain in reward. "
        "Look for padding or repetition in the rollouts.",
        seen.scaled("rl.beta", 3, least=0.04),
    )
