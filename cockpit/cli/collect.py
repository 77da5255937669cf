"""The command that makes rows for a warm start."""

from typing import Annotated

import typer

from cockpit.cli.options import AsJson, Assignments, Length, ReuseAnswers
from cockpit.cli.output import listening, say, say_json, tell
from cockpit.text import counted, number

commands = typer.Typer()


@commands.command()
def collect(
    source: Annotated[str, typer.Argument(metavar="JOB|RUN", help="An RL job to play, or a run's rollouts.")],
    to: Annotated[str, typer.Option(metavar="FILE", help="A new file, such as good.jsonl.")],
    assignments: Assignments = None,
    teacher: Annotated[
        str | None,
        typer.Option(help="A model, run, URL, FILE.py:FUNCTION, or scripted for an environment's own."),
    ] = None,
    examples: Annotated[int | None, typer.Option(min=1, help="Default: 1,000 rows, or 100 starts.")] = None,
    samples: Annotated[
        int | None, typer.Option(min=1, help="Tries at each. Default: 1, or 4 for pairs.")
    ] = None,
    temperature: Annotated[float | None, typer.Option(min=0, help="Default: 0.7, or 0 with one try.")] = None,
    length: Length = None,
    min_reward: Annotated[
        float | None, typer.Option(help="Default: above 0, and not below the mean.")
    ] = None,
    pairs: Annotated[
        bool, typer.Option("--pairs", help="Write chosen and rejected replies, for dpo.")
    ] = False,
    key_env: Annotated[str | None, typer.Option(metavar="VARIABLE", help="Holds the URL's key.")] = None,
    reuse: ReuseAnswers = False,
    as_json: AsJson = False,
) -> None:
    """Keep a teacher's good episodes, or a run's, as rows to learn from before RL."""
    from cockpit import api

    sampling = {"examples": examples, "samples": samples, "temperature": temperature, "length": length}
    options = sampling | {"min_reward": min_reward, "pairs": pairs, "key_env": key_env, "reuse": reuse}
    with listening() as listener:
        found = api.collect(source, to, assignments or [], teacher=teacher, listener=listener, **options)
    if as_json:
        say_json(found, indent=2)
        return
    kept = "" if pairs else f" Kept {found['kept']:,}, with {number(found['kept_reward'])}."
    say(f"{counted(found['episodes'], 'episode')} had a mean reward of {number(found['reward'])}.{kept}")
    say(f"Wrote {counted(found['rows'], 'pair' if pairs else 'row')} to {to}.")
    recipe = "warm-start algorithm=dpo" if pairs else "warm-start"
    tell(f"Next: cockpit train {recipe} model={found['model']} data.source={to}")
