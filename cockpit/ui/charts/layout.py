"""Which metrics each chart shows. The user's choice is remembered for each kind of run."""

from collections.abc import Collection
from dataclasses import dataclass

from cockpit.config.algorithms import ALGORITHMS, LOSSES
from cockpit.config.settings import config_file, remember, setting
from cockpit.errors import InputError

MOST_CHARTS = 12
REWARD_PARTS = "each reward"
_TELLING = ("reward", "loss", "kl", "accuracy", "grad_norm", "learning_rate", "lr")
_BOOKKEEPING = ("time", "epoch", "percentage", "total_flos", "train_loss", "train_runtime")


@dataclass(frozen=True)
class Slot:
    metrics: tuple[str, ...]
    log: bool = False


def remembered_layout(kind: str) -> list[Slot] | None:
    try:
        stored = (setting("layouts") or {}).get(kind, [])
        slots = [Slot(tuple(map(str, slot["metrics"])), bool(slot.get("log"))) for slot in stored]
    except (TypeError, KeyError, AttributeError) as error:
        raise InputError(f"{config_file()}: [layouts] is not as cockpit wrote it.", "Remove it.") from error
    return [slot for slot in slots if slot.metrics][:MOST_CHARTS] or None


def remember_layout(kind: str, slots: list[Slot] | None) -> None:
    others = {name: layout for name, layout in (setting("layouts") or {}).items() if name != kind}
    own = {kind: [{"metrics": list(slot.metrics), "log": slot.log} for slot in slots]} if slots else {}
    remember("layouts", others | own)


def default_layout(kind: str, known: Collection[str]) -> list[Slot]:
    if not (algorithm := ALGORITHMS.get(kind)):
        return _guessed_layout(known)
    slots = [Slot((name,)) for name in algorithm.charts]
    own = "eval_preference" if "eval_preference" in known else f"eval_{algorithm.score}"
    if algorithm.score in algorithm.charts[0].replace("accuracies", "accuracy") or algorithm.score in LOSSES:
        slots[0] = Slot((algorithm.charts[0], own))
    elif own in known:
        slots.append(Slot((own,)))
    slots[1:1] = [Slot((name,)) for name in ("eval_accuracy", "eval_reward") if name in known and name != own]
    return [*slots, Slot((REWARD_PARTS,))] if len(reward_parts(known)) > 1 else slots


def reward_parts(known: Collection[str]) -> list[str]:
    return [name for name in known if name.startswith("rewards/") and name.endswith("/mean")]


def metrics_in(slot: Slot, known: Collection[str]) -> dict[str, str]:
    """Return the slot's metrics that have been recorded, each with its label."""
    labels: dict[str, str] = {}
    for name in slot.metrics:
        if name == REWARD_PARTS:
            for part in reward_parts(known):
                labels[part] = part.removeprefix("rewards/").removesuffix("/mean")
        elif name in known:
            labels[name] = "held out" if labels and name.startswith("eval_") else name
    return labels


def _guessed_layout(known: Collection[str]) -> list[Slot]:
    def rank(name: str) -> tuple[int, int]:
        last = name.lower().rpartition("/")[2]
        place = _TELLING.index(last) if last in _TELLING else len(_TELLING)
        return place, name.startswith("eval")

    names = [n for n in known if n not in _BOOKKEEPING and not n.startswith(("_", "system/"))] or list(known)
    companions = {f"eval_{name}" for name in names}
    chosen = sorted((name for name in names if name not in companions), key=rank)[:6]
    return [Slot((name, f"eval_{name}")) for name in chosen] or [Slot(("loss",))]
