"""What an observation adds to a transcript that already holds the ones before it."""

import re
from difflib import SequenceMatcher
from itertools import pairwise
from typing import Any

from cockpit.envs.observations import HISTORY, strings_in, words

# Shorter values are shown whole: they cost little, and may match an earlier one by chance.
_LONG = 60
_SENTENCE = re.compile(r"([^\W\d]{2,} ){3}")
_RUNNING_TEXT = HISTORY | {"observation", "prompt", "text"}


def without_duplicates(fields: dict[str, Any]) -> dict[str, Any]:
    """Return the fields without any long text that another field holds too."""
    kept = dict(fields)
    for name, value in fields.items():
        others = (text for other, item in kept.items() if other != name for text in strings_in(item))
        if isinstance(value, str) and len(value) >= _LONG and any(value in text for text in others):
            del kept[name]
    return kept


def news(first: Any, previous: Any, now: Any, reply: str) -> Any:
    """Return `now` without the history that it repeats. `reply` is what the model said after `previous`."""
    if not all(isinstance(seen, dict) for seen in (first, previous, now)):
        return _added(first, previous, now, {"text"}, reply) or now
    shown = {}
    for name, value in now.items():
        old, is_history = previous.get(name), bool(words(name) & HISTORY)
        # The first observation stays in the prompt when older turns are dropped to make room.
        is_standing = isinstance(value, str) and len(value) >= _LONG and value == first.get(name)
        if value == old and (is_standing or (is_history and isinstance(value, list | str))):
            continue
        added = _added(first.get(name), old, value, words(name), reply)
        if added is None or added == value:
            shown[name] = value
        elif added:
            shown[f"{name} (new)"] = added
    return shown


def _added(first: Any, old: Any, new: Any, name: set[str], reply: str) -> Any:
    """Return what `new` adds to `old`, or None unless it is `old` with more."""
    is_history = bool(name & HISTORY)
    if isinstance(old, list) and isinstance(new, list) and (is_history or _are_records(old)):
        items = _added_items(old, new, is_history)
        return items and [item for item in items if reply != (_content(item) or item)]
    if not (isinstance(old, str) and isinstance(new, str) and old and len(new) > len(old)):
        return None
    rest = new.removeprefix(old)
    starts_a_line = old.endswith("\n") or rest.startswith("\n")
    if rest != new and (is_history or len(old) >= _LONG or (starts_a_line and name & _RUNNING_TEXT)):
        return rest.strip()
    if name & _RUNNING_TEXT and isinstance(first, str):
        return _without_earlier_lines(first, old, new)
    return None


def _added_items(old: list[Any], new: list[Any], may_slide: bool) -> list[Any] | None:
    # A history may keep only its latest entries.
    for dropped in range(len(old) if may_slide else 1):
        if new[: len(old) - dropped] == old[dropped:] and new != old:
            return new[len(old) - dropped :]
    last = len(old) - 1
    if old and len(new) > last and new[:last] == old[:last]:  # The last message may have grown.
        before, after = _content(old[last]), _content(new[last])
        if before and after and after.startswith(before) and after != before:
            return [new[last] | {"content": after.removeprefix(before).strip()}, *new[last + 1 :]]
    return None


def _without_earlier_lines(first: str, old: str, new: str) -> str | None:
    """Remove the history inside a text. It has as many lines as the text has gained since the start."""
    earlier, lines = old.splitlines(), new.splitlines()
    gained = len(earlier) - len(first.splitlines())
    changes = SequenceMatcher(None, earlier, lines, autojunk=False).get_opcodes()
    for (_, _, _, same_from, end), (_, i, j, k, m) in pairwise(changes):
        if m - k > j - i:
            kept = lines[: max(end - max(gained, 0), same_from)] + lines[end:]
            told = {line for line in first.splitlines() if len(line) >= _LONG and _SENTENCE.search(line)}
            return "\n".join(line for line in kept if line not in told)
    return None


def _are_records(items: list[Any]) -> bool:
    return bool(items) and (isinstance(items[0], dict) or len(str(items)) >= _LONG)


def _content(item: Any) -> str | None:
    content = item.get("content") if isinstance(item, dict) else None
    return content if isinstance(content, str) else None
