"""The header, the list of runs, the palette and the help."""

import time
from unittest.mock import patch

import psutil
import pytest
from support.folders import stored_run
from support.screen import burst, opened, screen_text, see
from support.shell import cockpit, wait_for
from typer.main import get_command

from cockpit.cli.commands import PURPOSES, app, run_in_app
from cockpit.config import devices
from cockpit.launch import queue
from cockpit.ui.app import Cockpit
from cockpit.ui.commands import COMMANDS, Command
from cockpit.ui.monitor.feed import Feed
from cockpit.ui.rollouts.pane import read_page

WITH_KEYS = {
    *(
        "demo",
        "train",
        "check",
        "sweep",
        "queue",
        "set",
        "pause",
        "resume",
        "save",
        "stop",
        "fork",
        "runs",
        "show",
    ),
    *(
        "logs",
        "metrics",
        "rollouts",
        "prompts",
        "result",
        "report",
        "compare",
        "chat",
        "export",
        "rename",
        "delete",
    ),
}


def test_every_command_has_a_purpose_and_a_way_from_the_app():
    commands = get_command(app).commands
    assert sorted(name for names in PURPOSES.values() for name in names) == sorted(commands)
    assert commands.keys() == WITH_KEYS | COMMANDS.keys()
    assert "Use a model:\n  chat " in cockpit("--help").stdout


async def test_a_command_is_run_from_the_palette_and_its_output_stays_text():
    async with opened(Cockpit(stored_run("one"), run_in_app)) as pilot:
        await pilot.press("ctrl+p", *"command: data")
        await see(pilot, "Show a source's rows", 5)
        await pilot.pause(0.3)
        await pilot.press("enter")
        await see(pilot, "cockpit data", 5)
        await pilot.press(*"'[red]$(x).csv'", "enter")
        await see(pilot, "Failed.", 20)
        assert "[red]$(x).csv" in screen_text(pilot.app).replace(" ", "").replace("│\n│", "")


def test_a_command_in_the_app_gives_help_progress_and_can_be_stopped(tiny):
    def ended(*words):
        command = Command(list(words), run_in_app)
        wait_for(lambda: command.status is not None)
        return command.status, "\n".join(command.lines)

    assert ended("env", "check", "--help")[1].startswith("Usage: cockpit env check")
    assert ended("eval", "--nonsense") == (2, "No such option: --nonsense")
    serving = Command(["serve", str(tiny), "--port", "0"], run_in_app)
    wait_for(lambda: serving.progress.startswith("loading"))
    [worker] = [child for child in psutil.Process().children() if child.cmdline()[-1:] == ["serve"]]
    serving.stop()
    wait_for(lambda: serving.status is not None)
    assert not worker.is_running() and not serving.lines


async def test_the_header_shows_each_gpu_and_who_holds_it():
    gpus = [
        devices.Gpu(f"GPU-{n}", "H100", 80 * 2**30, (0, 61, 40)[n % 3] * 2**30, 90 * (n % 3 > 0))
        for n in range(8)
    ]
    ticket = queue.Ticket("triage", [], 1, ["GPU-1"])
    with (
        patch.object(devices, "visible_gpus", lambda: gpus),
        patch.object(queue, "live_tickets", lambda: [ticket]),
    ):
        async with opened(Cockpit(stored_run("triage"))) as pilot:
            await see(pilot, "GPU7 90% 61/80G other", 5)
            assert "GPU1 90% 61/80G triage" in screen_text(pilot.app)


async def test_runs_are_filtered_and_sorted_and_show_their_disk():
    for name, size in (("beta", 3), ("alpha", 0), ("gamma", 1)):
        (stored_run(name, status="failed" if name == "gamma" else "finished").folder / "big").write_bytes(
            bytes(size * 2**20)
        )

    def order():
        return [line.split()[0] for line in screen_text(pilot.app).splitlines() if "/40" in line]

    async with opened(Cockpit()) as pilot:
        await pilot.press("5", "s")
        await see(pilot, "by name", 5)
        assert order() == ["alpha", "beta", "gamma"]
        await pilot.press("s", "s")
        await see(pilot, "by disk", 5)
        assert order() == ["beta", "gamma", "alpha"] and "3.0M" in screen_text(pilot.app)
        await pilot.press("slash", *"finished", "enter")
        await see(pilot, "2 with finished", 5)
        assert order() == ["beta", "alpha"]


async def test_keys_wait_for_what_a_pane_is_still_reading(monkeypatch):
    def slowly(function):
        return lambda *arguments: time.sleep(0.2) or function(*arguments)

    monkeypatch.setattr(Feed, "poll", slowly(Feed.poll))
    monkeypatch.setattr("cockpit.ui.rollouts.pane.read_page", slowly(read_page))
    stored_run("one")
    async with opened(Cockpit()) as pilot:
        burst(pilot.app, "2", "enter", "enter")
        await see(pilot, "<user>my parcel is late", 5)


@pytest.mark.parametrize("has_dismissed_one", [False, True])
async def test_the_screen_is_whole_again_once_a_toast_has_expired(has_dismissed_one):
    async with opened(Cockpit(), notifications=True) as pilot:
        if has_dismissed_one:
            pilot.app.notify("old news")
            await see(pilot, "old news", 5)
            await pilot.press("escape")
            await pilot.pause(0.2)
        before = screen_text(pilot.app)
        pilot.app.notify("passing news", timeout=0.5)
        await see(pilot, "passing news", 5)
        await see(pilot, before, 5)
