"""Comparing final answers in mathematics. math_verify decides equality; this finds what to give it."""

import re
from decimal import Decimal
from functools import lru_cache
from typing import Any

from cockpit.rewards.builtin import AgainstColumn, tagged_answer

_ANNOUNCEMENT = re.compile(
    r"(?:\b(?:answer|correct (?:option|choice))\b[*_]*(?:\s+(?:is|would be|should be)\b[*_]*\s*:?|\s*[:=])"
    r"|答案[是为為]?\s*[:：]?|答えは|정답은)",
    re.IGNORECASE,
)
_NO_SPACES = re.compile(r"[\u3000-\u9fff\uac00-\ud7af\uff00-\uffef]+")
_WRAPPER = re.compile(r"\\(?:text|textbf|mathrm|mathbf|boxed)\s*\{([^{}]*)\}")
_NAMES = r"sqrt|pi|sin|cos|tan|log|ln|exp|abs"
_WORD = re.compile(
    rf"(?<![\\a-zA-Z])(?!(?:{_NAMES})\b)(?:[^\W\d_]{{3,}}|(?:is|it|so|of|to|we|no|my|in|at)\b)", re.IGNORECASE
)
_SHORT_UNITS = "mm|cm|km|kg|mg|ml|ft|in|mi|yd|lb|oz|hr|sq|m|g"
_UNITS = re.compile(
    rf"(?<=[\d)}}])(?:\s+(?!(?:{_NAMES})\b)(?:[^\W\d_]{{3,}}|{_SHORT_UNITS})(?:/\w+|\^[23])?){{1,2}}$"
)
_SCALES = {"thousand": 3, "million": 6, "billion": 9, "trillion": 12}
_AS_WRITTEN = re.compile(r"\d{1,2}:\d\d(?:[ap]m)?|[0-9a-f]+_\d+|\d{4}-\d\d-\d\d")
"""A pattern for a time, a number in another base or a date, which would be read as arithmetic."""
_SYMBOLS = {
    "−": "-",
    "×": r"\times ",
    "÷": "/",
    "π": r"\pi ",
    "∞": r"\infty ",
    "²": "^2",
    "³": "^3",
    "°": "",
} | {"–": "-", "½": r"\frac{1}{2}", "¼": r"\frac{1}{4}", "¾": r"\frac{3}{4}"}
_WIDE_DIGITS = str.maketrans("０１２３４５６７８９", "0123456789")
_CLOSE_ENOUGH = 1e-4


class MathAnswer(AgainstColumn):
    """1 if the completion's final answer equals the row's, however it is written."""

    def matches(self, completion: str, answer: Any) -> bool:
        right = _final(f"{Decimal(repr(answer)):f}" if isinstance(answer, float) else str(answer))
        said = _final(completion)
        if written := _AS_WRITTEN.fullmatch(_squeezed(right)):
            # Either may leave out a.m. or p.m.
            found = _AS_WRITTEN.findall(_squeezed(said))[-1:]
            bare_times = [own[:-2] for own in found if own.endswith("m")]
            return written[0] in [*bare_times, *(own + half for own in found for half in ("", "am", "pm"))]
        if re.match(r"not\b", said) and not right.startswith("not"):
            return False
        if _is_words(bare := _bare(right)):
            # An option may be followed by its text, and a word by a reason.
            after = (
                r"(?:$|[).:,;]|\s+[-–(])" if len(bare) == 1 else r"(?:$|[.,;:!]|\s+(?:because|since|as)\b)"
            )
            if re.match(re.escape(bare) + after, _bare(said)):
                return True
            if len(bare) > 2 or not bare.isascii() or right.isupper():
                return False
        return _are_equal(_parsed(right), _parsed(said))


def _final(text: str) -> str:
    """Return the part that gives the answer: in tags, in the last box, after #### or "the answer is"."""
    text = tagged_answer(text).strip().translate(_WIDE_DIGITS)
    text = text.replace("find the answer", "solve it")  # What follows this phrase is working.
    last = text.rpartition("\n")[2]
    # GSM8K marks answers so. On an earlier line it is a heading, unless it has only a number.
    if "####" in last:
        text = last.rpartition("####")[2].strip()
    elif marked := re.findall(r"^#### *(\W?[\d,]*\.?\d+) *$", text, re.MULTILINE):
        text = _boxes(text) or marked[-1]
    if boxes := _boxes(text):
        return boxes
    *announced, rest = _ANNOUNCEMENT.split(text)
    if not (announced and rest.strip("*_ \n.")):
        return text
    line = rest.strip("*_ \n").partition("\n")[0]
    # After a heading, working may follow. An answer itself is short, or stays on its line.
    if rest.lstrip("*_ ").startswith("\n") and len(line.split()) > 4:
        return rest
    paragraph = rest.strip("*_ \n").partition("\n\n")[0]
    answer = line if line.endswith(".") else paragraph
    return re.sub(r"(?<=\d) \(\d[^()]*\)\.?$|,? (?:since|because) .*", "", answer)


def _squeezed(text: str) -> str:
    return re.sub(r"[\s{}$]|\\[ ,!]|\.(?!\d)", "", _WRAPPER.sub(r"\1", text)).casefold()


def _boxes(text: str) -> str | None:
    """Return the last box, and those just before it that belong to the same list."""
    found: list[str] = []
    end = 0
    for start in re.finditer(r"\\(?:boxed|fbox)\s*\{", text):
        depth, position = 1, start.end()
        while depth and position < len(text):
            depth += {"{": 1, "}": -1}.get(text[position], 0)
            position += 1
        if not depth and start.start() >= end and text[start.end() : position - 1].strip():
            is_listed = re.fullmatch(r"[\s$\\()]*(?:,|and|or|, and)[\s$\\()]*", text[end : start.start()])
            found = [*(found if is_listed else []), text[start.end() : position - 1]]
            end = position
    return ", ".join(dict.fromkeys(found)) or None


def _bare(text: str) -> str:
    bare = _WRAPPER.sub(r"\1", text).replace("*", "").strip(" \n$.。(\"'").casefold()
    return " ".join(bare.split()).removesuffix(")")


def _is_words(text: str) -> bool:
    is_spelled = bool(re.fullmatch(r"[^\W\d_]+(?:[ '’-][^\W\d_]{2,})*", text))
    return is_spelled and not re.fullmatch(rf"{_NAMES}|π", text)


@lru_cache(maxsize=4096)
def _parsed(text: str) -> list[Any]:
    from math_verify import parse  # This loads sympy, which the app can do without.

    text = _NO_SPACES.sub(" ", text).translate(str.maketrans(_SYMBOLS)).strip().rstrip(".").strip()
    formula = re.sub(
        r"^\$+(.*?)\$+$|^\\[(\[](.*)\\[)\]]$", lambda inner: inner[1] or inner[2] or "", text, flags=re.DOTALL
    )
    formula = re.sub(r"(?<=\d)(?:\\[,!]| )(?=\d{3}\b(?!/))", "", formula)
    formula = re.sub(r"\b(\d+) (\d+)/(\d+)\b", r"\1\\frac{\2}{\3}", formula)
    formula = re.sub(
        rf"(?<=\d) ({'|'.join(_SCALES)})\b", lambda scale: rf" \times 10^{{{_SCALES[scale[1]]}}}", formula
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
