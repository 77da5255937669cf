"""The way from a training step to a sampled token stays short enough to read."""

import inspect
from itertools import takewhile
from pathlib import Path

from support.shell import write_job
from support.trainer import train_here

from cockpit.generation import continuous


def test_a_token_is_few_frames_and_files_from_the_training_step(tiny, monkeypatch):
    usual, stacks = continuous.draw_tokens, []

    def draw(*arguments):
        frames = inspect.stack(0)[1:]
        if any(frame.function == "training_step" for frame in frames):
            stacks.append(list(takewhile(lambda frame: frame.function != "training_step", frames)))
        return usual(*arguments)

    monkeypatch.setattr(continuous, "draw_tokens", draw)
    train_here(write_job(Path.cwd(), tiny), "train.steps=1", "eval.examples=0")
    ours = [frame for frame in stacks[0] if "site-packages" not in frame.filename]
    # The two ends, `training_step` and `draw_tokens`, count too.
    assert len(ours) + 2 <= 11 and len({frame.filename for frame in ours}) + 2 <= 8
