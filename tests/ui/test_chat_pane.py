import json
from pathlib import Path
from unittest.mock import patch

from support.folders import stored_run
from support.screen import opened, screen_text, see
from textual import events

from cockpit.inference.chat import ChatReply
from cockpit.ui.app import Cockpit
from cockpit.ui.chat import pane
from cockpit.ui.pane import OpenChat


class Echo:
    """In place of a model's process, which tests/generation has: it reasons, and says what it was asked."""

    gpu, device, system, tools, has_base, reasons, notes = None, "CPU", "be brief", None, False, True, ()
    asked = []

    def __init__(self, model):
        self.name = self.weights = model

    def wait_until_ready(self, *_):
        pass

    close = wait_until_ready

    def replies(self, prompts, *sampling):
        self.asked.append((self.name, [message["content"] for message in prompts["tuned"]], sampling))
        yield ChatReply("tuned", f"<think>let me see</think>{self.name} says {len(self.asked)}")


def last_row(name):
    return json.loads(Path(name).read_text().splitlines()[-1])


async def test_turns_are_pasted_recalled_retried_edited_compared_and_kept():
    stored_run("any")
    Path("corrections.jsonl").write_text('{"messages": []}')
    async with opened(Cockpit(), size=(120, 40), notifications=True) as pilot:
        with patch.object(pane, "Chat", Echo):
            pilot.app.post_message(OpenChat("first"))
            await see(pilot, "first · ready", 5)
            pilot.app.post_message(events.Paste("one\ntwo"))
            await pilot.press("ctrl+j", "x", "enter")
            await see(pilot, "first says 1", 5)
            assert Echo.asked == [("first", ["be brief", "one\ntwo\nx"], (0.7, 2048, 1.0))]
            assert "reasoning, 3 words" in screen_text(pilot.app)
            await pilot.press("ctrl+f", "ctrl+r")
            await see(pilot, "first says 2", 5)
            assert "let me see" in screen_text(pilot.app) and Echo.asked[1] == Echo.asked[0]
            await pilot.press("ctrl+g", "down", "enter", "enter")
            await see(pilot, "Added a row to preferences.jsonl", 5)
            pair = last_row("preferences.jsonl")
            assert (pair["chosen"][0]["content"][-1], pair["rejected"][0]["content"][-1]) == ("1", "2")

            await pilot.press("ctrl+t", *"second", "enter")
            await see(pilot, "ready · CPU · beside second", 5)
            await pilot.press("up", "y", "enter")
            await see(pilot, "second says 4", 5)
            assert Echo.asked[3][1][2:] == ["<think>let me see</think>first says 2", "one\ntwo\nxy"]
            await pilot.press("ctrl+e", "z", "enter")
            await see(pilot, "second says 6", 5)
            assert Echo.asked[5][1] == [*Echo.asked[3][1][:-1], "one\ntwo\nxyz"]
            await pilot.press("ctrl+s", "7", "enter", "enter")
            await see(pilot, "first says 57", 5)
    kept = last_row("corrections.jsonl")["messages"]
    assert (kept[-1]["content"][-7:], [message.get("weight") for message in kept]) == (
        "says 57",
        [None, None, 0, None, None],
    )
    assert len(Path("corrections.jsonl").read_text().splitlines()) == 2
