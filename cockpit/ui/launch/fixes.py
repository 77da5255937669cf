"""What one key can do about a problem with the form's job."""

import math
from dataclasses import dataclass, field

from cockpit.config.job import Job
from cockpit.config.values import Values, parse_assignment
from cockpit.data.ambiguity import Readings, TwoReadings
from cockpit.errors import InputError
from cockpit.ui.launch.draft import Draft
from cockpit.ui.launch.form import field_key

_IN_A_ROW = (", line ", ", row ", ", item ")
_OF_COLUMNS = ("no known format", "there is no column", "Name its column", "needs the columns", "kto needs")
_FEW_STEPS, _ENOUGH_STEPS, _MOST_EPOCHS = 40, 60, 4


@dataclass
class Fix:
    label: str
    settings: Values = field(default_factory=dict)
    key: str = ""
    """Without settings: the field or the key to go to."""
    readings: Readings = field(default_factory=dict)
    """The values of `key` among which the user chooses."""


def lacks_columns(problem: InputError) -> bool:
    return "no known format" in str(problem)


def fix_for(problem: InputError, draft: Draft) -> Fix:
    told, key = str(problem), field_key(draft, problem.key)
    if isinstance(problem, TwoReadings):
        table = problem.key if problem.key[5:].isdecimal() else "data"
        return Fix("choose one", key=f"{table}.columns", readings=problem.readings)
    if "It would fit with: " in told:
        return Fix("use that", dict(map(parse_assignment, told.rpartition(": ")[2].split())))
    if key == "data.source" and any(words in told for words in _OF_COLUMNS):
        return Fix("choose the columns", key="data.columns")
    if key == "data.source" and "encoding" in told:
        return Fix("name its encoding", key="data.encoding")
    if key == "data.source" and any(place in told for place in _IN_A_ROW):
        table = problem.key if problem.key[5:].isdecimal() else "data"
        return Fix("skip such rows", {f"{table}.skip_bad_rows": True})
    if "not a multiple of rl.generations" in told:
        size = draft.read("rl.generations") or 8
        batch = max(round((draft.read("train.batch_size") or 16) / size), 1) * size
        return Fix(f"use a batch of {batch}", {"train.batch_size": batch})
    if "no room for a prompt" in told:
        return longer(2 * (draft.read("rl.max_new_tokens") or draft.read("eval.max_new_tokens") or 1024))
    return Fix("add a reward" if key == "rewards" and not draft.read("rewards") else "go there", key=key)


def more_epochs(job: Job, rows: int) -> Fix | None:
    """One pass over a few hundred rows is so few steps that a small adapter learns little but their form."""
    if job.algorithm != "sft" or job.train.epochs != 1 or (steps := job.steps_for(rows)) >= _FEW_STEPS:
        return None
    epochs = min(math.ceil(_ENOUGH_STEPS / steps), _MOST_EPOCHS)
    return Fix(f"train {epochs} epochs: one may teach little", {"train.epochs": epochs})


def longer(length: int) -> Fix:
    return Fix(f"allow {length:,} tokens", {"train.max_length": length})
