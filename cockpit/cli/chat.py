"""Chat from the shell."""

import signal
import sys
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cockpit.cli.options import ModelName, System, Yes
from cockpit.cli.output import tell
from cockpit.cli.training import asking_about_changes
from cockpit.data.formats.tools import tools as tools_in
from cockpit.data.rows import BadRow, Row
from cockpit.errors import InputError
from cockpit.files import text_chunks

if TYPE_CHECKING:
    from cockpit.inference.chat import Chat

commands = typer.Typer()


@commands.command()
def chat(
    model: ModelName,
    prompt: Annotated[str | None, typer.Option(help="Print one reply to this and exit.")] = None,
    temperature: Annotated[float, typer.Option(min=0, help="0 always gives the likeliest reply.")] = 0.7,
    length: Annotated[int, typer.Option(min=1, help="Longest reply, in tokens.")] = 256,
    system: System = None,
    image: Annotated[list[str] | None, typer.Option(help="An image to go with the first message.")] = None,
    tools: Annotated[
        Path | None, typer.Option(help="A JSON list of tools. Default: those of training.")
    ] = None,
    base: Annotated[bool, typer.Option("--base", help="Also show the starting model's replies.")] = False,
    yes: Yes = False,
) -> None:
    """Talk to a run, a checkpoint or any model."""
    from cockpit.inference.chat import Chat

    images = image or []
    offered = _read_tools(tools) if tools else None
    with closing(Chat(model)) as session:
        tell(f"Loading {model} on {session.device}…")
        asking_about_changes(lambda agreed: session.wait_until_ready(lambda _: None, agreed), yes)
        for note in session.notes:
            tell(note)
        session.system = session.system if system is None else system
        session.tools = offered or session.tools
        if prompt is not None:
            _answer(session, prompt, temperature, length, base, images)
            return
        tell("Ctrl-C stops a reply, /new starts again, /image PATH attaches an image, Ctrl-D leaves.")
        while True:
            try:
                text = input("> " if sys.stdin.isatty() else "").strip()
            except EOFError:
                return
            if text == "/new":
                session.forget()
            elif text.startswith("/image "):
                images.append(text.removeprefix("/image ").strip())
            elif text:
                _answer(session, text, temperature, length, base, images)
                images = []


def _read_tools(file: Path) -> list[Row]:
    try:
        return tools_in("".join(text_chunks(file)))
    except (BadRow, AttributeError) as error:
        raise InputError(f"{file}: {error}") from error


def _answer(
    session: "Chat", text: str, temperature: float, length: int, base: bool, images: list[str]
) -> None:
    previous = signal.signal(signal.SIGINT, lambda *_: session.interrupt())
    side, printed, whole = None, 0, ""
    for reply in session.ask(text, temperature, length, with_base=base, images=images):
        if reply.side != side:
            label = f"{reply.side}: " if base and session.has_base else ""
            print(whole[printed:] + ("\n" if side else "") + label, end="")
            side, printed = reply.side, 0
        whole = reply.text
        settled = whole.rstrip("\ufffd")  # A character may arrive over several tokens.
        print(settled[printed:], end="", flush=True)
        printed = max(printed, len(settled))
    print(whole[printed:], flush=True)
    signal.signal(signal.SIGINT, previous)
