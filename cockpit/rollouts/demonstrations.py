"""Scored episodes as rows to learn from: the good ones for sft, or a better and a worse reply for dpo."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean

from cockpit.data.rows import Message, Row
from cockpit.rollouts.episode import Episode, Turn

Group = Sequence[Episode]
_TIE = 1e-9


def good_episodes(groups: Sequence[Group], least: float | None) -> list[Episode]:
    """Return the best episodes of each group, if they reach `least`.

    By default that is more than 0, and its task's mean, or nine tenths of its task's best if that is lower.
    """
    by_task = defaultdict[str | None, list[float]](list)
    groups = [[episode for episode in _scored(group) if not episode.is_failure] for group in groups]
    for episode in (episode for group in groups for episode in group):
        by_task[episode.task].append(_reward(episode))
    bars = {task: max(min(fmean(some), 0.9 * max(some)), 2 * _TIE) for task, some in by_task.items()}
    good = []
    for group in groups:
        best = max(map(_reward, group), default=0)
        good += [
            episode
            for episode in group
            if _reward(episode) >= max(best, bars[episode.task] if least is None else least) - _TIE
            and not episode.extra.get("cut", "").startswith("out of room")
        ]
    return good


def sft_rows(episode: Episode) -> Iterator[Row]:
    """Yield a row for each run of turns that continue one another. Refused or clipped ones are untrained."""
    chain: list[Message] = []
    for turn, following in zip(episode.turns, [*episode.turns[1:], None], strict=True):
        chain += map(_untrained, turn.messages[len(chain) :])
        chain.append(turn.as_message() if _is_sound(turn) else _untrained(turn.as_message()))
        if following is None or not _goes_on(turn, following):
            while chain and (chain[-1]["role"] != "assistant" or chain[-1].get("weight") == 0):
                chain.pop()
            if chain:
                yield {"messages": chain} | turn.settings
            chain = []


def pair_rows(group: Group) -> Iterator[Row]:
    """Yield the best episode against the worst, at the turn where they part."""
    ranked = sorted(_scored(group), key=_reward)
    if not ranked or ranked[-1].is_failure or _reward(ranked[-1]) - _reward(ranked[0]) <= _TIE:
        return
    for better, worse in zip(ranked[-1].turns, ranked[0].turns, strict=False):
        if _said(better.as_message()) != _said(worse.as_message()):
            if list(map(_said, better.messages)) == list(map(_said, worse.messages)) and _is_sound(better):
                sides = {"chosen": [better.as_message()], "rejected": [worse.as_message()]}
                yield {"prompt": better.messages} | sides | better.settings
            return


def _goes_on(turn: Turn, following: Turn) -> bool:
    *before, reply = following.messages[: len(turn.messages) + 1]
    own = [turn.as_message(), {"role": "assistant", "content": turn.completion}]
    is_longer = len(following.messages) > len(turn.messages) + 1 and following.settings == turn.settings
    return is_longer and before == turn.messages and _said(reply) in map(_said, own)


def _said(message: Message) -> object:
    """Return what a message says, without the ids of its calls, which are random."""
    calls = [call["function"] for call in message.get("tool_calls", [])]
    return message["role"], message["content"], message.get("reasoning_content"), calls


def _is_sound(turn: Turn) -> bool:
    is_refused = turn.outcome is not None and turn.outcome.refusal is not None
    return bool(turn.answer.strip()) and not (turn.clipped or is_refused)


def _untrained(message: Message) -> Message:
    return message | {"weight": 0} if message["role"] == "assistant" else message


def _scored(group: Group) -> list[Episode]:
    return [episode for episode in group if episode.reward is not None]


def _reward(episode: Episode) -> float:
    return episode.reward or 0.0
