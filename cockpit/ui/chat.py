"""The Chat pane."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from textual import work
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Horizontal, VerticalScroll
from textual.message import Message
from textual.validation import Integer, Number
from textual.widgets import Input, Label, Static

from cockpit.data.rows import text_of
from cockpit.errors import CockpitError
from cockpit.generation.chat import Chat, Reply
from cockpit.runs.inputs import InputsChanged
from cockpit.runs.weights import find_weights
from cockpit.ui.clipboard import copy
from cockpit.ui.dialogs import Confirm
from cockpit.ui.keys import scoped
from cockpit.ui.models import model_picker
from cockpit.ui.pane import MUTED, OpenChat, Pane, showing_errors, styled

_CUTS = {"stopped": " [stopped]", "length": " [cut at the length limit]"}


@dataclass
class Heard(Message):
    """From the worker thread: something for the pane to do, unless `chat` has been replaced since."""

    chat: Chat
    apply: Callable[[], object]


class ChatPane(Pane):
    BINDINGS = scoped(
        "chat",
        Binding("escape", "interrupt", "stop reply", tooltip="Stop the reply"),
        Binding("enter", "type", "type", tooltip="Go back to the message"),
        Binding(
            "ctrl+o", "choose", "model", id="model", tooltip="Choose a run, checkpoint or model to talk to"
        ),
        Binding("ctrl+t", "compare", "base on/off", tooltip="Show the starting model's answers, or not"),
        Binding("ctrl+n", "new", "new", tooltip="Start a new conversation"),
        Binding("ctrl+y", "copy", tooltip="Copy the last reply, also over SSH"),
        Binding("pageup", "page(-1)", id="page_up", tooltip="Scroll up"),
        Binding("pagedown", "page(1)", id="page_down", tooltip="Scroll down"),
    )

    def __init__(self) -> None:
        super().__init__(id="chat")
        self._chat: Chat | None = None
        self._model = ""
        self._is_ready = self._is_answering = False
        self._compare = True
        self._system: str | None = None
        """That of a prompt sent from Rollouts, in place of the model's own."""
        self._last_reply = ""
        self._waiting: str | None = None
        self._images: list[str] = []
        self._replies: dict[str, Static] = {}

    def compose(self) -> ComposeResult:
        yield Static(styled(("Press ctrl+o to choose a run or a model.", MUTED)), id="partner")
        with Horizontal(id="settings"):
            yield Label("system")
            yield Input(placeholder="none", compact=True, id="system")
            yield Label("temperature")
            yield Input("0.7", validators=Number(0, 5), compact=True, id="temperature")
            yield Label("length")
            yield Input("256", validators=Integer(1, 100_000), compact=True, id="length")
        yield VerticalScroll(id="transcript", can_focus=False)
        yield Input(
            placeholder="Type a message, or /image PATH, and press enter", id="message", select_on_focus=False
        )

    def enter(self) -> None:
        (self.query_one("#message") if self._chat else self).focus()

    def open(self, model: str, messages: Sequence[dict[str, Any]] = ()) -> bool:
        """Whether the model is loading or loaded. If not, the user has been told why."""
        with showing_errors(self):
            is_loaded = self._chat and self._is_ready and not self._is_answering and self._model == model
            if not (messages and is_loaded and self._chat and self._chat.weights == find_weights(model)):
                chat = Chat(model)
                self.close()
                self._chat, self._model = chat, model
                self._set_status("starting")
                self._load(chat)
            self.action_new()
            self._system = None
            if messages:
                self._begin_with(messages)
            self.enter()
            return True
        return False

    def close(self) -> None:
        if self._chat:
            self._chat.close()
        self._chat, self._waiting, self._is_ready, self._is_answering = None, None, False, False

    def release_gpu(self) -> None:
        if self._chat and self._chat.gpu:
            self.close()
            self._set_status("unloaded to leave the GPU to a run; ctrl+o loads it again", "$warning")

    def on_unmount(self) -> None:
        self.close()

    def on_heard(self, heard: Heard) -> None:
        if heard.chat is self._chat:
            heard.apply()
            self.refresh_bindings()

    def on_input_submitted(self, event: Input.Submitted) -> None:
        invalid = [field for field in self.query(Input) if not field.is_valid]
        if invalid:
            self.notify("Temperature goes from 0 to 5; length is a whole number from 1.", severity="error")
            invalid[0].focus()
        elif event.input.id != "message":
            self.action_type()
        elif self._chat is None:
            self.action_choose()
        elif event.value.startswith("/image "):
            self._images.append(event.value.removeprefix("/image ").strip())
            self.query_one("#transcript").mount(Static(styled((f"With {self._images[-1]}:", MUTED))))
            event.input.clear()
        elif event.value.strip() and not (self._is_answering or self._waiting):
            self._waiting = event.value.strip()
            self.query_one("#transcript").mount(Static(styled("› ", self._waiting), classes="question"))
            event.input.clear()
            self._send_waiting()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        applies = {
            "interrupt": self._is_answering,
            "compare": self._chat is not None and self._chat.has_base,
            "new": self._is_ready and not self._is_answering,
        }
        return applies.get(action, True)

    def action_type(self) -> None:
        self.query_one("#message").focus()

    def action_interrupt(self) -> None:
        assert self._chat
        self._chat.interrupt()

    def action_choose(self) -> None:
        def picked(model: str | None) -> None:
            if model:
                self.post_message(OpenChat(model))

        self.app.push_screen(model_picker(), picked)

    def action_compare(self) -> None:
        self._compare = not self._compare
        self._set_status("ready")

    def action_new(self) -> None:
        assert self._chat
        self._chat.forget()
        self.query_one("#transcript").remove_children()

    def action_page(self, by: int) -> None:
        transcript = self.query_one("#transcript")
        transcript.scroll_page_down(animate=False) if by > 0 else transcript.scroll_page_up(animate=False)

    def action_copy(self) -> None:
        copy(self.app, self._last_reply)

    def _begin_with(self, messages: Sequence[dict[str, Any]]) -> None:
        assert self._chat
        *earlier, last = messages
        self._system = text_of(earlier.pop(0)) if earlier and earlier[0]["role"] == "system" else ""
        self._chat.earlier, self._waiting = earlier, text_of(last)
        shown = [Static(styled((f"{message['role']}: {text_of(message)}", MUTED))) for message in earlier]
        self.query_one("#transcript").mount(*shown, Static(styled("› ", self._waiting), classes="question"))
        if self._is_ready:
            self._loaded()

    @work(thread=True)
    def _load(self, chat: Chat, agreed: bool = False) -> None:
        def status(text: str) -> None:
            self.post_message(Heard(chat, lambda: self._set_status(text)))

        try:
            chat.wait_until_ready(status, agreed)
            self.post_message(Heard(chat, self._loaded))
        except InputsChanged as changed:
            self.post_message(Heard(chat, partial(self._confirm, chat, changed.cause)))
        except CockpitError as error:
            self._report(chat, error)

    @work(thread=True)
    def _ask(self, chat: Chat, text: str, images: list[str], temperature: float, length: int) -> None:
        def show(reply: Reply) -> None:
            self.post_message(Heard(chat, lambda: self._show(reply)))

        try:
            for reply in chat.ask(
                text, temperature, length, with_base="base" in self._replies, images=images
            ):
                show(replace(reply))
            self.post_message(Heard(chat, self._answered))
        except CockpitError as error:
            self._report(chat, error)

    def _confirm(self, chat: Chat, change: str) -> None:
        def answered(yes: bool | None) -> None:
            if yes:
                self._load(chat, agreed=True)
            else:
                self.close()
                self._set_status("not loaded, as its base model has changed", "$warning")

        self.app.push_screen(Confirm("Chat", f"{change} Go on?"), answered)

    def _report(self, chat: Chat, error: CockpitError) -> None:
        def failed() -> None:
            self._is_answering = False
            self._set_status(str(error), "$error")

        self.post_message(Heard(chat, failed))

    def _loaded(self) -> None:
        assert self._chat
        self._is_ready = True
        self.query_one("#system", Input).value = (
            (self._chat.system or "") if self._system is None else self._system
        )
        self.query_one("#system", Input).cursor_position = 0
        self._set_status("ready")
        self.query_one("#transcript").mount_all(Static(styled((n, "$warning"))) for n in self._chat.notes)
        self._send_waiting()

    def _send_waiting(self) -> None:
        """A message typed while the model loads is sent when it has."""
        if not (self._chat and self._is_ready and self._waiting):
            return
        sides = ["base", "tuned"] if self._compare and self._chat.has_base else ["tuned"]
        self._replies = {side: Static(styled(("…", MUTED)), classes=f"reply {side}") for side in sides}
        for side, box in self._replies.items():
            box.border_title = side if self._chat.has_base else "reply"
        transcript = self.query_one("#transcript")
        transcript.mount(Horizontal(*self._replies.values(), classes="replies"))
        transcript.scroll_end(animate=False)
        system, temperature, length = (field.value for field in self.query("#settings Input").results(Input))
        self._chat.system, self._is_answering = system, True
        self._set_status("writing")
        self._ask(self._chat, self._waiting, self._images, float(temperature), int(float(length)))
        self._waiting, self._images = None, []
        self.refresh_bindings()

    def _show(self, reply: Reply) -> None:
        self._last_reply = reply.text if reply.side == "tuned" else self._last_reply
        self._replies[reply.side].update(styled(reply.text, (_CUTS.get(reply.cut or "", ""), "$warning")))
        self.query_one("#transcript").scroll_end(animate=False)

    def _answered(self) -> None:
        self._is_answering = False
        self._set_status("ready")

    def _set_status(self, text: str, style: str = "$primary") -> None:
        about = f" · {self._chat.device}" if self._chat else ""
        if self._chat and self._chat.has_base and self._compare:
            about += " · beside its starting model"
        line = styled((self._model, "bold"), (" · ", MUTED), (text, style), (about, MUTED))
        self.query_one("#partner", Static).update(line)
