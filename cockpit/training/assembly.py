"""From a job to a trainer, the same in every process of a run."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from transformers import set_seed
from transformers.utils.logging import disable_progress_bar

from cockpit.errors import CockpitError
from cockpit.models.chat_format import ChatFormat
from cockpit.models.precision import choose_precision, device
from cockpit.runs.checkpoints import Checkpoints
from cockpit.runs.weights import Weights
from cockpit.spec.job import Job
from cockpit.training.arguments import trl_config
from cockpit.training.model import starting_model
from cockpit.training.objectives.base import objective_of
from cockpit.training.policy import ModelPolicy
from cockpit.training.team import Team
from cockpit.training.trl_trainer import Stepping, trainer_class


def load_chat(job: Job, start: Weights, base: Path) -> ChatFormat:
    chat = ChatFormat.load(base, start.adapter, job.trust_remote_code, **job.processor)
    chat.template_options |= job.trl.get("chat_template_kwargs", {})
    return chat


def assemble(
    job: Job,
    start: Weights,
    base: Path,
    output: Path,
    chat: ChatFormat,
    steps: int,
    team: Team,
    note: Callable[[str, str], None],
) -> Stepping:
    disable_progress_bar()
    if os.environ.get("CUDA_VISIBLE_DEVICES") and device().type == "cpu":
        raise CockpitError(
            f"There is a GPU, but torch {torch.__version__} cannot use it.",
            'Install a build of torch that suits the driver, or set preset = "cpu".',
        )
    job.train.precision = choose_precision(job.train.precision)  # type: ignore[assignment]
    objective = objective_of(job)
    config = trl_config(objective, steps, output)
    checkpoint = next(iter(Checkpoints(output.parent).complete().values()), None)
    load_start = partial(starting_model, job, start, base, chat, checkpoint)
    set_seed(job.seed)  # every process starts a new adapter from the same numbers
    policy = ModelPolicy(load_start(), chat, job, team, note)
    continues_adapter = start.adapter is not None and job.tuning != "full"
    if continues_adapter:
        note("adapter", f"This run continues the adapter of {job.model}, with its rank and layers.")
    adapter = getattr(policy.model, "peft_config", {}).get("default")
    if not continues_adapter and (layers := getattr(adapter, "trainable_token_indices", None)):
        tokens = " ".join(chat.tokenizer.convert_ids_to_tokens(next(iter(layers.values()))))
        note(
            "tokens",
            f"The model has never learned these tokens, so their embeddings are trained too: {tokens}",
        )
    return trainer_class(objective.trl_name)(config, objective, policy, team, load_start, continues_adapter)
