"""From a job's [[rewards]] table to the reward that it names."""

from collections.abc import Sequence
from pkgutil import resolve_name

from cockpit.data.user_code import check_defined
from cockpit.errors import InputError, suggest
from cockpit.rewards.builtin import Builtin
from cockpit.spec.job import Reward
from cockpit.spec.paths import split_function
from cockpit.spec.table import validate

_CLASSES = {
    "exact_match": "exact_match:ExactMatch",
    "regex": "regex:Regex",
    "json": "valid_json:ValidJson",
    "math": "math_answer:MathAnswer",
    "length": "wording:Length",
    "diversity": "wording:Diversity",
}
BUILTINS: dict[str, type[Builtin]] = {
    name: resolve_name(f"cockpit.rewards.{place}") for name, place in _CLASSES.items()
}


def check_reward(reward: Reward) -> Builtin | None:
    """The built-in with its options, or None for the user's function, which is checked but not run."""
    options = reward.model_extra or {}
    function = split_function(reward.use)
    if not function and reward.use.lower() not in BUILTINS:
        remedy = f"{suggest(reward.use, BUILTINS)} Your own is written FILE.py:FUNCTION."
        raise InputError(f"There is no built-in reward {reward.use}.", remedy)
    kind = None if function else BUILTINS[reward.use.lower()]
    known = [*Reward.model_fields, *(kind.model_fields if kind else ())]
    if unknown := [key for key in options if key not in known]:
        raise InputError(f"Unknown key {unknown[0]} for the reward {reward.use}.", suggest(unknown[0], known))
    if function:
        check_defined(*function)
    try:
        return validate(kind, options) if kind else None
    except InputError as error:
        raise InputError(f"Reward {reward.use}: {error}", key=error.key) from error


def chart_names(rewards: Sequence[Reward]) -> list[str]:
    """A different name for each, or two would share a curve."""
    names: list[str] = []
    for reward in rewards:
        stem = name = reward.name or reward.use.rpartition(":")[2]
        while name in names:
            name = f"{stem}-{len(names) + 1}" if name == stem else f"{name}'"
        names.append(name)
    return names
