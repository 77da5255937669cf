"""An algorithm is a class, a config and one entry, and need not exist in TRL."""

import json
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from support.shell import column
from support.trainer import train_here
from transformers import TrainingArguments

from cockpit.config.algorithms import ALGORITHMS, Algorithm, Kind
from cockpit.errors import InputError
from cockpit.files import read_json
from cockpit.training.trainer import BaseTrainer, Loss


@dataclass
class HingeConfig(TrainingArguments):
    margin: float = 1.0


class HingeTrainer(BaseTrainer):
    """Push the chosen answer's log-probability a margin above the rejected one's, with no reference."""

    def __init__(self, setup, args):
        super().__init__(setup.policy.model, args)
        self.attach(setup)

    def update(self, batch):
        def loss_of(indices):
            with self.logprob_model() as model:
                sums = model([tokens for index in indices for tokens in batch[index].sequences]).logprobs.sum(
                    1
                )
            leads = sums[0::2] - sums[1::2]
            loss = torch.relu(self.args.margin - leads).sum() / len(batch)
            return Loss(loss, {"lead": (leads.mean().item(), len(indices))})

        return self.accumulate_gradient([pair.sequences for pair in batch], loss_of)

    def held_out_scores(self, examples):
        sums = self.sequence_logprobs([tokens for pair in examples for tokens in pair.sequences])
        return [float(chosen > rejected) for chosen, rejected in zip(sums[0::2], sums[1::2], strict=True)]


HINGE = Algorithm(
    label="Hinge: from pairs",
    trainer=f"{__name__}:HingeTrainer",
    config=f"{__name__}:HingeConfig",
    kind=Kind.PAIRS,
    adapter_rate=0.01,
    full_rate=0.001,
    charts=("lead", "loss", "grad_norm"),
    score="accuracy",
    options="margin",
)


def test_a_registered_algorithm_trains_with_its_own_loss_and_options(tiny, monkeypatch):
    monkeypatch.setitem(ALGORITHMS, "hinge", HINGE)
    rows = ({"prompt": f"question {n}?", "chosen": "the longer one", "rejected": "no"} for n in range(60))
    Path("pairs.jsonl").write_text("\n".join(map(json.dumps, rows)))
    job = {
        "model": str(tiny),
        "algorithm": "hinge",
        "data": [{"source": str(Path("pairs.jsonl").absolute())}],
    }
    job |= {"train": {"steps": 20, "batch_size": 4}, "eval": {"score": "preference", "every": 0}}
    run = train_here(
        job | {"tuning": "full", "trl": {"margin": 3.0}, "train": job["train"] | {"learning_rate": 0.01}}
    )
    leads, losses = column(run, "lead"), column(run, "loss")
    assert losses[0] == pytest.approx(3 - leads[0], rel=1e-4)
    assert leads[0] < 0 and leads[-1] > 3 and losses[-1] == 0
    result = read_json(run.result_file)
    assert (result["before"], result["after"], result["verdict"]) == (0, 1, "better")
    with pytest.raises(InputError, match="applies only to dpo"):
        train_here(job | {"trl": {"ld_alpha": 0.5}})
