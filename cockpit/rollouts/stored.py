"""Episodes from a run's record. They have no token ids."""

from collections.abc import Iterable, Iterator
from itertools import groupby

from cockpit.data.reasoning import open_syntax, split_reasoning
from cockpit.data.rows import Message, Row
from cockpit.rollouts.episode import Episode, Outcome, Turn
from cockpit.runs.episodes import is_whole
from cockpit.runs.stored_episode import Asked, StoredEpisode


def stored_groups(records: Iterable[StoredEpisode]) -> Iterator[list[tuple[StoredEpisode, Episode]]]:
    """Yield each group's records and episodes. Runs of 0.2.0 have messages only in each first turn."""
    for _, some in groupby(filter(is_whole, records), lambda record: (record["step"], record["group"])):
        group: list[tuple[StoredEpisode, Episode]] = []
        for record in some:
            opening = Turn.written("", "").asked(record.get("messages", []), {})
            group.append((record, _episode(record, group[0][1].turns[0] if group else opening)))
        yield group


def _episode(record: StoredEpisode, first: Turn) -> Episode:
    turns = list[Turn]()
    for stored in record["turns"]:
        placeholder_ids = [0] * stored.get("tokens", 0)
        turn = Turn(stored["prompt"], stored["completion"], [], placeholder_ids, stored["clipped"])
        reasoning, answer = split_reasoning(turn.completion, open_syntax(turn.prompt))
        turn.reasoning = reasoning or ""
        turn.answer = stored.get("answer", answer or "")
        turn.content = stored.get("content", turn.answer)
        turn.tool_calls = stored.get("tool_calls", [])
        if "action" in stored:
            turn.outcome = Outcome(stored["action"], stored["reward"], stored["refusal"])
        earlier = turns[-1] if turns else first
        is_alike = earlier.prompt in ("", turn.prompt) or not turn.outcome
        turns.append(turn.asked(*_asked(stored.get("asked", Asked() if is_alike else None), earlier)))
    episode = Episode(record["group"], record["subject"], turns, task=record.get("task"))
    episode.error = record.get("error")
    episode.reward = record["reward"] if isinstance(record["reward"], int | float) else None
    episode.is_failure = bool(episode.error) and episode.reward is not None
    episode.rewards = dict(record["rewards"])
    episode.extra = dict(record.get("extra", {}))
    episode.reply = turns[-1].saying(record["reply"]) if "reply" in record else None
    return episode


def _asked(changes: Asked | None, earlier: Turn) -> tuple[list[Message], Row]:
    if changes is None or changes.get("kept", 1) > len(earlier.messages):
        return [], {}
    messages = earlier.messages
    if "kept" in changes:
        messages = messages[: changes["kept"]] + changes["added"]
    return messages, changes.get("settings", earlier.settings)
