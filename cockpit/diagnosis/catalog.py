"""Every rule. A new one is a new file in `rules`."""

import pkgutil
from importlib import import_module

from cockpit.diagnosis import rules
from cockpit.diagnosis.seen import Seen
from cockpit.runs.events import Alert

_CHECKS = [
    import_module(f"{rules.__name__}.{file.name}").check for file in pkgutil.iter_modules(rules.__path__)
]


def diagnose(seen: Seen) -> list[Alert]:
    return [alert for check in _CHECKS if (alert := check(seen))]
