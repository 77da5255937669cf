"""Sampling through TRL's vLLM integration."""

import math
from typing import Any

from peft.tuners.lora import LoraLayer
from trl.generation import vllm_generation

from cockpit.errors import InputError
from cockpit.generation.sampling import Completion
from cockpit.training.trainer import BaseTrainer

_PASSED_ON = (
    *("mode", "structured_outputs_regex", "server_base_url", "server_host", "server_port", "server_timeout"),
    *("group_port", "gpu_memory_utilization", "max_model_length", "enable_sleep_mode", "model_impl"),
)


class VllmEngine:
    def __init__(self, trainer: BaseTrainer) -> None:
        self._trainer, args, chat = trainer, trainer.args, trainer.policy.chat
        if any("trainable_tokens" in name for name, _ in trainer.model.named_parameters()):
            cause = "This adapter trains the embeddings of some tokens, which cannot be sent to vLLM."
            raise InputError(cause, "Export it as merged, and start from that.", key="rl.vllm")
        self._synced_step: int | None = None
        # TRL merges the adapter and takes it out again, which rounds the frozen weights at every step.
        adapted = (layer.weight for layer in trainer.model.modules() if isinstance(layer, LoraLayer))
        self._frozen = {weight: weight.detach().to("cpu", copy=True) for weight in adapted}
        self._vllm: Any = vllm_generation.VLLMGeneration(
            model=trainer.model,
            accelerator=trainer.accelerator,
            processing_class=chat.tokenizer,
            max_num_seqs=trainer.job.train.batch_size,
            trust_remote_code=chat.trusts_code,
            temperature=args.temperature,
            top_p=args.top_p,
            top_k=args.top_k,
            min_p=args.min_p,
            max_completion_length=args.max_completion_length,
            logprobs=0,
            generation_kwargs={"stop_token_ids": chat.stop_ids},
            **{name: getattr(args, f"vllm_{name}") for name in _PASSED_ON},
        )

    def __call__(self, prompts: list[list[int]]) -> list[Completion]:
        if self._synced_step != (step := self._trainer.state.global_step):
            self._vllm.sync_weights()
            self._restore_frozen()
            self._synced_step = step
        self._vllm.temperature = self._trainer.job.rl.temperature
        _, completions, logprobs, _ = self._vllm.generate(prompts, None, 1, None)
        if self._trainer.args.vllm_enable_sleep_mode:  # on waking, it has synced again
            self._restore_frozen()
        scores = ([math.nan if token[0] is None else token[0] for token in row] for row in logprobs)
        return list(map(Completion, completions, scores))

    def _restore_frozen(self) -> None:
        for weight, original in self._frozen.items():
            weight.data.copy_(original)
