"""The one record of what a policy did. A single completion is an episode of one turn."""

from dataclasses import asdict, dataclass, field
from typing import Any, Self

from cockpit.data.formats.values import as_json_text
from cockpit.data.questions import final_text
from cockpit.data.reasoning import THINK, split_reasoning
from cockpit.data.rows import Message, text_of
from cockpit.endpoints.protocol import Reply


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
    messages: list[dict[str, Any]] = field(default_factory=list)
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
    tool_calls: list[dict[str, Any]] = field(default_factory=list)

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

    def as_reply(self, with_calls: bool) -> Reply:
        """Where there is nothing to take apart, it has all that the model wrote, as chat does."""
        is_plain = not self.reasoning and split_reasoning(self.completion) == (None, self.completion)
        calls = self.tool_calls if with_calls else []
        content = self.content if calls else self.completion if is_plain else self.answer
        return Reply(
            content, self.reasoning, calls, self.clipped, len(self.prompt_ids), len(self.completion_ids)
        )

    def as_record(self) -> dict[str, Any]:
        return {
            "prompt": self.prompt,
            "completion": self.completion,
            "tokens": len(self.completion_ids),
            "clipped": self.clipped,
            **({} if self.answer == self.completion else {"answer": self.answer}),
            **({} if self.version is None else {"version": self.version}),
            **(asdict(self.outcome) if self.outcome else {}),
        }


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
    row: str | None = None
    """From prompts: a digest of the row."""
    expected: str | None = None
    """Of a held-out row: the data's answer."""

    def as_record(self, with_messages: bool = True) -> dict[str, Any]:
        messages = self.turns[0].messages if with_messages else None
        return {
            "group": self.group,
            "subject": self.subject,
            "reward": self.reward,
            "advantage": self.advantage,
            "rewards": self.rewards,
            "turns": [turn.as_record() for turn in self.turns],
            **({"task": self.task, "start": self.start} if self.task else {}),
            **({"row": self.row} if self.row else {}),
            **({"expected": self.expected, "given": self.turns[0].given} if self.expected else {}),
            **({"messages": messages} if messages else {}),
            **({"extra": self.extra} if self.extra else {}),
        }
