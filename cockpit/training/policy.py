"""The model being trained, as a task sees it: conversations in, sampled turns out."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch

from cockpit.data.rows import Message, Row
from cockpit.models.chat_format import ChatFormat
from cockpit.models.failures import is_out_of_memory
from cockpit.models.generation import Sampling, generate
from cockpit.models.precision import autocast
from cockpit.models.prefix_tree import why_not_shared
from cockpit.rollouts.episode import Turn
from cockpit.spec.job import Job
from cockpit.training.team import Team


class ModelPolicy:
    def __init__(
        self, model: Any, chat: ChatFormat, job: Job, team: Team, note: Callable[[str, str], None]
    ) -> None:
        self.model, self.chat, self.note = model, chat, note
        self.room = chat.room(job.train.max_length)
        filters = {name: job.trl.get(name) for name in ("top_k", "top_p", "min_p")}
        self.sampling = Sampling(job.rl.max_new_tokens, job.rl.temperature, chat.stop_ids, **filters)
        self._job, self._team, self._at_once = job, team, max(job.train.batch_size, 32)
        team.skills["complete"] = self._complete_together
        self.engine: Callable[[list[list[int]]], tuple[list[list[int]], list[list[float]]]] | None = None
        """Samples in the model's stead, and gives the log-probabilities that it sampled with."""

    def reply(
        self, conversations: Sequence[list[Message]], *, greedy: bool = False, rows: Sequence[Row] = ()
    ) -> list[Turn]:
        texts = [
            self.chat.render(messages, tools=row.get("tools"), options=row.get("chat_template_kwargs"))
            for messages, row in zip(conversations, rows or [{}] * len(conversations), strict=True)
        ]
        prompts, sampling = [self.chat.encode(text) for text in texts], self._sampling(greedy)
        if self.engine and not greedy:
            completions, logprobs = self.engine(prompts)
        else:
            completions, logprobs = (
                self._team.together("complete", (prompts, sampling)),
                [[] for _ in prompts],
            )
        turns = [
            Turn(
                text,
                self.chat.decode(ids),
                prompt,
                ids,
                ids[-1] not in sampling.stop_ids,
                sampled_logprobs=own,
                messages=asked,
            )
            for asked, text, prompt, ids, own in zip(
                conversations, texts, prompts, completions, logprobs, strict=True
            )
        ]
        for turn in turns:
            turn.reasoning, turn.answer = self.chat.reasoning_and_answer(
                turn.messages, turn.prompt, turn.completion
            )
        return turns

    def continue_greedily(self, prompts: list[list[int]]) -> list[Turn]:
        room = self.chat.room(10**9) - max(map(len, prompts))
        sampling = self._sampling(greedy=True)
        sampling = replace(sampling, max_new_tokens=max(min(sampling.max_new_tokens, room), 1))
        return [
            Turn(
                self.chat.tokenizer.decode(prompt),
                self.chat.decode(ids),
                prompt,
                ids,
                ids[-1] not in sampling.stop_ids,
            )
            for prompt, ids in zip(prompts, self._team.together("complete", (prompts, sampling)), strict=True)
        ]

    def overflow(self, messages: list[Message], *, greedy: bool = False) -> int:
        return (
            len(self.chat.encode(self.chat.render(messages)))
            + self._sampling(greedy).max_new_tokens
            - self.room
        )

    def can_share(self) -> bool:
        job = self._job
        if not (job.is_rl and job.train.share_prefixes):
            return False
        has_dropout = job.lora.dropout > 0 or job.trl.get("disable_dropout") is False
        reason = "dropout is on" if has_dropout else why_not_shared(self.model.config)
        reason = "Unsloth has its own attention" if job.backend == "unsloth" else reason
        if reason:
            self.note("sharing", f"Shared prefixes are computed for each sequence, because {reason}.")
        return reason is None

    def _sampling(self, greedy: bool) -> Sampling:
        length = self._job.eval.max_new_tokens or self.sampling.max_new_tokens
        return replace(self.sampling, temperature=0, max_new_tokens=length) if greedy else self.sampling

    def _complete_together(self, request: tuple[list[list[int]], Sampling]) -> list[list[int]]:
        mine = self._team.share_of(request[0])
        shares = self._team.gather(self._complete(mine, request[1]) if mine else [])
        return [completion for share in shares for completion in share]

    def _complete(self, prompts: Sequence[list[int]], sampling: Sampling) -> list[list[int]]:
        share = self.can_share()
        completions: list[list[int]] = []
        self.model.eval()
        while some := prompts[len(completions) : len(completions) + self._at_once]:
            try:
                with autocast(self._job.train.precision):
                    completions += generate(self.model, some, sampling, share)
                continue
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error) or len(some) == 1:
                    raise
            self._at_once = len(some) // 2
            torch.cuda.empty_cache()
            self.note(
                "sampling", f"Memory ran out, so completions are now sampled {self._at_once} at a time."
            )
        return completions
