"""One padded batch through transformers' `generate`, which takes any model, and images."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence

from cockpit.generation.sampling import RunningRequest, draw_tokens
from cockpit.models.precision import to_device

_NO_TOKEN = 2**31 - 1


def generate_padded(model: Any, batch: Sequence[RunningRequest]) -> None:
    """Sample until every request has ended. With images, the prompts must all be the same."""

    def padded(rows: Sequence[list[int]]) -> torch.Tensor:
        return pad_sequence([torch.tensor(r) for r in rows], True, padding_side="left").to(model.device)

    def force_choice(_: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
        draw_tokens(logits, [(row, running) for row, running in enumerate(batch) if not running.has_ended])
        chosen = to_device([running.completion.ids[-1:] for running in batch], logits.device)
        return torch.full_like(logits, -torch.inf).scatter_(1, chosen, 0.0)

    def should_stop(so_far: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
        return torch.full((len(so_far),), all(running.has_ended for running in batch), device=so_far.device)

    requests = [running.request for running in batch]
    model.generate(
        input_ids=padded([request.prompt for request in requests]),
        attention_mask=padded([[1] * len(request.prompt) for request in requests]),
        max_new_tokens=max(request.sampling.max_new_tokens for request in requests),
        eos_token_id=[_NO_TOKEN],  # Only should_stop ends the batch.
        pad_token_id=requests[0].sampling.stop_ids[0],
        do_sample=False,
        use_cache=True,
        disable_compile=True,
        synced_gpus=False,
        logits_processor=[force_choice],
        stopping_criteria=[should_stop],
        **{name: torch.cat([one.to(model.device)] * len(batch)) for name, one in requests[0].images.items()},
    )
