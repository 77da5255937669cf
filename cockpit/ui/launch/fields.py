"""The rows of a form: a label, an editor and a line of help that turns into the error."""

import glob
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import tomlkit
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Horizontal, Vertical
from textual.message import Message
from textual.suggester import Suggester
from textual.widget import Widget
from textual.widgets import Input, Label, Static, TextArea

from cockpit.config.values import parse_value
from cockpit.ui.dialogs import Pick
from cockpit.ui.pane import MUTED, styled


@dataclass
class Edited(Message):
    field: "Field"
    value: Any
    """None removes the key, so that its default applies."""


class Field(Vertical):
    def __init__(self, key: str, label: str, about: str, editor: Widget) -> None:
        super().__init__(name=key)
        self.key, self.about, self.editor = key, about, editor
        self._label = label
        self._help = Static(styled((about, MUTED)), classes="help")

    def compose(self) -> ComposeResult:
        yield Horizontal(Label(self._label), self.editor)
        yield self._help

    def set(self, value: Any) -> None:
        raise NotImplementedError

    def show_problem(self, problem: str | None) -> None:
        self.set_class(problem is not None, "wrong")
        self._help.update(styled((f"✗ {problem}", "$error") if problem else (self.about, MUTED)))

    def on_descendant_focus(self) -> None:
        self.call_after_refresh(self.scroll_visible, animate=False)


class TextField(Field):
    editor: Input

    def __init__(self, key: str, label: str, about: str, default: str = "", paths: bool = False) -> None:
        self.holds_text = False
        """For keys outside the job's schema: whether 12 is text and not a number."""
        suggester = PathSuggester(use_cache=False, case_sensitive=True) if paths else None
        super().__init__(key, label, about, Input(placeholder=default, compact=True, suggester=suggester))

    def set(self, value: Any) -> None:
        with self.editor.prevent(Input.Changed):
            self.editor.value = as_text(value)

    def on_input_changed(self, event: Input.Changed) -> None:
        event.stop()
        text = event.value.strip().replace("↵", "\n")
        value = text if self.holds_text else parse_value(self.key, text)
        self.post_message(Edited(self, value if text else None))

    def on_input_submitted(self, event: Input.Submitted) -> None:
        self.screen.focus_next()


class PickedField(TextField):
    """Typed, or picked from a list that enter opens."""

    def __init__(self, key: str, label: str, about: str, picker: Callable[[], Pick]) -> None:
        super().__init__(key, label, about)
        self._picker = picker

    def on_input_submitted(self, event: Input.Submitted) -> None:
        event.prevent_default()
        self.app.push_screen(self._picker(), self._picked)

    def _picked(self, choice: str | None) -> None:
        self.editor.value = choice or self.editor.value


class PathSuggester(Suggester):
    async def get_suggestion(self, value: str) -> str | None:
        typed = os.path.expanduser(value)
        match = min(glob.iglob(glob.escape(typed) + "*"), default=None)  # noqa: PTH207
        return value + match[len(typed) :] if match else None


class Lines(TextArea):
    """At its first and last line, the arrow keys move on through the form."""

    def action_cursor_up(self, select: bool = False) -> None:
        at_top = self.navigator.is_first_wrapped_line(self.cursor_location)
        self.screen.focus_previous() if at_top else super().action_cursor_up(select)

    def action_cursor_down(self, select: bool = False) -> None:
        at_bottom = self.navigator.is_last_wrapped_line(self.cursor_location)
        self.screen.focus_next() if at_bottom else super().action_cursor_down(select)


class LinesField(Field):
    editor: Lines

    def __init__(self, key: str, label: str, about: str) -> None:
        super().__init__(key, label, about, Lines(compact=True, highlight_cursor_line=False))

    def set(self, value: Any) -> None:
        with self.editor.prevent(TextArea.Changed):
            self.editor.text = "\n".join(as_text(line) for line in value or [])

    def on_text_area_changed(self) -> None:
        lines = [line.replace("↵", "\n") for line in self.editor.text.split("\n") if line.strip()]
        self.post_message(Edited(self, lines or None))


class Selector(Static, can_focus=True):
    """A value that is changed by keys, not typed."""


class ChoiceField(Field):
    editor: Selector
    BINDINGS = [
        Binding("left", "turn(-1)", "change", key_display="←→"),
        Binding("right,enter,space", "turn(1)", show=False),
    ]

    def __init__(self, key: str, label: str, about: str, choices: Sequence[tuple[Any, str]]) -> None:
        """`choices` are values and their labels, the default first."""
        super().__init__(key, label, about, Selector())
        self._choices, self._index = list(choices), 0

    def set(self, value: Any) -> None:
        values = [choice for choice, _ in self._choices]
        if value is not None and value not in values:
            self._choices.append((value, as_text(value)))
            values.append(value)
        self._index = 0 if value is None else values.index(value)
        arrows = ("‹ ", " ›") if len(values) > 1 else ("", "")
        self.editor.update(styled((arrows[0], MUTED), self._choices[self._index][1], (arrows[1], MUTED)))

    def action_turn(self, by: int) -> None:
        value = self._choices[(self._index + by) % len(self._choices)][0]
        self.set(value)
        self.post_message(Edited(self, value))


def as_text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return styled(value or "").plain.replace("\n", "↵")
    return str(tomlkit.item(value).as_string())
