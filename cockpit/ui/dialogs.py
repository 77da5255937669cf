"""Small modal questions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Horizontal, Vertical, VerticalScroll
from textual.content import Content
from textual.screen import ModalScreen
from textual.widget import Widget
from textual.widgets import Input, OptionList, Static

from cockpit.errors import CockpitError
from cockpit.text import one_line, plain
from cockpit.ui.pane import MUTED, showing_errors, styled

Answer = TypeVar("Answer")


class Dialog(ModalScreen[Answer | None]):
    BINDINGS = [Binding("escape", "dismiss(None)", "cancel")]

    def __init__(self, heading: str, keys: str) -> None:
        super().__init__()
        self._heading = heading
        self._keys = keys

    def open(self, owner: Widget, then: Callable[[Answer], object]) -> None:
        """Show the dialog, and pass its answer to `then` unless it is empty or no. Errors are shown."""

        def answered(answer: Answer | None) -> None:
            if answer:
                with showing_errors(owner):
                    then(answer)

        owner.app.push_screen(self, answered)

    def box(self, *children: Widget) -> Vertical:
        box = Vertical(*children, classes="dialog")
        box.border_title = styled(self._heading)
        box.border_subtitle = styled(self._keys)
        return box


class Confirm(Dialog[bool]):
    BINDINGS = [Binding("y", "dismiss(True)", "yes"), Binding("n", "dismiss(False)", "no")]

    def __init__(self, heading: str, question: str) -> None:
        super().__init__(heading, "y yes  n no")
        self._question = question

    def compose(self) -> ComposeResult:
        yield self.box(Static(styled(self._question)))


@dataclass(frozen=True)
class Entry:
    label: str
    value: str
    placeholder: str = ""


class Fill(Dialog[str]):
    """This dialog has a few lines to fill in. It stays open, showing the error, until `accept` takes them."""

    BINDINGS = [Binding("up", "app.focus_previous"), Binding("down", "app.focus_next")]

    def __init__(
        self, heading: str, entries: list[Entry], hint: str, accept: Callable[[list[str]], object]
    ) -> None:
        super().__init__(heading, f"{'↑↓ move  ' if len(entries) > 1 else ''}enter accept  esc cancel")
        self._entries = entries
        self._hint = hint
        self._accept = accept

    def compose(self) -> ComposeResult:
        width, lines = max(len(one_line(entry.label, 30)) for entry in self._entries), []
        for entry in self._entries:
            label = Static(styled(one_line(entry.label, 30).ljust(width + 2) if width else ""))
            field = Input(plain(entry.value), entry.placeholder, compact=True)
            lines.append(Horizontal(label, field, classes="entry"))
        yield self.box(*lines, Static(styled((self._hint, MUTED)), id="hint"))

    def on_input_submitted(self) -> None:
        answers = [field.value.strip() for field in self.query(Input)]
        try:
            self._accept(answers)
        except (CockpitError, OSError) as error:
            self.query_one("#hint", Static).update(styled((str(error), "$error")))
        else:
            self.dismiss(answers[0])


class Ask(Fill):
    def __init__(self, heading: str, value: str, hint: str, check: Callable[[str], object]) -> None:
        super().__init__(heading, [Entry("", value)], hint, lambda answers: check(answers[0]))


class Pick(Dialog[str]):
    """This dialog has a list that typing narrows. With `other`, what is typed can be chosen too."""

    BINDINGS = [Binding("up", "move(-1)"), Binding("down", "move(1)")]

    def __init__(self, heading: str, choices: Sequence[tuple[str, str]], other: str = "") -> None:
        super().__init__(heading, "↑↓ move  enter choose  esc cancel")
        self._choices = choices
        self._other = other
        self._shown: list[tuple[str, str]] = []

    def compose(self) -> ComposeResult:
        options = OptionList(compact=True)
        options.can_focus = False
        placeholder = f"Type to filter, or enter {self._other}" if self._other else "Type to filter"
        yield self.box(Input(placeholder=placeholder, compact=True), options)

    def on_mount(self) -> None:
        self._show("")

    def on_input_changed(self, event: Input.Changed) -> None:
        self._show(event.value.strip())

    def on_input_submitted(self) -> None:
        self.query_one(OptionList).action_select()

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        self.dismiss(self._shown[event.option_index][0])

    def action_move(self, by: int) -> None:
        if by > 0:
            self.query_one(OptionList).action_cursor_down()
        else:
            self.query_one(OptionList).action_cursor_up()

    def _show(self, typed: str) -> None:
        wanted = typed.lower()
        matching = [choice for choice in self._choices if wanted in " ".join(choice).lower()]
        self._shown = sorted(matching, key=lambda c: (c[0] != typed, wanted not in c[0].lower()))
        if self._other and typed and typed not in dict(self._shown):
            self._shown.append((typed, "as typed"))
        width = min(max((len(value) for value, _ in self._shown), default=0), 36)
        options = self.query_one(OptionList)
        lines = [styled(value.ljust(width) + "  ", (about, "italic")) for value, about in self._shown]
        options.set_options(lines)
        options.highlighted = 0 if self._shown else None


class Notice(Dialog[None]):
    BINDINGS = [Binding("question_mark,q,enter", "dismiss(None)")]

    def __init__(self, heading: str, content: Content) -> None:
        super().__init__(heading, "↑↓ scroll  esc close")
        self._content = content

    def compose(self) -> ComposeResult:
        yield self.box(VerticalScroll(Static(self._content)))


def model_picker(heading: str = "Model", first: Sequence[tuple[str, str]] = ()) -> Pick:
    from cockpit.preflight.model_list import model_choices

    return Pick(heading, [*first, *model_choices()], other="a Hub id or a folder")
