"""A card for full-size models, which allocates large tensors and skips their arithmetic.

Each kernel adds the longer of its arithmetic and its memory traffic to a clock, at an H100's assumed rates.
Inductor plans compiled code as it would for that card, and its kernels are counted without being built.
"""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Any
from unittest.mock import Mock

import torch
import triton
from support.card import operators
from support.card.kernels import named
from support.card.operators import Card, mapped, on_host, tensors_in
from torch._inductor.async_compile import AsyncCompile
from torch.utils.flop_counter import flop_registry
from triton.backends.compiler import GPUTarget

from cockpit.generation import graphs

aten = torch.ops.aten
BYTES_A_SECOND, SHORTEST_KERNEL = 2.6e12, 2e-6
FLOPS = {"matmul": 650e12, "fp32 matmul": 50e12, "flash": 330e12, "efficient": 150e12}
MOST_COMPUTED = 20_000
GATHERS = {aten.index, aten.embedding, aten.index_select, aten.gather}
SCATTERS = {aten.index_copy_, aten.index_put_}

seconds = Counter()


@dataclass
class Plan:
    """What an operator does with inputs of certain shapes."""

    inputs: list
    output: Any
    group: str
    seconds: float


class DryCard(Card):
    plans = {}

    def run(self, operator, args, kwargs, to_card):
        if operator.overloadpacket in operators.INDEXING:
            args = args[0], [part for index in args[1] for part in without_mask(index)], *args[2:]
        given = tensors_in((args, kwargs))
        has_floats = not given or "dtype" in kwargs or any(map(holds_values, given))
        if operator.overloadpacket in operators.SYNCING or not has_floats:
            return super().run(operator, args, kwargs, to_card)
        key = (
            operator,
            repr(mapped(lambda tensor: (*tensor.shape, tensor.stride(), tensor.dtype), (args, kwargs))),
        )
        if key not in self.plans:
            self.plans[key] = planned(operator, args, kwargs)
        plan = self.plans[key]
        seconds[plan.group] += (
            paged_seconds(operator, args, kwargs) if plan.group == "paged" else plan.seconds
        )
        if not any(map(is_large, given + tensors_in(plan.output))):
            return super().run(operator, args, kwargs, to_card)

        def made(meta):
            if own := [tensor for tensor, other in zip(given, plan.inputs, strict=True) if other is meta]:
                return own[0]
            device = "cuda" if to_card else "cpu"
            new = torch.empty_strided(meta.shape, meta.stride(), dtype=meta.dtype, device=device)
            if operator.overloadpacket is aten.searchsorted:  # These are the sampled tokens.
                on_host(new).random_(7, 40)
            elif not is_large(new):
                on_host(new).zero_()
            return new

        return mapped(made, plan.output)


def without_mask(index):
    """A mask's values decide the shape of what it picks, so it is turned into indices."""
    return on_host(index).nonzero().unbind(1) if index is not None and index.dtype is torch.bool else [index]


def is_large(tensor):
    return holds_values(tensor) and tensor.numel() > MOST_COMPUTED


def holds_values(tensor):
    """Indices and masks are always computed. A large matrix of these integers holds a weight's bits."""
    return tensor.is_floating_point() or (
        tensor.dtype in (torch.int32, torch.uint8) and tensor.numel() > 10**5
    )


def stored_bytes(tensor):
    sizes = (size for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if stride)
    return tensor.element_size() * math.prod(sizes)


def planned(operator, args, kwargs):
    def meta(tensor):
        return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")

    kind, name = operator.overloadpacket, str(operator)
    args, kwargs = mapped(
        meta, (args, kwargs | ({"device": torch.device("meta")} if kwargs.get("device") else {}))
    )
    inputs = tensors_in((args, kwargs))
    kwargs |= {"generator": None} if "generator" in kwargs else {}
    try:
        output = None if "_fused_adam" in name else operator(*args, **kwargs)
    except (RuntimeError, NotImplementedError):  # The shape of its output depends on its values.
        if any(map(is_large, inputs)):
            raise
        output = None
    outputs = tensors_in(output)
    moved = sum(map(stored_bytes, inputs + outputs))
    if kind in GATHERS | SCATTERS and outputs:
        moved = 2 * stored_bytes(outputs[0] if kind in GATHERS else inputs[-1])
    group, work = "pointwise", 0
    if "varlen" in name:
        group = "paged"
    elif "attention" in name:
        group, work = "attention", attention_seconds(operator, named(operator, args, kwargs))
    elif kind is aten._grouped_mm:
        group, work = "matmul", 2 * args[0].numel() * args[1].size(-1) / FLOPS["matmul"]
    elif kind in flop_registry:
        rate = FLOPS["fp32 matmul" if inputs[-1].dtype is torch.float32 else "matmul"]
        group, work = "matmul", flop_registry[kind](*args[: len(inputs)], out_val=output) / rate
    return Plan(inputs, output, group, max(work, moved / BYTES_A_SECOND, SHORTEST_KERNEL))


def attention_seconds(operator, given):
    query, key, name = given["query"], given["key"], str(operator)
    tokens_first = "scaled_dot" not in name
    queries, keys = (tensor.size(1 if tokens_first else 2) for tensor in (query, key))
    if given.get("is_causal") or given.get("custom_mask_type"):
        keys -= queries / 2
    products = 5 if "backward" in name else 2
    return 2 * products * query.numel() * keys / FLOPS["flash" if "flash" in name else "efficient"]


def paged_seconds(operator, args, kwargs):
    """Each row is taken to read a shared page anew."""
    given = named(operator, args, kwargs)
    tokens = min(int(on_host(given["seqused_k"]).sum()), given["max_k"] * len(given["query"]))
    key = given["key"]
    return max(2 * tokens * key.size(2) * key.size(3) * key.element_size() / BYTES_A_SECOND, SHORTEST_KERNEL)


def count_triton_kernel(tensors, elements=math.inf):
    """A kernel moves each of its tensors once, or as much of it as it has elements to work on."""
    moved = sum(min(stored_bytes(tensor), elements * tensor.element_size()) for tensor in tensors)
    operators.kernels["triton"] += 1
    seconds["pointwise"] += max(moved / BYTES_A_SECOND, SHORTEST_KERNEL)


class InductorKernel:
    def __init__(self, name, source, **options):
        header = source.partition(f"def {name}(")[2] or source.partition("def triton_(")[2]
        self.parameters = [one.strip() for one in header.partition(")")[0].split(",")]

    def run(self, *args, **options):
        given = dict(zip(self.parameters, args, strict=False))
        written_too = [value for name, value in given.items() if name.startswith("in_out")]
        sizes = [value for name, value in given.items() if name.endswith("numel")]
        count_triton_kernel(tensors_in(args) + written_too, math.prod(sizes) if sizes else math.inf)


def install():
    target = GPUTarget("cuda", torch.cuda.get_device_capability()[0] * 10, 32)
    triton.runtime.driver.set_active(Mock(get_current_target=lambda: target))
    triton.runtime.jit.JITFunction.run = lambda kernel, *args, **options: count_triton_kernel(
        tensors_in(args)
    )
    AsyncCompile.triton = lambda compiler, *args, **options: InductorKernel(*args, **options)
    # These would time kernels, or keep what must be built.
    settings = {"shape_padding": False, "force_disable_caches": True, "compile_threads": 1}
    torch._inductor.config.load_config(settings)
    graphs.recorded = lambda work, pool: work  # A graph has the same kernels, and these are to be counted.
    graphs.require_agreement = lambda *_: None
    operators.install(DryCard)
