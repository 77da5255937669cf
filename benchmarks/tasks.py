"""What a job with default settings learns on real tasks, and where its time goes.

`BENCH_TASKS` is a glob of folders. Each has a `train` and a `test` file, in CSV or JSON Lines, whose last
column is the answer. `BENCH_KEYS` adds job keys, such as `seed=1`.
"""

import csv
import json
import os
import shlex
import time
from collections import defaultdict
from glob import glob
from pathlib import Path

from benchmarks import workloads
from benchmarks.terminal import COCKPIT
from benchmarks.training import output
from cockpit.config.jobfile import as_toml
from cockpit.runs import store


def tasks():
    for folder in map(Path, sorted(glob(os.environ.get("BENCH_TASKS", "")))):  # noqa: PTH207
        if files := [*folder.glob("train.*"), *folder.glob("test.*")]:
            yield from _measure(folder.name, *files)


def _measure(name, train, test):
    *asked, answer = _rows(train)[0]
    prompt = asked[0] if len(asked) == 1 else "\n".join(f"{column}: {{{column}}}" for column in asked)
    data = {"source": str(train), "columns": {"prompt": prompt, "completion": f"{{{answer}}}"}}
    job = {"model": workloads.MODEL, "algorithm": "sft", "data": [data], "eval": {"source": str(test)}}
    Path("job.toml").write_text(as_toml(job))
    began = time.time()
    output(*COCKPIT, "train", "job.toml", *shlex.split(os.environ.get("BENCH_KEYS", "")), "--name", name)
    whole, run = time.time() - began, store.find_run(name)
    result, steps = json.loads(run.result_file.read_text()), list(run.metrics.read())
    loaded = (run.folder / "versions.json").stat().st_mtime
    waited = steps[0]["time"] - steps[0]["step_time"] - loaded

    rivals = "".join(f"; {rival}: {found['score']:.3f}" for rival, found in result["trivial"].items())
    yield f"{name}, {result['score']}", f"{result['before']:.3f} → {result['after']:.3f}{rivals}"
    if result["score"] == "loss":
        yield f"{name}, BLEU", f"{_bleu(name, test, asked, answer):.1f}"
    yield f"{name}, general prompts right", "{} → {}".format(*result["general"]["right"])
    yield f"{name}, from the loaded model to the first step", f"{waited / whole:.1%} of {whole:.0f} s"
    in_steps = sum(step["step_time"] for step in steps)
    yield f"{name}, the whole run against its {len(steps)} steps", f"{whole / in_steps:.2f}×"


def _bleu(run, test, asked, answer):
    """Each distinct prompt is answered once, and compared with all of its references."""
    from sacrebleu import corpus_bleu

    references = defaultdict(list)
    for row in _rows(test):
        references[json.dumps({column: row[column] for column in asked})].append(row[answer])
    Path("asked.jsonl").write_text("\n".join(references))
    output(*COCKPIT, "predict", run, "asked.jsonl", "--to", f"{run}.jsonl")
    said = [[*row.values()][-1] for row in _rows(Path(f"{run}.jsonl"))]
    most = max(map(len, references.values()))
    padded = (some + [None] * (most - len(some)) for some in references.values())
    return corpus_bleu(said, list(zip(*padded, strict=True))).score


def _rows(file):
    with file.open(newline="") as lines:
        return list(csv.DictReader(lines) if file.suffix == ".csv" else map(json.loads, lines))
