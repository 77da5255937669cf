"""Exceptions from the libraries, as a cause and a remedy in plain words."""

from cockpit.errors import CockpitError
from cockpit.text import one_line

_OUT_OF_MEMORY = ("out of memory", "can't allocate memory", "MemoryError")
_KNOWN = [
    (
        ("Connection closed by peer", "Connection reset by peer [", "gloo/transport"),
        "One of the run's processes has gone.",
        "Resume the run.",
    ),
    (("No space left", "Disk quota"), "The disk is full.", "Free some space, then resume."),
    (
        ("trust_remote_code",),
        "The model needs to run code from its own repository.",
        "If you trust it, set trust_remote_code = true in the job.",
    ),
    (
        ("Unrecognized configuration class", "Unrecognized model", "does not recognize this architecture"),
        "This is not a causal language model that transformers knows.",
        "Check the model's name.",
    ),
    (
        ("Target modules",),
        "The model has none of the layers named in lora.modules.",
        "Leave the key out to adapt all linear layers.",
    ),
]


def is_out_of_memory(error: BaseException) -> bool:
    return any(sign in f"{type(error).__name__}: {error}" for sign in _OUT_OF_MEMORY)


def explain(error: BaseException, remedy_for_memory: str) -> CockpitError:
    if isinstance(error, CockpitError):
        return error
    said = f"{type(error).__name__}: {error}"
    for signs, cause, remedy in [
        (_OUT_OF_MEMORY, "The device ran out of memory.", remedy_for_memory),
        *_KNOWN,
    ]:
        if any(sign in said for sign in signs):
            return CockpitError(cause, remedy)
    return CockpitError(f"{one_line(said).rstrip('.')}.", "The traceback is in the log.")
