"""What a trial of an environment found, in words."""

from typing import Any

from cockpit.config.env import Env
from cockpit.config.job import Rl
from cockpit.preflight.child import ask
from cockpit.text import counted, number, one_line


def probe_apart(env: Env, rl: Rl | None = None) -> dict[str, Any]:
    """In a child process, since a Python environment may import anything."""
    [found] = ask("cockpit.preflight.env_probe", {"env": env.model_dump(), "rl": (rl or Rl()).model_dump()})
    return found


def findings_table(found: dict[str, Any]) -> list[list[str]]:
    def earned(trial: dict[str, Any] | None) -> str:
        if trial is None:
            return "not tried"
        refusal = "" if trial["refusal"] is None else f", refused. {trial['refusal']}"
        return one_line(f"{one_line(trial['reply'], 100)} earns {number(trial['score'])}{refusal}")

    def task(name: str) -> str:
        rows = f" ({counted(found['rows'][name], 'row')})" if name in found["rows"] else ""
        return name + rows + " for evaluation" * (name == found["held_out_split"])

    starts = "repeat for one seed" if found["starts_repeat"] else "do not repeat"
    if found["starts_matched"]:
        starts = (
            f"ignore the seed; each group is reset until it has the same one of {found['starts_matched']:,}"
        )
    reset, step = (f"{found[key] * 1000:.0f} ms" for key in ("reset_seconds", "step_seconds"))
    return [
        ["form", found["form"]],
        ["capacity", f"{counted(found['capacity'], 'episode')} at once"],
        ["latency", f"reset {reset}, step {step}"],
        ["starts", starts],
        ["tasks", ", ".join(map(task, found["tasks"]))],
        ["actions", f"{found['actions']}, scored by {found['score']}"],
        ["valid", earned(found["valid"])],
        ["invalid", earned(found["invalid"])],
        *([["stalling", found["stalling"]]] if found["stalling"] else []),
        *(["note", remark] for remark in found["remarks"]),
    ]
