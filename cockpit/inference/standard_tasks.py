"""Benchmarks such as GSM8K, which lm-eval runs on the model that we have loaded."""

import math
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import Any

import lm_eval
from lm_eval.models.huggingface import HFLM
from lm_eval.tasks import TaskManager

from cockpit.errors import InputError, suggest
from cockpit.evaluation.leaderboard import leaderboard
from cockpit.generation.named_model import NamedModel, Status
from cockpit.home import home
from cockpit.imports import free_memory
from cockpit.inference.request import EvalRequest
from cockpit.models import templates
from cockpit.models.precision import device
from cockpit.runs.records import jsonable
from cockpit.runs.stored_episode import StoredEpisode
from cockpit.runs.stored_result import ModelScore
from cockpit.runs.weights import START

_CPU_BATCH = 8

LmEvalOutput = dict[str, Any]


def run_tasks(request: EvalRequest, status: Status) -> list[ModelScore]:
    """Score the models on lm-eval's tasks. A run that is given alone is compared with its start."""
    status("finding the tasks", None)
    is_own = all(task.endswith((".yaml", ".yml")) for task in request.tasks)
    manager = TaskManager(include_path=request.task_folder, include_defaults=not is_own)
    for task in request.tasks:
        if task not in manager.all_tasks and not Path(task).is_file():
            raise InputError(f"lm-eval has no task {task}.", suggest(task, manager.all_tasks))
    names, run = request.models, request.first_run
    if run and len(names) == 1 and not names[0].endswith(START):
        names = [run.name + START, *names]
    outputs = []
    for name in names:
        outputs.append(_output(request, NamedModel(name, status), manager, status))
        free_memory()
    return jsonable([item for task in outputs[0]["results"] for item in _items(names, outputs, task)])


def _output(request: EvalRequest, named: NamedModel, manager: Any, status: Status) -> LmEvalOutput:
    chat_model, cache = named.load(), home() / "answers" / f"{named.identity}-lm-eval"
    chat = chat_model.chat
    cache.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    if request.fresh:
        for file in cache.parent.glob(f"{cache.name}*"):
            file.unlink()
    status(f"running the tasks on {named.name}", None)
    with chat_model.model(named.side) as model:
        wrapped = HFLM(
            model,
            backend="causal",
            tokenizer=chat.tokenizer,
            batch_size="auto" if device().type == "cuda" else _CPU_BATCH,
            think_end_token=chat.template.syntax.closer if chat.template.knows_reasoning else None,
            chat_template_args=chat.template_options,
        )
        return lm_eval.simple_evaluate(
            wrapped,
            tasks=list(request.tasks),
            task_manager=manager,
            limit=request.examples,
            use_cache=str(cache),
            apply_chat_template=chat_model.has_base or chat.tokenizer.chat_template != templates.PLAIN,
            system_instruction=request.system,
            gen_kwargs={"max_gen_toks": request.length} if request.length else None,
            bootstrap_iters=1000,
        )


def _items(names: list[str], outputs: list[LmEvalOutput], task: str) -> Iterator[ModelScore]:
    """Yield a task's scores. Means over examples are paired, and others have lm-eval's standard error."""
    for key in (key for key in outputs[0]["results"][task] if "," in key and "_stderr," not in key):
        metric, _, chosen = key.partition(",")
        score = metric if chosen == "none" else f"{metric}, {chosen}"
        scores = [_scores(output, task, metric, chosen) for output in outputs]
        is_mean = all(
            len(own) > 1 and math.isclose(fmean(own), output["results"][task][key])
            for own, output in zip(scores, outputs, strict=True)
        )
        if is_mean and outputs[0]["higher_is_better"].get(task, {}).get(metric):
            samples = [[[StoredEpisode(reward=value) for value in own]] for own in scores]
            for item in leaderboard(names, samples, score):
                yield {"task": task, **item}
            continue
        for name, output in zip(names, outputs, strict=True):
            figures = output["results"][task]
            mean, error = figures[key], figures.get(f"{metric}_stderr,{chosen}")
            interval = [mean - 1.96 * error, mean + 1.96 * error] if isinstance(error, float) else None
            yield {
                "task": task,
                "model": name,
                "score": score,
                "mean": mean,
                "interval": interval,
                "examples": figures.get("sample_len"),
                "against_leader": None,
            }


def _scores(output: LmEvalOutput, task: str, metric: str, chosen: str) -> list[float]:
    samples = sorted(output["samples"].get(task, []), key=lambda sample: sample["doc_id"])
    values = [jsonable(sample.get(metric)) for sample in samples if sample["filter"] == chosen]
    return list(map(float, values)) if all(isinstance(value, int | float) for value in values) else []
