"""Going through a run's loading without its weights, so that a check fails wherever the run would."""

from pathlib import Path
from typing import Any

import torch
from transformers import Trainer
from transformers.integrations import get_available_reporting_integrations

from cockpit.config.job import Job
from cockpit.errors import InputError
from cockpit.models.chat_format import ChatFormat
from cockpit.models.download import has_weights
from cockpit.models.loading import is_quantized, load, require_loadable, require_quantization_package
from cockpit.runs.weights import Weights
from cockpit.text import one_line
from cockpit.training.arguments import trl_config
from cockpit.training.assembly import require_rows_kept_apart
from cockpit.training.model import require_trainable
from cockpit.training.other_models import check_other_models
from cockpit.training.vllm_policy import require_sendable


def check_loading(job: Job, start: Weights, base: Path, chat: ChatFormat, scratch: Path) -> None:
    config = trl_config(job, 1, scratch)
    _require_packages(config)
    require_trainable(job, start, base)
    require_rows_kept_apart(job, chat)
    check_other_models(job, chat)
    if Path(start.base).is_absolute():
        require_loadable(base)
    else:
        require_quantization_package(base)
    if has_weights(base) and not is_quantized(base):
        # On the meta device, names and shapes are compared and no memory is taken.
        model = load(start, base, chat, dtype=torch.float32, place=torch.device("meta"), in_4_bits=False)
        if job.rl.vllm:
            require_sendable(job, model, chat.has_own_embeddings)


def _require_packages(config: Any) -> None:
    available = get_available_reporting_integrations()
    if missing := [name for name in config.report_to if name not in available]:
        cause = f"trl.report_to names {missing[0]}, which is not installed."
        remedy = f"Install it, or choose from: {', '.join(available) or 'none'}."
        raise InputError(cause, remedy, key="trl.report_to")
    try:
        Trainer.get_optimizer_cls_and_kwargs(config, torch.nn.Linear(1, 1))
    except (ImportError, ValueError) as error:
        cause = f"The optimizer {config.optim.value} cannot be used: {one_line(str(error))}"
        raise InputError(cause, key="trl.optim") from error
