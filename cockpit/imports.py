"""Large imports, made faster."""

import gc
import importlib.metadata
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache


@contextmanager
def importing() -> Iterator[None]:
    gc.disable()  # it would scan the growing heap again and again, and find nothing
    # transformers and TRL each ask for this, which reads the file list of every installed package.
    distributions = importlib.metadata.packages_distributions
    importlib.metadata.packages_distributions = cache(distributions)
    try:
        yield
    finally:
        importlib.metadata.packages_distributions = distributions
        gc.freeze()
        gc.enable()
