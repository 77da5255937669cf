"""Exporting from the app: a few questions, then a line of progress while the work goes on."""

import asyncio
from dataclasses import dataclass, replace
from pathlib import Path

from textual import work
from textual.message import Message
from textual.widgets import Static
from textual.worker import get_current_worker

from cockpit.errors import CockpitError, InputError
from cockpit.export.request import ExportForm, ExportRequest, check_form, check_target, trained_weights
from cockpit.runs.folder import Run
from cockpit.runs.inputs import InputsChanged, check_weights
from cockpit.ui.dialogs import Ask, Confirm, Notice, Pick
from cockpit.ui.pane import DeviceNeeded, showing_errors, styled
from cockpit.workers.protocol import Closable, Listener

_FORMS = {
    ExportForm.MERGED: "the whole model, for transformers",
    ExportForm.ADAPTER: "the adapter alone, for peft",
    ExportForm.GGUF: "one file, for llama.cpp and Ollama",
}


@dataclass
class Progressed(Message):
    text: str


@dataclass
class Ended(Message):
    results: list[str]
    error: str | None


class Exporter(Static):
    """Shown only while an export is under way."""

    def __init__(self) -> None:
        super().__init__()
        self.display = False
        self.run: Run | None = None
        """The run being exported."""
        self._export: Closable | None = None

    @work
    async def ask(self, run: Run) -> None:
        with showing_errors(self):
            if request := await self._order(run):
                self.post_message(DeviceNeeded())
                self.run = run
                self._follow(request)
                self.refresh_bindings()

    def on_progressed(self, progress: Progressed) -> None:
        assert self.run
        self.display = True
        self.update(styled((f"Exporting {self.run.name}: {progress.text}. Quitting cancels it.", "$primary")))

    def on_ended(self, ended: Ended) -> None:
        self.display, self.run, self._export = False, None, None
        report = styled(*(f"{line}\n" for line in ended.results), (ended.error or "", "$error"))
        self.app.push_screen(Notice("Export failed" if ended.error else "Export", report))

    def on_unmount(self) -> None:
        if self._export:
            self._export.close()

    async def _order(self, run: Run) -> ExportRequest | None:
        ask, weights = self.app.push_screen_wait, trained_weights(run.name)
        try:
            await asyncio.to_thread(check_weights, weights, agreed=False)
        except InputsChanged as changed:
            if not await ask(Confirm("Export", f"{changed.cause} Go on?")):
                return None
        has_adapter = weights.adapter is not None
        forms = [
            (str(form), about) for form, about in _FORMS.items() if has_adapter or form != ExportForm.ADAPTER
        ]
        if (form := await ask(Pick(f"Export {run.name} as", forms))) is None:
            return None
        check_form(run.name, ExportForm(form))
        folder = await ask(Ask("Export to", f"{run.name}-{form}", "A new or empty folder.", _target))
        if folder is None:
            return None
        request = ExportRequest(run.name, ExportForm(form), _target(folder), agreed=True)
        hint = "USER/NAME of a private repository. Leave it empty to push nothing."
        repo = await ask(Ask("Push to the Hub", "", hint, lambda r: replace(request, repo=r or None).check()))
        return None if repo is None else replace(request, repo=repo or None)

    @work(thread=True)
    def _follow(self, request: ExportRequest) -> None:
        from cockpit import api  # It loads the job schema, which the list of runs does not need.

        def show(doing: str, share: float | None) -> None:
            self.post_message(Progressed(doing))

        def keep(export: Closable) -> None:
            self._export = export
            if get_current_worker().is_cancelled:
                export.close()

        results, error = list[str](), None
        listener = Listener(show, results.append, keep)
        try:
            api.export(
                request.model, request.form, request.target, push=request.repo, yes=True, listener=listener
            )
        except CockpitError as failure:
            error = str(failure)
        self.post_message(Ended(results, error))


def _target(typed: str) -> Path:
    if not typed:
        raise InputError("Name a folder.")
    try:
        check_target(target := Path(typed).expanduser())
    except (OSError, RuntimeError) as error:  # the latter for an unknown ~user
        raise InputError(f"Cannot use {typed}: {error}") from error
    return target
