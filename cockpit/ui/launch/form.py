"""Which job keys the form shows, common ones first, and how its fields map onto a job."""

from typing import Any, get_args

from cockpit.config.algorithms import ALGORITHMS
from cockpit.config.devices import Gpu, visible_gpus
from cockpit.config.job import foreign_tables
from cockpit.config.presets import detect_preset, preset_names
from cockpit.config.values import FIELDS, Values, get_value, override
from cockpit.errors import InputError
from cockpit.ui.launch.environment import environment_picker
from cockpit.ui.launch.fields import ChoiceField, Field, LinesField, PickedField, TextField, as_text
from cockpit.ui.launch.rewards import RewardsField
from cockpit.ui.models import model_picker

RUN_NAME = "name"


def build_fields() -> list[Field]:
    try:
        gpus = visible_gpus()
    except InputError:
        gpus = []  # the plan reports it
    name = TextField(RUN_NAME, "run name", "Default: the job's name and a number.")
    name.holds_text = True
    return [
        PickedField(
            "model", "model", "A Hub id, a folder or an earlier run. Enter lists some.", model_picker
        ),
        _choice("algorithm", "algorithm"),
        _text("data.source", "data", paths=True),
        LinesField("data.prompts", "prompts", "Or type the prompts here, one a line."),
        RewardsField(),
        PickedField(
            "env.use", "environment", "In place of data and rewards. Enter lists them.", environment_picker
        ),
        _text("env.url", "server URL"),
        _text("env.max_turns", "turns"),
        _choice("tuning", "tuning"),
        *_hardware(gpus),
        _text("train.steps", "steps"),
        _text("train.learning_rate", "learning rate"),
        _text("train.batch_size", "batch size"),
        _text("rl.generations", "generations"),
        _text("rl.max_new_tokens", "new tokens"),
        _text("system", "system"),
        name,
        _text("rl.temperature", "temperature"),
        _text("rl.beta", "KL weight"),
        _text("preference.beta", "beta"),
        _text("eval.examples", "held out"),
        _text("eval.source", "held-out data", paths=True),
        _text("train.epochs", "epochs"),
        _choice("train.schedule", "schedule"),
        _text("train.warmup", "warm-up"),
        _text("train.max_length", "max length"),
        _text("train.micro_batch", "micro-batch"),
        _text("train.save_every", "save every"),
        _text("lora.rank", "LoRA rank"),
        _choice("backend", "backend"),
        _text("seed", "seed"),
    ]


def read_field(values: Values, key: str) -> Any:
    section, _, name = key.partition(".")
    if section == "data":
        return next((table[name] for table in values.get("data", []) if name in table), None)
    return get_value(values, key)


def write_field(values: Values, key: str, value: Any) -> None:
    """The data fields stand for the first source and the first list of prompts; other tables stay."""
    section, _, name = key.partition(".")
    if section != "data":
        override(values, key, value)
        if values.get(section) == {}:
            del values[section]
        return
    tables = values.setdefault("data", [])
    table = next((table for table in tables if name in table), None)
    if table is None:
        tables.append(table := {})
    table[name] = value
    if value is None:
        tables.remove(table)


def applies(values: Values, key: str) -> bool:
    """Empty fields that mean nothing for this algorithm, or beside data or an environment, are hidden."""
    if read_field(values, key) is not None:
        return True
    algorithm = str(values.get("algorithm")).lower()
    foreign = foreign_tables(algorithm) if algorithm in ALGORITHMS else ()
    if key.partition(".")[0] in foreign or (key == "data.prompts" and "rl" in foreign):
        return False
    if key.startswith("env."):
        return "env" in values or (key != "env.max_turns" and not values.get("data"))
    return "env" not in values or key not in (
        "data.source",
        "data.prompts",
        "rewards",
        "eval.source",
        "train.epochs",
    )


def field_key(values: Values, blamed: str) -> str:
    """The key of the field that should show a problem with the job key `blamed`."""
    section, _, rest = blamed.partition(".")
    if section == "data":
        table = get_value(values, f"data.{rest.partition('.')[0]}")
        return "data.prompts" if isinstance(table, dict) and "prompts" in table else "data.source"
    if blamed in ("rl", "preference"):
        return f"{blamed}.{next(iter(values[blamed]))}"
    return section if section in ("rewards", "devices") else blamed


def _text(key: str, label: str, paths: bool = False) -> Field:
    return TextField(
        key,
        label,
        FIELDS[key].description or "",
        "" if key.startswith("env.") else as_text(FIELDS[key].default),
        paths,
    )


def _choice(key: str, label: str) -> Field:
    choices = [(choice, choice) for choice in get_args(FIELDS[key].annotation)]
    return ChoiceField(key, label, FIELDS[key].description or "", choices)


def _hardware(gpus: list[Gpu]) -> list[Field]:
    devices = [([index], f"GPU {index}: {gpu}") for index, gpu in enumerate(gpus)]
    devices += [(list(range(len(gpus))), f"all {len(gpus)} GPUs")] if len(gpus) > 1 else []
    automatic = "a free GPU" if gpus else "the CPU (no GPU found)"
    detected = detect_preset(gpus[0] if gpus else None)
    presets = [(None, f"auto (detected: {detected})"), *((name, name) for name in preset_names())]
    return [
        ChoiceField("devices", "device", "Where to train.", [(None, automatic), *devices]),
        ChoiceField("preset", "GPU preset", FIELDS["preset"].description or "", presets),
    ]
