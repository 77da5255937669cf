"""The training rows that the model most firmly disagreed with, which are often mislabelled.

A trained model has learned its wrong rows by heart, so asking it afterwards would miss them. Each row's loss
is therefore taken while it is trained, before the update that it is part of.
"""

import math
from collections import defaultdict
from heapq import nlargest
from itertools import takewhile
from statistics import fmean

from cockpit.data.questions import question_of
from cockpit.data.row_set import RowSet
from cockpit.data.rows import conversation, subject_of
from cockpit.runs.examples import Suspect
from cockpit.runs.folder import Run
from cockpit.text import one_line

_MOST = 100
_SHARE_TOO_EARLY = 0.2
"""At first the model disagrees with every row."""
_EVEN_ODDS = math.log(2)


def suspects_of(run: Run, last_step: int) -> list[Suspect]:
    """Return the rows with the highest mean loss up to a step, the worst first."""
    losses = defaultdict[int, list[float]](list)
    records = run.row_losses.read(int(_SHARE_TOO_EARLY * last_step) + 1)
    for record in takewhile(lambda record: record["step"] <= last_step, records):
        for offset, loss in record["losses"]:
            losses[offset].append(float(loss))
    means = {offset: mean for offset, some in losses.items() if (mean := fmean(some)) > _EVEN_ODDS}
    if not (worst := nlargest(_MOST, means, key=means.__getitem__)):
        return []
    rows, suspects = RowSet(run.folder / "data", 0), list[Suspect]()
    for offset, row, place in zip(worst, rows.at(worst), rows.places(worst), strict=True):
        question = question_of(row)
        subject = subject_of(conversation(question.row["prompt"], None)) if question else row["text"]
        expected = question.expected if question else None
        suspects.append(
            {"place": place, "subject": one_line(subject, 200), "expected": expected, "loss": means[offset]}
        )
    return suspects
