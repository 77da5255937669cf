from statistics import median

from cockpit.diagnosis.seen import WINDOW, Seen
from cockpit.runs.events import Alert
from cockpit.text import number


def check(seen: Seen) -> Alert | None:
    # RLOO's loss is a sum over tokens, which swings widely in a healthy run.
    if seen.job.get("algorithm") == "rloo" or len(values := seen.recent("loss", 2 * WINDOW)) < 5:
        return None
    *earlier, loss = values
    usual = median(earlier)
    spread = median(abs(value - usual) for value in earlier)
    if (
        loss != seen.latest.get("loss")
        or loss < max(earlier[-WINDOW:])
        or loss - usual < max(10 * spread, usual / 2, 3 if seen.is_rl else 1)
    ):
        return None
    return Alert(
        "loss_spike",
        f"The loss jumped to {number(loss)}, from about {number(usual)} in the {len(earlier)} steps before.",
        seen.scaled("train.learning_rate", 0.5),
    )
