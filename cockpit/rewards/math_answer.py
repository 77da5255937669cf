from typing import Any

from cockpit.errors import InputError
from cockpit.rewards.builtin import AgainstColumn
from cockpit.text import one_line


class MathAnswer(AgainstColumn):
    """1 if the completion's final answer equals the row's, however it is written."""

    def matches(self, completion: str, answer: Any) -> bool:
        from math_verify import parse, verify  # loads sympy, which the app can do without

        final = f"{answer:.15f}" if isinstance(answer, float) else _final(str(answer))
        is_prose = (
            "$" in final or "\\boxed" in final or any(len(w) > 2 and w.isalpha() for w in final.split())
        )
        right = parse(final if is_prose else f"${final}$")
        if not right:
            raise InputError(f"The {self.column} {one_line(str(answer), 80)!r} holds no number or formula.")
        return bool(verify(right, parse(_final(completion))))


def _final(text: str) -> str:
    """GSM8K puts the answer after ####; in other text that may be a heading, with the answer below."""
    last = text.strip().rpartition("\n")[2]
    return last.rpartition("####")[2].strip() if "####" in last else text.strip()
