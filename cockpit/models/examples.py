"""A row as the token sequences that a job's algorithm trains on."""

from dataclasses import dataclass
from typing import Self

from cockpit.data.rows import Message, Row, conversation, text_of
from cockpit.data.split import Unfit
from cockpit.models.chat_format import ChatFormat, Refused
from cockpit.models.masking import Tokens, conversation_tokens, text_tokens
from cockpit.spec.job import Job
from cockpit.text import one_line

_TOO_LONG = "the prompt is too long for train.max_length or the model"


@dataclass
class Example:
    subject: str
    sequences: list[Tokens]
    """For a pair: the chosen, then the rejected."""
    is_cut: bool = False
    label: bool | None = None

    @property
    def length(self) -> int:
        return max(len(tokens.ids) for tokens in self.sequences)


@dataclass(frozen=True)
class Encoder:
    chat: ChatFormat
    system: str | None
    max_length: int
    reply_length: int | None = None
    """In RL, where a row is only a prompt: the room to leave for the reply."""

    @classmethod
    def of(cls, job: Job, chat: ChatFormat) -> Self:
        return cls(chat, job.system, job.train.max_length, job.longest_reply if job.is_rl else None)

    def measure(self, row: Row) -> tuple[int, bool]:
        example = self.encode(row)
        return example.length, example.is_cut

    def encode(self, row: Row) -> Example:
        try:
            return self._encode(row)
        except Refused as error:
            raise Unfit(one_line(error.cause, 160).rstrip(".")) from error

    def spans(self, example: Example) -> list[str]:
        """The text that carries loss."""
        return [
            text for tokens in example.sequences for is_trained, text in self.pieces(tokens) if is_trained
        ]

    def pieces(self, tokens: Tokens) -> list[tuple[bool, str]]:
        """A sequence as text, in stretches that carry loss or do not."""
        return [(is_trained, self.chat.tokenizer.decode(run)) for is_trained, run in tokens.runs()]

    def _encode(self, row: Row) -> Example:
        room = self.chat.room(self.max_length)
        if "text" in row and "prompt" not in row:
            return Example(one_line(row["text"], 200), *text_tokens(self.chat, row["text"], room))
        prompt = conversation(row.get("prompt") or row["messages"], self.system)
        subject = one_line(next((text_of(m) for m in reversed(prompt) if m["role"] == "user"), ""), 200)
        if self.reply_length is not None or not row.keys() & {"messages", "completion", "chosen"}:
            text = self.chat.render(prompt, tools=row.get("tools"))
            ids = self.chat.encode(text)
            if len(ids) + (self.reply_length or 0) > room:
                raise Unfit(_TOO_LONG)
            return Example(subject, [Tokens(ids, [False] * len(ids), text)])
        if "messages" in row:
            return Example(subject, *self._answers(row, [], prompt, room))
        sides = [
            self._answers(row, prompt, row[key], room)
            for key in ("chosen", "rejected", "completion")
            if key in row
        ]
        sequences = [tokens for found, _ in sides for tokens in found]
        if len(sequences) > len(sides) and row.keys() & {"chosen", "label"}:
            raise Unfit("the template cannot hold the answer's turns in one sequence")
        if "chosen" in row and sequences[0].ids == sequences[1].ids:
            raise Unfit("chosen and rejected are the same as far as they fit")
        return Example(subject, sequences, any(is_cut for _, is_cut in sides), row.get("label"))

    def _answers(
        self, row: Row, prompt: list[Message], rest: list[Message], room: int
    ) -> tuple[list[Tokens], bool]:
        turns = [
            i for i, m in enumerate(rest, len(prompt)) if m["role"] == "assistant" and m.get("weight") != 0
        ]
        if not turns:
            raise Unfit("there is no answer to learn")
        images = row.get("images", [])
        sequences, is_cut = conversation_tokens(
            self.chat, prompt + rest, row.get("tools"), images, turns, room
        )
        if not sequences:
            raise Unfit(_TOO_LONG)
        return sequences, is_cut
