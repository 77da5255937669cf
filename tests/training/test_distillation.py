import math

import pytest
import torch
from support.shell import column
from support.tiny import build_tiny_model
from support.trainer import gradient_error, moved_trainer, replies, resume_here, train_here
from transformers import AutoModelForCausalLM

from cockpit.config.job import Job
from cockpit.config.presets import resolve
from cockpit.errors import InputError
from cockpit.files import read_json
from cockpit.preflight.preview import preview
from cockpit.rollouts.episode import Episode


def job(teacher, **more):
    prompts = [f"question {n}" * (1 + n % 3) for n in range(40)]
    values = {"algorithm": "distill", "teacher": str(teacher), "data": [{"prompts": prompts}]}
    return values | {"rl": {"max_new_tokens": 6}} | more


def test_the_gradient_is_that_of_the_reverse_kl_on_sampled_tokens_however_the_step_is_cut(tiny, tmp_path):
    folder = build_tiny_model(tmp_path / "teacher", hidden_size=48, vocab_size=64)  # padded, as Qwen's are
    trainer, _ = moved_trainer(tiny, **job(folder, train={"micro_batch": 2}))
    turns = replies(trainer, [[{"role": "user", "content": "why " * n}] for n in range(1, 6)])
    teacher, divergences = AutoModelForCausalLM.from_pretrained(folder), []
    for turn in turns:
        ids, answer = (
            torch.tensor([turn.prompt_ids + turn.completion_ids]),
            slice(len(turn.prompt_ids) - 1, -1),
        )
        own = (trainer.model(ids).logits[0, answer] / 0.9).log_softmax(-1)
        theirs = (teacher(ids).logits[0, answer, : own.size(1)].detach() / 0.9).log_softmax(-1)
        divergences.append((own.exp() * (own - theirs)).sum(-1))
    episodes = [Episode(n, "", [turn]) for n, turn in enumerate(turns)]
    assert gradient_error(trainer, episodes, torch.cat(divergences).mean()) < 1e-4


def test_a_run_teaches_and_the_held_out_divergence_falls(tiny, unbroken):
    settings = job("unbroken", model=str(tiny), system="be brief", train={"steps": 20, "learning_rate": 0.02})
    run = train_here(settings)
    result = read_json(run.result_file)
    assert (result["score"], result["verdict"], result["after"] < result["before"] / 3) == (
        "divergence",
        "better",
        True,
    )
    assert run.checkpoints.best() > 5 and not any("reward" in name for name in run.metrics.last())
    paused = train_here(settings | {"train": {"steps": 2, "learning_rate": 0.02}})
    assert column(resume_here(paused, "train.steps=4"), "loss") == column(run, "loss")[:4]


def test_another_vocabulary_is_refused_before_launch(tiny, tmp_path):
    teacher = build_tiny_model(tmp_path / "other", words=["extra"])
    with pytest.raises(InputError, match="vocabulary is not the model's: 47 tokens against 46"):
        preview(resolve(Job.model_validate(job(teacher, model=str(tiny))), None), None)


def test_a_lower_beta_trains_on_the_jensen_shannon_divergence(tiny, unbroken):
    settings = job("unbroken", model=str(tiny), train={"steps": 1}, eval={"examples": 0})
    [reverse], [mixed] = (column(train_here(settings | {"trl": {"beta": beta}}), "loss") for beta in (1, 0.5))
    assert 0 < mixed < min(reverse / 2, math.log(2))
