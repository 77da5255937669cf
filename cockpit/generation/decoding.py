"""The forward pass that gives each row of a running batch its next token."""

from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention.varlen import varlen_attn
from torch.nn.functional import embedding, scaled_dot_product_attention

from cockpit.errors import is_out_of_memory
from cockpit.generation.cache import PagedCache
from cockpit.models.attention import causal_mask, has_flash_attention, inputs_for, sliding_window, window_of

HYBRID_ARCHITECTURES = ("qwen3_5_text", "qwen3_5_moe_text", "qwen3_next", "lfm2")


def is_hybrid(config: Any) -> bool:
    return config.get_text_config().model_type in HYBRID_ARCHITECTURES


def decode_step(
    model: Any, pages: PagedCache, reads_in_place: bool, tokens: Tensor, positions: Tensor, table: Tensor
) -> Tensor:
    """Return the logits after each row's last token. `table` has the numbers of each row's pages."""
    size = pages.page_size
    slots = table.gather(1, positions[:, None] // size)[:, 0] * size + positions % size
    if reads_in_place:
        inputs = inputs_for(_PagedAttention(table, positions + 1), tokens.device)
        layers = pages.for_pass(slots, lambda buffer: buffer.unflatten(0, (-1, size)))
    else:
        inputs = {"attention_mask": _masks(model, positions, table.size(1) * size)}
        layers = pages.for_pass(slots, partial(_gathered, table, size))
    if is_hybrid(model.config):
        inputs["attention_mask"] = dict.fromkeys(["linear_attention", "conv"]) | {
            "full_attention": inputs["attention_mask"]
        }
    inputs |= {"input_ids": tokens[:, None], "position_ids": positions[:, None]}
    return model(**inputs, past_key_values=layers, use_cache=True).logits[:, -1]


def can_read_in_place(model: Any, pages: PagedCache) -> bool:
    """Return whether flash attention can read this model's pages. Otherwise each layer gathers its own."""
    text = model.config.get_text_config()
    if text._attn_implementation != "sdpa" or hasattr(text, "kv_lora_rank"):  # DeepSeek caches no plain keys.
        return False
    return all(
        has_flash_attention(keys)
        and _kernel_agrees(pages.page_size, *keys.shape[1:], keys.dtype, keys.device)
        for keys, _ in pages.buffers.values()
    )


class _PagedAttention:
    def __init__(self, table: Tensor, lengths: Tensor) -> None:
        self._table = table.int()
        self._lengths = lengths.int()
        self._query_starts = torch.arange(table.size(0) + 1, dtype=torch.int32, device=table.device)
        self._key_starts = torch.nn.functional.pad(lengths.cumsum(0), (1, 0)).int()

    def __call__(self, module: Any, query: Tensor, key: Tensor, value: Tensor, **options: Any) -> Tensor:
        return self.attend(query, key, value, options.get("scaling"), window_of(module))

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, scale: float | None, window: int | None
    ) -> Tensor:
        output: Any = varlen_attn(
            query[:, :, 0].to(key.dtype).contiguous(),
            key,
            value,
            self._query_starts,
            self._key_starts,
            max_q=1,
            max_k=self._table.size(1) * key.size(1),
            scale=scale,
            window_size=(window - 1, 0) if window else (-1, -1),
            enable_gqa=True,
            seqused_k=self._lengths,
            block_table=self._table,
        )
        return output[:, None]


@cache
def _kernel_agrees(size: int, heads: int, width: int, dtype: torch.dtype, device: torch.device) -> bool:
    """Try the kernel on random pages. An older torch has none, and no kernel takes every width."""
    chance = torch.Generator().manual_seed(0)
    query, keys, values = (
        torch.randn(shape, generator=chance).to(device, dtype)
        for shape in [(2, 2 * heads, 1, width), *[(4, size, heads, width)] * 2]
    )
    table, lengths = torch.tensor([[3, 1], [2, 0]], device=device), torch.tensor([size + 5, 7], device=device)
    distances = lengths[:, None, None, None] - 1 - torch.arange(2 * size, device=device)
    all_keys, all_values = (
        _gathered(table, size, part.flatten(0, 1)).repeat_interleave(2, 1) for part in (keys, values)
    )
    for window in (None, 9):
        try:
            found = _PagedAttention(table, lengths).attend(query, keys, values, None, window)
        except (RuntimeError, TypeError) as error:
            if is_out_of_memory(error):
                raise
            return False
        mask = causal_mask(distances, window, dtype)
        expected = scaled_dot_product_attention(query, all_keys, all_values, mask).transpose(1, 2)
        if not (found - expected).abs().max() < 0.05:
            return False
    return True


def _gathered(table: Tensor, size: int, buffer: Tensor) -> Tensor:
    """Return each row's keys or values, with heads before tokens."""
    pages = embedding(table, buffer.view(-1, size * buffer.size(1) * buffer.size(2)))
    return pages.view(table.size(0), -1, *buffer.shape[1:]).transpose(1, 2)


def _masks(model: Any, positions: Tensor, width: int) -> Any:
    distances = (positions[:, None] - torch.arange(width, device=positions.device))[:, None, None]
    dtype, window = model.get_input_embeddings().weight.dtype, sliding_window(model.config)
    whole = causal_mask(distances, None, dtype)
    if not window:
        return whole
    near = causal_mask(distances, window, dtype)
    has_types = hasattr(type(model.config.get_text_config()), "layer_types")
    return {"full_attention": whole, "sliding_attention": near} if has_types else near
