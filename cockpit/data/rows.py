"""The one form that all data takes, which is TRL's conversational one.

A row has `messages`; or `prompt` with `chosen` and `rejected`, or with `completion` and maybe `label`, or
alone; or `text`. It may have `tools`, `images` and `chat_template_kwargs`. Content is text, or typed parts
if it has images. A message may have `reasoning_content`, `tool_calls`, and a `weight` of 0.
"""

from typing import Any, Literal, NotRequired, TypedDict

from cockpit.data.transcripts import prompt_turns
from cockpit.errors import InputError
from cockpit.text import one_line

Row = dict[str, Any]
Message = dict[str, Any]

MESSAGE_KEYS = ("messages", "prompt", "chosen", "rejected", "completion")
NO_HEADER = "If a table's first row is data, set header = false. Its columns are then 0, 1 and so on."
STOPS = "stop strings"
"""The key of the texts at which a reply is to end, where an agent has asked for that."""
WRITTEN = "as written"
"""The key of the source's own row, where an agent or a class of tools is to get it."""


class CalledFunction(TypedDict):
    name: str
    arguments: dict[str, Any]


class ToolCall(TypedDict):
    """A call in OpenAI's shape, except that its arguments are an object and not JSON text."""

    id: NotRequired[str]
    type: Literal["function"]
    function: CalledFunction


class BadRow(Exception):
    """A row cannot be read. Whoever knows the row's place adds it to the message."""


class MissingColumns(BadRow):
    """A row that `columns` could make readable."""


class UnreadableRow(InputError):
    """A bad row stops the job."""

    def __init__(self, place: str, reason: BadRow, advice: str = "", key: str = "") -> None:
        super().__init__(f"{place}: {reason}", advice, key=key)
        self.reason = reason


class LeftOut(BadRow):
    """A row that can be read, but whose reply is no answer to learn. It is counted, and stops no job."""


class Unfit(Exception):
    """Why the model cannot be trained on a row that is itself sound."""


class Refused(Unfit):
    """A server did not take a request, which says nothing of its model's skill."""


def text_of(message: Message) -> str:
    content = message["content"]
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


def subject_of(messages: list[Message]) -> str:
    """Return the last thing that the user said, on one line for a list."""
    return one_line(next((text_of(m) for m in reversed(messages) if m["role"] == "user"), ""), 200)


def joined(first: Message, second: Message, gap: str = "\n\n") -> Message:
    """Return one message that says what both do, in the role of the second."""
    contents = [content for content in (first["content"], second["content"]) if content]
    if all(isinstance(content, str) for content in contents):
        content: Any = gap.join(contents)
    else:
        parts = [[{"type": "text", "text": c}] if isinstance(c, str) else c for c in contents]
        content = parts[0] + [part for rest in parts[1:] for part in [{"type": "text", "text": gap}, *rest]]
    both = {
        "tool_calls": first.get("tool_calls", []) + second.get("tool_calls", []),
        "reasoning_content": gap.join(filter(None, (m.get("reasoning_content") for m in (first, second)))),
    }
    return first | second | {"content": content} | {key: value for key, value in both.items() if value}


def image_count(messages: list[Message]) -> int:
    parts = (part for m in messages if isinstance(m["content"], list) for part in m["content"])
    return sum(part["type"] == "image" for part in parts)


def conversation(prompt: str | list[Message], system: str | None) -> list[Message]:
    """Return the prompt as messages. A row's own system prompt wins over the job's."""
    if isinstance(prompt, str):
        prompt = prompt_turns(prompt) or [{"role": "user", "content": prompt}]
    if system and prompt[0]["role"] != "system":
        return [{"role": "system", "content": system}, *prompt]
    return prompt


def uses_tools(row: Row) -> bool:
    for key in row.keys() & MESSAGE_KEYS:
        if not isinstance(row[key], list):
            continue
        for message in row[key]:
            if isinstance(message, dict) and (message.get("tool_calls") or message.get("role") == "tool"):
                return True
    return bool(row.get("tools"))
