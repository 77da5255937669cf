from statistics import fmean

from cockpit.diagnosis.seen import Seen
from cockpit.runs.events import Alert


def check(seen: Seen) -> Alert | None:
    if not (shares := seen.persists("cut_ratio", 0.3)):
        return None
    # More turns do not help a model that spends them on refused actions.
    is_mostly_refused = fmean(seen.recent("invalid_ratio") or [0]) >= 0.5
    return Alert(
        "cut_episodes",
        f"{fmean(shares):.0%} of episodes were cut at env.max_turns ({seen.setting('env.max_turns')}) in the "
        f"last {len(shares)} steps, so whatever the environment pays at the end is missed.",
        [] if is_mostly_refused else seen.scaled("env.max_turns", 2, least=50),
    )
