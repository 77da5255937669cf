"""A tiny random model of each architecture that has a fast path."""

from support.tiny import random_model
from transformers import AutoModelForImageTextToText

EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
ROUTED = {"n_routed_experts": 4, "first_k_dense_replace": 1, "n_group": 1, "topk_group": 1} | EXPERTS
# Shorter than the samples. Where layers have types, one slides.
SLIDING = {"sliding_window": 7}
MIXED = SLIDING | {"layer_types": ["sliding_attention", "full_attention"]}
LINEAR = {"layer_types": ["linear_attention", "full_attention"]} | {
    f"linear_{name}": size
    for name, size in {
        "key_head_dim": 8,
        "value_head_dim": 8,
        "num_key_heads": 2,
        "num_value_heads": 2,
    }.items()
}
OPTIONS = {
    **dict.fromkeys(["mistral", "ministral3", "phi3", "starcoder2"], SLIDING),
    **dict.fromkeys(["ministral", "gemma2", "gemma3_text", "olmo3", "cohere2"], MIXED),
    **dict.fromkeys(["qwen2", "qwen3", "smollm3"], MIXED | {"use_sliding_window": True}),
    "mixtral": SLIDING | {"num_local_experts": 4},
    "qwen2_moe": MIXED | EXPERTS | {"use_sliding_window": True, "shared_expert_intermediate_size": 16},
    "qwen3_moe": SLIDING | EXPERTS | {"use_sliding_window": True},
    "gpt_oss": MIXED | {"num_local_experts": 4, "num_experts_per_tok": 2},
    "glm4_moe": ROUTED,
    "deepseek_v3": ROUTED | {"num_key_value_heads": 4, "qk_rope_head_dim": 8, "qk_nope_head_dim": 8},
    "granite": {"logits_scaling": 3.0},
    "gemma4_text": SLIDING
    | {"num_hidden_layers": 4, "layer_types": MIXED["layer_types"] * 2, "num_kv_shared_layers": 2}
    | {
        "pad_token_id": 0,
        "global_head_dim": 8,
        "hidden_size_per_layer_input": 8,
        "vocab_size_per_layer_input": 64,
    },
    "qwen3_5_text": LINEAR,
    **dict.fromkeys(
        ["qwen3_next", "qwen3_5_moe_text"], LINEAR | EXPERTS | {"shared_expert_intermediate_size": 16}
    ),
    "lfm2": {"layer_types": ["conv", "full_attention"]},
}


def model_of(architecture, request):
    if architecture == "qwen3_vl_text":
        return AutoModelForImageTextToText.from_pretrained(request.getfixturevalue("tiny_vision"))
    return random_model(architecture, **OPTIONS.get(architecture, {}))
