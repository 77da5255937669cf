"""Prints the operator calls for each sampled token with LoRA: the engine's, then those of `generate`."""

import sys

import torch
from peft import LoraConfig, get_peft_model
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import AutoModelForCausalLM

from cockpit.generation.engine import Engine, EngineOptions
from cockpit.generation.generator import Request, Sampling
from cockpit.generation.in_process import InProcessGenerator, complete


class Operators(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.count += 1
        return operator(*args, **kwargs or {})


def per_token(sample):
    """By the difference between two lengths, which leaves out the prompts."""
    with Operators() as short:
        sample(16)
    with Operators() as long:
        sample(80)
    return (long.count - short.count) / 64


def plain(length):
    ids = torch.tensor(prompts)
    model.generate(input_ids=ids, do_sample=True, top_k=None, min_new_tokens=length, max_new_tokens=length)


def ours(length):
    complete(generator, [Request(prompt, Sampling(length, 0.9, ()), n) for n, prompt in enumerate(prompts)])


base = AutoModelForCausalLM.from_pretrained(sys.argv[1], dtype=torch.float32)
model = get_peft_model(base, LoraConfig(r=16, target_modules="all-linear")).eval()
prompts = [[100 + row // 8] * 40 for row in range(16)]
theirs = per_token(plain)
generator = InProcessGenerator(Engine(model, EngineOptions(merges=True)))
ours(1)
print(per_token(ours), theirs)
