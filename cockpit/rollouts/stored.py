"""Episodes from a run's record. They have no token ids."""

from collections.abc import Iterable, Iterator
from itertools import groupby

from cockpit.data.reasoning import open_syntax, split_reasoning
from cockpit.data.rows import Message, Row
from cockpit.rollouts.episode import Episode, Outcome, Turn
from cockpit.runs.episodes import is_whole
from cockpit.runs.stored_episode import Asked, StoredEpisode


def stored_groups(records: Iterable[StoredEpisode]) -> Iterator[list[tuple[StoredEpisode, Episode]]]:
    """A turn whose messages were not stored has none: in 0.2.0, each but an episode's first."""
    for _, some in groupby(filter(is_whole, records), lambda record: (record["step"], record["group"])):
        group: list[tuple[StoredEpisode, Episode]] = []
        for record in some:
            first = (
                group[0][1].turns[0] if group else Turn.written("", "").asked(record.get("messages", []), {})
            )
            group.append((record, _episode(record, first)))
        yield group


def _episode(record: StoredEpisode, first: Turn) -> Episode:
    turns = list[Turn]()
    for stored in record["turns"]:
        turn = Turn(
            stored["prompt"], stored["completion"], [], [0] * stored.get("tokens", 0), stored["clipped"]
        )
        turn.reasoning, answer = (
            part or "" for part in split_reasoning(turn.completion, open_syntax(turn.prompt))
        )
        turn.answer = stored.get("answer", answer)
        turn.content, turn.tool_calls = stored.get("content", turn.answer), stored.get("tool_calls", [])
        turn.outcome = (
            Outcome(stored["action"], stored["reward"], stored["refusal"]) if "action" in stored else None
        )
        earlier = turns[-1] if turns else first
        is_alike = earlier.prompt in ("", turn.prompt) or not turn.outcome
        turns.append(turn.asked(*_asked(stored.get("asked", Asked() if is_alike else None), earlier)))
    episode = Episode(
        record["group"], record["subject"], turns, error=record.get("error"), task=record.get("task")
    )
    episode.reward = record["reward"] if isinstance(record["reward"], int | float) else None
    episode.is_failure = bool(episode.error) and episode.reward is not None
    episode.rewards, episode.extra = dict(record["rewards"]), dict(record.get("extra", {}))
    episode.reply = turns[-1].saying(record["reply"]) if "reply" in record else None
    return episode


def _asked(changes: Asked | None, earlier: Turn) -> tuple[list[Message], Row]:
    if changes is None or changes.get("kept", 1) > len(earlier.messages):
        return [], {}
    messages = (
        earlier.messages[: changes["kept"]] + changes["added"] if "kept" in changes else earlier.messages
    )
    return messages, changes.get("settings", earlier.settings)
