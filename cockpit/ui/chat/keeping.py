"""Keeping a reply as a row to train on, in a file that the user names."""

from collections.abc import Callable
from pathlib import Path

from textual.app import ComposeResult
from textual.widget import Widget

from cockpit.data.rows import Message, Row
from cockpit.data.writers import append_row, check_appendable
from cockpit.text import one_line
from cockpit.ui.chat.message import Editor
from cockpit.ui.dialogs import Ask, Dialog, Pick


class Correct(Dialog[str]):
    AUTO_FOCUS = "Editor"

    def __init__(self, text: str) -> None:
        super().__init__("The reply as it should be", "enter keep  ctrl+j new line  esc cancel")
        self._editor = Editor(compact=True, highlight_cursor_line=False)
        self._text = text

    def compose(self) -> ComposeResult:
        yield self.box(self._editor)

    def on_mount(self) -> None:
        self._editor.put(self._text)

    def on_editor_submitted(self, submitted: Editor.Submitted) -> None:
        if submitted.text:
            self.dismiss(submitted.text)
        else:
            self.app.bell()


class Keeper:
    """A keeper adds rows to files. It asks for the file each time, and offers the one named last."""

    def __init__(self, pane: Widget) -> None:
        self._pane = pane
        self._files = {"messages": "corrections.jsonl", "chosen": "preferences.jsonl"}

    def correction(self, prompt: list[Message], more: Row, text: str, then: Callable[[str], None]) -> None:
        def corrected(answer: str) -> None:
            # Only this reply has been looked at, so the earlier ones are not trained on.
            before = [m | {"weight": 0} if m["role"] == "assistant" else m for m in prompt]
            self._ask("messages", {"messages": [*before, *_said(answer)]} | more, lambda: then(answer))

        Correct(text).open(self._pane, corrected)

    def pair(self, prompt: list[Message], more: Row, replies: dict[str, str]) -> None:
        def picked(better: str) -> None:
            [worse] = replies.keys() - {better}
            sides = {"chosen": _said(replies[better]), "rejected": _said(replies[worse])}
            self._ask("chosen", {"prompt": prompt} | sides | more)

        choices = [(title, one_line(text, 200)) for title, text in replies.items()]
        Pick("Which is better?", choices).open(self._pane, picked)

    def _ask(self, kind: str, row: Row, then: Callable[[], None] = lambda: None) -> None:
        def named(name: str) -> None:
            append_row(Path(name), row, kind)
            self._files[kind] = name
            self._pane.notify(f"Added a row to {name}.", markup=False)
            then()

        hint = "A file of JSON Lines. The row is added at its end."
        question = Ask("Keep it in", self._files[kind], hint, lambda name: check_appendable(Path(name), kind))
        question.open(self._pane, named)


def _said(text: str) -> list[Message]:
    return [{"role": "assistant", "content": text}]
