import math

from cockpit.diagnosis.seen import Seen
from cockpit.runs.events import Alert
from cockpit.runs.records import Record


def check(seen: Seen) -> Alert | None:
    found = evidence(seen.latest, _is_fp16(seen))
    return alert(seen, found) if found else None


def evidence(record: Record, is_fp16: bool) -> str | None:
    # In fp16 an overflowing gradient is routine: the scaler skips that update and lowers its scale.
    for name in ("loss",) if is_fp16 else ("loss", "grad_norm"):
        if not math.isfinite(value := float(record.get(name, 0))):
            return f"The {name} became {value} at step {record['step']}."
    return None


def _is_fp16(seen: Seen) -> bool:
    return seen.job.get("train", {}).get("precision") == "fp16"


def alert(seen: Seen, message: str) -> Alert:
    if _is_fp16(seen):
        return Alert("not_finite", f"{message} The model may have overflowed fp16.", ["train.precision=fp32"])
    return Alert("not_finite", message, seen.scaled("train.learning_rate", 0.2))
