"""Tokens a second, beside plain transformers and TRL. On a GPU the model has the width of a 3B one."""

import random
import string
import time
from collections.abc import Callable
from typing import Any

import torch
from datasets import Dataset
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer, TrainerCallback
from trl import SFTConfig, SFTTrainer

from cockpit.generation.merged import merged
from cockpit.generation.sampling import Sampling, generate
from cockpit.models.precision import DTYPES, autocast, choose_precision, device
from cockpit.selftest.fixtures import Fixtures, column, free_memory, on_gpu, random_model, verdict
from cockpit.training.arguments import on_one_device

_ROWS, _PROMPT, _ANSWER, _STEPS = 16, 256, 64, 4
_SLOWEST = 0.5
"""Of the plain library's speed. On a GPU, anything slower means that something has gone wrong."""


def sampling(fixtures: Fixtures) -> str:
    model, name = _adapted(fixtures)
    prompts = [random.Random(row // 8).choices(range(5, 40), k=_PROMPT) for row in range(_ROWS)]
    ids, never = torch.tensor(prompts, device=device()), [model.config.vocab_size]

    def ours(length: int) -> None:
        with merged(model), autocast(name):
            generate(model, prompts, Sampling(length, 1.0, never), share=True)

    def plain(length: int) -> None:
        options = {"min_new_tokens": length, "max_new_tokens": length, "do_sample": True, "top_k": None}
        with autocast(name):
            model.generate(input_ids=ids, attention_mask=torch.ones_like(ids), **options).cpu()

    def seconds(sample: Callable[[int], None]) -> float:
        sample(2)  # the first call also loads kernels
        began = time.perf_counter()
        sample(_ANSWER)
        return time.perf_counter() - began

    return _compared(_ROWS * _ANSWER, seconds(ours), seconds(plain), "generate")


def training(fixtures: Fixtures) -> str:
    """SFT on rows that share nothing, from the end of the first step."""

    def message(role: str, length: int, seed: int) -> list[dict[str, str]]:
        return [
            {"role": role, "content": "".join(random.Random(seed).choices(string.ascii_lowercase, k=length))}
        ]

    rows = [
        {"prompt": message("user", _PROMPT - 3, n), "completion": message("assistant", _ANSWER - 1, n)}
        for n in range(_ROWS * _STEPS)
    ]
    train = {"steps": _STEPS, "batch_size": _ROWS, "gradient_checkpointing": on_gpu()}
    ours = column(fixtures.train(fixtures.job("sft", rows, train, model=str(fixtures.large))), "time")
    free_memory()
    plain = _plain_trl(fixtures, rows)
    tokens = (_STEPS - 1) * _ROWS * (_PROMPT + _ANSWER)
    return _compared(tokens, ours[-1] - ours[0], plain[-1] - plain[0], "plain TRL")


def _plain_trl(fixtures: Fixtures, rows: list[dict[str, Any]]) -> list[float]:
    """When each step ended."""
    ends: list[float] = []

    class Clock(TrainerCallback):
        def on_log(self, *args: Any, logs: dict[str, float], **others: Any) -> None:
            ends.extend([time.time()] if "loss" in logs else [])

    model, name = _adapted(fixtures)
    config = on_one_device(SFTConfig)(
        "plain-trl",
        max_steps=_STEPS,
        per_device_train_batch_size=_ROWS,
        gradient_checkpointing=on_gpu(),
        use_cpu=not on_gpu(),
        bf16=name == "bf16",
        fp16=name == "fp16",
        logging_steps=1,
        save_strategy="no",
        report_to="none",
    )
    tokenizer = AutoTokenizer.from_pretrained(fixtures.large)
    data = Dataset.from_list(rows)
    SFTTrainer(model, config, train_dataset=data, processing_class=tokenizer, callbacks=[Clock()]).train()
    return ends


def _adapted(fixtures: Fixtures) -> tuple[Any, str]:
    name = choose_precision(random_model().config)
    model = AutoModelForCausalLM.from_pretrained(fixtures.large, dtype=DTYPES[name], device_map=device())
    config = LoraConfig(task_type="CAUSAL_LM", r=16, lora_alpha=32, target_modules="all-linear")
    return get_peft_model(model, config).eval(), name


def _compared(tokens: int, ours: float, plain: float, rival: str) -> str:
    found = f"{tokens / ours:,.0f} tokens a second, and {tokens / plain:,.0f} with {rival}"
    return verdict(plain / ours > _SLOWEST, found) if on_gpu() else f"{found}, on a tiny model"


CHECKS: dict[str, Any] = {"sampling speed": sampling, "training speed": training}
