"""Comparing final answers in mathematics. math_verify decides equality; this finds what to give it."""

import re
from decimal import Decimal
from functools import lru_cache
from typing import Any

from cockpit.rewards.builtin import AgainstColumn, tagged_answer

_ANNOUNCEMENT = re.compile(
    r"(?:\banswer\b[*_]*(?:\s+(?:is|would be|should be)\b[*_]*\s*:?|\s*[:=])"
    r"|答案[是为為]?\s*[:：]?|答えは|정답은)",
    re.IGNORECASE,
)
_NO_SPACES = re.compile(r"[\u3000-\u9fff\uac00-\ud7af\uff00-\uffef]+")
_WRAPPER = re.compile(r"\\(?:text|textbf|mathrm|mathbf|boxed)\s*\{([^{}]*)\}")
_NAMES = r"sqrt|pi|sin|cos|tan|log|ln|exp|abs"
_WORD = re.compile(
    rf"(?<![\\a-zA-Z])(?!(?:{_NAMES})\b)(?:[^\W\d_]{{3,}}|(?:is|it|so|of|to|we|no|my|in|at)\b)", re.IGNORECASE
)
_UNITS = re.compile(r"(?<=[\d)}])\s+[^\W\d_]{2,}(?:\s+[^\W\d_]{2,})?$")
_SYMBOLS = {"−": "-", "×": r"\times ", "÷": "/", "π": r"\pi ", "∞": r"\infty ", "²": "^2", "³": "^3", "°": ""}
_CLOSE_ENOUGH = 1e-4


class MathAnswer(AgainstColumn):
    """1 if the completion's final answer equals the row's, however it is written."""

    def matches(self, completion: str, answer: Any) -> bool:
        right = _final(f"{Decimal(repr(answer)):f}" if isinstance(answer, float) else str(answer))
        said = _final(completion)
        if _is_words(bare := _bare(right)):
            # An option may be followed by its text, and a word by a reason.
            after = (
                r"(?:$|[).:,;]|\s+[-–(])" if len(bare) == 1 else r"(?:$|[.,;:!]|\s+(?:because|since|as)\b)"
            )
            if re.match(re.escape(bare) + after, _bare(said)):
                return True
            if len(bare) > 2 or not bare.isascii():
                return False
        return _are_equal(_parsed(right), _parsed(said))


def _final(text: str) -> str:
    """The part that gives the answer: in tags, in the last box, after #### or after "the answer is"."""
    text = tagged_answer(text).strip()
    last = text.rpartition("\n")[2]
    if "####" in last:  # as in GSM8K; on an earlier line it may be a heading
        text = last.rpartition("####")[2].strip()
    if boxes := _boxes(text):
        return boxes
    *announced, rest = _ANNOUNCEMENT.split(text)
    return rest.strip("*_ \n").partition("\n\n")[0] if announced and rest.strip("*_ \n.") else text


def _boxes(text: str) -> str | None:
    """The last box, and those just before it that belong to the same list."""
    found: list[str] = []
    end = 0
    for start in re.finditer(r"\\(?:boxed|fbox)\s*\{", text):
        depth, position = 1, start.end()
        while depth and position < len(text):
            depth += {"{": 1, "}": -1}.get(text[position], 0)
            position += 1
        if not depth and start.start() >= end:
            is_listed = re.fullmatch(r"[\s$\\()]*(?:,|and|or|, and)[\s$\\()]*", text[end : start.start()])
            found = [*(found if is_listed else []), text[start.end() : position - 1]]
            end = position
    return ", ".join(dict.fromkeys(found)) or None


def _bare(text: str) -> str:
    return " ".join(
        _WRAPPER.sub(r"\1", text).replace("*", "").strip(" \n$.。(\"'").casefold().split()
    ).removesuffix(")")


def _is_words(text: str) -> bool:
    return bool(re.fullmatch(r"[^\W\d_]+(?:[ '’-][^\W\d_]{2,})*", text)) and not re.fullmatch(
        rf"{_NAMES}|π", text
    )


@lru_cache(maxsize=4096)
def _parsed(text: str) -> list[Any]:
    from math_verify import parse  # loads sympy, which the app can do without

    text = _NO_SPACES.sub(" ", text).translate(str.maketrans(_SYMBOLS)).strip().rstrip(".").strip()
    formula = re.sub(
        r"^\$+(.*?)\$+$|^\\[(\[](.*)\\[)\]]$", lambda inner: inner[1] or inner[2] or "", text, flags=re.DOTALL
    )
    formula = _UNITS.sub("", re.sub(r",?\s+(?:and|or)\s+", ", ", formula.strip("*")))
    if "$" not in formula.replace(r"\$", "") and not _WORD.search(re.sub(r"\\\w+\s*\{[^{}]*\}", "", formula)):
        formula = re.sub(
            r"(?:(?<!\\)\bsqrt|√)\s*(?:\(([^()]*)\)|(\w+))", r"\\sqrt{\1\2}", formula.replace("**", "^")
        )
        formula = re.sub(rf"(?<![\\a-zA-Z])({_NAMES})\b", r"\\\1", formula)
        formula = re.sub(r"(?<=\d)e([-+]?\d+)\b", r"\\times 10^{\1}", formula)
        if found := parse(f"$\\boxed{{{formula}}}$", fallback_mode="no_fallback"):
            return found
    return parse(text)


def _are_equal(right: list[Any], said: list[Any]) -> bool:
    from math_verify import verify

    if not verify(right, said):
        return False
    # math_verify rounds to a number of decimal places, at which all very small numbers are equal.
    first, second = right[0], said[0]
    if not all(getattr(value, "is_number", False) and value.is_finite for value in (first, second)):
        return True
    sizes = abs(first.evalf()), abs(second.evalf())
    return bool(max(sizes) > 1e-3 or abs((first - second).evalf()) <= _CLOSE_ENOUGH * max(sizes))
