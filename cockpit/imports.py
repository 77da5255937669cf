"""Large imports, made faster."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def importing() -> Iterator[None]:
    gc.disable()  # it would scan the growing heap again and again, and find nothing
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
