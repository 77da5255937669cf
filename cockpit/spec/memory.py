"""How much memory and disk a job will take, from the model's sizes and the data's lengths."""

from collections.abc import Iterator
from dataclasses import dataclass

from cockpit.spec.algorithms import Kind
from cockpit.spec.devices import GIB
from cockpit.spec.job import Job

_PROCESS = {False: 1.2 * GIB, True: 1.0 * GIB}  # libraries on a CPU; the CUDA context on a GPU
_ALLOCATOR_SLACK = 1.1


@dataclass(frozen=True)
class Shape:
    parameters: int
    embedding_parameters: int
    adapter_parameters: int
    layers: int
    width: int
    inner_width: int
    key_value_width: int
    vocabulary: int
    is_quantized: bool
    longest: int
    """The longest sequence, in tokens."""
    can_share_prefixes: bool = False


def memory_needed(job: Job, shape: Shape, on_gpu: bool) -> int:
    train, is_full = job.train, job.tuning == "full"
    size = 4 if train.precision == "fp32" or (train.precision == "auto" and not on_gpu) else 2
    trained = shape.parameters if is_full else shape.adapter_parameters
    weights = 4 * shape.parameters if is_full else size * shape.parameters + 4 * trained
    if job.tuning == "qlora" or shape.is_quantized:
        weights -= int((size - 0.55) * (shape.parameters - shape.embedding_parameters))
    has_reference = job.rl.beta > 0 if job.is_rl else job.kind is not Kind.DEMONSTRATIONS
    resident = (
        weights * (2 if is_full and has_reference else 1) + 12 * trained
    )  # gradients and Adam's two moments

    resident //= job.team_size if job.fsdp else 1

    sequences = min(train.micro_batch or 1, train.batch_size * (2 if job.kind is Kind.PAIRS else 1))
    sequences = max(sequences, 2) if job.kind in (Kind.PAIRS, Kind.LABELLED) else sequences
    sampled = shape.longest * train.batch_size
    if job.is_rl and not job.env and train.share_prefixes and shape.can_share_prefixes:
        sampled = job.groups_per_step * shape.longest + train.batch_size * job.rl.max_new_tokens
    tokens = min(sequences * shape.longest, sampled) if job.is_rl else sequences * shape.longest
    per_layer = size * (10 * shape.width + 4 * shape.inner_width + 2 * shape.key_value_width)
    kept = (
        per_layer + size * shape.width * shape.layers
        if train.gradient_checkpointing
        else per_layer * shape.layers
    )
    # SFT takes its loss in chunks. RL needs logits for completions only, DPO and KTO for every token.
    scored = {Kind.DEMONSTRATIONS: min(tokens, 256), Kind.PROMPTS: sequences * job.rl.max_new_tokens}
    update = tokens * kept + 16 * shape.vocabulary * scored.get(job.kind, tokens)
    cache = 2 * size * shape.layers * shape.key_value_width * sampled * job.is_rl
    return int(_PROCESS[on_gpu] + resident + _ALLOCATOR_SLACK * max(update, 2 * cache))


def disk_needed(job: Job, shape: Shape) -> int:
    """Checkpoints hold weights and Adam's moments; besides the newest there is the best, and a draft."""
    trained = shape.parameters if job.tuning == "full" else shape.adapter_parameters
    saves = min(job.train.keep_checkpoints + 2, job.train.steps or 10**9)
    return 12 * trained * saves


def change_that_fits(job: Job, shape: Shape, on_gpu: bool, free: int) -> list[str] | None:
    """The mildest overrides under which the job fits, or None if none of the usual ones is enough."""
    changes: dict[str, object] = {}
    for key, value in _savings(job):
        changes[key] = value
        job = job.model_copy(deep=True)
        setattr(job.train if "." in key else job, key.rpartition(".")[2], value)
        if memory_needed(job, shape, on_gpu) <= free:
            return [f"{key}={str(value).lower()}" for key, value in changes.items()]
    return None


def _savings(job: Job) -> Iterator[tuple[str, object]]:
    micro_batch = job.train.micro_batch or 1
    while (micro_batch := micro_batch // 2) >= 1:
        yield "train.micro_batch", micro_batch
    if not job.train.gradient_checkpointing:
        yield "train.gradient_checkpointing", True
    tunings = ["full", "lora", "qlora"]
    yield from (("tuning", tuning) for tuning in tunings[tunings.index(job.tuning) + 1 :])
