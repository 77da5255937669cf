"""Rows for a class of tools that makes its own tasks."""

from collections.abc import Iterator


def rows() -> Iterator[dict[str, int]]:
    return ({"seed": seed} for seed in range(1000))
