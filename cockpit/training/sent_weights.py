"""The trained weights as vLLM takes them, and the checks that it samples from them."""

from collections.abc import Callable
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from peft import PeftModel
from peft.utils.integrations import dequantize_module_weight
from torch import Tensor

from cockpit.errors import CockpitError
from cockpit.generation.generator import Completion, Request, Sampling
from cockpit.generation.merged import with_update
from cockpit.models.chat_format import ChatFormat
from cockpit.models.loading import without_adapter
from cockpit.models.precision import DTYPES, autocast, device
from cockpit.text import number
from cockpit.training import distributed, fsdp
from cockpit.training.distributed import on_all_ranks
from cockpit.training.weight_files import write_model

Sample = Callable[[Request], Completion]

_LARGEST_GAP = 0.25
"""The largest mean gap in a token's log-probability, which allows for rounding in bf16."""
_NOISE_LEVELS = (0.003, 0.01, 0.03, 0.1, 0.3, 1.0)
_CLEAR_EFFECT = 0.5
"""Noise is added to an adapter until it moves a token's log-probability by this much, on average."""
_MOST_UNEXPLAINED = 0.2


def is_in_4_bits(model: Any) -> bool:
    """Such weights are given to vLLM as their values in the training precision, as it cannot run them."""
    return any(hasattr(parameter, "quant_state") for parameter in model.parameters())


class SentWeights:
    """Every rank has one, since under FSDP they all take part in gathering weights and in a forward pass."""

    def __init__(self, model: Any, chat: ChatFormat, precision: str) -> None:
        self._model = model
        self._chat = chat
        self._precision = precision
        self._undisturbed: dict[Tensor, Tensor] = {}

    @on_all_ranks
    def save_adapter(self, folder: Path) -> None:
        weights = fsdp.adapter_state(self._model, with_embeddings=False)
        if distributed.rank() == 0:
            options = {"selected_adapters": ["default"], "save_embedding_layers": False}
            self._model.save_pretrained(folder, state_dict=weights, **options)

    def save_base(self, folder: Path) -> None:
        """Write the model without its adapter, as a server can start from it."""
        self.save_whole(folder, False)
        self._chat.save(folder)

    @on_all_ranks
    @torch.no_grad()
    def save_whole(self, folder: Path, with_adapter: bool = True) -> None:
        model, dtype = without_adapter(self._model), DTYPES[self._precision]
        fsdp.reshard(self._model)
        tensors = {
            name.replace(".base_layer.", "."): tensor
            for name, tensor in model.state_dict().items()
            # The names that go on after "weight" are those of bitsandbytes' scales.
            if not ("lora_" in name or ".weight." in name or name in model.all_tied_weights_keys)
        }

        def value_of(name: str) -> Tensor:
            path, _, part = name.rpartition(".")
            layer, tensor = model.get_submodule(path), fsdp.whole(tensors[name])
            if part == "weight" and hasattr(layer.weight, "quant_state"):
                tensor = dequantize_module_weight(getattr(layer, "base_layer", layer)).to(dtype)
            if part == "weight" and with_adapter and hasattr(layer, "base_layer"):
                tensor = with_update(tensor, fsdp.whole(layer.get_delta_weight("default")))
            return tensor.to(dtype) if tensor.ndim > 1 else tensor

        sizes = {name: tensor.numel() for name, tensor in tensors.items()}
        if distributed.rank() == 0:
            write_model(model, sizes, lambda names: {name: value_of(name).cpu() for name in names}, folder)
        elif fsdp.is_sharded(self._model):
            for name in sizes:  # Rank 0 gathers them in this order.
                value_of(name)

    @on_all_ranks
    def free_cached_memory(self) -> None:
        """The server may share the GPU of every rank."""
        torch.cuda.empty_cache()

    def verify(self, sample: Sample) -> None:
        """Raise unless `sample` draws from this model."""
        said = sample(request := self._request())
        if (gap := _gap(said.logprobs, self.own_logprobs(request.prompt, said.ids))) > _LARGEST_GAP:
            raise CockpitError(
                f"vLLM is not running this model: its log-probabilities are {number(gap)} a token from ours.",
                "A server of your own must serve the job's base model, unchanged.",
            )

    def verify_adapter(self, send_and_sample: Sample) -> None:
        """Raise if vLLM skips layers of an adapter. A young one has too little effect, so it gets noise."""
        usual = send_and_sample(request := self._request())
        before = self.own_logprobs(request.prompt, usual.ids)
        try:
            for level in _NOISE_LEVELS:
                self.disturb_adapter(level)
                if _gap(before, self.own_logprobs(request.prompt, usual.ids)) > _CLEAR_EFFECT:
                    break
            said = send_and_sample(request)
            expected = self.own_logprobs(request.prompt, said.ids)
        finally:
            self.disturb_adapter(0.0)
        effect = _gap(expected, self.own_logprobs(request.prompt, said.ids))
        if _gap(said.logprobs, expected) > _MOST_UNEXPLAINED * effect + 2 * _gap(usual.logprobs, before):
            raise CockpitError(
                "vLLM ignores this adapter, or some of its layers, so it would not sample what is trained.",
                "Name other layers in lora.modules, or leave rl.vllm out.",
            )

    @on_all_ranks
    @torch.no_grad()
    def disturb_adapter(self, level: float) -> None:
        """Give the adapter noise of this size in place of any earlier noise. At 0 it is exactly as it was."""
        assert isinstance(self._model, PeftModel)
        fsdp.reshard(self._model)
        if not self._undisturbed:
            named = self._model.named_parameters()
            own = (fsdp.own_slice(one) for name, one in named if "lora_B" in name and one.requires_grad)
            self._undisturbed = {weight: weight.clone() for weight in own}
        chance = torch.Generator().manual_seed(distributed.rank())
        for weight, usual in self._undisturbed.items():
            weight.copy_(usual + level * torch.randn(usual.shape, generator=chance).to(usual.device))
        if not level:
            self._undisturbed = {}

    @on_all_ranks
    @torch.no_grad()
    def own_logprobs(self, prompt: list[int], answer: list[int]) -> list[float]:
        with autocast(self._precision):
            ids = torch.tensor([prompt + answer[:-1]], device=device())
            logits = self._model.eval()(input_ids=ids, use_cache=False).logits[0, len(prompt) - 1 :]
        fsdp.reshard(self._model)
        return logits.float().log_softmax(-1)[range(len(answer)), answer].tolist()

    def _request(self) -> Request:
        prompt = self._chat.encode(self._chat.render([{"role": "user", "content": "Tell me a story."}]))
        return Request(prompt, Sampling(min(self._chat.max_tokens(10**9) - len(prompt), 48), 1.0, ()))


def _gap(logprobs: list[float], others: list[float]) -> float:
    return fmean(abs(one - other) for one, other in zip(logprobs, others, strict=True))
