"""vLLM for a job: the server that it starts or uses."""

import shutil
import time
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from peft import PeftModel
from peft.tuners.lora import LoraLayer

from cockpit.config.job import Job
from cockpit.config.memory import Shape, always_held, memory_needed, vllm_memory
from cockpit.config.presets import CPU
from cockpit.config.vllm import server_url, shares_a_device, vllm_gpu_count, vllm_program
from cockpit.errors import CockpitError, InputError, Paused
from cockpit.generation.policy import ModelPolicy
from cockpit.generation.vllm_client import VllmClient
from cockpit.generation.vllm_generator import VllmGenerator
from cockpit.generation.vllm_server import VllmServer
from cockpit.models.loading import without_adapter
from cockpit.models.precision import DTYPES, device, total_memory
from cockpit.runs.folder import Run
from cockpit.training.model import shape_of
from cockpit.training.sent_weights import SentWeights, is_in_4_bits

_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)


def vllm_generator(job: Job, policy: ModelPolicy, base: Path, run: Run, gpus: list[str]) -> VllmGenerator:
    """Start vLLM or connect to it. `gpus` are the run's, and those that are vLLM's alone come last."""
    require_sendable(job, policy.model, policy.chat.has_own_embeddings)
    folder, regex = run.folder / ".vllm", job.trl.get("vllm_structured_outputs_regex")
    on_gpu, is_ours = device().type == "cuda", job.rl.vllm == "colocate"
    sleeps = is_ours and job.trl.get("vllm_enable_sleep_mode", on_gpu and shares_a_device(job))
    weights = SentWeights(policy.model, policy.chat, job.train.precision)
    in_4_bits = is_in_4_bits(policy.model)
    shutil.rmtree(folder, ignore_errors=True)
    with ExitStack() as stack:
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        if is_ours:
            shape = shape_of(job, policy.chat, base, policy.max_tokens)
            options = _options(job, policy) | _memory_options(job, shape, sleeps)
            count = vllm_gpu_count(job)
            own = ",".join(gpus[:count] if shares_a_device(job) else gpus[-count:])
            if in_4_bits:
                weights.save_base(base := folder / "base")
            weights.free_cached_memory()
            server = VllmServer(vllm_program(job), base, options, own, run.folder / "vllm.log")
            stack.callback(server.close)
            client = stack.enter_context(closing(VllmClient(socket=server.socket, regex=regex)))
            server.wait_until_up(client)
        else:
            client = stack.enter_context(closing(VllmClient(server_url(job), regex=regex)))
            _require_usable(client, job)
        generator = VllmGenerator(
            client,
            weights,
            folder,
            policy.generator,
            is_ours,
            sleeps,
            # Another's server does not have the rounded weights that QLoRA's adapter is trained beside.
            sends_adapters=isinstance(policy.model, PeftModel) and (is_ours or not in_4_bits),
            verifies=not regex,  # A constraint changes the log-probabilities.
        )
        generator.resources = stack.pop_all()
        return generator


def require_sendable(job: Job, model: Any, has_own_embeddings: bool) -> None:
    heads, gpus = getattr(model.config.get_text_config(), "num_attention_heads", 0), vllm_gpu_count(job)
    if job.rl.vllm == "colocate" and heads % gpus:
        cause = f"vLLM cannot divide this model's {heads} attention heads among {gpus} GPUs."
        raise InputError(cause, "Give it another number of GPUs of its own.", key="rl.vllm_device")
    if job.tuning == "full":
        if job.preset == CPU and job.rl.vllm == "colocate" and without_adapter(model).all_tied_weights_keys:
            cause = "On a CPU, vLLM would keep the old output layer of a model with tied embeddings."
            raise InputError(cause, "Use lora, or leave rl.vllm out.", key="rl.vllm")
        return
    whole_layers = any(
        ".trainable_tokens" in n or ".modules_to_save." in n for n, _ in model.named_parameters()
    )
    if isinstance(model, PeftModel) and (whole_layers or has_own_embeddings):
        cause = "This adapter holds embeddings or whole layers, which cannot be sent to vLLM."
        raise InputError(cause, "Export it as merged, and start from that.", key="rl.vllm")


def _options(job: Job, policy: ModelPolicy) -> dict[str, object]:
    on_cpu = device().type == "cpu"
    options: dict[str, object] = {
        "dtype": str(DTYPES[job.train.precision]).removeprefix("torch."),
        "max-model-len": job.trl.get("vllm_max_model_length") or policy.max_tokens,
        "max-num-seqs": max(job.batch_size * (job.rl.lag + 1), 32),
        "tensor-parallel-size": vllm_gpu_count(job),
        "model-impl": job.trl.get("vllm_model_impl"),
        "trust-remote-code": policy.chat.trusts_code,
        "language-model-only": policy.chat.processor is not None,
        "enforce-eager": on_cpu or job.rl.compile is False,
        "no-enable-chunked-prefill": on_cpu,  # there it crashes on a request that has a seed
    }
    if isinstance(policy.model, PeftModel):
        rank = max(one.r.get("default", 0) for one in policy.model.modules() if isinstance(one, LoraLayer))
        options |= {
            "enable-lora": True,
            "max-lora-rank": next((size for size in _RANKS if size >= rank), rank),
            "max-loras": job.rl.lag + 1,
            "max-cpu-loras": job.rl.lag + 2,
        }
    return options


def _memory_options(job: Job, shape: Shape, sleeps: bool) -> dict[str, object]:
    on_gpu, total = device().type == "cuda", total_memory()
    least, wanted = vllm_memory(job, shape, on_gpu)
    if not on_gpu:
        return {"kv-cache-memory-bytes": max(min(2 * (wanted - least), total // 8), 2**28)}
    if shares_a_device(job):
        in_process = job.model_copy(update={"rl": job.rl.model_copy(update={"vllm": None})})
        trainer = (
            always_held(job, shape, on_gpu) if sleeps else memory_needed(in_process, shape, on_gpu, total)
        )
        share = max(min(1.2 * wanted, 0.92 * total - trainer), least) / total
    else:
        share = 0.9
    share = job.trl.get("vllm_gpu_memory_utilization") or round(min(share, 0.9), 3)
    return {"gpu-memory-utilization": share, "enable-sleep-mode": sleeps}


def _require_usable(client: VllmClient, job: Job) -> None:
    deadline = time.monotonic() + job.trl.get("vllm_server_timeout", 240)
    while not client.is_up():
        if time.monotonic() > deadline:
            raise Paused(f"No vLLM answers at {server_url(job)}.", "Start it, then resume the run.")
        time.sleep(0.5)
    if not client.gives_sampled_logprobs(client.base_model()):
        raise CockpitError(
            "The vLLM server gives log-probabilities from before the temperature, which would skew training.",
            "Start it with --logprobs-mode processed_logprobs, then resume the run.",
        )
