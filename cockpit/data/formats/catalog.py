"""Recognising a row's format."""

from collections.abc import Callable
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from cockpit.data.formats import chats
from cockpit.data.formats.images import place_images
from cockpit.data.formats.tools import tools
from cockpit.data.formats.values import as_text
from cockpit.data.rows import MESSAGE_KEYS, BadRow, Row, conversation, text_of
from cockpit.files import MAX_DEPTH, is_too_deep

# Each gives None for a row that is not its own. The first to take a row has it.
_CONVERTERS = (
    "agents:atif",
    "agents:agent_data_protocol",
    "preferences:pair",
    "preferences:labelled",
    "chats:xlam",
    "chats:chat",
    "chats:question_and_answer",
    "chats:plain_text",
    "chats:question_alone",
)
FORMATS: list[Callable[[Row], Row | None]] = [resolve_name(f"cockpit.data.formats.{c}") for c in _CONVERTERS]
KNOWN_COLUMNS = {
    *chats.CHATS,
    *chats.QUESTIONS,
    *chats.ANSWERS,
    *(
        "answers",
        "chosen",
        "rejected",
        "label",
        "text",
        "system",
        "tools",
        "history",
        "image",
        "images",
        "context",
    ),
}


def named(raw: Any, columns: dict[str, str]) -> Row:
    """With known columns in lower case, and the job's own mapping applied."""
    if isinstance(raw, BadRow):
        raise raw
    if not isinstance(raw, dict):
        raise BadRow('a row must be an object, such as {"prompt": "Hello"}.')
    by_lower_case = {key.strip().lower(): key for key in reversed(raw)}
    mapped = {}
    for ours, theirs in columns.items():
        if theirs not in raw and theirs.strip().lower() not in by_lower_case:
            raise BadRow(f"there is no column {theirs} among {', '.join(raw)}.")
        mapped[ours] = raw[theirs if theirs in raw else by_lower_case[theirs.strip().lower()]]
    known = {name: raw[key] for name, key in by_lower_case.items() if name in KNOWN_COLUMNS}
    return known | raw | mapped


def recognise(row: Row, folder: Path | None, mapped: dict[str, str]) -> Row:
    if is_too_deep(row):
        raise BadRow(f"it is nested more than {MAX_DEPTH} levels deep.")
    # A column that the job has given another meaning loses its own, as do its rivals.
    displaced = {name.lower() for name in mapped.values()}
    for family in (chats.QUESTIONS + chats.CHATS, chats.ANSWERS):
        displaced |= set(family) if mapped.keys() & set(family) else set()
    row = {key: value for key, value in row.items() if key in mapped or key not in displaced}
    try:
        found = next(filter(None, (convert(row) for convert in FORMATS)), None)
        if found is None and (nulls := [name for name in KNOWN_COLUMNS if row.get(name, "") is None]):
            raise BadRow(f"its {min(nulls)} is null.")
        if found is None:
            raise BadRow(
                f"no known format has the columns {', '.join(row) or '(none)'}. "
                'Name them, as in columns = {prompt = "Ticket", completion = "Reply"}.'
            )
        if "text" in found:
            return _checked(found)
        start = "messages" if "messages" in found else "prompt"
        if not all(found[key] for key in MESSAGE_KEYS if key in found):
            raise BadRow("a list of messages is empty.")
        found[start] = conversation(found[start], as_text(row.get("system")))
        if offered := tools(row.get("tools") or row.get("functions")):
            found["tools"] = offered
        return _checked(place_images(found, row.get("images") or row.get("image"), folder))
    except (KeyError, TypeError, AttributeError, ValueError, IndexError, RecursionError) as error:
        raise BadRow(f"it is not laid out as its format asks ({type(error).__name__}: {error}).") from error


def _checked(row: Row) -> Row:
    if "text" in row and not row["text"].strip():
        raise BadRow("the text is empty.")
    for message in (message for key in MESSAGE_KEYS for message in row.get(key, [])):
        is_empty = isinstance(message["content"], str) and not text_of(message).strip()
        if is_empty and message["role"] in ("user", "assistant") and not message.get("tool_calls"):
            raise BadRow("the prompt is empty." if message["role"] == "user" else "an answer is empty.")
    return row
