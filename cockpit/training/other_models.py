"""The models beside the one that is trained: a teacher, local judges and reward models."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModel

from cockpit.config.job import Job
from cockpit.errors import CockpitError, InputError
from cockpit.models.chat_format import ChatFormat
from cockpit.models.classifier import label_index
from cockpit.models.download import fetch
from cockpit.models.loading import is_quantized, load
from cockpit.models.precision import DTYPES, device
from cockpit.rewards.builtin import RewardModel
from cockpit.rewards.catalog import check_reward
from cockpit.rewards.judge import Judge
from cockpit.runs.weights import Weights, find_weights


def check_other_models(job: Job, chat: ChatFormat) -> None:
    """Check that the teacher and the reward models suit the job, without loading their weights."""
    if job.teacher:
        _teacher_chat(job, chat)
    for reward in job.all_rewards:
        if isinstance(options := check_reward(reward), RewardModel):
            label_index(AutoConfig.from_pretrained(_files(job, reward.use)[1]), reward.use, options.label)


def other_parameters(job: Job) -> int:
    """Count the parameters of the other models. A quantized one counts a third, as its memory does."""
    total = 0
    for weights, folder in (_files(job, name) for name in _names(job)):
        with torch.device("meta"):
            config = AutoConfig.from_pretrained(folder, trust_remote_code=weights.trusts_code)
            model = AutoModel.from_config(config, trust_remote_code=weights.trusts_code)
        count = sum(map(torch.numel, model.parameters()))
        total += count // 3 if is_quantized(folder) else count
    return total


def load_teacher(job: Job, student: ChatFormat) -> Any:
    chat = _teacher_chat(job, student)
    weights, folder = _files(job, job.teacher or "")
    model = load(
        weights, fetch(weights, lambda _: None), chat, dtype=DTYPES[job.train.precision], place=device()
    )
    if weights.adapter:
        # TRL reads the output layer's weights. Merging into 4 bits would round the adapter away.
        in_4_bits = weights.in_4_bits or is_quantized(folder)
        model = model.get_base_model() if in_4_bits else model.merge_and_unload()
    if chat.vocabulary > student.vocabulary:
        model.resize_token_embeddings(student.vocabulary)  # the rest is padding
    return model.requires_grad_(False).eval()


def teachers_task_prompt(job: Job, student: ChatFormat) -> str | None:
    """Return the task prompt of the job's teacher, which would not do its task without it."""
    chat = _teacher_chat(job, student) if job.teacher else None
    return chat.system if chat and chat.has_task_prompt else None


def _teacher_chat(job: Job, student: ChatFormat) -> ChatFormat:
    weights, folder = _files(job, job.teacher or "")
    chat = ChatFormat.load(folder, weights.adapter, weights.trusts_code)
    own, theirs = student.tokenizer.get_vocab(), chat.tokenizer.get_vocab()
    if own != theirs or chat.vocabulary < student.vocabulary:
        sizes = (len(own), len(theirs)) if own != theirs else (student.vocabulary, chat.vocabulary)
        raise InputError(
            "The teacher's vocabulary is not the model's: {1:,} tokens against {0:,}".format(*sizes)
            + (", but other ones." if sizes[0] == sizes[1] else "."),
            "Choose one of the same family. Any model can teach through cockpit collect and sft.",
            key="teacher",
        )
    return chat


def _names(job: Job) -> Iterator[str]:
    yield from filter(None, [job.teacher])
    for reward in job.all_rewards:
        options = check_reward(reward)
        if isinstance(options, Judge) and options.model and not options.url:
            yield options.model
        elif isinstance(options, RewardModel):
            yield reward.use


def _files(job: Job, name: str) -> tuple[Weights, Path]:
    try:
        weights = find_weights(name)
        weights = replace(weights, trusts_code=job.trust_remote_code) if name == job.teacher else weights
        return weights, fetch(weights, lambda _: None, with_weights=False)
    except CockpitError as error:
        key = "teacher" if name == job.teacher else "rewards"
        raise InputError(error.cause, error.remedy, key=key) from error
