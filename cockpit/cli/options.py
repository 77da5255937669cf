"""Arguments and options that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

from cockpit.home import content
from cockpit.runs.store import all_runs


def _run_names() -> list[str]:
    return [run.name for run in all_runs()]


def _job_names() -> list[str]:
    return [*content("jobs"), *map(str, Path().glob("*.toml"))]


RunName = Annotated[
    str,
    typer.Argument(
        metavar="RUN", help="A run's name, as `cockpit runs` lists it.", autocompletion=_run_names
    ),
]
Assignments = Annotated[
    list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Job keys, such as train.steps=20.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Detach = Annotated[bool, typer.Option("--detach", help="Print the run's name and return at once.")]
Now = Annotated[bool, typer.Option("--now", help="Share a busy device, instead of waiting for it.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]
JobName = Annotated[
    str,
    typer.Argument(metavar="JOB", help="A job file, or the name of a ready job.", autocompletion=_job_names),
]
NewName = Annotated[str | None, typer.Option(help="The run's name. Default: the job's, numbered.")]
ModelName = Annotated[
    str,
    typer.Argument(
        metavar="RUN|MODEL", help="A run, RUN@STEP, a folder or a Hub id.", autocompletion=_run_names
    ),
]
Length = Annotated[int | None, typer.Option(min=1, help="Longest reply, in tokens. Default: 512.")]
System = Annotated[str | None, typer.Option(help="A system prompt. Default: the one used in training.")]
ReuseAnswers = Annotated[
    bool, typer.Option("--reuse", help="Use a server's earlier answers, if you know that it has not changed.")
]
