"""Computing each prefix that a batch's rows share only once, around the forward pass of a model's backbone.

A batch that is padded on the right is packed into a tree, run as one sequence, and scattered back. Whoever
calls the model sees the same hidden states as without this.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch.nn.functional import embedding

from cockpit.config.job import Job
from cockpit.models.attention import EAGER, accept_given_attention, inputs_for, sliding_window
from cockpit.models.branches import BranchAttention
from cockpit.models.loading import backbone_of
from cockpit.models.prefix_tree import depth_first_tree

TREE_OVERHEAD = 1.04
"""A token in a tree costs this much more than one in a row, since its keys and queries are gathered."""
_stays_packed = ContextVar("stays_packed", default=False)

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
    if text._attn_implementation not in ("sdpa", "eager", EAGER):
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


def pass_cost(length: Any, width: int) -> Any:
    """Return the cost of a sequence with its attention, in tokens through linear layers."""
    return length * (1 + length / (12 * width))


@contextmanager
def staying_packed() -> Iterator[None]:
    """Leave a tree's hidden states in their one row, for a caller that finds them by `tree_nodes`."""
    token = _stays_packed.set(True)
    try:
        yield
    finally:
        _stays_packed.reset(token)


class PrefixSharing:
    """Hooks that pack batches. Without `packs` they only drop the padding mask, for flash attention."""

    def __init__(self, model: Any, packs: bool) -> None:
        self._packs = packs
        self._nodes: torch.Tensor | None = None
        text = model.config.get_text_config()
        if packs:
            accept_given_attention(model)
        is_causal = text.model_type in SHARING_ARCHITECTURES or hasattr(type(text), "layer_types")
        if is_causal and not _looks_ahead(text):
            backbone_of(model).register_forward_pre_hook(self._pack, with_kwargs=True)
            backbone_of(model).register_forward_hook(self._scatter)

    def _pack(self, backbone: Any, args: tuple[Any, ...], inputs: dict[str, Any]) -> Any:
        self._nodes = None
        if args or (lengths := _lengths_if_plain(inputs)) is None:
            return None
        ids, inputs = inputs["input_ids"], inputs | {"attention_mask": None}
        if not self._packs:
            return args, inputs
        tree = depth_first_tree(
            [row[:length].tolist() for row, length in zip(ids.cpu(), lengths, strict=True)]
        )
        is_dense = _attends_densely(backbone.config, ids.size(1))
        if is_dense or len(tree.tokens) * TREE_OVERHEAD < ids.numel():
            nodes, tokens, positions = (
                torch.from_numpy(array).to(ids.device) for array in (tree.nodes, tree.tokens, tree.positions)
            )
            self._nodes = torch.nn.functional.pad(nodes, (0, ids.size(1) - nodes.size(1)))
            inputs["input_ids"] = tokens[None]
            if is_dense or len(tree.branches) > 1:  # Otherwise the tree is one ordinary sequence.
                inputs |= inputs_for(BranchAttention(tree.branches, ids.device), ids.device)
                inputs["position_ids"] = positions[None]
        return args, inputs

    def _scatter(self, backbone: Any, args: Any, output: Any) -> None:
        if (nodes := self._nodes) is None:
            return
        if _stays_packed.get():
            output.tree_nodes = nodes
        else:
            # An embedding's backward pass is deterministic, where that of indexing is not.
            output.last_hidden_state = embedding(nodes, output.last_hidden_state[0])
        if router_logits := getattr(output, "router_logits", None):
            output.router_logits = tuple(embedding(nodes.flatten(), layer) for layer in router_logits)


def _attends_densely(config: Any, length: int) -> bool:
    """Return whether transformers would hold a score or a mask for every pair of a row's tokens."""
    return config.get_text_config()._attn_implementation == EAGER or length > (
        sliding_window(config) or length
    )


def _lengths_if_plain(inputs: dict[str, Any]) -> list[int] | None:
    """Return the lengths of the rows, if the batch is only text that is padded on the right."""
    given = {name for name, value in inputs.items() if not isinstance(value, bool | int | None)}
    if given - {"logits_to_keep"} != {"input_ids", "attention_mask"} or inputs.get("use_cache") is not False:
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
