"""What the checks work with: random models, a tokenizer of one token a character, and ways to train them."""

import json
import string
import subprocess
import sys
from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer, decoders, models
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from cockpit.config.devices import GIB
from cockpit.config.job import Job
from cockpit.config.jobfile import as_toml
from cockpit.config.table import Values, validate
from cockpit.config.vllm import find_vllm
from cockpit.data.rows import Row
from cockpit.imports import free_memory
from cockpit.models.precision import device, total_memory
from cockpit.preflight.check import resolved
from cockpit.runs import store
from cockpit.runs.folder import Run
from cockpit.runs.state import State, Status
from cockpit.runs.steering import write_job
from cockpit.runs.weights import find_weights, pin_start
from cockpit.training.process import train_and_report
from cockpit.training.run_logger import RunLogger

_TEMPLATE = (
    "{% for m in messages %}<{{ m['role'] }}>{{ m['content'] }}<end>{% endfor %}"
    "{% if add_generation_prompt %}<assistant>{% endif %}"
)
_SPECIAL = ["<unk>", "<end>", "<system>", "<user>", "<assistant>"]
_VOCABULARY = [*_SPECIAL, *string.ascii_lowercase, *"0123456789 .?"]
_SMALL = {"hidden_size": 128, "intermediate_size": 128, "num_hidden_layers": 2, "initializer_range": 0.08}
_SMALL |= {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 64}  # GPU kernels need this width.
_3B = {"hidden_size": 3072, "intermediate_size": 8192, "num_hidden_layers": 28, "vocab_size": 128_256}
_3B |= {"num_attention_heads": 24, "num_key_value_heads": 8, "head_dim": 128}
_SECONDS_FOR_A_COMMAND = 300


class Failed(Exception):
    pass


class Skipped(Exception):
    pass


@dataclass
class Timed:
    """What a check found, with the speed by which it is compared with others of its kind."""

    detail: str
    tokens_per_second: float


def verdict(holds: object, found: str) -> str:
    if not holds:
        raise Failed(found)
    return found


def fail_on_note(topic: str, message: str) -> None:
    """Fail the check where a run would fall back and go on."""
    raise Failed(message)


def need_vllm() -> None:
    if not find_vllm():
        raise Skipped("vllm is not installed")


def on_gpu() -> bool:
    return device().type == "cuda"


def need(package: str | None = None, gpus: int = 0) -> None:
    if package and not find_spec(package):
        raise Skipped(f"{package} is not installed")
    if torch.cuda.device_count() < gpus:
        raise Skipped("it needs a GPU" if gpus == 1 else f"it needs {gpus} free GPUs")


def column(run: Run, name: str) -> list[float]:
    return [float(record[name]) for record in run.metrics.read()]


def random_model(architecture: str = "llama", **options: Any) -> Any:
    torch.manual_seed(0)
    tokens = {"vocab_size": len(_VOCABULARY), "bos_token_id": None, "eos_token_id": 1, "pad_token_id": None}
    config = AutoConfig.for_model(architecture, **_SMALL | tokens | options)
    return AutoModelForCausalLM.from_config(config).eval()


def token_ids(*tokens: str) -> list[int]:
    return list(map(_VOCABULARY.index, tokens))


class Fixtures:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @cached_property
    def small(self) -> Path:
        return self.saved("small", random_model())

    @cached_property
    def large(self) -> Path:
        """Return a model's folder: on a GPU the shape of Llama 3.2 3B, or a quarter of it on a small card."""
        if not on_gpu():
            return self.small
        shape = _3B | ({"num_hidden_layers": 7} if total_memory() < 20 * GIB else {})
        with device():
            model = random_model(
                "llama", **shape, initializer_range=0.02, tie_word_embeddings=True, dtype="bfloat16"
            )
        return self.saved("large", model)

    def saved(self, name: str, model: Any) -> Path:
        core = Tokenizer(models.BPE({token: n for n, token in enumerate(_VOCABULARY)}, [], unk_token="<unk>"))
        core.add_special_tokens(_SPECIAL)
        core.decoder = decoders.Fuse()
        tokenizer = PreTrainedTokenizerFast(
            tokenizer_object=core, eos_token="<end>", unk_token="<unk>", chat_template=_TEMPLATE
        )
        for part in (model, tokenizer):
            part.save_pretrained(self._folder / name)
        return self._folder / name

    def job(self, algorithm: str, rows: list[Row], train: Values, **more: Any) -> Values:
        (file := self._folder / "rows.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
        usual = {"model": str(self.small), "data": [{"source": str(file)}], "eval": {"examples": 0}}
        return usual | {"algorithm": algorithm, "train": {"schedule": "constant"} | train} | more

    def train(self, values: Values) -> Run:
        """Train in this process, which spares each run the seconds that a trainer's imports take."""
        job, run = resolved(validate(Job, values)), store.create_run(None, "selftest")
        write_job(run, job)
        pin_start(run, find_weights(job.model))
        store.announce(run, parent=None, directory=str(self._folder))
        return self.go_on(run)

    def go_on(self, run: Run) -> Run:
        run.write_state(State(step=run.checkpoints.last_step()))
        train_and_report(RunLogger(run))
        return _finished(run)

    def train_by_command(self, values: Values) -> Run:
        free_memory()
        (file := self._folder / "job.toml").write_text(as_toml(values))
        name = f"command-{len(store.all_runs())}"
        command = [sys.executable, "-P", "-m", "cockpit", "train", str(file), "--name", name]
        # The run is in the foreground, so that it ends with the self-test.
        command += ["--foreground", "--now"]
        done = subprocess.run(command, capture_output=True, text=True, timeout=_SECONDS_FOR_A_COMMAND)
        if not (run := store.run_named(name)):
            raise Failed(done.stderr.strip()[-400:])
        return _finished(run)


def _finished(run: Run) -> Run:
    state = run.state()
    verdict(state.status is Status.FINISHED, f"The run is {state.status}: {state.cause}")
    return run
