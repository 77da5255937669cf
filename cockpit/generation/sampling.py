"""Drawing each request's next token from the logits."""

import random
from collections import defaultdict
from collections.abc import Sequence

import torch
from transformers import MinPLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

from cockpit.generation.generator import Completion, Request, Sampling
from cockpit.models.precision import to_device

_LOWEST_TEMPERATURE = 1e-6
"""This temperature is as good as greedy. Dividing by a far lower one would overflow."""


class RunningRequest:
    def __init__(self, request: Request) -> None:
        self.request = request
        self.completion = Completion()
        self.chance = random.Random(request.seed)
        self.has_ended = False

    @property
    def longest(self) -> int:
        return len(self.request.prompt) + self.request.sampling.max_new_tokens

    @property
    def tokens(self) -> list[int]:
        return self.request.prompt + self.completion.ids

    @property
    def tokens_left(self) -> int:
        return self.request.sampling.max_new_tokens - len(self.completion.ids)

    def append(self, token: int, logprob: float) -> None:
        ids, sampling = self.completion.ids, self.request.sampling
        self.completion.append(token, logprob)
        is_dismissed = bool(self.request.watch and self.request.watch(ids))
        self.has_ended = is_dismissed or token in sampling.stop_ids or len(ids) == sampling.max_new_tokens


def draw_tokens(logits: torch.Tensor, readers: Sequence[tuple[int, RunningRequest]]) -> None:
    """Append a token to each request, from its row of `logits`. All leave the device in one sync."""
    alike = defaultdict[Sampling, list[tuple[int, RunningRequest]]](list)
    for row, running in readers:
        alike[running.request.sampling].append((row, running))
    drawn = [
        draw(logits, sampling, [row for row, _ in some], [running.chance.random() for _, running in some])
        for sampling, some in alike.items()
    ]
    in_order = (running for some in alike.values() for _, running in some)
    for running, (token, logprob) in zip(in_order, torch.cat(drawn).tolist(), strict=True):
        running.append(int(token), logprob)


def draw(logits: torch.Tensor, sampling: Sampling, rows: list[int], uniforms: list[float]) -> torch.Tensor:
    """Return pairs of a token and its log-probability, which is taken before any token is ruled out."""
    index = to_device(rows, logits.device)
    temperature = max(sampling.temperature, _LOWEST_TEMPERATURE) if sampling.temperature else 1
    scores = logprobs = (logits.float() / temperature).log_softmax(-1)
    if sampling.banned_ids:
        scores = scores.index_fill(1, to_device(sampling.banned_ids, logits.device), -torch.inf)
    if sampling.temperature == 0:
        tokens = scores.argmax(-1)[index]
    else:
        # The sum is in fp64, or rounding would lose the rarest tokens of a large vocabulary.
        cumulative = _filtered(scores, sampling).softmax(-1).cumsum(-1, dtype=torch.float64)[index]
        points = to_device(uniforms, logits.device, torch.float64)[:, None] * cumulative[:, -1:]
        tokens = torch.searchsorted(cumulative, points, right=True)[:, 0].clamp(max=logits.size(1) - 1)
    return torch.stack([tokens.double(), logprobs[index, tokens].double()], 1)


def _filtered(scores: torch.Tensor, sampling: Sampling) -> torch.Tensor:
    if sampling.top_k:
        scores = TopKLogitsWarper(sampling.top_k)(None, scores)
    if sampling.top_p and sampling.top_p < 1:
        scores = TopPLogitsWarper(sampling.top_p)(None, scores)
    if sampling.min_p:
        scores = MinPLogitsWarper(sampling.min_p)(None, scores)
    return scores
