"""What a forward and backward pass costs, counted in tokens, for choosing how to cut a step."""

from typing import Any, NamedTuple

_RECOMPUTING = 0.4
"""Recomputing every layer makes a pass this much dearer."""


class PassCosts(NamedTuple):
    fixed: int = 64
    """What a pass costs besides its tokens. Otherwise many small passes would always look best."""
    kept_tokens: int = 0
    """The size up to which no layer is recomputed, where that depends on the size."""

    @classmethod
    def on_gpu(cls, width: int, kept_tokens: int) -> "PassCosts":
        """The narrower a model, the longer a GPU waits for its kernels to be launched."""
        return cls(max(2**33 // width**2, 256), kept_tokens)

    def of(self, computed: Any, tokens: Any) -> Any:
        """Return the cost of a pass of so many tokens, from that of computing them once. Arrays will do."""
        recomputed = (tokens > self.kept_tokens) * (1 - self.kept_tokens / tokens) if self.kept_tokens else 0
        return self.fixed + computed * (1 + _RECOMPUTING * recomputed)
