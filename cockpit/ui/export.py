"""Exporting from the app: a few questions, then a line of progress while the work goes on."""

import asyncio
from dataclasses import replace
from pathlib import Path

from textual import work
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


class Exporter(Static):
    """This line of progress is shown only while an export is under way."""

    DEFAULT_CSS = "Exporter { display: none; }"
    run: Run | None = None
    """This is the run being exported."""
    _export: Closable | None = None

    @work
    async def ask(self, run: Run) -> None:
        with showing_errors(self):
            if request := await self._order(run):
                self.post_message(DeviceNeeded())
                self.run = run
                self._follow(request)
                self.refresh_bindings()

    def _show_progress(self, doing: str) -> None:
        assert self.run
        self.display = True
        self.update(styled((f"Exporting {self.run.name}: {doing}. Quitting cancels it.", "$primary")))

    def _show_result(self, results: list[str], error: str) -> None:
        self.display = False
        self.run = self._export = None
        report = styled(*(f"{line}\n" for line in results), (error, "$error"))
        self.app.push_screen(Notice("Export failed" if error else "Export", report))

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
        forms = [(str(form), about) for form, about in _FORMS.items()]
        if weights.adapter is None:
            forms = [(form, about) for form, about in forms if form != ExportForm.ADAPTER]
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
            self.call_later(self._show_progress, doing)

        def keep(export: Closable) -> None:
            self._export = export
            if get_current_worker().is_cancelled:
                export.close()

        results, error = list[str](), ""
        listener = Listener(show, results.append, keep)
        try:
            api.export(
                request.model, request.form, request.target, push=request.repo, yes=True, listener=listener
            )
        except CockpitError as failure:
            error = str(failure)
        self.call_later(self._show_result, results, error)


def _target(typed: str) -> Path:
    if not typed:
        raise InputError("Name a folder.")
    try:
        check_target(target := Path(typed).expanduser())
    except (OSError, RuntimeError) as error:  # the latter for an unknown ~user
        raise InputError(f"Cannot use {typed}: {error}") from error
    return target
