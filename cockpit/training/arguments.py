"""A job as TRL's config."""

from dataclasses import fields
from pathlib import Path
from typing import Any

from cockpit.errors import InputError, suggest
from cockpit.models.precision import device
from cockpit.text import one_line
from cockpit.training.objectives.base import Objective
from cockpit.training.trl_trainer import trl_class

_APPLIED_BY_US = ("chat_template_kwargs", "disable_dropout")


def trl_config(objective: Objective, steps: int, output: Path) -> Any:
    job, train, kind = objective.job, objective.job.train, trl_class(objective.trl_name, "Config")
    options = {
        "output_dir": str(output),
        "seed": job.seed,
        "max_steps": steps,
        "learning_rate": train.learning_rate,
        "lr_scheduler_type": "constant_with_warmup" if train.schedule == "constant" else train.schedule,
        "warmup_steps": train.warmup,
        "max_grad_norm": train.max_grad_norm,
        "use_cpu": device().type == "cpu",
        "bf16": train.precision == "bf16",
        "fp16": train.precision == "fp16",
        "gradient_checkpointing": train.gradient_checkpointing and job.backend != "unsloth",  # it has its own
        # TRL sees one batch a step; the trainer cuts it into passes, since its size varies with the turns.
        "per_device_train_batch_size": train.batch_size,
        "logging_steps": 1,
        "logging_nan_inf_filter": False,
        "save_strategy": "no",
        "report_to": "none",
        "disable_tqdm": True,
    }
    known = [field.name for field in fields(kind)]
    for name in job.trl.keys() - {*known, *_APPLIED_BY_US}:
        raise InputError(f"Unknown key trl.{name}.", suggest(name, known), key=f"trl.{name}")
    # Dropout has been dealt with; TRL's way would also undo the job's lora.dropout.
    options |= objective.options() | job.trl | {"disable_dropout": False}
    try:
        return kind(**{name: value for name, value in options.items() if name in known})
    except (ValueError, TypeError) as error:
        raise InputError(
            f"TRL refuses the settings: {one_line(str(error))}", "Check [trl].", key="trl"
        ) from error
