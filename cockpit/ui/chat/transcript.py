"""The conversation on the screen."""

from collections.abc import Iterator, Mapping, Sequence

from textual.containers import Horizontal, VerticalScroll
from textual.content import Content
from textual.widget import Widget
from textual.widgets import Static

from cockpit.data.reasoning import split_reasoning
from cockpit.data.rows import text_of
from cockpit.inference.chat import TUNED, ChatReply, Conversation, Exchange
from cockpit.text import counted
from cockpit.ui.pane import MUTED, put, styled

_CUTS = {"stopped": " [stopped]", "length": " [cut at the length limit]"}


class Transcript(VerticalScroll, can_focus=False):
    folds_reasoning = True

    def __init__(self) -> None:
        super().__init__(id="transcript")
        self._latest: dict[str, Static] = {}

    def show(self, conversation: Conversation, titles: Mapping[str, str], notes: Sequence[str]) -> None:
        self.remove_children()
        opening = [styled((note, "$warning")) for note in notes]
        opening += [styled((f"{said['role']}: {text_of(said)}", MUTED)) for said in conversation.earlier]
        exchanges = [widget for one in conversation.exchanges for widget in self._widgets(one, titles)]
        self.mount(*map(Static, opening), *exchanges)
        self.anchor()

    def grow(self, reply: ChatReply) -> None:
        """Show a longer version of a reply in the last exchange."""
        if reply.side in self._latest:
            put(self._latest[reply.side], self._text(reply), resizes=True)

    def _widgets(self, exchange: Exchange, titles: Mapping[str, str]) -> Iterator[Widget]:
        images = "".join(f"[{image}] " for image in exchange.images)
        yield Static(styled("› ", (images, MUTED), exchange.text), classes="question")
        sides = sorted(exchange.replies, key=lambda side: side == TUNED)
        self._latest = {}
        for side in sides:
            box = self._latest[side] = Static(self._text(exchange.replies[side]), classes=f"reply {side}")
            # The title is also below, since a long reply hides its top.
            box.border_title = box.border_subtitle = styled(titles.get(side, side))
        yield Horizontal(*self._latest.values(), classes="replies")

    def _text(self, reply: ChatReply) -> Content:
        reasoning, answer = split_reasoning(reply.text)
        cut = (_CUTS.get(reply.cut or "", ""), "$warning")
        if not reasoning:
            return styled(reply.text or ("…", MUTED), cut)
        length = counted(len(reasoning.split()), "word")
        shown = f"▸ reasoning, {length}" if self.folds_reasoning else f"▾ {reasoning}"
        return styled((shown, f"italic {MUTED}"), f"\n{answer}" if answer else "", cut)
