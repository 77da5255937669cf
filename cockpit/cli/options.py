"""Arguments and options that several commands take."""

from typing import Annotated

import typer

RunName = Annotated[str, typer.Argument(metavar="RUN", help="A run's name, as `cockpit runs` lists it.")]
Assignments = Annotated[
    list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Job keys, such as train.steps=20.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Detach = Annotated[bool, typer.Option("--detach", help="Print the run's name and return at once.")]
Now = Annotated[bool, typer.Option("--now", help="Share a busy device, instead of waiting for it.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]
JobName = Annotated[str, typer.Argument(metavar="JOB", help="A job file, or the name of a ready job.")]
NewName = Annotated[str | None, typer.Option(help="The run's name. Default: the job's, numbered.")]
