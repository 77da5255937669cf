"""The jobs that are timed. Plain TRL is given the same rows and settings."""

import json
import os
import random
from pathlib import Path

MODEL = os.environ.get("BENCH_MODEL", "HuggingFaceTB/SmolLM2-135M-Instruct")
_WORDS = (
    "order refund invoice parcel account report ticket customer payment address status record late open "
    "closed review price stock service message number change update request delivery support manager"
)
REWARD = "def length(completions, **others):\n    return [len(str(text)) / 100 for text in completions]\n"


def words(count, seed):
    """Each is one token."""
    return " ".join(random.Random(seed).choices(_WORDS.split(), k=count))


def yardstick():
    """Prompts of about 535 tokens, of which about 335 are common to all."""
    system = {"role": "system", "content": f"You are an agent. Your manual: {words(319, 'system')}"}
    asks = (f"{words(184, row)}. Explain at length what to do next." for row in range(64))
    return _grpo([{"prompt": [system, {"role": "user", "content": ask}]} for ask in asks], 24)


def long_completions():
    asks = (f"Write a long story about: {words(3, row)}." for row in range(64))
    return _grpo([{"prompt": [{"role": "user", "content": ask}]} for ask in asks], 128)


def sft():
    def turn(role, seed):
        return [{"role": role, "content": words(random.Random(seed).randint(80, 100), seed)}]

    rows = [{"prompt": turn("user", 2 * n), "completion": turn("assistant", 2 * n + 1)} for n in range(128)]
    return rows, {"algorithm": "sft", "train": {"batch_size": 8}}


def shared_sft():
    rows = [{"prompt": _shared_prompt(n), "completion": _answer(n)} for n in range(128)]
    return rows, {"algorithm": "sft", "train": {"batch_size": 8}}


def shared_dpo():
    rows = [{"prompt": _shared_prompt(n), "chosen": _answer(n), "rejected": _answer(~n)} for n in range(128)]
    return rows, {"algorithm": "dpo", "train": {"batch_size": 8}}


def million_chats():
    """Of one or two exchanges, of 30 and 50 words, under one system prompt."""

    def chat(number):
        yield {"role": "system", "content": "You are a helpful support agent."}
        for seed in range(4 * number, 4 * number + 2 + 2 * (number % 2), 2):
            yield {"role": "user", "content": words(30, seed)}
            yield {"role": "assistant", "content": words(50, seed + 1)}

    rows = ({"messages": list(chat(number))} for number in range(1_000_000))
    return rows, {"algorithm": "sft", "train": {"batch_size": 1}}


def _shared_prompt(row):
    """A system prompt of 400 tokens, and 60 more, with the template's own."""
    system = {"role": "system", "content": words(395, "system")}
    return [system, {"role": "user", "content": words(51, f"question {row}")}]


def _answer(row):
    return [{"role": "assistant", "content": words(29, f"answer {row}")}]


def write(workload, folder: Path, steps):
    from cockpit.config.jobfile import as_toml

    rows, job = workload()
    job |= {"model": MODEL, "data": [{"source": "rows.jsonl"}], "eval": {"examples": 0}}
    job["train"]["steps"] = steps
    if job["algorithm"] == "sft":
        job["train"]["replay"] = 0  # Plain TRL has none, and both are to train on the same rows.
    with (folder / "rows.jsonl").open("w") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)
    (folder / "reward.py").write_text(REWARD)
    (folder / "job.toml").write_text(as_toml(job))


def _grpo(rows, new_tokens):
    return rows, {
        "algorithm": "grpo",
        "rewards": [{"use": "reward.py:length"}],
        "train": {"batch_size": 16},
        "rl": {"generations": 8, "max_new_tokens": new_tokens, "temperature": 0.9, "beta": 0.04},
    }
