"""The Chat pane."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from textual import work
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Horizontal
from textual.validation import Integer, Number
from textual.widgets import Input, Label, Static

from cockpit.data.rows import Message as ChatMessage
from cockpit.data.rows import Row, text_of
from cockpit.errors import CockpitError
from cockpit.inference.chat import BASE, OTHER, TUNED, Chat, ChatReply, Conversation, Exchange
from cockpit.runs.inputs import InputsChanged
from cockpit.runs.weights import find_weights
from cockpit.ui.chat.keeping import Keeper
from cockpit.ui.chat.message import Editor, MessageBox
from cockpit.ui.chat.transcript import Transcript
from cockpit.ui.clipboard import copy
from cockpit.ui.dialogs import Confirm, model_picker
from cockpit.ui.keys import scoped
from cockpit.ui.pane import MUTED, OpenChat, Pane, showing_errors, styled

_Prompts = dict[str, list[ChatMessage]]
_ITS_START, _NOTHING = "its start", "nothing"
_SECONDS_BETWEEN_DRAWS = 0.05
_SAMPLING = {
    "temperature": ("0.7", Number(0, 5)),
    "top-p": ("1", Number(0.01, 1)),
    "length": ("256", Integer(1, 100_000)),
}


class ChatPane(Pane):
    BINDINGS = scoped(
        "chat",
        Binding("escape", "interrupt", "stop reply", tooltip="Stop the reply"),
        Binding("enter", "type", "type", tooltip="Go back to the message"),
        Binding(
            "ctrl+o", "choose", "model", id="model", tooltip="Choose a run, checkpoint or model to talk to"
        ),
        Binding("ctrl+t", "compare", "beside", tooltip="Choose the model whose answers stand beside it"),
        Binding("ctrl+r", "retry", "retry", tooltip="Have the last message answered again"),
        Binding("ctrl+e", "edit", "edit", priority=True, tooltip="Take the last message back, to change it"),
        Binding("ctrl+s", "keep", "keep", tooltip="Correct the last reply, and keep it as a row for SFT"),
        Binding("ctrl+g", "prefer", "pair", tooltip="Keep the better of two replies as a pair for DPO"),
        Binding("ctrl+n", "new", tooltip="Start a new conversation"),
        Binding("ctrl+f", "fold", priority=True, tooltip="Show or fold the reasoning"),
        Binding("ctrl+y", "copy", priority=True, tooltip="Copy the last reply, also over SSH"),
        Binding("pageup", "page(-1)", id="page_up", priority=True, tooltip="Scroll up"),
        Binding("pagedown", "page(1)", id="page_down", priority=True, tooltip="Scroll down"),
    )

    def __init__(self) -> None:
        super().__init__(id="chat")
        self._chats: dict[str, Chat] = {}
        """The model has a chat, and so has any other model beside it."""
        self._loading: set[Chat] = set()
        self._conversation = Conversation()
        self._transcript = Transcript()
        self._box = MessageBox()
        self._keeper = Keeper(self)
        self._shows_start = True
        self._is_answering = self._is_waiting = False
        self._system: str | None = None
        """A prompt sent from Rollouts brings this system prompt, which replaces the model's own."""
        self._images: list[str] = []
        self._retried: ChatReply | None = None
        """The last reply has replaced this one."""

    def compose(self) -> ComposeResult:
        yield Static(styled(("Press ctrl+o to choose a run or a model.", MUTED)), id="partner")
        with Horizontal(id="settings"):
            yield from (Label("system"), Input(placeholder="none", compact=True, id="system"))
            for name, (default, check) in _SAMPLING.items():
                yield from (Label(name), Input(default, validators=check, compact=True, id=name))
        yield from (self._transcript, self._box)

    def enter(self) -> None:
        (self._box if self._chats else self).focus()

    def open(self, model: str, messages: Sequence[ChatMessage] = ()) -> bool:
        """Load the model, and return whether it is loading or loaded. If not, the user has been told why."""
        with showing_errors(self):
            chat = self._chats.get(TUNED)
            is_idle = not self._is_busy
            is_loaded = chat and is_idle and (chat.name, chat.weights) == (model, find_weights(model))
            if not (messages and is_loaded):
                chat = Chat(model)
                self.close()
                self._start(TUNED, chat)
            self._conversation = Conversation()
            self._system = self._retried = None
            if messages:
                *earlier, last = messages
                self._system = text_of(earlier.pop(0)) if earlier and earlier[0]["role"] == "system" else ""
                self._conversation = Conversation(earlier, [Exchange(text_of(last))])
                self._is_waiting = True
            if chat and not self._loading:
                self._loaded(chat)
            else:
                self._draw()
            self.enter()
            return True
        return False

    def close(self) -> None:
        for chat in self._chats.values():
            chat.close()
        self._chats = {}
        self._loading = set()
        self._is_answering = self._is_waiting = False

    def release_gpu(self) -> None:
        if any(chat.gpu for chat in self._chats.values()):
            self.close()
            self._set_status("unloaded to leave the GPU to a run; ctrl+o loads it again", "$warning")

    def on_unmount(self) -> None:
        self.close()

    def _post(self, chat: Chat, method: Callable[..., object], *arguments: object) -> None:
        """Have the app's thread call the method, unless the chat has been closed by then."""

        def apply() -> None:
            if chat in self._chats.values():
                method(*arguments)
                self.refresh_bindings()

        self.call_later(apply)

    def on_input_submitted(self) -> None:
        if self._are_settings_valid():
            self.action_type()

    def on_editor_submitted(self, submitted: Editor.Submitted) -> None:
        text = submitted.text
        if not self._chats:
            self.action_choose()
        elif text.startswith("/image "):
            self._images.append(text.removeprefix("/image ").strip())
            self._box.remember(text)
            self._set_status(f"your next message has {', '.join(self._images)}")
        elif text and not (self._is_answering or self._is_waiting) and self._are_settings_valid():
            self._conversation.exchanges.append(Exchange(text, self._images))
            self._images = []
            self._retried = None
            self._is_waiting = True
            self._box.remember(text)
            self._send_waiting()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        has_turn = bool(self._chats and self._conversation.exchanges and not self._is_busy)
        applies = dict.fromkeys(("retry", "edit", "new"), has_turn) | {
            "interrupt": self._is_answering,
            "type": bool(self._chats) and self.screen.focused is self,
            "compare": bool(self._chats) and not self._is_answering,
            "keep": has_turn and TUNED in self._last_replies,
            "prefer": has_turn and len(set(self._two_replies.values())) == 2,
        }
        return applies.get(action, True)

    def action_type(self) -> None:
        self._box.focus()

    def action_interrupt(self) -> None:
        for chat in self._chats.values():
            chat.interrupt()

    def action_choose(self) -> None:
        model_picker().open(self, lambda model: self.post_message(OpenChat(model)))

    def action_compare(self) -> None:
        def picked(model: str) -> None:
            other = None if model in (_ITS_START, _NOTHING) else Chat(model)
            self._drop(OTHER)
            self._shows_start = model == _ITS_START
            if other:
                self._start(OTHER, other)
            else:
                self._set_status("ready")

        own = [(_ITS_START, "the model that its run began with")] if self._chats[TUNED].has_base else []
        model_picker("Beside it", [(_NOTHING, "only its own replies"), *own]).open(self, picked)

    def action_retry(self) -> None:
        if self._are_settings_valid():
            self._retried = self._last_replies.get(TUNED)
            self._is_waiting = True
            self._send_waiting()

    def action_edit(self) -> None:
        if self._box.text.strip():
            self._box.remember(self._box.text.strip())  # the up key brings it back
        exchange = self._conversation.exchanges.pop()
        self._images = list(exchange.images)
        self._retried = None
        self._box.put(exchange.text)
        self._box.focus()
        self._draw()

    def action_keep(self) -> None:
        def corrected(text: str) -> None:
            self._retried = replies[TUNED]
            replies[TUNED] = ChatReply(TUNED, text)
            self._draw()

        replies = self._last_replies
        self._keeper.correction(*self._asked(), replies[TUNED].text, corrected)

    def action_prefer(self) -> None:
        self._keeper.pair(*self._asked(), self._two_replies)

    def action_new(self) -> None:
        self._conversation = Conversation()
        self._retried = None
        self._draw()

    def action_fold(self) -> None:
        self._transcript.folds_reasoning = not self._transcript.folds_reasoning
        self._draw()

    def action_page(self, by: int) -> None:
        (self._transcript.scroll_page_down if by > 0 else self._transcript.scroll_page_up)(animate=False)

    def action_copy(self) -> None:
        copy(self.app, self._last_replies.get(TUNED, ChatReply(TUNED)).text)

    @property
    def _is_busy(self) -> bool:
        return self._is_answering or self._is_waiting or bool(self._loading)

    @property
    def _last_replies(self) -> dict[str, ChatReply]:
        return self._conversation.exchanges[-1].replies if self._conversation.exchanges else {}

    @property
    def _titles(self) -> dict[str, str]:
        if OTHER in self._chats:
            return {side: chat.name for side, chat in self._chats.items()}
        return {} if any(chat.has_base for chat in self._chats.values()) else {TUNED: "reply"}

    @property
    def _two_replies(self) -> dict[str, str]:
        """Return the last reply, with the one that a retry replaced or else the one beside it."""
        replies = self._last_replies
        if self._retried and TUNED in replies:
            return {"this one": replies[TUNED].text, "the one before": self._retried.text}
        return {self._titles.get(side, side): one.text for side, one in replies.items() if one.text.strip()}

    def _asked(self) -> tuple[list[ChatMessage], Row]:
        tools = self._chats[TUNED].tools
        return self._conversation.prompt(TUNED, self._setting("system")), {"tools": tools} if tools else {}

    def _setting(self, name: str) -> str:
        return self.query_one(f"#{name}", Input).value.replace("↵", "\n")

    def _are_settings_valid(self) -> bool:
        if wrong := [field for field in self.query(Input) if not field.is_valid]:
            self.notify("Temperature goes from 0 to 5, top-p up to 1, and length from 1.", severity="error")
            wrong[0].focus()
        return not wrong

    def _start(self, side: str, chat: Chat) -> None:
        self._chats[side] = chat
        self._loading.add(chat)
        self._set_status("starting")
        self._load(chat)

    def _drop(self, side: str) -> None:
        if chat := self._chats.pop(side, None):
            self._loading.discard(chat)
            chat.close()

    @work(thread=True)
    def _load(self, chat: Chat, agreed: bool = False) -> None:
        try:
            chat.wait_until_ready(lambda text: self._post(chat, self._set_status, text), agreed)
            self._post(chat, self._loaded, chat)
        except InputsChanged as changed:
            self._post(chat, self._confirm, chat, changed.cause)
        except CockpitError as error:
            self._post(chat, self._failed, chat, str(error))

    @work(thread=True)
    def _ask(self, asks: list[tuple[Chat, _Prompts]], sampling: tuple[float, int, float]) -> None:
        main, was_stopped = asks[0][0], False
        try:
            for chat, prompts in asks:
                if was_stopped:
                    break
                for reply in _at_intervals(chat.replies(prompts, *sampling)):
                    was_stopped |= reply.cut == "stopped"
                    shown = replace(reply) if chat is main else replace(reply, side=OTHER)
                    self._post(main, self._grow, shown)
            self._post(main, self._answered)
        except CockpitError as error:
            self._post(main, self._answered, str(error), "$error")

    def _confirm(self, chat: Chat, change: str) -> None:
        def answered(yes: bool | None) -> None:
            if yes:
                self._load(chat, agreed=True)
            else:
                self._failed(chat, "not loaded, as its base model has changed")

        self.app.push_screen(Confirm("Chat", f"{change} Go on?"), answered)

    def _failed(self, chat: Chat, why: str) -> None:
        self._set_status(why, "$error")
        if chat is self._chats.get(TUNED):
            self.close()
        else:
            self._drop(OTHER)
        self._send_waiting()

    def _loaded(self, chat: Chat) -> None:
        self._loading.discard(chat)
        if chat is self._chats[TUNED]:
            system, length = self.query_one("#system", Input), self.query_one("#length", Input)
            system.value = ((chat.system or "") if self._system is None else self._system).replace("\n", "↵")
            system.cursor_position = 0
            length.value = "2048" if chat.reasons and length.value == "256" else length.value
        self._set_status("loading" if self._loading else "ready")
        self._send_waiting()

    def _send_waiting(self) -> None:
        """Send the message that is waiting, unless a model is still loading."""
        if self._is_waiting and not self._loading:
            main, other, system = self._chats[TUNED], self._chats.get(OTHER), self._setting("system")
            sides = [TUNED, BASE] if self._shows_start and main.has_base and not other else [TUNED]
            asks = [(main, {side: self._conversation.prompt(side, system) for side in sides})]
            if other:
                asks.append((other, {TUNED: self._conversation.prompt(OTHER, system)}))
                sides.append(OTHER)
            self._conversation.exchanges[-1].replies = {side: ChatReply(side) for side in sides}
            self._is_waiting = False
            self._is_answering = True
            self._set_status("writing")
            temperature, length, top_p = map(float, map(self._setting, ("temperature", "length", "top-p")))
            self._ask(asks, (temperature, int(length), top_p))
        self._draw()

    def _grow(self, reply: ChatReply) -> None:
        self._last_replies[reply.side] = reply
        self._transcript.grow(reply)

    def _answered(self, status: str = "ready", style: str = "$primary") -> None:
        self._is_answering = False
        self._set_status(status, style)

    def _draw(self) -> None:
        notes = [note for chat in self._chats.values() for note in chat.notes]
        self._transcript.show(self._conversation, self._titles, notes)
        self.refresh_bindings()

    def _set_status(self, text: str, style: str = "$primary") -> None:
        main, other = self._chats.get(TUNED), self._chats.get(OTHER)
        name, about = (f"{main.name} · ", [main.device]) if main else ("", [])
        if other:
            about.append(f"beside {other.name}")
        elif main and main.has_base and self._shows_start:
            about.append("beside its starting model")
        line = styled((name, "bold"), (text, style), *((f" · {fact}", MUTED) for fact in about if fact))
        self.query_one("#partner", Static).update(line)


def _at_intervals(replies: Iterator[ChatReply]) -> Iterator[ChatReply]:
    """A GPU writes tokens faster than the screen can be laid out, and keys would wait behind them."""
    due, unshown = 0.0, dict[str, ChatReply]()
    for reply in replies:
        unshown[reply.side] = reply
        if time.monotonic() >= due:
            yield from unshown.values()
            due, unshown = time.monotonic() + _SECONDS_BETWEEN_DRAWS, {}
    yield from unshown.values()
