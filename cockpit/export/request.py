"""What to export and where, checked before any weights load."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from cockpit.errors import InputError
from cockpit.export.llama_cpp import require_converter
from cockpit.runs.store import find_run
from cockpit.runs.weights import Weights, find_weights


class ExportForm(StrEnum):
    ADAPTER = "adapter"
    MERGED = "merged"
    GGUF = "gguf"


@dataclass(frozen=True)
class ExportRequest:
    model: str
    """The model is named as RUN or RUN@STEP."""
    form: ExportForm
    target: Path
    repo: str | None = None
    public: bool = False
    agreed: bool = False
    """Whether the user knows that the adapter's base has changed."""

    def check(self) -> None:
        check_form(self.model, self.form)
        check_target(self.target)
        if self.repo is not None:
            from cockpit.models.hub import check_push

            check_push(self.repo)
        elif self.public:
            raise InputError("--public applies only to a push.", "Add --push REPO, or leave it out.")
        if not self.agreed:
            # This import loads the job schema, which listing runs does not need.
            from cockpit.runs.inputs import check_weights

            check_weights(trained_weights(self.model), agreed=False)


def trained_weights(model: str) -> Weights:
    find_run(model.partition("@")[0])  # a misspelt run would otherwise pass for a Hub id
    return find_weights(model)


def check_form(model: str, form: ExportForm) -> None:
    if trained_weights(model).adapter is None and form is ExportForm.ADAPTER:
        raise InputError(f"{model} tuned all its weights, so it has no adapter.", "Export it as merged.")
    if form is ExportForm.GGUF:
        require_converter()


def check_target(target: Path, apart_from: Path | None = None) -> None:
    if target.exists() and not target.is_dir():
        raise InputError(f"{target} is a file.", "Choose a new folder.")
    if target.exists() and any(entry != apart_from for entry in target.iterdir()):
        raise InputError(f"{target} is not empty.", "Choose a new folder.")
