"""Computing each prefix that a batch's rows share only once, around the forward pass of a model's backbone.

A batch that is padded on the right is packed into a tree, run as one sequence, and scattered back. Whoever
calls the model sees the same hidden states as without this.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn.functional import embedding

from cockpit.config.job import Job
from cockpit.models.loading import backbone_of
from cockpit.models.prefix_tree import depth_first_tree

LARGEST_TREE = 8192
"""The most tokens in a tree. Its mask is dense, so a larger batch is padded for the fused causal kernel."""

# In these models tokens meet only through attention, under the mask and the positions that they are given.
SHARING_ARCHITECTURES = (
    *("llama", "mistral", "mixtral", "ministral", "ministral3", "smollm3", "phi3", "starcoder2"),
    *("qwen2", "qwen2_moe", "qwen3", "qwen3_moe", "qwen3_vl_text", "gpt_oss", "glm4", "glm4_moe"),
    *("gemma", "gemma2", "gemma3_text", "gemma4_text", "olmo2", "olmo3", "granite", "cohere", "cohere2"),
    "deepseek_v3",
)


def why_not_shared(config: Any, longest: int) -> str | None:
    """Return what would make a packed pass differ from separate ones, at up to `longest` tokens."""
    text = config.get_text_config()
    if text.model_type not in SHARING_ARCHITECTURES:
        return f"the {text.model_type} architecture is not known to allow it"
    if text._attn_implementation not in ("sdpa", "eager"):
        return f"{text._attn_implementation} takes no custom mask"
    if _looks_ahead(text):
        return "the model's attention looks ahead"
    rope = text.rope_parameters or {}
    fixed_up_to = {
        "dynamic": text.max_position_embeddings,
        "longrope": rope.get("original_max_position_embeddings", 0),
    }
    if longest > fixed_up_to.get(rope.get("rope_type", ""), longest):
        return "the model's position encoding depends on the length of the batch"
    return None


def pass_cost(rows: int, length: int, width: int, is_tree: bool = False) -> float:
    """Return the cost in tokens through linear layers. Under a tree's mask, attention cannot skip half."""
    return rows * length * (1 + length / (width * (6 if is_tree else 12)))


def is_worth_packing(nodes: int, rows: int, length: int, width: int) -> bool:
    return nodes <= LARGEST_TREE and pass_cost(1, nodes, width, True) < pass_cost(rows, length, width)


def tree_inputs(
    model: Any, tokens: torch.Tensor, positions: torch.Tensor, sees: torch.Tensor
) -> dict[str, Any]:
    """Return inputs for a tree's last `tokens`. `sees` has a row for each, and `positions` has all nodes."""
    own = positions[len(positions) - len(tokens) :, None]

    def within(window: int) -> torch.Tensor | None:
        # The window counts positions, not places in the tree.
        return positions > own - window if len(positions) > window else None

    masks = attention_masks(model, sees[None, None], within)
    return {"input_ids": tokens[None], "position_ids": own.T, "attention_mask": masks}


def attention_masks(model: Any, sees: torch.Tensor, within: Callable[[int], torch.Tensor | None]) -> Any:
    """Return the model's masks. `within` says what lies in a sliding window, or None if everything does."""
    text, dtype = model.config.get_text_config(), model.get_input_embeddings().weight.dtype

    def mask(seen: torch.Tensor) -> torch.Tensor:
        return torch.zeros_like(seen, dtype=dtype).masked_fill_(~seen, -torch.inf)

    # A config may carry keys that its architecture ignores.
    window = text.sliding_window if hasattr(type(text), "sliding_window") else None
    if not window or (near := within(window)) is None:
        return mask(sees)
    if hasattr(type(text), "layer_types"):
        return {"full_attention": mask(sees), "sliding_attention": mask(sees & near)}
    return mask(sees & near)


class PrefixSharing:
    """Hooks that pack batches. Without `packs` they only drop the padding mask, for flash attention."""

    def __init__(self, model: Any, packs: bool) -> None:
        self._packs = packs
        self._nodes: torch.Tensor | None = None
        text = model.config.get_text_config()
        is_causal = text.model_type in SHARING_ARCHITECTURES or hasattr(type(text), "layer_types")
        if is_causal and not _looks_ahead(text):
            backbone_of(model).register_forward_pre_hook(self._pack, with_kwargs=True)
            backbone_of(model).register_forward_hook(self._scatter)

    def _pack(self, backbone: Any, args: tuple[Any, ...], inputs: dict[str, Any]) -> Any:
        self._nodes = None
        if args or (lengths := _lengths_if_plain(inputs)) is None:
            return None
        ids, width = inputs["input_ids"], backbone.config.get_text_config().hidden_size
        if self._packs:
            rows = [row[:length] for row, length in zip(ids.tolist(), lengths, strict=True)]
            nodes, tokens, positions, ends = depth_first_tree(rows)
            if is_worth_packing(len(tokens), len(rows), ids.size(1), width):
                nodes, tokens, positions, ends = (
                    torch.from_numpy(array).to(ids.device) for array in (nodes, tokens, positions, ends)
                )
                self._nodes = torch.nn.functional.pad(nodes, (0, ids.size(1) - nodes.size(1)))
                order = torch.arange(len(tokens), device=ids.device)[:, None]
                sees = (order >= order.T) & (order < ends)
                return args, inputs | tree_inputs(backbone, tokens, positions, sees)
        return args, inputs | {"attention_mask": None}

    def _scatter(self, backbone: Any, args: Any, output: Any) -> None:
        if (nodes := self._nodes) is None:
            return
        # An embedding's backward pass is deterministic, where that of indexing is not.
        output.last_hidden_state = embedding(nodes, output.last_hidden_state[0])
        if router_logits := getattr(output, "router_logits", None):
            output.router_logits = tuple(embedding(nodes.flatten(), layer) for layer in router_logits)
        output.tree_nodes = nodes


def _lengths_if_plain(inputs: dict[str, Any]) -> list[int] | None:
    """Return the lengths of the rows, if the batch is only text that is padded on the right."""
    given = {name for name, value in inputs.items() if not isinstance(value, bool | int | None)}
    if given != {"input_ids", "attention_mask"} or inputs.get("use_cache") is not False:
        return None
    mask = inputs["attention_mask"]
    is_plain = torch.is_tensor(mask) and mask.ndim == 2 and (mask[:, :-1] >= mask[:, 1:]).all()
    return mask.sum(1).tolist() if is_plain else None


def _looks_ahead(text: Any) -> bool:
    return getattr(text, "use_bidirectional_attention", None) in (True, "all")


def why_job_shares_none(job: Job, config: Any, longest: int) -> str | None:
    """Return why a job computes every prefix anew, by its settings or by its model."""
    reasons = {
        "the job says so": not job.train.share_prefixes or job.trl.get("padding_free"),
        "Unsloth has its own attention": job.backend == "unsloth",
        "dropout is on": job.has_dropout,
        "NEFTune adds noise to each": job.trl.get("neftune_noise_alpha"),
    }
    given = (reason for reason, holds in reasons.items() if holds)
    return next(given, None) or why_not_shared(config, longest)
