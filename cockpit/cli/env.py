"""Commands that try an environment."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cockpit.cli.options import AsJson, Assignments
from cockpit.cli.output import line_listener, say, say_json, say_table, tell
from cockpit.errors import InputError, suggest
from cockpit.text import number

if TYPE_CHECKING:
    from cockpit.config.env import Env

commands = typer.Typer(help="Check or play an environment.", no_args_is_help=True)

Target = Annotated[
    str, typer.Argument(metavar="NAME_OR_URL", help="An environment's name or folder, a URL, or a job file.")
]


@commands.command()
def check(target: Target, assignments: Assignments = None, as_json: AsJson = False) -> None:
    """Show an environment's form, its prompt, and what a valid and an invalid action earn."""
    from cockpit import api
    from cockpit.preflight.wording import environment_table

    found = api.check_environment(_load(target, assignments or []), line_listener())
    if as_json:
        say_json(found, indent=2)
    else:
        say_table(environment_table(found))
        for message in found["prompt"]:
            say(f"\n--- {message['role']} ---\n{message['content']}")
    if found["problem"]:
        raise InputError(found["problem"], key="env.score")


@commands.command()
def play(
    target: Target,
    assignments: Assignments = None,
    task: Annotated[str | None, typer.Option(help="Default: the first.")] = None,
    seed: Annotated[int, typer.Option(min=0, max=2**31 - 1, help="Chooses the start.")] = 1,
) -> None:
    """Play an episode yourself, seeing what the model would see. Ctrl-D gives up."""
    from cockpit.envs.pool import Start
    from cockpit.preflight.env_probe import trial_pool
    from cockpit.rollouts.episode import Turn
    from cockpit.rollouts.live_episode import LiveEpisode

    env = _load(target, assignments or [])
    with trial_pool(env) as env_pool:
        if task is not None and task not in env_pool.tasks:
            raise InputError(f"There is no task {task}.", suggest(task, env_pool.tasks))
        start = Start(0, task or env_pool.first_start.task, seed)
        live = LiveEpisode(env_pool, env_pool.sessions[0], start, env.max_turns)
        say(env_pool.system)
        while not live.is_over:
            say(f"\n--- turn {len(live.turns) + 1} of {env.max_turns} ---\n{live.view}")
            try:
                turn = Turn.written(live.view, input("> "))
            except EOFError:
                break
            live.take(turn)
            assert turn.outcome
            refused = "" if turn.outcome.refusal is None else ", refused"
            say(f"reward {number(turn.outcome.reward)}{refused}")
        if live.is_cut:
            tell("The episode was cut before its end. For more turns, set max_turns.")
        if live.turns:
            say(f"\nScore: {number(live.episode().reward or 0)}")
        else:
            tell("No turn was played.")


def _load(target: str, assignments: list[str]) -> "Env":
    from cockpit.config.env import Env
    from cockpit.config.jobfile import load_job
    from cockpit.config.paths import anchor_paths
    from cockpit.config.presets import resolve
    from cockpit.config.profiles import env_key, resolve_env
    from cockpit.config.table import Values, validate
    from cockpit.config.values import parse_assignment, set_value

    keyed = [f"env.{assignment.removeprefix('env.')}" for assignment in assignments]
    if Path(target).is_file():
        if env := resolve(load_job(target, keyed), None).env:
            return env
        raise InputError(f"{target} has no [env] table.")
    values: Values = {"env": {env_key(target): target}}
    for assignment in keyed:
        set_value(values, *parse_assignment(assignment))
    anchor_paths(values, Path.cwd())
    return resolve_env(validate(Env, values["env"]))
