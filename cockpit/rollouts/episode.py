"""The one record of what a policy did. A single completion is an episode of one turn."""

from copy import copy
from dataclasses import dataclass, field
from itertools import takewhile
from operator import eq
from typing import Any, Self

from cockpit.data.answers import Grade
from cockpit.data.formats.values import as_json_text
from cockpit.data.kinds import FOR_THE_TEMPLATE
from cockpit.data.questions import final_text
from cockpit.data.reasoning import THINK, split_reasoning
from cockpit.data.rows import Message, Row, ToolCall, text_of
from cockpit.endpoints.protocol import Reply
from cockpit.envs.stalling import StepRewards
from cockpit.runs.stored_episode import Asked, StoredEpisode, StoredTurn


@dataclass
class Outcome:
    """What an environment made of a turn."""

    action: dict[str, Any] | str | None
    reward: float
    refusal: str | None


@dataclass
class Turn:
    prompt: str
    completion: str
    prompt_ids: list[int]
    completion_ids: list[int]
    """As sampled, with the stop token: these, and only these, get a gradient."""
    clipped: bool
    outcome: Outcome | None = None
    sampled_logprobs: list[float] = field(default_factory=list)
    """The sampler's own, unless training has dropout."""
    messages: list[Message] = field(default_factory=list)
    """What `prompt` was rendered from."""
    image_inputs: dict[str, Any] = field(default_factory=dict)
    """The tensors of the prompt's images."""
    version: int | None = None
    """Of the policy that wrote it: the number of steps that it had been trained for."""
    reasoning: str = field(init=False)
    answer: str = field(init=False)
    """The completion without its reasoning. Empty if the reasoning never ended."""
    content: str = field(init=False)
    """The answer without its tool calls."""
    tool_calls: list[ToolCall] = field(default_factory=list)
    settings: Row = field(default_factory=dict)
    """What else `prompt` was rendered from: tools, images and the template's options."""
    transcript: list[Message] = field(default_factory=list)
    """Where it stands for an episode with tools: every reply, and every result."""

    def __post_init__(self) -> None:
        self.reasoning, self.answer = (part or "" for part in split_reasoning(self.completion))
        self.content = self.answer

    @property
    def given(self) -> str:
        """To be compared with an expected answer."""
        return final_text({"tool_calls": self.tool_calls}) if self.tool_calls else self.answer.strip()

    @classmethod
    def written(cls, prompt: str, completion: str) -> Self:
        """By a script or a person, so without tokens."""
        return cls(prompt, completion, [], [], clipped=False)

    @classmethod
    def of_parts(
        cls, messages: list[Message], reasoning: str, content: str, calls: list[Any], clipped: bool = False
    ) -> Self:
        """From a server, which has taken the reply apart."""
        answer = "\n".join(
            [
                *filter(None, [content]),
                *(f"<tool_call>{as_json_text(c['function'])}</tool_call>" for c in calls),
            ]
        )
        turn = cls.written(text_of(messages[-1]), THINK.write(reasoning) * bool(reasoning) + answer)
        turn.messages, turn.tool_calls, turn.clipped = messages, calls, clipped
        turn.content = content if calls else turn.answer
        return turn

    def asked(self, messages: list[Message], row: Row) -> Self:
        self.messages = messages
        self.settings = {key: row[key] for key in (*FOR_THE_TEMPLATE, "images") if row.get(key)}
        return self

    def saying(self, answer: str) -> "Turn":
        """For rewards to score in its place."""
        if answer == self.answer:
            return copy(self)
        return Turn(self.prompt, answer, self.prompt_ids, self.completion_ids, self.clipped)

    def as_message(self) -> Message:
        more = {"reasoning_content": self.reasoning, "tool_calls": self.tool_calls}
        message = {"role": "assistant", "content": self.content if self.tool_calls else self.answer}
        return message | {key: value for key, value in more.items() if value}

    def as_reply(self, with_calls: bool) -> Reply:
        """Where there is nothing to take apart, it has all that the model wrote, as chat does."""
        is_plain = not self.reasoning and split_reasoning(self.completion) == (None, self.completion)
        calls = self.tool_calls if with_calls else []
        content = self.content if calls else self.completion if is_plain else self.answer
        return Reply(
            content, self.reasoning, calls, self.clipped, len(self.prompt_ids), len(self.completion_ids)
        )

    def as_record(self) -> StoredTurn:
        record: StoredTurn = {
            "prompt": self.prompt,
            "completion": self.completion,
            "tokens": len(self.completion_ids),
            "clipped": self.clipped,
        }
        record |= {} if self.answer == self.completion else {"answer": self.answer}
        record |= {"content": self.content, "tool_calls": self.tool_calls} if self.tool_calls else {}
        record |= {} if self.version is None else {"version": self.version}
        if outcome := self.outcome:
            record |= {"action": outcome.action, "reward": outcome.reward, "refusal": outcome.refusal}
        return record


@dataclass
class Episode:
    group: int
    subject: str
    """What it is about, for lists: the last thing that the user said, or the first observation."""
    turns: list[Turn]
    reward: float | None = None
    """None where no reward applies; such an episode is left out of its group's baseline."""
    rewards: dict[str, float | None] = field(default_factory=dict)
    advantage: float = 0.0
    extra: dict[str, Any] = field(default_factory=dict)
    task: str | None = None
    start: str | None = None
    """In an environment: a digest of the first observation."""
    likeness: str | None = None
    """In an environment: a digest that is equal for episodes of one task that began alike."""
    steps: StepRewards | None = None
    """In an environment: the rewards of its accepted steps, and whether it came to an end."""
    row: str | None = None
    """From prompts: a digest of the row."""
    expected: str | None = None
    """Of a held-out row: the data's answer."""
    grade: Grade | None = None

    reply: Turn | None = None
    """What rewards score, where that is not simply its one turn."""
    error: str | None = None
    """Why its rewards cannot be computed."""
    is_failure: bool = False
    """Whether the error is the model's. The episode then gets the lowest score, and otherwise none."""
    columns: Row = field(default_factory=dict)
    """For rewards, beside those of its row."""
    metrics: dict[str, float] = field(default_factory=dict)

    @property
    def final(self) -> Turn:
        return self.reply or self.turns[-1]

    def as_record(self, with_messages: bool = True, first: "Episode | None" = None) -> StoredEpisode:
        """Messages are stored as they differ from the turn before, or from the `first` of its group."""
        turns, opening = [turn.as_record() for turn in self.turns], self.turns[0]
        is_first = first is None or first is self
        before = Turn.written("", "").asked(opening.messages, {}) if is_first or not first else first.turns[0]
        for record, turn, earlier in zip(turns, self.turns, [before, *self.turns], strict=False):
            if with_messages and ((asked := _changes(earlier, turn)) != {} or turn.outcome):
                record["asked"] = asked
        stored: StoredEpisode = {
            "group": self.group,
            "subject": self.subject,
            "reward": self.reward,
            "advantage": self.advantage,
            "rewards": self.rewards,
            "turns": turns,
        }
        stored |= {"reply": self.reply.answer} if self.reply else {}
        stored |= {"error": self.error} if self.error else {}
        stored |= {"task": self.task, "start": self.start} if self.task else {}
        stored |= {"row": self.row} if self.row else {}
        stored |= {"expected": self.expected, "given": self.final.given} if self.expected else {}
        if self.grade:
            stored["grade"] = {"is_right": self.grade.is_right, "fields": self.grade.fields}
        stored |= {"messages": opening.messages} if with_messages and is_first and opening.messages else {}
        stored |= {"extra": self.extra} if self.extra else {}
        return stored


def _changes(earlier: Turn, turn: Turn) -> Asked | None:
    """An image that is no file would be stored again and again, so its turn's messages are left out."""
    if any(image.startswith("data:") for image in turn.settings.get("images", ())):
        return None
    kept = len(list(takewhile(bool, map(eq, earlier.messages, turn.messages))))
    changes: Asked = (
        {} if turn.messages == earlier.messages else {"kept": kept, "added": turn.messages[kept:]}
    )
    changes |= {} if turn.settings == earlier.settings else {"settings": turn.settings}
    return changes
