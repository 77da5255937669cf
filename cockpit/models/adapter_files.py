"""What a saved adapter holds, read without loading it."""

import re
from pathlib import Path

from safetensors import safe_open

_EMBEDDINGS = re.compile(
    r"\.(embed_tokens|wte|embed_in|word_embeddings|lm_head)\.(base_layer\.|token_adapter\.base_layer\.)?weight$"
)


def saved_vocabulary(adapter: Path) -> int | None:
    """The number of embeddings, if the adapter has its own. PEFT saves them after tokens have been added."""
    file = adapter / "adapter_model.safetensors"
    if not file.is_file():
        return None
    with safe_open(file, "numpy") as weights:
        names = filter(_EMBEDDINGS.search, weights.keys())
        return next((weights.get_slice(name).get_shape()[0] for name in names), None)
