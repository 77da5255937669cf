"""A job as TRL's config."""

from dataclasses import fields
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from cockpit.config.job import Job
from cockpit.config.trl_options import acting_keys, acting_options
from cockpit.errors import InputError
from cockpit.models.precision import device
from cockpit.text import one_line


def on_one_device(kind: Any) -> Any:
    """The model is loaded where it belongs. Trainer would move it, and copy it to every visible GPU."""
    properties = {"place_model_on_device": False, "n_gpu": int(device().type == "cuda")}
    return type(kind.__name__, (kind,), properties)


def trl_config(job: Job, steps: int, output: Path) -> Any:
    train, kind = job.train, resolve_name(job.entry.config)
    is_constant = train.schedule in (None, "constant")
    options = {
        "output_dir": str(output),
        "seed": job.training_seed,
        "max_steps": steps,
        "learning_rate": train.learning_rate,
        "lr_scheduler_type": "constant_with_warmup" if is_constant else train.schedule,
        "warmup_steps": train.warmup,
        "max_grad_norm": train.max_grad_norm,
        "use_cpu": device().type == "cpu",
        "bf16": train.precision == "bf16",
        "fp16": train.precision == "fp16",
        # Unsloth has its own.
        "gradient_checkpointing": bool(train.gradient_checkpointing) and job.backend != "unsloth",
        # TRL sees one batch a step. The trainer cuts it into micro-batches, since those vary in size.
        "per_device_train_batch_size": job.batch_size,
        "ddp_find_unused_parameters": True,
        "ddp_broadcast_buffers": False,
        "logging_steps": 1,
        "logging_nan_inf_filter": False,
        "save_strategy": "no",
        "report_to": "none",
        "disable_tqdm": True,
        "max_length": None,
        "beta": job.rl.beta if job.is_rl else job.preference.beta,
        "num_generations": job.rl.generations,
        "max_completion_length": job.rl.max_new_tokens,
        "temperature": job.rl.temperature,
    }
    if "beta" in acting_keys(job.algorithm):  # It then means something else, and only [trl] sets it.
        del options["beta"]
    # Packing and dropout have been dealt with. TRL's way with dropout would also undo lora.dropout.
    options |= acting_options(job) | {"packing": False, "disable_dropout": False}
    known = {field.name for field in fields(kind)}
    if "router_aux_loss_coef" in options:  # a model's config refuses a whole number
        options["router_aux_loss_coef"] = float(job.trl["router_aux_loss_coef"])
    try:
        return on_one_device(kind)(**{name: value for name, value in options.items() if name in known})
    except (ValueError, TypeError) as error:
        cause = f"TRL refuses the settings: {one_line(str(error))}"
        raise InputError(cause, "Check [trl].", key="trl") from error
