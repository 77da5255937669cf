"""Our fast paths on this device, against one sequence at a time through transformers, in fp32 on the CPU."""

import random
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any

import torch
from peft import LoraConfig, get_peft_model

from cockpit.errors import CockpitError
from cockpit.generation.engine import Engine, EngineOptions
from cockpit.generation.generator import Request, Sampling
from cockpit.generation.in_process import InProcessGenerator, complete
from cockpit.models.logprobs import LogprobModel
from cockpit.models.masking import Tokens
from cockpit.models.precision import DTYPES, autocast, choose_precision, device
from cockpit.models.prefix_sharing import PrefixSharing
from cockpit.selftest.fixtures import (
    Fixtures,
    Skipped,
    column,
    fail_on_note,
    need,
    random_model,
    token_ids,
    verdict,
)

_TEMPERATURE = 0.9
_TOLERANCES = {"fp32": 1e-3, "fp16": 0.02, "bf16": 0.08}
"""The limits on the mean error of a log-probability, and on the relative error of a gradient."""
_SHARING: dict[str, dict[str, Any]] = {
    "llama": {},
    "gemma3_text": {"sliding_window": 16, "layer_types": ["sliding_attention", "full_attention"]},
    "qwen3_moe": {"num_experts": 4, "num_experts_per_tok": 4, "moe_intermediate_size": 64},
}


def loss_mask(fixtures: Fixtures) -> str:
    """Check the first loss against tokens written out here, trusting neither the template nor the masks."""
    prompt, answer = token_ids("<user>", *"why not?", "<end>", "<assistant>"), token_ids(*"so", "<end>")
    expected = -float(_reference(random_model(), [_untrained(prompt).with_answer(answer)]).mean().detach())
    train = {"steps": 1, "batch_size": 2, "precision": "fp32"}
    job = fixtures.job("sft", [{"prompt": "why not?", "completion": "so"}], train)
    [loss] = column(fixtures.train(job), "loss")
    found = f"the first loss is {loss:.4f}, and the answer's own {expected:.4f}"
    return verdict(abs(loss - expected) < 1e-3, found)


def precision(name: str, fixtures: Fixtures) -> str:
    try:
        choose_precision(None, name)
    except CockpitError as error:
        raise Skipped(f"this device does not train in {name}") from error
    return _compared("llama", name, packs=False)


def prefix_sharing(architecture: str, fixtures: Fixtures) -> str:
    return _compared(architecture, choose_precision(random_model(architecture).config), packs=True)


def sampler(fixtures: Fixtures, **options: Any) -> str:
    need(gpus=1 if options.keys() & {"compiles", "records"} else 0)
    reference = _adapted("llama")
    name = choose_precision(reference.config)
    # These end a few tokens before a page does, so that the cache must grow under a recorded graph.
    prompts = [(4 * s.ids[: s.trained.index(True)])[-250:] for s in _sequences()]
    model = _on_device(reference, name)
    sampling = Sampling(12, _TEMPERATURE, tuple(token_ids("<end>")))
    engine = Engine(model, EngineOptions(name, most_requests=8, cache_tokens=8192, **options), fail_on_note)
    requests = [Request(prompt, sampling, seed) for seed, prompt in enumerate(prompts)]
    completions = complete(InProcessGenerator(engine), requests)
    sequences = [_untrained(p).with_answer(c.ids) for p, c in zip(prompts, completions, strict=True)]
    sampled = torch.tensor([logprob for completion in completions for logprob in completion.logprobs])
    with torch.no_grad():
        others = _ours(model, sequences, name), _reference(reference, sequences, _TEMPERATURE)
    gap = max(float((sampled - other).abs().mean()) for other in others)
    return verdict(gap < _TOLERANCES[name], f"in {name}, log-probabilities are {gap:.1e} from the trainer's")


def _compared(architecture: str, name: str, packs: bool) -> str:
    reference, sequences = _adapted(architecture), _sequences()
    model = _on_device(reference, name)
    PrefixSharing(model, packs)
    found, expected = _ours(model, sequences, name), _reference(reference, sequences, _TEMPERATURE)
    gap = float((found - expected).abs().mean().detach())
    ours, theirs = _gradient(model, found), _gradient(reference, expected)
    error = float((ours - theirs).norm() / theirs.norm())
    detail = f"in {name}, log-probabilities are off by {gap:.1e}, and the gradient by {error:.1e} of its size"
    return verdict(gap < _TOLERANCES[name] and error < _TOLERANCES[name], detail)


def _adapted(architecture: str) -> Any:
    """Return a random model with an adapter that already changes its output."""
    model = random_model(architecture, **_SHARING[architecture])
    config = LoraConfig(target_modules=["q_proj", "v_proj", "o_proj"], init_lora_weights=False)
    return get_peft_model(model, config).eval()


def _on_device(reference: Any, name: str) -> Any:
    """Copy a model to the device as in training: frozen weights in the precision, and the adapter in fp32."""
    model = deepcopy(reference).to(device())
    for parameter in model.parameters():
        parameter.data = parameter.data.to(torch.float32 if parameter.requires_grad else DTYPES[name])
    return model


def _sequences() -> list[Tokens]:
    """Return three prompts that begin alike, with four answers each."""
    chance = random.Random(0)
    some = partial(chance.choices, range(5, 40))
    common = some(k=60)
    prompts = [_untrained(common + some(k=length)) for length in (3, 9, 20)]
    return [prompt.with_answer(some(k=length)) for prompt in prompts for length in (1, 4, 7, 12)]


def _untrained(ids: list[int]) -> Tokens:
    return Tokens(ids, [False] * len(ids))


def _ours(model: Any, sequences: list[Tokens], name: str) -> torch.Tensor:
    with autocast(name):
        rows = LogprobModel(model, device())(sequences, _TEMPERATURE).logprobs.cpu()
    return torch.cat([row[: sum(tokens.trained)] for row, tokens in zip(rows, sequences, strict=True)])


def _reference(model: Any, sequences: list[Tokens], temperature: float = 1.0) -> torch.Tensor:
    def of(tokens: Tokens) -> torch.Tensor:
        logits = model(torch.tensor([tokens.ids])).logits[0, :-1] / temperature
        return logits.log_softmax(-1)[range(len(logits)), tokens.ids[1:]][torch.tensor(tokens.trained[1:])]

    return torch.cat(list(map(of, sequences)))


def _gradient(model: Any, logprobs: torch.Tensor) -> torch.Tensor:
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    return torch.cat([part.flatten().cpu() for part in torch.autograd.grad(logprobs.sum(), trained)])


CHECKS: dict[str, Callable[[Fixtures], str]] = {
    "loss mask": loss_mask,
    **{f"precision {name}": partial(precision, name) for name in _TOLERANCES},
    **{f"prefix sharing, {name}": partial(prefix_sharing, name) for name in _SHARING},
    "sampler, padded": partial(sampler, is_continuous=False),
    "sampler, continuous batching": sampler,
    "sampler, merged adapter": partial(sampler, merges=True),
    "sampler, compiled": partial(sampler, merges=True, compiles=True),
    "sampler, CUDA graphs": partial(sampler, records=True),
    "sampler, compiled with CUDA graphs": partial(sampler, merges=True, compiles=True, records=True),
}
