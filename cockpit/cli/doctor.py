"""Checking the machine from the shell."""

from dataclasses import asdict
from typing import TYPE_CHECKING

import typer

from cockpit.cli.options import AsJson
from cockpit.cli.output import say_json, say_table

if TYPE_CHECKING:
    from cockpit.preflight.doctor import Finding

commands = typer.Typer()


@commands.command()
def doctor(as_json: AsJson = False) -> None:
    """Check devices, libraries, disk, the Hub login and llama.cpp."""
    from cockpit.preflight.doctor import Level, examine

    findings = [*examine(), *_llama_cpp()]
    is_sound = all(finding.level is not Level.PROBLEM for finding in findings)
    if as_json:
        say_json({"ok": is_sound, "checks": [asdict(finding) for finding in findings]}, indent=2)
    else:
        say_table([[f.level, f.subject, f"{f.found}. {f.remedy}" if f.remedy else f.found] for f in findings])
    if not is_sound:
        raise typer.Exit(1)


def _llama_cpp() -> list["Finding"]:
    from cockpit.export.llama_cpp import CONVERTER, GET_CONVERTER, GET_RUNNER, RUNNER, find
    from cockpit.preflight.doctor import Finding, Level

    parts = [
        ("llama.cpp converter", CONVERTER, "GGUF cannot be exported", GET_CONVERTER),
        ("llama.cpp", RUNNER, "a GGUF export is not tried", GET_RUNNER),
    ]
    return [
        Finding(subject, Level.OK, str(file))
        if (file := find(name))
        else Finding(subject, Level.NOTE, f"no {name}, so {loss}", remedy)
        for subject, name, loss, remedy in parts
    ]
