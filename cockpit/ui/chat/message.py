"""Where a message is written."""

from dataclasses import dataclass

from textual.binding import Binding
from textual.message import Message
from textual.widgets import TextArea


class Editor(TextArea):
    """Enter submits. Terminals cannot send shift+enter, so ctrl+j begins a line."""

    BINDINGS = [
        Binding("enter", "submit", show=False, priority=True),
        Binding("ctrl+j", "break_line", priority=True),
    ]

    @dataclass
    class Submitted(Message):
        text: str

    def put(self, text: str) -> None:
        self.text = text
        self.move_cursor(self.document.end)

    def action_submit(self) -> None:
        self.post_message(self.Submitted(self.text.strip()))

    def action_break_line(self) -> None:
        self.insert("\n")


class MessageBox(Editor):
    """At its first and last line, the arrow keys recall earlier messages."""

    def __init__(self) -> None:
        hint = "Type a message, or /image PATH. enter sends, ctrl+j begins a line"
        super().__init__(placeholder=hint, id="message", highlight_cursor_line=False)
        self._sent = [""]
        """These are the messages sent so far, and last the one being written."""
        self._place = 0

    def remember(self, text: str) -> None:
        self._sent[-1:] = [""] if self._sent[-2:-1] == [text] else [text, ""]
        self.text = ""
        self._place = len(self._sent) - 1

    def action_cursor_up(self, select: bool = False) -> None:
        if self.navigator.is_first_wrapped_line(self.cursor_location) and not select:
            self._recall(-1)
        else:
            super().action_cursor_up(select)

    def action_cursor_down(self, select: bool = False) -> None:
        if self.navigator.is_last_wrapped_line(self.cursor_location) and not select:
            self._recall(1)
        else:
            super().action_cursor_down(select)

    def _recall(self, by: int) -> None:
        if 0 <= self._place + by < len(self._sent):
            if self._place == len(self._sent) - 1:
                self._sent[-1] = self.text
            self._place += by
            self.put(self._sent[self._place])
