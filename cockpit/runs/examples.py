"""A run's held-out examples with the answers of both ends: those that are wrong, fixed or broken."""

from collections.abc import Sequence
from typing import NamedTuple, TypedDict

from cockpit.files import read_json
from cockpit.runs.folder import Run
from cockpit.runs.records import Record
from cockpit.runs.stored_episode import StoredEpisode, score_of
from cockpit.runs.stored_result import RunResult

GENERAL, SUSPECT = "general", "suspect"


class ScoredExample(NamedTuple):
    before: StoredEpisode
    after: StoredEpisode

    @property
    def gain(self) -> float:
        return score_of(self.after) - score_of(self.before)

    def as_json(self) -> Record:
        ends = {"before": self.before, "after": self.after}
        return {key: self.after.get(key) for key in ("place", "subject", "expected")} | {
            name: {"answer": answer_of(end), "score": end["reward"]} for name, end in ends.items()
        }


class Suspect(TypedDict):
    """A training row that the model disagreed with."""

    place: str | None
    subject: str
    expected: str | None
    loss: float


def suspects_in(run: Run) -> list[Suspect]:
    return read_json(run.evaluation_file(SUSPECT)) or []


def answer_of(episode: StoredEpisode) -> str:
    """Return an episode's answer, or all that it wrote if its reasoning never came to an answer."""
    said = episode.get("given") or episode.get("reply")
    return said or " → ".join(turn["completion"] for turn in episode["turns"])


def examples_of(
    before: Sequence[StoredEpisode], after: Sequence[StoredEpisode]
) -> dict[str, list[ScoredExample]]:
    """Return the wrong, fixed and broken examples. Wrong is under 1, or under the best score if higher."""
    scored = [
        ScoredExample(old, new)
        for old, new in zip(before, after, strict=False)
        if all(isinstance(end["reward"], int | float) for end in (old, new))
    ]
    full = max([1, *(score_of(end) for example in scored for end in example)])
    paired = [e for e in scored if e.before.get("start") == e.after.get("start")]
    return {
        "wrong": sorted((e for e in scored if score_of(e.after) < full), key=lambda e: score_of(e.after)),
        "fixed": [e for e in paired if e.gain > 0],
        "broken": [e for e in paired if e.gain < 0],
    }


def example_lists(run: Run) -> dict[str, list[ScoredExample]]:
    """Return the lists of examples that a run has. Among the general prompts, broken ones come first."""

    def ends(prefix: str) -> list[list[StoredEpisode]]:
        return [read_json(run.evaluation_file(prefix + end)) or [] for end in ("before", "after")]

    result: RunResult | None = read_json(run.result_file)
    lists = {}
    if result and result["after"] is not None and (result["score"] == "reward" or "answers" in result):
        lists = examples_of(*ends(""))
    if result and "chrf" in result:
        lists["worst"] = sorted(map(ScoredExample, *ends("text-")), key=lambda e: score_of(e.after))
    if general := sorted(map(ScoredExample, *ends(f"{GENERAL}-")), key=lambda e: e.gain):
        lists[GENERAL] = general
    return lists
