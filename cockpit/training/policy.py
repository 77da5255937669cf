"""The model being trained, as a task sees it: conversations in, sampled turns out."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from itertools import takewhile
from typing import Any

import torch

from cockpit.config.job import Job
from cockpit.data.rows import Message, Row
from cockpit.generation.merged import merged, merged_bytes
from cockpit.generation.sampling import ALONE, Completion, Ranks, Sampling, generate, generate_padded
from cockpit.models.chat_format import ChatFormat
from cockpit.models.failures import is_out_of_memory
from cockpit.models.images import encode_with_images
from cockpit.models.precision import autocast, device, total_memory
from cockpit.rollouts.episode import Turn
from cockpit.training import distributed, fsdp
from cockpit.training.distributed import on_all_ranks

Prompt = tuple[list[int], dict[str, Any]]
"""Token ids, and the tensors of any images."""
Engine = Callable[[list[list[int]]], list[Completion]]
"""Samples in the model's stead."""

_OUT_OF_MEMORY = -1


class ModelPolicy:
    def __init__(
        self, model: Any, chat: ChatFormat, job: Job, shares_prefixes: bool, note: Callable[[str, str], None]
    ) -> None:
        self.model, self.chat, self.max_tokens = model, chat, chat.max_tokens(job.train.max_length)
        self.engine: Engine | None = None
        self._job, self._shares_prefixes, self._note = job, shares_prefixes, note
        self._at_once = max(job.train.batch_size, 32)
        # With noise in training, the trainer's log-probabilities cannot be compared with the sampler's.
        self._is_comparable = not (job.has_dropout or job.trl.get("neftune_noise_alpha"))
        # By total memory and not by what is free, so that a resumed run rounds as it did.
        fits = 0 < merged_bytes(model) <= total_memory() / 4
        self._merges = fits and self._is_comparable and not job.fsdp and job.backend != "unsloth"

    def reply(
        self, conversations: Sequence[list[Message]], *, greedy: bool = False, rows: Sequence[Row] = ()
    ) -> list[Turn]:
        rows = rows or [{}] * len(conversations)
        texts = [
            self.chat.render(messages, tools=row.get("tools"), options=row.get("chat_template_kwargs"))
            for messages, row in zip(conversations, rows, strict=True)
        ]
        asked = [(text, tuple(row.get("images") or ())) for text, row in zip(texts, rows, strict=True)]
        encoded = {key: encode_with_images(self.chat, *key) for key in dict.fromkeys(asked)}
        prompts, sampling = [encoded[key] for key in asked], self._sampling(greedy)
        if self.engine and not greedy and not any(images for _, images in prompts):
            completions = self.engine([ids for ids, _ in prompts])
        else:
            completions = self.complete(prompts, sampling, _rng_state())
        turns = list(map(self._turn, texts, prompts, completions))
        for turn, messages in zip(turns, conversations, strict=True):
            turn.messages = messages
            turn.reasoning, turn.answer = self.chat.reasoning_and_answer(
                messages, turn.prompt, turn.completion
            )
        return turns

    def continue_greedily(self, starts: list[list[int]]) -> list[Turn]:
        room, sampling = self.chat.max_tokens(10**9) - max(map(len, starts)), self._sampling(greedy=True)
        sampling = replace(sampling, max_new_tokens=max(min(sampling.max_new_tokens, room), 1))
        prompts: list[Prompt] = [(ids, {}) for ids in starts]
        completions = self.complete(prompts, sampling, _rng_state())
        return list(map(self._turn, map(self.chat.tokenizer.decode, starts), prompts, completions))

    def overflow(self, messages: list[Message], *, greedy: bool = False) -> int:
        length = len(self.chat.encode(self.chat.render(messages)))
        return length + self._sampling(greedy).max_new_tokens - self.max_tokens

    @on_all_ranks
    def complete(
        self, prompts: list[Prompt], sampling: Sampling, rng_state: torch.Tensor
    ) -> list[Completion]:
        """The ranks divide each batch, and all draw rank 0's random numbers."""
        self.model.eval()
        completions: list[Completion] = []
        while rest := prompts[len(completions) : len(completions) + self._at_once]:
            # A batch is all text, or one prompt with its images.
            batch = list(takewhile(lambda p: p[1] is rest[0][1] or not (p[1] or rest[0][1]), rest))
            (torch.cuda.set_rng_state if device().type == "cuda" else torch.set_rng_state)(rng_state)
            if (found := self._generate_or_shrink(batch, sampling)) is not None:
                completions, rng_state = completions + found, _rng_state()
        if self._job.fsdp:
            fsdp.reshard(self.model)
        if self._job.backend == "unsloth":
            self.model.for_training()  # its generate has turned gradient checkpointing off
        return completions

    def _generate_or_shrink(self, batch: list[Prompt], sampling: Sampling) -> list[Completion] | None:
        ranks = Ranks(distributed.rank(), distributed.world_size(), _gather_counts, self._job.fsdp)
        ranks = ranks if len(batch) >= ranks.size else ALONE
        prompts, images = [ids for ids, _ in batch], batch[0][1]
        try:
            # Scores are those of the model as chat would run it, so greedy answers use the adapter itself.
            weights = merged(self.model) if self._merges and sampling.temperature else nullcontext()
            with weights, autocast(self._job.train.precision):
                if images:
                    # An image token in a completion would be taken for another image in training.
                    sampling = replace(sampling, banned_ids=self.chat.media_token_ids)
                    own = generate_padded(self.model, prompts, sampling, images=images, ranks=ranks)
                else:
                    own = generate(self.model, prompts, sampling, self._shares_prefixes, ranks)
            return own if ranks is ALONE else [c for share in distributed.all_gather(own) for c in share]
        except _OtherRankOutOfMemory:
            pass
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error) or self._job.fsdp or len(batch) < max(2, distributed.world_size()):
                raise
            distributed.all_gather(_OUT_OF_MEMORY)
        self._at_once, self._merges = len(batch) // 2, False
        torch.cuda.empty_cache()
        self._note("sampling", f"Memory ran out, so completions are now sampled {self._at_once} at a time.")
        return None

    def _sampling(self, greedy: bool) -> Sampling:
        job = self._job
        if greedy:
            return Sampling(job.eval.max_new_tokens or job.rl.max_new_tokens, 0, self.chat.stop_ids)
        filters: dict[str, Any] = {name: job.trl.get(name) for name in ("top_k", "top_p", "min_p")}
        return Sampling(job.rl.max_new_tokens, job.rl.temperature, self.chat.stop_ids, **filters)

    def _turn(self, text: str, prompt: Prompt, completion: Completion) -> Turn:
        ids, logprobs = completion.ids, completion.logprobs if self._is_comparable else []
        is_clipped = ids[-1] not in self.chat.stop_ids
        return Turn(
            text,
            self.chat.decode(ids),
            prompt[0],
            ids,
            is_clipped,
            sampled_logprobs=logprobs,
            image_inputs=prompt[1],
        )


class _OtherRankOutOfMemory(Exception):
    pass


def _gather_counts(count: int) -> list[int]:
    if _OUT_OF_MEMORY in (counts := distributed.all_gather(count)):
        raise _OtherRankOutOfMemory
    return counts


def _rng_state() -> torch.Tensor:
    return torch.cuda.get_rng_state() if device().type == "cuda" else torch.get_rng_state()
