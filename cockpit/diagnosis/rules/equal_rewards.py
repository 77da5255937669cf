from statistics import fmean

from cockpit.diagnosis.seen import Seen
from cockpit.runs.events import Alert
from cockpit.text import number


def check(seen: Seen) -> Alert | None:
    if not (shares := seen.persists("frac_reward_zero_std", 0.6)):
        return None
    rewards = set(seen.recent("reward", len(shares)))
    if min(shares) == 1 and len(rewards) == 1:
        message = (
            f"The reward has been {number(rewards.pop())} for every completion of the last "
            f"{len(shares)} steps, so nothing is being learned. Read some rollouts, and check the reward."
        )
    else:
        message = f"{fmean(shares):.0%} of groups had equal rewards in the last {len(shares)} steps."
    return Alert("equal_rewards", message, seen.scaled("rl.temperature", 1.25, most=1.5))
