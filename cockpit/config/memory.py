"""How much memory and disk a job will take, from the model's sizes and the data's lengths."""

from collections.abc import Iterator
from dataclasses import dataclass

from cockpit.config.algorithms import Kind
from cockpit.config.devices import GIB
from cockpit.config.job import Job
from cockpit.config.vllm import shares_a_device

_PROCESS = {False: 1.2 * GIB, True: 1.0 * GIB}  # Libraries take this on a CPU, and CUDA's context on a GPU.
_ALLOCATOR_SLACK = 1.1
_VLLM_OVERHEAD = 2 * GIB  # This holds its context, CUDA graphs and activations.
_BYTES_PER_LOGIT, _LOGITS_PER_CHUNK = 16, 2**25
_FEWEST_TOKENS, _MOST_TOKENS = 256, 16_384


@dataclass(frozen=True)
class Shape:
    parameters: int
    unquantized_parameters: int
    """The parameters that stay in 16 bits under QLoRA: embeddings, and fused experts."""
    adapter_parameters: int
    layers: int
    width: int
    inner_width: int
    """The width of the feed-forward layers, or of all the experts that one token passes through."""
    key_value_width: int
    vocabulary: int
    is_quantized: bool
    longest: int
    """The longest sequence, in tokens."""
    can_share_prefixes: bool = False
    other_parameters: int = 0
    """The parameters of the models that share its device: a teacher, local judges and reward models."""


@dataclass(frozen=True)
class SamplerMemory:
    requests: int
    """The most requests that are sampled at once on one device."""
    cache_tokens: int
    spare_bytes: int
    """The room that is left for a merged copy of the weights."""


def memory_needed(job: Job, shape: Shape, on_gpu: bool, device_memory: int) -> int:
    """Return the bytes that each process needs."""
    train = job.train
    together = 2 if job.kind is Kind.PAIRS else 1
    step = shape.longest * job.batch_size * together
    is_single_turn = job.is_rl and not (job.env or job.agent or job.tools)
    if is_single_turn and train.share_prefixes and shape.can_share_prefixes:
        step = job.groups_per_step * shape.longest + job.batch_size * job.rl.max_new_tokens
    budget = (train.micro_batch or 0) * shape.longest or train.micro_batch_tokens
    budget = budget or micro_batch_tokens(job, shape, on_gpu, device_memory)
    tokens = max(min(budget, step // job.world_size), together * shape.longest)
    update = tokens * _bytes_per_token(job, shape, on_gpu) + _chunk_bytes(shape, tokens)
    room = sampler_memory(job, shape, on_gpu, device_memory)
    sampled = max(min(shape.longest * job.batch_size // job.world_size, room.cache_tokens), shape.longest)
    cache = _cache_bytes(job, shape, on_gpu) * sampled if job.is_rl and not job.rl.vllm else 0
    if shares_a_device(job):  # On a GPU, vLLM sleeps during the update.
        cache = vllm_memory(job, shape, on_gpu)[0] + (0 if on_gpu else update)
    return int(always_held(job, shape, on_gpu) + _ALLOCATOR_SLACK * max(update, cache))


def sampler_memory(job: Job, shape: Shape, on_gpu: bool, device_memory: int) -> SamplerMemory:
    """Give the sampler two fifths of what the model leaves of a GPU, to fit beside the update's half."""
    left = device_memory - always_held(job, shape, on_gpu)
    room = max(0.4 * left / (1 if on_gpu else job.per_node), 0)
    per_token, requests = _cache_bytes(job, shape, on_gpu), _most_requests(job)
    wanted = 2 ** (requests - 1).bit_length() * max(2 ** (shape.longest - 1).bit_length(), 256)
    tokens = int(min(wanted, (room if on_gpu else room / 2) / per_token))
    return SamplerMemory(requests, tokens, int(room - tokens * per_token))


def vllm_memory(job: Job, shape: Shape, on_gpu: bool) -> tuple[int, int]:
    """Return the least that vLLM starts with, and what it needs to sample a whole step at once."""
    fixed = _VLLM_OVERHEAD + _bytes_per_number(job, on_gpu) * shape.parameters
    sequence = _cache_bytes(job, shape, on_gpu) * shape.longest
    return fixed + sequence, fixed + sequence * _most_requests(job) * job.world_size


def always_held(job: Job, shape: Shape, on_gpu: bool) -> float:
    """Return the bytes that the trainer holds, whether it samples or updates."""
    others = _bytes_per_number(job, on_gpu) * shape.other_parameters
    return _PROCESS[on_gpu] + _resident(job, shape, on_gpu) + others


def micro_batch_tokens(job: Job, shape: Shape, on_gpu: bool, device_memory: int) -> int:
    """Return the tokens that fill half of what the model leaves of a GPU. A CPU gains nothing from many."""
    left = device_memory - always_held(job, shape, on_gpu) - _chunk_bytes(shape, _MOST_TOKENS)
    room = left / 2 if on_gpu else min(left / 2, device_memory / 10) / job.per_node
    tokens = int(room / _bytes_per_token(job, shape, on_gpu)) // _FEWEST_TOKENS * _FEWEST_TOKENS
    return min(max(tokens, _FEWEST_TOKENS), _MOST_TOKENS)


def unshared_parts(job: Job, shape: Shape, on_gpu: bool) -> tuple[float, float]:
    """Return the shares of a token's memory that come after the backbone: any token's, and an answer's."""
    whole, logits = _bytes_per_token(job, shape, on_gpu), _logit_bytes(job, shape)
    of_answers = logits if job.kind is Kind.PAIRS else 0
    return (12 * shape.width + logits - of_answers) / whole, of_answers / whole


def disk_needed(job: Job, shape: Shape) -> int:
    """Return the bytes of weights and Adam's moments in the newest checkpoints, the best and a draft."""
    trained = shape.parameters if job.tuning == "full" else shape.adapter_parameters
    saves = min(job.train.keep_checkpoints + 2, job.train.steps or 10**9)
    return 12 * trained * saves


def change_that_fits(job: Job, shape: Shape, on_gpu: bool, device_memory: int, free: int) -> list[str] | None:
    """Return the mildest overrides under which the job fits, or None if none of the usual ones is enough."""
    changes: dict[str, object] = {}
    for key, value in _savings(job, micro_batch_tokens(job, shape, on_gpu, device_memory), shape.longest):
        changes[key] = value
        job = job.model_copy(deep=True)
        setattr(job.train if "." in key else job, key.rpartition(".")[2], value)
        if memory_needed(job, shape, on_gpu, device_memory) <= free:
            return [f"{key}={str(value).lower()}" for key, value in changes.items()]
    return None


def _bytes_per_number(job: Job, on_gpu: bool) -> int:
    return 4 if job.train.precision == "fp32" or (job.train.precision == "auto" and not on_gpu) else 2


def _cache_bytes(job: Job, shape: Shape, on_gpu: bool) -> int:
    """Return the bytes of one token's keys and values."""
    return 2 * _bytes_per_number(job, on_gpu) * shape.layers * shape.key_value_width


def _most_requests(job: Job) -> int:
    fewest = 32 if job.is_rl else 128  # Outside RL, a held-out set is all that is sampled.
    return min(max(-(-job.batch_size * (job.rl.lag + 1) // job.world_size), fewest), 512)


def _resident(job: Job, shape: Shape, on_gpu: bool) -> float:
    """Return the bytes of the weights, the reference's weights, gradients and Adam's two moments."""
    size, is_full = _bytes_per_number(job, on_gpu), job.tuning == "full"
    trained = shape.parameters if is_full else shape.adapter_parameters
    weights: float = 4 * shape.parameters if is_full else size * shape.parameters + 4 * trained
    if job.tuning == "qlora" or shape.is_quantized:
        weights -= (size - 0.55) * (shape.parameters - shape.unquantized_parameters)
    has_reference = job.rl.beta > 0 and not job.teacher if job.is_rl else job.kind is not Kind.DEMONSTRATIONS
    has_copy = is_full and has_reference and not job.trl.get("precompute_ref_log_probs")
    whole = (2 * weights if has_copy else weights) + 12 * trained
    if not job.fsdp:
        autocast_copy = 2 * trained if size == 2 else 0
        ddp_buckets = 4 * trained if job.world_size > 1 else 0
        return whole + autocast_copy + ddp_buckets
    # The embeddings and two layers are gathered at a time, in full tuning with their gradients.
    gathered = 2 * shape.vocabulary * shape.width + 2 * shape.parameters / shape.layers
    return whole / job.world_size + gathered * (size + 4 if is_full else size)


def _bytes_per_token(job: Job, shape: Shape, on_gpu: bool) -> int:
    size = _bytes_per_number(job, on_gpu)
    layer = size * (10 * shape.width + 4 * shape.inner_width + 2 * shape.key_value_width)
    checkpointed = layer + size * shape.width * shape.layers
    kept = checkpointed if job.train.gradient_checkpointing else layer * shape.layers
    return kept + 12 * shape.width + _logit_bytes(job, shape)


def _logit_bytes(job: Job, shape: Shape) -> int:
    """Return a token's bytes of logits. Only TRL's DPO, and SFT with another loss, take all at once."""
    takes_all = job.kind is Kind.PAIRS or (job.kind is Kind.DEMONSTRATIONS and "loss_type" in job.trl)
    return 12 * shape.vocabulary if takes_all and not job.trl.get("use_liger_kernel") else 0


def _chunk_bytes(shape: Shape, tokens: int) -> int:
    return _BYTES_PER_LOGIT * min(tokens * shape.vocabulary, _LOGITS_PER_CHUNK)


def _savings(job: Job, default_tokens: int, longest: int) -> Iterator[tuple[str, object]]:
    if sequences := job.train.micro_batch:
        while sequences := sequences // 2:
            yield "train.micro_batch", sequences
    elif (job.train.micro_batch_tokens or default_tokens) > longest:
        yield "train.micro_batch", 1
    if not job.train.gradient_checkpointing:
        yield "train.gradient_checkpointing", True
    tunings = ["full", "lora"] if job.fsdp else ["full", "lora", "qlora"]
    yield from (("tuning", tuning) for tuning in tunings[tunings.index(job.tuning) + 1 :])
