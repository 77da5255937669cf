"""A model as a task sees it: conversations in, sampled turns out."""

import threading
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from cockpit.data.rows import Message, Row, Unfit
from cockpit.generation.generator import Completion, Generator, Request, Sampling
from cockpit.generation.in_process import complete
from cockpit.models.chat_format import ChatFormat, is_prefill
from cockpit.models.images import encode_with_images
from cockpit.models.tool_calls import split_calls
from cockpit.rollouts.episode import Turn

Watch = Callable[[Callable[[], Turn]], bool]
"""After each token, gets a way to read the turn so far, and ends it by returning True."""


@dataclass(frozen=True)
class PolicySettings:
    max_tokens: int
    """In a prompt and its reply."""
    sampling: Callable[[bool], Sampling]
    """As it is now, for greedy turns or sampled ones."""
    is_repeatable: bool = False
    keeps_logprobs: bool = False


class ModelPolicy:
    def __init__(self, model: Any, chat: ChatFormat, generator: Generator, settings: PolicySettings) -> None:
        self.model, self.chat, self.generator, self._settings = model, chat, generator, settings
        self.max_tokens, self.is_repeatable = settings.max_tokens, settings.is_repeatable
        self._tokenizing = threading.RLock()  # a tokenizer refuses to be set up while another thread uses it

    def submit(
        self,
        conversations: Sequence[list[Message]],
        seeds: Sequence[int] | None,
        rows: Sequence[Row] = (),
        watch: Watch | None = None,
        **overrides: Any,
    ) -> list[Future[Turn]]:
        """`overrides` are fields of `Sampling`. A prompt that leaves no room for a reply fails as Unfit."""
        rows = rows or [{}] * len(conversations)
        sampling = replace(self._settings.sampling(seeds is None), **overrides)
        with self._tokenizing:
            texts = list(map(self._render, conversations, rows))
            asked = [(text, tuple(row.get("images") or ())) for text, row in zip(texts, rows, strict=True)]
            encoded = {key: encode_with_images(self.chat, *key) for key in dict.fromkeys(asked)}
        turns, requests, readers = [Future[Turn]() for _ in asked], list[Request](), []
        for index, (ids, images) in enumerate(map(encoded.__getitem__, asked)):
            if (room := self.max_tokens - len(ids)) < 1:
                told = f"the prompt has {len(ids):,} tokens, and the limit is {self.max_tokens:,}"
                turns[index].set_exception(Unfit(told))
                continue
            # An image token in a completion would be taken for another image in training.
            own = replace(sampling, banned_ids=tuple(self.chat.media_token_ids)) if images else sampling
            own = own if own.max_new_tokens <= room else replace(own, max_new_tokens=room)
            requests.append(request := Request(ids, own, seeds[index] if seeds else 0, images))
            read = partial(self._read, conversations[index], rows[index], texts[index], request)
            request.watch = watch and partial(_watching, watch, read)
            readers.append((turns[index], read))
        for (turn, read), future in zip(readers, self.generator.submit(requests), strict=True):
            future.add_done_callback(partial(_deliver, turn, read))
        return turns

    def wait(self, futures: Collection[Future[Any]]) -> None:
        self.generator.wait(futures)

    def continue_greedily(self, starts: list[list[int]], version: int, length: int | None) -> list[Turn]:
        room, sampling = self.chat.max_tokens(10**9) - max(map(len, starts)), self._settings.sampling(True)
        sampling = replace(sampling, max_new_tokens=max(min(length or sampling.max_new_tokens, room), 1))
        requests = [Request(ids, sampling) for ids in starts]
        completions = complete(self.generator, requests, version)
        return list(map(self._turn, map(self.chat.tokenizer.decode, starts), requests, completions))

    def overflow(self, messages: list[Message], *, greedy: bool = False) -> int:
        return self.length(messages) + self._settings.sampling(greedy).max_new_tokens - self.max_tokens

    def length(self, messages: list[Message], row: Row | None = None) -> int:
        with self._tokenizing:
            text = self._render(messages, row or {})
            return len(encode_with_images(self.chat, text, (row or {}).get("images") or ())[0])

    def without_reasoning(self, messages: list[Message]) -> list[Message]:
        """Makes a reasoning model answer at once, by beginning its turn with the reasoning closed."""
        with self._tokenizing:
            is_needed = self.chat.template.knows_reasoning and not is_prefill(messages)
        return [*messages, {"role": "assistant", "content": ""}] if is_needed else messages

    def _render(self, messages: list[Message], row: Row) -> str:
        return self.chat.render(messages, tools=row.get("tools"), options=row.get("chat_template_kwargs"))

    def _read(self, messages: list[Message], row: Row, text: str, request: Request, said: Completion) -> Turn:
        with self._tokenizing:
            turn = self._turn(text, request, said).asked(messages, row)
            turn.reasoning, answer = self.chat.reasoning_and_answer(messages, text, turn.completion)
            turn.answer = turn.content = self.chat.template.without_reserved(answer)
            if not turn.clipped:  # half a call might pass for one with fewer arguments
                turn.content, turn.tool_calls = split_calls(
                    self.chat.tokenizer.chat_template, answer, row.get("tools")
                )
        return turn

    def _turn(self, text: str, request: Request, completion: Completion) -> Turn:
        return Turn(
            text,
            self.chat.decode(completion.ids),
            request.prompt,
            completion.ids,
            completion.ids[-1] not in self.chat.stop_ids,
            sampled_logprobs=completion.logprobs if self._settings.keeps_logprobs else [],
            image_inputs=dict(request.images),
            version=completion.version,
        )


def _watching(watch: Watch, read: Callable[[Completion], Turn], ids: list[int]) -> bool:
    count = len(ids)
    return watch(lambda: read(Completion(ids[:count])))


def _deliver(to: Future[Turn], read: Callable[[Completion], Turn], done: Future[Completion]) -> None:
    try:
        turn = read(done.result())
    except Exception as error:
        to.set_exception(error)
    else:
        to.set_result(turn)
