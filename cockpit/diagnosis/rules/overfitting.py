from cockpit.diagnosis.seen import Seen
from cockpit.runs.events import Alert
from cockpit.text import number


def check(seen: Seen) -> Alert | None:
    if len(losses := seen.held_out_losses) < 3:
        return None
    step, lowest = min(losses, key=lambda scored: scored[1])
    if min(loss for _, loss in losses[-2:]) <= lowest * 1.02 + 0.01:
        return None
    return Alert(
        "overfitting",
        f"Held-out loss has risen from {number(lowest)} at step {step} to {number(losses[-1][1])}: "
        "the model is memorising its rows.",
        ["stop"],
    )
