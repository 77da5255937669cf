"""The app: five panes under one bar. It only reads run folders and leaves requests in them."""

from collections.abc import Iterable
from functools import partial
from typing import Any

from textual.app import ComposeResult, SystemCommand
from textual.containers import Horizontal
from textual.screen import Screen
from textual.widgets import ContentSwitcher, Footer, Static

from cockpit.runs.folder import Run
from cockpit.runs.state import Status
from cockpit.runs.store import all_runs
from cockpit.ui.base import PANE_KEYS, PANES, BaseApp, ui_class
from cockpit.ui.commands import COMMANDS, Command, Output, RunCommand, ask_to_run
from cockpit.ui.machine import GpuBar
from cockpit.ui.notifications import Notifier
from cockpit.ui.pane import DeviceNeeded, OpenChat, OpenLaunch, OpenRollouts, OpenRun, Pane, RunMoved


class PaneTab(Static):
    async def on_click(self) -> None:
        await self.app.run_action(f"show('{self.name}')")


class Cockpit(BaseApp):
    BINDINGS = PANE_KEYS

    def __init__(self, run: Run | None = None, run_command: RunCommand | None = None) -> None:
        super().__init__()
        self._run_command = run_command
        runs = [] if run else all_runs()
        live = sorted((r for r in runs if r.is_alive()), key=lambda r: r.state().status is Status.QUEUED)
        self._shown_run = run or next(iter(live + runs), None)
        self._first_pane = "monitor" if run or live else "launch"
        self._panes: dict[str, Any] = {}
        self._commands: list[Command] = []
        self._switcher = ContentSwitcher()
        self._notifier = Notifier()
        self._notifier.shown_run = self._shown_run

    def compose(self) -> ComposeResult:
        tabs = (PaneTab(f"{n} {pane.capitalize()}", name=pane) for n, pane in enumerate(PANES, 1))
        yield Horizontal(*tabs, Static(id="machine"), id="tabs")
        yield GpuBar()
        yield from (self._switcher, self._notifier, Footer(compact=True, show_command_palette=False))

    async def on_ready(self) -> None:
        """Import and show the first pane, now that the first frame has been drawn."""
        await self.action_show(self._first_pane)
        self.release_keys()
        self.query_one(GpuBar).follow()

    def on_unmount(self) -> None:
        for command in self._commands:
            command.stop()

    async def on_open_run(self, message: OpenRun) -> None:
        if message.run != self._shown_run:
            self._open(message.run)
        await self.action_show("monitor")

    async def on_open_chat(self, message: OpenChat) -> None:
        if (await self._pane("chat")).open(message.model, message.messages):
            await self.action_show("chat")

    async def on_open_launch(self, message: OpenLaunch) -> None:
        await self.action_show("launch")
        self._panes["launch"].open_job_of(message.run)

    async def on_open_rollouts(self, message: OpenRollouts) -> None:
        (await self._pane("rollouts")).go_to(message.step)
        await self.action_show("rollouts")

    def on_run_moved(self, message: RunMoved) -> None:
        if message.old == self._shown_run:
            self._open(message.new)

    def on_device_needed(self, _: DeviceNeeded) -> None:
        if "chat" in self._panes:
            self._panes["chat"].release_gpu()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "leave_field":
            is_typing = self.focused is not None and self.focused.check_consume_key("a", "a")
            return is_typing and not self.screen.is_modal
        return action != "show" or len(self.screen_stack) == 1

    async def action_show(self, name: str) -> None:
        pane = await self._pane(name)
        self._switcher.current = name
        for tab in self.screen_stack[0].query(PaneTab):
            tab.set_class(tab.name == name, "current")
        pane.enter()

    def action_leave_field(self) -> None:
        assert self.focused
        self.focused.query_ancestor(Pane).focus()

    def get_system_commands(self, screen: Screen[object]) -> Iterable[SystemCommand]:
        for binding in self.every_binding():
            scope, _, name = str(binding.id).partition(".")
            if scope not in ("panes", "everywhere"):
                title = f"{scope.capitalize()}: {name.replace('_', ' ')}"
                yield SystemCommand(title, binding.tooltip, partial(self._act, scope, binding.action))
            elif binding.action not in ("leave_field", "command_palette"):
                yield SystemCommand(binding.tooltip, "", partial(self.run_action, binding.action))
        run = self._shown_run.name if self._shown_run else "RUN"
        if self._run_command:
            for name, (_, about) in COMMANDS.items():
                ask = partial(ask_to_run, self, name, run, self._run_command, self._commands)
                yield SystemCommand(f"Command: {name}. {about}", "", ask)
        for command in self._commands:
            yield SystemCommand(f"Output: {command.label}", "", partial(self.push_screen, Output(command)))
        for name in self.palettes:
            yield SystemCommand(f"Theme: {name}", "", partial(setattr, self, "theme", name))

    async def _act(self, scope: str, action: str) -> None:
        if scope != "charts" or len(self.screen_stack) == 1:
            await self.action_show("monitor" if scope == "charts" else scope)
        owner = self.screen.query_one("ChartGrid") if scope == "charts" else self._panes[scope]
        if not await self.run_action(action, owner):
            self.notify("That does not apply just now.", severity="warning")

    async def _pane(self, name: str) -> Any:
        if name not in self._panes:
            pane = self._panes[name] = ui_class(PANES[name])()
            await self._switcher.add_content(pane)
            pane.open_run(self._shown_run)
        return self._panes[name]

    def _open(self, run: Run | None) -> None:
        self._shown_run = self._notifier.shown_run = run
        for pane in self._panes.values():
            pane.open_run(run)
