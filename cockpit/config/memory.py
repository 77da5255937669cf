"""How much memory and disk a job will take, from the model's sizes and the data's lengths."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from cockpit.config.algorithms import Kind
from cockpit.config.devices import GIB
from cockpit.config.job import Job
from cockpit.config.pass_costs import PassCosts
from cockpit.config.vllm import shares_a_device, vllm_gpu_count

_PROCESS = {False: 1.2 * GIB, True: 1.0 * GIB}  # Libraries take this on a CPU, and CUDA's context on a GPU.
_ALLOCATOR_SLACK = 1.1
_USABLE, _MODEST = 0.94, 0.4
"""The sampler's share of what the model leaves of a GPU: if it is alone there, and beside other work."""
SHARE_FOR_ACTIVATIONS = 0.88
_HELD_OUT_ROWS = 64
_TURNS_SPREAD, _SEQUENCES_THAT_SHARE = 1.25, 4
_VLLM_OVERHEAD = 2 * GIB  # This holds its context, CUDA graphs and activations.
_BYTES_PER_LOGIT, _LOGITS_PER_CHUNK = 16, 2**25
_FEWEST_TOKENS, _MOST_TOKENS = 256, 16_384
PAGE_TOKENS = {False: 16, True: 256}
"""The size of a page of the sampler's cache, on a CPU and on a GPU, where flash attention needs 256."""
TOKENS_READ_AT_ONCE, KEYS_READ_AT_ONCE = 4096, 65_536
"""The most tokens in a GPU's pass that reads prompts, and that they attend to, as each layer gathers them."""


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
    query_width: int = 0
    normed_width: int = 0
    """How many numbers of each token a layer normalises. It keeps those in fp32."""
    experts_per_token: int = 0
    numbers_per_pair: int = 0
    """How many numbers a layer holds for each pair of tokens. Fused attention without a mask holds none."""
    other_parameters: int = 0
    """The parameters of the models that share its device: a teacher, local judges and reward models."""


@dataclass(frozen=True)
class SamplerMemory:
    requests: int
    """The most requests that are sampled at once on one device."""
    cache_tokens: int
    merged_bytes: int
    """The size of a merged copy of the weights, or 0 if there is to be none."""


@dataclass(frozen=True)
class ActivationMemory:
    room: int
    """The bytes that an update may take in order to recompute less, or 0 if it is not to."""
    needed_per_token: int
    """What a token takes when every layer is recomputed."""
    kept_per_token: int
    """What it takes besides when none is."""

    @property
    def kept_tokens(self) -> int:
        """The size of the largest micro-batch in which nothing is recomputed."""
        return self.room // (self.needed_per_token + self.kept_per_token)


def memory_needed(job: Job, shape: Shape, on_gpu: bool, device_memory: int) -> int:
    """Return the bytes that each process cannot do without."""
    update = _update_bytes(job, shape, on_gpu, device_memory)
    cache = _cache_bytes(job, shape, on_gpu) * shape.longest if job.is_rl and not job.rl.vllm else 0
    if shares_a_device(job):  # On a GPU, vLLM sleeps during the update.
        cache = vllm_memory(job, shape, on_gpu)[0] + (0 if on_gpu else update)
    return int(always_held(job, shape, on_gpu) + _ALLOCATOR_SLACK * max(update, cache))


def memory_used(job: Job, shape: Shape, on_gpu: bool, device_memory: int) -> int:
    """Return each process's peak if it has the device to itself, and so takes more than it needs."""
    needed, held = memory_needed(job, shape, on_gpu, device_memory), always_held(job, shape, on_gpu)
    needed = int(max(needed, held + _kept_bytes(job, shape, on_gpu, device_memory)))
    if job.rl.vllm or not (job.is_rl or job.eval.examples != 0):
        return needed
    room = sampler_memory(job, shape, on_gpu, device_memory)
    rows = _episodes_at_once(job) if job.is_rl else _HELD_OUT_ROWS
    tokens = min(rows * shape.longest, room.cache_tokens)
    sampler = tokens * _cache_bytes(job, shape, on_gpu) + room.merged_bytes
    return max(needed, int(held + sampler + (_sampling_bytes(job, shape, on_gpu) if on_gpu else 0)))


def sampler_memory(job: Job, shape: Shape, on_gpu: bool, device_memory: int) -> SamplerMemory:
    """The sampler may have all that the model leaves of a GPU, since it gives that back before the update."""
    left, requests = device_memory - always_held(job, shape, on_gpu), _most_requests(job)
    room = _USABLE * left - _sampling_bytes(job, shape, on_gpu) if on_gpu else 0.2 * left / job.per_node
    if job.fsdp or shape.other_parameters:  # Neither other ranks nor a judge's process could recover.
        room = min(room, _MODEST * left)
    per_token, page = _cache_bytes(job, shape, on_gpu), PAGE_TOKENS[on_gpu]
    tokens = int(min(requests * (shape.longest + 2 * page), max(room, 0) / per_token))
    merged = _merged_bytes(job, shape, on_gpu)
    merged = merged if tokens * per_token + merged <= (room if on_gpu else 2 * room) else 0
    return SamplerMemory(requests, tokens, merged)


def activation_memory(job: Job, shape: Shape, on_gpu: bool, device_memory: int) -> ActivationMemory:
    left = device_memory - always_held(job, shape, on_gpu) - _chunk_bytes(shape, _MOST_TOKENS)
    # Under FSDP a run cannot recover when memory runs out, and Unsloth recomputes in its own way.
    is_auto = job.train.gradient_checkpointing == "auto" and not (job.fsdp or job.backend == "unsloth")
    share = _MODEST if shape.other_parameters else SHARE_FOR_ACTIVATIONS
    return ActivationMemory(
        int(max(share * left, 0)) if is_auto and on_gpu else 0,
        _bytes_per_token(job, shape, on_gpu),
        _saved_bytes(job, shape, on_gpu) * shape.layers,
    )


def compiles_sampling(job: Job, on_gpu: bool) -> bool:
    return _may_copy(job) and (on_gpu if job.rl.compile is None else job.rl.compile)


def vllm_memory(job: Job, shape: Shape, on_gpu: bool) -> tuple[int, int]:
    """Return the least that vLLM starts with on each device, and what it needs to sample a whole step."""
    fixed = _VLLM_OVERHEAD + _bytes_per_number(job, on_gpu) * shape.parameters // vllm_gpu_count(job)
    sequence = _cache_bytes(job, shape, on_gpu) * shape.longest // vllm_gpu_count(job)
    return fixed + sequence, fixed + sequence * _most_requests(job) * job.world_size


def always_held(job: Job, shape: Shape, on_gpu: bool) -> float:
    """Return the bytes that the trainer holds, whether it samples or updates."""
    others = _bytes_per_number(job, on_gpu) * shape.other_parameters
    return _PROCESS[on_gpu] + _resident(job, shape, on_gpu) + others


def micro_batch_tokens(job: Job, shape: Shape, on_gpu: bool, device_memory: int) -> int:
    """Return the tokens that fill half of what the model leaves of a GPU. A CPU gains nothing from many."""
    left = device_memory - always_held(job, shape, on_gpu) - _chunk_bytes(shape, _MOST_TOKENS)
    room = left / 2 if on_gpu else min(left / 2, device_memory / 10) / job.per_node
    per_token = _bytes_per_token(job, shape, on_gpu)
    tokens = int(room / per_token) // _FEWEST_TOKENS * _FEWEST_TOKENS
    # Larger micro-batches gain only where sequences share a long beginning.
    most = max(_MOST_TOKENS, _SEQUENCES_THAT_SHARE * shape.longest if job.is_rl else 0)
    # An episode's turns must share a micro-batch, though they part a little where a reply is rendered anew.
    episode = min(int(_TURNS_SPREAD * shape.longest), int(0.8 * left / per_token)) if job.has_turns else 0
    return max(min(tokens, most), episode, _FEWEST_TOKENS)


def unshared_part(job: Job, shape: Shape, on_gpu: bool) -> float:
    """Return the share of a token's memory that it needs once for each branch that it is part of."""
    stays_packed = job.entry.learns_from_rewards or job.kind is Kind.DEMONSTRATIONS
    keys = _cache_bytes(job, shape, on_gpu) * (3 / shape.layers if job.train.gradient_checkpointing else 1)
    unshared = keys + (0 if stays_packed else 12 * shape.width) + _logit_bytes(job, shape)
    return unshared / _bytes_per_token(job, shape, on_gpu)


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


def cache_bytes(layers: int, key_width: int, bytes_per_number: int) -> int:
    """Return the bytes of one token's keys and values."""
    return 2 * bytes_per_number * layers * key_width


def _cache_bytes(job: Job, shape: Shape, on_gpu: bool) -> int:
    return cache_bytes(shape.layers, shape.key_value_width, _bytes_per_number(job, on_gpu))


def _update_bytes(job: Job, shape: Shape, on_gpu: bool, device_memory: int) -> int:
    tokens = _update_tokens(job, shape, on_gpu, device_memory)
    return tokens * _bytes_per_token(job, shape, on_gpu) + _chunk_bytes(shape, tokens)


def _kept_bytes(job: Job, shape: Shape, on_gpu: bool, device_memory: int) -> int:
    """Return what an update takes when it keeps the activations that fit."""
    memory = activation_memory(job, shape, on_gpu, device_memory)
    tokens = _update_tokens(job, shape, on_gpu, device_memory)
    if job.kind is Kind.DEMONSTRATIONS:  # Its rows are cut evenly, into the passes that cost least.
        costs = PassCosts.on_gpu(shape.width, memory.kept_tokens)
        rows = math.ceil(job.batch_size / job.world_size)
        fitting = (max(most // shape.longest, 1) for most in (tokens, min(memory.kept_tokens, tokens)))
        sizes = [shape.longest * math.ceil(rows / math.ceil(rows / count)) for count in fitting]
        tokens = min(sizes, key=lambda size: costs.of(size, size) / size)
    wanted = tokens * (memory.needed_per_token + memory.kept_per_token) + _chunk_bytes(shape, tokens)
    return min(wanted, memory.room)


def _update_tokens(job: Job, shape: Shape, on_gpu: bool, device_memory: int) -> int:
    """Return the size of the largest micro-batch."""
    train = job.train
    together = 2 if job.kind is Kind.PAIRS else 1
    step = shape.longest * job.batch_size * together
    if job.is_rl and not job.has_turns and train.share_prefixes and shape.can_share_prefixes:
        prompt = max(shape.longest - job.rl.max_new_tokens, 0)
        step = job.groups_per_step * prompt + job.batch_size * job.rl.max_new_tokens
    budget = (train.micro_batch or 0) * shape.longest or train.micro_batch_tokens
    budget = budget or micro_batch_tokens(job, shape, on_gpu, device_memory)
    return max(min(budget, step // job.world_size), together * shape.longest)


def _sampling_bytes(job: Job, shape: Shape, on_gpu: bool) -> int:
    """Return the bytes beside the cache: those of a pass that reads prompts, or of a token's logits."""
    size = _bytes_per_number(job, on_gpu)
    reading = TOKENS_READ_AT_ONCE * size * (8 * shape.width + 3 * shape.inner_width)
    reading += KEYS_READ_AT_ONCE * size * 6 * shape.key_value_width
    return max(reading, 32 * shape.vocabulary * _most_requests(job))


def _may_copy(job: Job) -> bool:
    """A sharded model cannot be copied, and Unsloth has its own way to sample."""
    return not (job.fsdp or job.backend == "unsloth" or job.rl.vllm)


def _merged_bytes(job: Job, shape: Shape, on_gpu: bool) -> int:
    """Return the bytes of the layers that have an adapter, or that autocast would convert for each token."""
    size = _bytes_per_number(job, on_gpu)
    is_plain = job.tuning == "lora" and not shape.is_quantized
    if not _may_copy(job) or job.trains_with_noise or not (is_plain or (job.tuning == "full" and size == 2)):
        return 0
    head = 0 if is_plain else shape.vocabulary * shape.width
    return size * (shape.parameters - shape.unquantized_parameters + head)


def _most_requests(job: Job) -> int:
    fewest = 32 if job.is_rl else 128  # Outside RL, a held-out set is all that is sampled.
    return min(max(_episodes_at_once(job), fewest), 512)


def _episodes_at_once(job: Job) -> int:
    return -(-job.batch_size * (job.rl.lag + 1) // job.world_size)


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


def _saved_bytes(job: Job, shape: Shape, on_gpu: bool) -> int:
    """Return the bytes of one token that a layer keeps for the backward pass, unless it is recomputed."""
    numbers = 2 * (shape.width + shape.query_width + shape.key_value_width) + _wide_numbers(shape)
    return numbers * _bytes_per_number(job, on_gpu) + 4 * shape.normed_width


def _wide_numbers(shape: Shape) -> int:
    """Return a token's numbers in a layer's feed-forward part, and in any matrix of scores."""
    copies = 3 * shape.width * shape.experts_per_token
    return 4 * shape.inner_width + copies + shape.numbers_per_pair * shape.longest


def _bytes_per_token(job: Job, shape: Shape, on_gpu: bool) -> int:
    size = _bytes_per_number(job, on_gpu)
    layer = size * (10 * shape.width + 2 * shape.key_value_width + _wide_numbers(shape))
    # The layer that is being recomputed also holds its gradients, and the rows that attention gathers.
    checkpointed = layer + size * shape.width * (shape.layers + 6)
    kept = checkpointed if job.train.gradient_checkpointing else layer * shape.layers
    return kept + 12 * shape.width + _logit_bytes(job, shape)


def _logit_bytes(job: Job, shape: Shape) -> int:
    """Return a token's bytes of logits. Only label smoothing takes them all at once."""
    return 12 * shape.vocabulary if job.trl.get("label_smoothing_factor") else 0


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
