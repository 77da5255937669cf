"""Which tokens of a conversation carry loss: the assistant's, with its end token, on any template."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from cockpit.data.rows import Message, image_count
from cockpit.models.chat_format import ChatFormat, Tools
from cockpit.models.images import encode_with_images
from cockpit.models.prefix_tree import shared_length

_LANDMARK = 4


@dataclass
class Tokens:
    ids: list[int]
    trained: list[bool]
    prompt: str = ""
    """The text before the first trained token."""
    extras: dict[str, Any] = field(default_factory=dict)
    """Pixels, and what else goes with images."""

    def runs(self) -> list[tuple[bool, list[int]]]:
        grouped = groupby(zip(self.trained, self.ids, strict=True), key=lambda pair: pair[0])
        return [(trained, [token for _, token in run]) for trained, run in grouped]

    def cut(self, length: int) -> "Tokens":
        extras = {k: v[:, :length] if k.endswith("token_type_ids") else v for k, v in self.extras.items()}
        return Tokens(self.ids[:length], self.trained[:length], self.prompt, extras)


@dataclass
class _Passage:
    text: str
    spans: list[tuple[int, int]]
    images: list[int]
    """How many images come before each span."""


def conversation_tokens(
    chat: ChatFormat,
    messages: list[Message],
    tools: Tools,
    images: Sequence[str],
    turns: Collection[int],
    room: int,
) -> tuple[list[Tokens], bool]:
    """The sequences that train the messages at `turns`, and whether any had to be cut or left out."""
    found = [_fitted(chat, passage, images, room) for passage in _passages(chat, messages, tools, turns)]
    return [tokens for tokens, _ in found if tokens], any(is_cut for _, is_cut in found)


def text_tokens(chat: ChatFormat, text: str, room: int) -> tuple[list[Tokens], bool]:
    """With one start token if the tokenizer uses any, and one end token, whatever the text already has."""
    start = [token for token in chat.tokenizer("a")["input_ids"][:1] if token == chat.tokenizer.bos_token_id]
    ids = chat.encode(text)
    ending = chat.encode(text.rstrip())[-1:]
    ids = chat.encode(text.rstrip()) if ending[0] in chat.stop_ids else [*ids, chat.tokenizer.eos_token_id]
    ids = ids if ids[: len(start)] == start else start + ids
    return [Tokens(ids, [index > 0 for index in range(len(ids))]).cut(room)], len(ids) > room


def _passages(
    chat: ChatFormat, messages: list[Message], tools: Tools, turns: Collection[int]
) -> list[_Passage]:
    """Each turn is rendered as the last, which is how the model will meet it.

    It joins the passage before it if that is still how the text begins. Under a thinking template it is not.
    """
    stops = chat.tokenizer.convert_ids_to_tokens(chat.stop_ids)
    messages = [_without_end_token(message, stops) for message in messages]
    passages: list[_Passage] = []
    for index in sorted(turns):
        before = messages[:index] or [{"role": "system", "content": ""}]
        text, cued = (
            chat.render([*before, messages[index]], cue=False, tools=tools),
            chat.render(before, tools=tools),
        )
        if not text.startswith(cued):
            other = chat.render([*before, {"role": "assistant", "content": "\0"}], cue=False, tools=tools)
            cued = text[: shared_length(text, other)]
        ends = [text.find(stop, len(cued)) + len(stop) for stop in stops if stop in text[len(cued) :]]
        text = text[: min(ends)] if ends else text.rstrip() + chat.tokenizer.eos_token
        if not (passages and cued.startswith(passages[-1].text)):
            passages.append(_Passage("", [], []))
        passages[-1].text = text
        passages[-1].spans.append((len(cued), len(text)))
        passages[-1].images.append(image_count(before))
    return passages


def _without_end_token(message: Message, stops: list[str]) -> Message:
    """Some data sets write it out, and the template adds another."""
    content = message["content"]
    if message["role"] == "assistant" and isinstance(content, str):
        for stop in (stop for stop in stops if content.rstrip().endswith(stop)):
            return message | {"content": content.rstrip().removesuffix(stop)}
    return message


def _fitted(
    chat: ChatFormat, passage: _Passage, images: Sequence[str], room: int
) -> tuple[Tokens | None, bool]:
    """Whole turns if any fit, else the start of the first answer. No prompt or image is ever cut."""
    tokens = _tokens(chat, passage, images)
    if len(tokens.ids) <= room:
        return tokens, False
    whole = sum(tokens.trained[index] and not tokens.trained[index + 1] for index in range(room))
    count = max(whole, 1)
    shorter = _Passage(
        passage.text[: passage.spans[count - 1][1]], passage.spans[:count], passage.images[:count]
    )
    tokens = _tokens(chat, shorter, images).cut(room)
    return (tokens if any(tokens.trained) else None), True


def _tokens(chat: ChatFormat, passage: _Passage, images: Sequence[str]) -> Tokens:
    encoded = chat.tokenizer(
        passage.text, add_special_tokens=False, return_offsets_mapping=True, verbose=False
    )
    trained = [
        any(end > first and start < last for first, last in passage.spans)
        for start, end in encoded["offset_mapping"]
    ]
    tokens = Tokens(encoded["input_ids"], trained, passage.text[: passage.spans[0][0]])
    if not passage.images[-1]:
        return tokens
    ids, extras = encode_with_images(chat, passage.text, images[: passage.images[-1]])
    return Tokens(ids, _carried_over(tokens, ids), tokens.prompt, extras)


def _carried_over(plain: Tokens, expanded: list[int]) -> list[bool]:
    """Find each answer again after images have been expanded, by the answer and the cue before it."""
    trained, position, cue = [False] * len(expanded), 0, list[int]()
    for is_answer, run in plain.runs():
        if is_answer:
            sought = cue + run
            start = next(i for i in range(position, len(expanded)) if expanded[i : i + len(sought)] == sought)
            position = start + len(sought)
            trained[position - len(run) : position] = [True] * len(run)
        cue = run[-_LANDMARK:]
    return trained
