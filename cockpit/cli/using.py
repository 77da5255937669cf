"""Commands that put a model to use."""

from pathlib import Path
from secrets import token_urlsafe
from typing import Annotated, Any

import typer

from cockpit.cli.options import Length, ModelName, System, Yes
from cockpit.cli.output import say, tell
from cockpit.cli.progress import listening
from cockpit.cli.training import asking_about_changes
from cockpit.text import counted

commands = typer.Typer()


@commands.command()
def serve(
    model: ModelName,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free one.")] = 8000,
    host: Annotated[str, typer.Option(help="Another address opens it to the network.")] = "127.0.0.1",
    key_env: Annotated[
        str | None, typer.Option(metavar="VARIABLE", help="Take the key from here. Default: a new one.")
    ] = None,
    temperature: Annotated[float, typer.Option(min=0, help="For requests that name none.")] = 0.7,
    yes: Yes = False,
) -> None:
    """Serve a model through OpenAI's chat API, until Ctrl-C."""
    from cockpit.config.profiles import is_loopback
    from cockpit.endpoints.client import key_in
    from cockpit.inference.client import Listener, work
    from cockpit.inference.request import weights_of
    from cockpit.runs.inputs import check_weights

    def ready(url: str) -> None:
        say(f"OPENAI_BASE_URL={url}" + f"\nOPENAI_API_KEY={key}" * (not key_env))
        tell(f"Serving {model}. Ctrl-C stops it.")
        if not is_loopback(host):
            tell("It is open to the network, without encryption.")

    key = key_in(key_env) or f"sk-{token_urlsafe(24)}"
    asking_about_changes(lambda agreed: check_weights(weights_of(model), agreed), yes)
    request = {"model": model, "host": host, "port": port, "key": key, "temperature": temperature}
    try:
        work(
            "serve",
            request,
            Listener(lambda doing, share: tell(f"{doing}…") if not share else None, tell),
            ready,
        )
    except KeyboardInterrupt:
        tell("Stopped.")


@commands.command()
def predict(
    model: ModelName,
    file: Annotated[str, typer.Argument(help="Rows in any format that training reads.")],
    to: Annotated[Path, typer.Option(metavar="OUT", help="A new file, whose name says its format.")],
    assignments: Annotated[
        list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Such as columns.prompt=Text.")
    ] = None,
    column: Annotated[str | None, typer.Option(help="The new column's name. Default: answer.")] = None,
    length: Length = None,
    system: System = None,
    yes: Yes = False,
) -> None:
    """Add the model's answer to every row of a file. Given again, it goes on where it stopped."""
    from cockpit import api

    def attempt(agreed: bool) -> dict[str, Any]:
        with listening() as listener:
            options: dict[str, Any] = {"column": column, "length": length, "system": system, "yes": agreed}
            return api.predict(model, file, to, assignments or [], listener=listener, **options)

    found = asking_about_changes(attempt, yes)
    answers = f"{counted(found['answered'], 'answer')} in the column {found['column']}"
    say(f"Wrote {counted(found['rows'], 'row')} to {to}, with {answers}.")
