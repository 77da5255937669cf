"""The model being trained, as a task sees it: conversations in, sampled turns out."""

import threading
from collections.abc import Collection, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from typing import Any

from cockpit.config.job import Job
from cockpit.data.rows import Message, Row
from cockpit.generation.generator import Completion, Generator, Request, Sampling
from cockpit.generation.in_process import complete
from cockpit.models.chat_format import ChatFormat
from cockpit.models.images import encode_with_images
from cockpit.models.precision import device
from cockpit.rollouts.episode import Turn


class ModelPolicy:
    def __init__(self, model: Any, chat: ChatFormat, job: Job, generator: Generator) -> None:
        self.model, self.chat, self.max_tokens = model, chat, chat.max_tokens(job.train.max_length)
        self.generator, self._job = generator, job
        self.is_repeatable = device().type == "cpu" and not job.rl.vllm
        # Under a constraint, a token's weight would shrink to the chance of keeping to it unaided.
        is_constrained = job.rl.vllm and job.trl.get("vllm_structured_outputs_regex")
        self._is_comparable = not (job.trains_with_noise or is_constrained)
        self._tokenizing = threading.RLock()  # a tokenizer refuses to be set up while another thread uses it

    def submit(
        self, conversations: Sequence[list[Message]], seeds: Sequence[int] | None, rows: Sequence[Row] = ()
    ) -> list[Future[Turn]]:
        rows, sampling = rows or [{}] * len(conversations), self._sampling(greedy=seeds is None)
        with self._tokenizing:
            texts = [
                self.chat.render(messages, tools=row.get("tools"), options=row.get("chat_template_kwargs"))
                for messages, row in zip(conversations, rows, strict=True)
            ]
            asked = [(text, tuple(row.get("images") or ())) for text, row in zip(texts, rows, strict=True)]
            encoded = {key: encode_with_images(self.chat, *key) for key in dict.fromkeys(asked)}
        requests = []
        for (ids, images), seed in zip(
            map(encoded.__getitem__, asked), seeds or [0] * len(rows), strict=True
        ):
            # An image token in a completion would be taken for another image in training.
            own = replace(sampling, banned_ids=tuple(self.chat.media_token_ids)) if images else sampling
            requests.append(Request(ids, own, seed, images))
        turns = [Future[Turn]() for _ in requests]
        for index, future in enumerate(self.generator.submit(requests)):
            context = turns[index], conversations[index], texts[index], requests[index]
            future.add_done_callback(partial(self._deliver, *context))
        return turns

    def wait(self, futures: Collection[Future[Any]]) -> None:
        self.generator.wait(futures)

    def continue_greedily(self, starts: list[list[int]], version: int) -> list[Turn]:
        room, sampling = self.chat.max_tokens(10**9) - max(map(len, starts)), self._sampling(greedy=True)
        sampling = replace(sampling, max_new_tokens=max(min(sampling.max_new_tokens, room), 1))
        requests = [Request(ids, sampling) for ids in starts]
        completions = complete(self.generator, requests, version)
        return list(map(self._turn, map(self.chat.tokenizer.decode, starts), requests, completions))

    def overflow(self, messages: list[Message], *, greedy: bool = False) -> int:
        with self._tokenizing:
            length = len(self.chat.encode(self.chat.render(messages)))
        return length + self._sampling(greedy).max_new_tokens - self.max_tokens

    def _sampling(self, greedy: bool) -> Sampling:
        job, stop_ids = self._job, tuple(self.chat.stop_ids)
        if greedy:
            return Sampling(job.eval.max_new_tokens or job.rl.max_new_tokens, 0, stop_ids)
        filters: dict[str, Any] = {name: job.trl.get(name) for name in ("top_k", "top_p", "min_p")}
        return Sampling(job.rl.max_new_tokens, job.rl.temperature, stop_ids, **filters)

    def _deliver(
        self, to: Future[Turn], messages: list[Message], text: str, request: Request, done: Future[Completion]
    ) -> None:
        try:
            with self._tokenizing:
                turn = self._turn(text, request, done.result())
                turn.messages = messages
                turn.reasoning, turn.answer = self.chat.reasoning_and_answer(messages, text, turn.completion)
        except Exception as error:
            to.set_exception(error)
        else:
            to.set_result(turn)

    def _turn(self, text: str, request: Request, completion: Completion) -> Turn:
        return Turn(
            text,
            self.chat.decode(completion.ids),
            request.prompt,
            completion.ids,
            completion.ids[-1] not in self.chat.stop_ids,
            sampled_logprobs=completion.logprobs if self._is_comparable else [],
            image_inputs=dict(request.images),
            version=completion.version,
        )
