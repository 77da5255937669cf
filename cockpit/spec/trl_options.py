"""Keys of TRL's config that a job's [trl] table may not set, since they would silently do nothing."""

from cockpit.errors import InputError

_SET_ELSEWHERE = {
    "max_steps": "train.steps",
    "num_train_epochs": "train.epochs",
    "per_device_train_batch_size": "train.micro_batch",
    "gradient_accumulation_steps": "train.batch_size",
    "generation_batch_size": "train.batch_size",
    "steps_per_generation": "train.batch_size",
    "learning_rate": "train.learning_rate",
    "warmup_steps": "train.warmup",
    "max_grad_norm": "train.max_grad_norm",
    "gradient_checkpointing": "train.gradient_checkpointing",
    "bf16": "train.precision",
    "fp16": "train.precision",
    "save_steps": "train.save_every",
    "save_strategy": "train.save_every",
    "save_total_limit": "train.keep_checkpoints",
    "num_generations": "rl.generations",
    "max_completion_length": "rl.max_new_tokens",
    "temperature": "rl.temperature",
    "beta": "rl.beta or preference.beta",
    "max_length": "train.max_length",
    "push_to_hub": "[hub]",
    "hub_token": "hf auth login, which keeps the token out of the run's folder",
    "trust_remote_code": "trust_remote_code",
    "reward_weights": "each reward's weight",
    "use_vllm": "rl.vllm",
    "vllm_mode": "rl.vllm",
    "fsdp": "fsdp",
    "seed": "seed",
    "data_seed": "seed",
    "use_cpu": 'preset = "cpu"',
}
_UNSUPPORTED = (
    "assistant_only_loss",
    "cache_implementation",
    "chat_template_path",
    "completion_only_loss",
    "dataset_",
    "deepspeed",
    "eos_token",
    "packing",
    "padding_free",
    "precompute_ref",
    "truncation_mode",
    "eval_",
    "generation_kwargs",
    "ignore_data_skip",
    "load_best_model_at_end",
    "log_completions",
    "logging_nan_inf_filter",
    "logging_steps",
    "logging_strategy",
    "model_init_kwargs",
    "multi_objective_aggregation",
    "num_generations_eval",
    "num_iterations",
    "output_dir",
    "repetition_penalty",
    "resume_from_checkpoint",
    "save_only_model",
    "shuffle_dataset",
    "sync_ref_model",
    "use_adaptive_entropy",
    "use_liger_kernel",
    "use_transformers_",
    "vllm_importance_sampling_mode",
    "vllm_importance_sampling_clip_min",
    "vllm_tensor_parallel_size",
)


def check_trl_key(name: str) -> None:
    if name in _SET_ELSEWHERE:
        raise InputError(f"trl.{name} is set by the job.", f"Use {_SET_ELSEWHERE[name]}.", key=f"trl.{name}")
    if name.startswith(_UNSUPPORTED):
        raise InputError(
            f"trl.{name} is not supported: cockpit does that part itself.", "Remove it.", key=f"trl.{name}"
        )
