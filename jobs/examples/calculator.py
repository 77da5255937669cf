"""A calculator tool, products that a small model cannot work out alone, and a teacher who uses the tool."""

import random
from collections.abc import Iterator
from typing import Any

QUESTIONS = (
    "What is {} times {}?",
    "Multiply {} by {}.",
    "Work out {} * {}.",
    "Give the product of {} and {}.",
)


def multiply(a: int, b: int) -> int:
    """Multiply two numbers.

    Args:
        a: The first.
        b: The second.
    """
    return int(a) * int(b)


def products() -> Iterator[dict[str, Any]]:
    chance = random.Random(0)
    for _ in range(160):
        a, b = chance.randrange(100, 1000), chance.randrange(10, 100)
        yield {"prompt": chance.choice(QUESTIONS).format(a, b), "answer": a * b}


def teach(messages: list[dict[str, Any]]) -> str | dict[str, Any]:
    if messages[-1]["role"] == "tool":
        return messages[-1]["content"]
    a, b = (int(word) for word in messages[-1]["content"].rstrip("?.").split() if word.isdecimal())
    return {"tool_calls": [{"name": "multiply", "arguments": {"a": a, "b": b}}]}
