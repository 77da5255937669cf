"""Prints the seconds to sample and train on two episodes of 16,000 tokens, in as many turns as are given.

The model has six layers of SmolLM2-135M's shape, with random weights.
"""

import random
import sys
import time
from pathlib import Path

from cockpit.config.job import Job
from cockpit.config.table import validate
from cockpit.generation.generator import Request, Sampling
from cockpit.preflight.check import resolved
from cockpit.rollouts.episode import Episode, Turn
from cockpit.runs.checkpoints import Checkpoints
from cockpit.runs.weights import Weights
from cockpit.selftest.fixtures import Fixtures, random_model
from cockpit.training.assembly import build_trainer, load_chat

LENGTH, ANSWER, turns = 16_000, 24, int(sys.argv[1])
SIZES = {"hidden_size": 576, "intermediate_size": 1536, "num_attention_heads": 9, "num_key_value_heads": 3}
model = random_model(**SIZES, num_hidden_layers=6, max_position_embeddings=LENGTH)
base = Fixtures(Path.cwd()).saved("long", model)
Path("tools.py").write_text("def look(): ...")
values = {"model": str(base), "algorithm": "grpo", "data": [{"prompts": ["a"]}], "tools": ["tools.py:look"]}
values |= {"rewards": [{"use": "length"}], "rl": {"generations": 2, "max_new_tokens": ANSWER}}
job = resolved(validate(Job, values | {"train": {"batch_size": 2, "max_length": LENGTH}}))
start = Weights(str(base))
trainer = build_trainer(job, start, base, Checkpoints(base / "none"), load_chat(job, start, base), 1, print)

began, generator = time.perf_counter(), trainer.policy.generator
episodes, histories = [Episode(0, "", [], float(reward)) for reward in (0, 1)], [[], []]
with generator.serving(0):
    for _ in range(turns):
        prompts = [past + random.choices(range(5, 40), k=LENGTH // turns - ANSWER) for past in histories]
        futures = generator.submit([Request(prompt, Sampling(ANSWER, 1.0, ())) for prompt in prompts])
        while not all(future.done() for future in futures):
            generator.wait([future for future in futures if not future.done()])
        for episode, prompt, future in zip(episodes, prompts, futures, strict=True):
            episode.turns.append(Turn("", "", prompt, future.result().ids, False))
        histories = [episode.final.prompt_ids + episode.final.completion_ids for episode in episodes]
trainer.update(episodes)
print(time.perf_counter() - began)
