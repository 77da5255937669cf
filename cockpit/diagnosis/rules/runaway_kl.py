from statistics import median

from cockpit.diagnosis.seen import WINDOW, Seen
from cockpit.runs.events import Alert
from cockpit.text import number

_ALWAYS_TOO_FAR = 10


def check(seen: Seen) -> Alert | None:
    if not (seen.is_rl and (values := seen.recent("kl", 2 * WINDOW))):
        return None
    then, now = median(values[: len(values) // 2 or 1]), median(values[-3:])
    is_climbing = len(values) >= WINDOW and now > max(4 * then, 1) and not seen.reward_has_risen
    if not (is_climbing or now > _ALWAYS_TOO_FAR):
        return None
    return Alert(
        "runaway_kl",
        f"KL is {number(now)} a token, from {number(values[0])} {len(values) - 1} steps ago: "
        "the model is running far from where it started.",
        seen.scaled("train.learning_rate", 0.5),
    )
