"""Finding episodes in a run: by text, by kind and by prompt."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from cockpit.config.algorithms import ALGORITHMS, LOSSES, learns_from_rewards
from cockpit.files import read_json
from cockpit.runs.events import last_rescaling
from cockpit.runs.folder import Run
from cockpit.runs.stored_episode import StoredEpisode

Episodes = list[StoredEpisode]
_NEAR_THE_TOP = 0.1
IN_THE_DATA = "in the data"


def is_whole(episode: Mapping[str, Any]) -> bool:
    """Return whether an episode has the shape that the app shows. A damaged line may still be JSON."""

    def is_score(value: object) -> bool:
        return isinstance(value, int | float) or value in (None, "nan", "inf", "-inf")

    def is_turn(turn: object) -> bool:
        match turn:
            case {"prompt": str(), "completion": str(), "clipped": bool()}:
                return True
        return False

    match episode:
        case {"group": int(), "subject": str(), "rewards": dict(parts), "turns": [_, *_] as turns}:
            scores = [episode.get("reward", ""), episode.get("advantage", ""), *parts.values()]
            has_scores = all(map(is_score, scores)) and episode["advantage"] is not None
            return has_scores and all(map(is_turn, turns))
    return False


def episodes_at(run: Run, step: int) -> Episodes:
    return list(filter(is_whole, run.rollouts.at(step)))


def reward_of(episode: StoredEpisode) -> float:
    """Return an episode's reward for sorting, so that one without a reward comes lowest."""
    return episode["reward"] if isinstance(episode["reward"], int | float) else -float("inf")


def rank_of(episode: StoredEpisode) -> float:
    """Return an episode's score such that higher is better, also where the score is a loss."""
    score = reward_of(episode)
    return -score if episode.get("score") in LOSSES and math.isfinite(score) else score


def tokens_of(episode: StoredEpisode) -> int:
    return sum(turn.get("tokens", 0) for turn in episode["turns"])


def is_invalid(episode: StoredEpisode) -> bool:
    return "error" in episode or any(turn.get("refusal") is not None for turn in episode["turns"])


def is_clipped(episode: StoredEpisode) -> bool:
    return any(turn["clipped"] for turn in episode["turns"])


def prompt_of(episode: StoredEpisode) -> str:
    return episode["turns"][0]["prompt"]


def group_of(episode: StoredEpisode) -> tuple[int, int, str]:
    return episode["step"], episode["group"], episode.get("held_out", "")


def mentions(episode: StoredEpisode, text: str) -> bool:
    said = (part or "" for t in episode["turns"] for part in (t["prompt"], t["completion"], t.get("refusal")))
    return not text or text.casefold() in "\n".join(said).casefold()


def _one_per_group(episodes: Iterable[StoredEpisode], pick: Callable[..., Any]) -> Iterator[StoredEpisode]:
    scored = (episode for episode in episodes if episode["reward"] is not None)
    return (pick(group, key=rank_of) for _, group in groupby(scored, group_of))


FILTERS: dict[str, Callable[[Iterable[StoredEpisode]], Iterator[StoredEpisode]]] = {
    "all": iter,
    "best": lambda episodes: _one_per_group(episodes, max),
    "worst": lambda episodes: _one_per_group(episodes, min),
    "invalid": lambda episodes: filter(is_invalid, episodes),
    "clipped": lambda episodes: filter(is_clipped, episodes),
}
ORDERS: dict[str, Callable[[StoredEpisode], tuple[float, ...]]] = {
    "group": lambda e: (e["step"], "held_out" in e, e["group"], -reward_of(e)),
    "lowest reward": lambda e: (reward_of(e),),
    "highest reward": lambda e: (-reward_of(e),),
    "advantage": lambda e: (-abs(float(e["advantage"])),),
    "length": lambda e: (-tokens_of(e),),
}


def held_out(run: Run, moment: str) -> Episodes:
    """Return the held-out episodes from "before" or "after" training.

    Outside RL, `score` names what the reward is, and `is_answered` says whether the model was asked.
    """
    step = run.state().step if moment == "after" else 0
    job = run.job_values()
    stored: Episodes = read_json(run.evaluation_file(moment)) or []
    episodes = [e | {"step": step, "held_out": moment} for e in stored]
    if learns_from_rewards(job) or not episodes:
        return episodes
    if any(episode["turns"][0].get("tokens") for episode in episodes):
        own = ALGORITHMS[job["algorithm"]].score if "rl" in job else "accuracy"
        score = "reward" if job["eval"].get("rewards") else own
        for episode in episodes:
            extra = episode.get("extra", {}) | {IN_THE_DATA: episode.get("expected", "")}
            episode |= {"score": score, "is_answered": True, "extra": extra}
        return episodes
    # The file has the row's own answer as the completion. The model answered only the sampled prompts.
    samples = {
        (e["subject"], e.get("extra", {}).get(IN_THE_DATA)): e["turns"] for e in episodes_at(run, step)
    }
    for episode in episodes:
        [turn] = episode["turns"]
        written = samples.get((episode["subject"], turn["completion"]))
        episode |= {
            "score": ALGORITHMS[job["algorithm"]].score,
            "is_answered": written is not None,
            "turns": written or [turn | {"completion": ""}],
            "extra": {IN_THE_DATA: turn["completion"]},
        }
    return episodes


def every_episode(run: Run) -> Iterator[StoredEpisode]:
    """Yield a run's episodes in order of time. Outside RL, held-out rows are only scores, and left out."""
    is_rl = learns_from_rewards(run.job_values())
    if is_rl:
        yield from held_out(run, "before")
    yield from filter(is_whole, run.rollouts.read())
    if is_rl:
        yield from held_out(run, "after")


def comparable_episodes(run: Run) -> Iterator[StoredEpisode]:
    """Return the episodes that the latest version of the reward scored, as it did all held-out ones."""
    first = last_rescaling(run.events.read(), run.state().step)
    return (episode for episode in every_episode(run) if "held_out" in episode or episode["step"] >= first)


@dataclass
class PromptHistory:
    subject: str
    prompt: str
    verdict: str
    """The verdict is never solved, newly solved, regressed or always solved."""
    visits: list[tuple[int, float]]
    """A visit is a step at which the prompt was asked, and the best reward there."""


def prompt_progress(episodes: Iterable[StoredEpisode]) -> tuple[list[PromptHistory], float | None]:
    """Return each prompt's history, and the reward that counts as solving: the top tenth of the range."""
    visits, lowest = defaultdict[tuple[str, str], list[tuple[int, float]]](list), float("inf")
    for (step, *_), some in groupby((e for e in episodes if reward_of(e) > -float("inf")), group_of):
        group = list(some)
        visits[group[0]["subject"], prompt_of(group[0])].append((step, max(map(reward_of, group))))
        lowest = min(lowest, *map(reward_of, group))
    highest = max((best for seen in visits.values() for _, best in seen), default=lowest)
    bar = highest - _NEAR_THE_TOP * (highest - lowest) if highest > lowest else None
    found = []
    for (subject, prompt), seen in visits.items():
        solved = [bar is not None and best >= bar for _, best in seen]
        if solved[-1]:
            verdict = "always solved" if all(solved) else "newly solved"
        else:
            verdict = "regressed" if any(solved) else "never solved"
        found.append(PromptHistory(subject, prompt, verdict, seen))
    order = ["regressed", "never solved", "newly solved", "always solved"]
    return sorted(found, key=lambda progress: (order.index(progress.verdict), -len(progress.visits))), bar
