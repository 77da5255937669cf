"""Which keys of TRL's configs a job's [trl] table may set. Each of them acts; the others are refused."""

from typing import Any

from cockpit.config.algorithms import ALGORITHMS
from cockpit.config.job import Job
from cockpit.errors import InputError, suggest

_EVERY_ALGORITHM = """
    optim optim_args optim_target_modules weight_decay adam_beta1 adam_beta2 adam_epsilon lr_scheduler_type
    lr_scheduler_kwargs tf32 gradient_checkpointing_kwargs torch_compile torch_compile_backend
    torch_compile_mode use_liger_kernel liger_kernel_config neftune_noise_alpha full_determinism debug
    ddp_bucket_cap_mb log_level log_level_replica report_to run_name project trackio_space_id
    trackio_bucket_id trackio_static_space_id disable_dropout chat_template_kwargs
"""

# Each reason lists how the keys that it refuses begin. The first reason that matches is given.
_REFUSALS = {
    "Use train.steps.": "max_steps",
    "Use train.epochs.": "num_train_epochs",
    "Use train.micro_batch.": "per_device_ auto_find_batch_size precompute_ref_batch_size",
    "Use train.batch_size.": "gradient_accumulation_steps generation_batch_size steps_per_generation",
    "Use train.learning_rate.": "learning_rate",
    "Use train.warmup.": "warmup_steps",
    "Use train.max_grad_norm.": "max_grad_norm",
    "Use train.gradient_checkpointing.": "gradient_checkpointing activation_checkpointing",
    "Use train.precision.": "bf16 fp16",
    "Use train.keep_checkpoints.": "save_total_limit",
    "Use train.save_every. Checkpoints go into the run's folder.": (
        "save_ output_dir enable_jit_checkpoint resume_from_checkpoint restore_callback_states "
        "ignore_data_skip"
    ),
    "Use [eval]. The best checkpoint is RUN@best.": (
        "eval_ do_ num_generations_eval prediction_loss_only include_for_metrics batch_eval_metrics "
        "load_best_model_at_end metric_for_best_model greater_is_better"
    ),
    "Use rl.generations.": "num_generations",
    "Use rl.iterations.": "num_iterations",
    "Use rl.max_new_tokens.": "max_completion_length",
    "Use rl.temperature.": "temperature",
    "Use rl.beta or preference.beta.": "beta",
    "Use rl.vllm.": "use_vllm vllm_mode",
    "Use train.max_length. No prompt is ever cut.": "max_length truncation_mode",
    "Use hf auth login, which keeps the token out of the run's folder.": "hub_token",
    "Use [hub].": "push_to_hub hub_",
    "Use trust_remote_code.": "trust_remote_code",
    "Use each reward's weight.": "reward_weights multi_objective_aggregation",
    "Use rl.max_turns.": "max_tool_calling_iterations",
    "Use teacher.": "teacher_model_",
    "Use seed.": "seed data_seed",
    'Use preset = "cpu".': "use_cpu",
    "Use devices, nodes and fsdp.": (
        "fsdp deepspeed ds3_ ddp_ local_rank accelerator_config parallelism_config "
        "average_tokens_across_devices"
    ),
    "Use model and tuning, which say how the model is loaded.": "model_init_kwargs use_cache",
    "cockpit reads, renders, masks and orders the rows itself.": (
        "dataset_ dataloader_ shuffle_dataset train_sampling_strategy length_column_name "
        "remove_unused_columns label_names chat_template_path eos_token pad_token "
        "assistant_only_loss completion_only_loss"
    ),
    "Packing always keeps rows whole and apart.": "packing_strategy",
    "Every step and every completion is recorded in the run's folder.": (
        "logging_ log_ num_completions_to_print disable_tqdm include_num_input_tokens_seen "
        "skip_memory_metrics"
    ),
    "Memory is freed when it runs out.": "torch_empty_cache_steps",
    "cockpit samples with its own loop, from the distribution that the loss assumes.": (
        "generation_kwargs repetition_penalty cache_implementation use_transformers_ transformers_continuous_"
    ),
    "vLLM reads the weights from the run's folder.": "vllm_group_port",
    "vLLM runs on one GPU, and each token is weighed by its truncated ratio.": (
        "vllm_tensor_parallel_size vllm_importance_sampling_mode vllm_importance_sampling_clip_min"
    ),
    "It keeps a state that a resumed run would lose.": (
        "sync_ref_model ref_model_ use_adaptive_entropy entropy_coef_ entropy_target"
    ),
}
# These update the weights during the backward pass, or need other weights for scoring than for training.
_REFUSED_OPTIMIZERS = ("lomo", "layerwise", "schedule_free")
_REFUSED_SCHEDULES = ("reduce_lr_on_plateau", "greedy")


def acting_keys(algorithm: str) -> set[str]:
    """Return the keys that [trl] may set for an algorithm."""
    return {*_EVERY_ALGORITHM.split(), *ALGORITHMS[algorithm].options.split()}


def acting_options(job: Job) -> dict[str, Any]:
    return {name: value for name, value in job.trl.items() if name in acting_keys(job.algorithm)}


def why_refused(name: str, algorithm: str) -> str | None:
    """Return why a key is refused, or None if it acts or TRL does not have it."""
    if name in acting_keys(algorithm):
        return None
    if others := [other for other in ALGORITHMS if name in acting_keys(other) - {"beta"}]:
        return f"It applies only to {', '.join(others)}."
    return next((why for why, starts in _REFUSALS.items() if name.startswith(tuple(starts.split()))), None)


def check_trl_key(job: Job, name: str) -> None:
    key, value = f"trl.{name}", job.trl[name]
    if reason := why_refused(name, job.algorithm):
        raise InputError(f"{key} cannot be set for {job.algorithm}.", reason, key=key)
    if name not in acting_keys(job.algorithm):
        raise InputError(f"Unknown key {key}.", suggest(name, sorted(acting_keys(job.algorithm))), key=key)
    if (choices := job.entry.choices.get(name)) and value not in choices:
        raise InputError(f"{key} cannot be {value}.", suggest(str(value), map(str, choices)), key=key)
    if name == "optim" and any(word in str(value) for word in _REFUSED_OPTIMIZERS):
        raise InputError(f"The optimizer {value} cannot work with micro-batches and checkpoints.", key=key)
    if name == "lr_scheduler_type" and value in _REFUSED_SCHEDULES:
        cause = f"The schedule {value} cannot be steered or resumed."
        raise InputError(cause, "Use train.schedule.", key=key)
    if name == "loss_type" and "aot" in str(value) and job.world_size > 1:
        raise InputError("This loss sorts a whole step's pairs, so it needs one device.", key=key)
