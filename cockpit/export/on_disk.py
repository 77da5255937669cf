"""Weights that are mapped from files, so that a whole model need never be in main memory."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import torch
from safetensors.torch import load_file, save_file
from torch.nn.modules.module import register_module_parameter_registration_hook


class WeightsOnDisk:
    """The system reads such a weight when it is used, and can drop it again."""

    def __init__(self, scratch: Path) -> None:
        # A network file system keeps a file that is still mapped, until the scratch folder goes.
        self._folder = TemporaryDirectory(dir=scratch, ignore_cleanup_errors=True)
        self._numbers = count()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._folder.cleanup()

    def move(self, parameter: torch.Tensor, dtype: torch.dtype) -> None:
        file = Path(self._folder.name) / f"{next(self._numbers)}.safetensors"
        save_file({"weight": parameter.data.to(dtype).contiguous()}, file)
        parameter.data = load_file(file)["weight"]

    @contextmanager
    def taking_new_weights(self) -> Iterator[None]:
        """Move each weight as soon as a library gives it to a layer."""

        def take(module: Any, name: str, parameter: torch.Tensor | None) -> None:
            if parameter is not None and parameter.is_cpu:
                self.move(parameter, parameter.dtype)

        with register_module_parameter_registration_hook(take):
            yield
