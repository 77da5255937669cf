"""Getting a model's files onto the disk. This module loads no torch, so a wrong name fails at once."""

import io
from collections.abc import Callable
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from huggingface_hub import HfApi, errors, snapshot_download, try_to_load_from_cache
from huggingface_hub.utils import httpx  # type: ignore[attr-defined]
from tqdm import tqdm

from cockpit.errors import CockpitError
from cockpit.files import read_json
from cockpit.runs.weights import Weights

_SMALL_FILES = ["*.json", "*.txt", "*.model", "*.jinja", "*.tiktoken"]
_TOKENIZER_FILES = ("tokenizer.json", "tokenizer.model", "vocab.json")
_WEIGHT_FILES = ("model*.safetensors", "pytorch_model*.bin")


def fetch(weights: Weights, progress: Callable[[float], None], with_weights: bool = True) -> Path:
    """Return the base model's folder. A complete copy in the cache is used without asking the Hub."""
    if Path(weights.base).is_absolute():
        if not Path(weights.base, "config.json").is_file():
            raise CockpitError(f"The model in {weights.base} is gone.", "Put it back there.")
        return Path(weights.base)
    cached = try_to_load_from_cache(weights.base, "config.json", revision=weights.revision)
    if isinstance(cached, str) and _is_complete(Path(cached).parent, weights, with_weights):
        return Path(cached).parent
    try:
        return _download(weights, progress, with_weights)
    except errors.GatedRepoError as error:
        remedy = f"Accept its licence at huggingface.co/{weights.base}, then run: hf auth login"
        raise CockpitError(f"The model {weights.base} is gated.", remedy) from error
    except (httpx.TransportError, errors.OfflineModeIsEnabled, errors.LocalEntryNotFoundError) as error:
        cause = f"The model {weights.base} is not in the local cache, and the Hub cannot be reached."
        raise CockpitError(cause, "Check the name and the network, or use a folder.") from error
    except errors.HfHubHTTPError as error:
        if error.response.status_code not in (401, 403, 404):
            raise CockpitError(f"The Hub answered {error.response.status_code}.", "Try again.") from error
        raise CockpitError(
            f"The model {weights.base} was not found: it is no folder or run, nor open to you on the Hub.",
            "Check the spelling. For a private model, run: hf auth login",
        ) from error


def _download(weights: Weights, progress: Callable[[float], None], with_weights: bool) -> Path:
    class Bar(tqdm):
        def __init__(self, *args: Any, **options: Any) -> None:
            options.pop("name", None)
            super().__init__(*args, **options | {"disable": False, "file": io.StringIO()})

        def display(self, *args: Any, **options: Any) -> None:
            if self.unit == "B" and self.total:
                progress(min(self.n / self.total, 1.0))

    listing = HfApi().model_info(weights.base, revision=weights.revision)
    files = [file.rfilename for file in listing.siblings or []]
    patterns = [pattern for pattern in _WEIGHT_FILES if any(fnmatch(file, pattern) for file in files)]
    if not patterns or "config.json" not in files:
        raise CockpitError(
            f"{weights.base} holds no whole model in the transformers format.",
            "For a GGUF file or an adapter, use the model that it was made from.",
        )
    weight_files = patterns[:1] if with_weights else []
    code_files = ["*.py"] if weights.trusts_code else []
    folder = snapshot_download(
        weights.base,
        revision=weights.revision,
        allow_patterns=[*_SMALL_FILES, *weight_files, *code_files],
        ignore_patterns=["*/*"],
        tqdm_class=Bar,
    )
    return Path(folder)


def _is_complete(folder: Path, weights: Weights, with_weights: bool) -> bool:
    needs_code = weights.trusts_code and "auto_map" in read_json(folder / "config.json")
    if needs_code and not any(folder.glob("*.py")):
        return False
    has_tokenizer = any((folder / name).exists() for name in _TOKENIZER_FILES)
    return has_tokenizer and (has_weights(folder) or not with_weights)


def has_weights(folder: Path) -> bool:
    """Return whether the weights are whole in either format. A download may have both indexes but one set."""
    for name in ("model.safetensors", "pytorch_model.bin"):
        index = read_json(folder / f"{name}.index.json")
        if (folder / name).exists() or (
            index and all((folder / s).exists() for s in index["weight_map"].values())
        ):
            return True
    return False
