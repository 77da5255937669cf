"""The replies to the general prompts, before and after training, and whether they show a clear loss."""

from collections import Counter
from collections.abc import Collection, Sequence
from difflib import get_close_matches

from scipy.stats import binomtest

from cockpit.data.answers import label_of
from cockpit.evaluation.intervals import LEVEL
from cockpit.runs.records import jsonable
from cockpit.runs.stored_episode import StoredEpisode
from cockpit.runs.stored_result import GeneralResult

_NEARLY = 0.7  # a model that knows only its labels may also garble them


def compare_general(
    before: Sequence[StoredEpisode], after: Sequence[StoredEpisode], labels: Collection[str]
) -> GeneralResult | None:
    """`labels` are the classes of the training data, if it has any."""
    now = {record["subject"]: record for record in after}
    pairs = [(record, now[record["subject"]]) for record in before if record["subject"] in now]
    if not pairs:
        return None
    ends, labels = list(zip(*pairs, strict=True)), set(map(label_of, labels))
    passed = [[record["reward"] == 1 for record in end] for end in ends]
    stopped = [[not record["turns"][0]["clipped"] for record in end] for end in ends]
    said = [[label_of(record["given"]) for record in end] for end in ends]
    with_label = [sum(bool(get_close_matches(text, labels, 1, _NEARLY)) for text in end) for end in said]
    alike = [Counter(end).most_common(1)[0][1] for end in said]
    half, losses = len(pairs) / 2, []
    if with_label[1] >= half > with_label[0]:
        losses.append(f"answers {with_label[1]} of {len(pairs)} with a label")
    elif alike[1] >= half > alike[0]:
        losses.append(f"gives {alike[1]} of {len(pairs)} the same reply")
    if _has_fallen(*passed):
        losses.append(f"gets {sum(passed[1])} right where it got {sum(passed[0])}")
    if _has_fallen(*stopped):
        losses.append(f"stops on {sum(stopped[1])} where it stopped on {sum(stopped[0])}")
    skills = {
        skill: [sum(r["reward"] == 1 for r in end if r["task"] == skill) for end in ends]
        for skill in dict.fromkeys(record["task"] for record in ends[0])
    }
    fall = sum(float(old["logprob"]) - float(new["logprob"]) for old, new in pairs)
    result: GeneralResult = {
        "prompts": len(pairs),
        "right": list(map(sum, passed)),
        "stops": list(map(sum, stopped)),
        "skills": skills,
        "broken": sum(old and not new for old, new in zip(*passed, strict=True)),
        "changed": sum(old != new for old, new in zip(*said, strict=True)),
        "drift": fall / sum(old["turns"][0]["tokens"] for old, _ in pairs),
        "losses": losses,
    }
    return jsonable(result)


def _has_fallen(before: Sequence[bool], after: Sequence[bool]) -> bool:
    """Return whether the sign test finds a fall."""
    changes = [old for old, new in zip(before, after, strict=True) if old != new]
    chance = binomtest(sum(changes), len(changes), alternative="greater").pvalue if changes else 1.0
    return chance <= (1 - LEVEL) / 2
