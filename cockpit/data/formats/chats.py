"""Conversations, and questions with answers."""

from typing import Any

from cockpit.data.formats.messages import are_messages, is_plain, messages, said, turns
from cockpit.data.formats.tools import calls
from cockpit.data.formats.values import as_text, listed
from cockpit.data.rows import Message, Row
from cockpit.data.transcripts import prompt_turns, without_end_tokens

CHATS = ("messages", "conversations", "conversation", "dialogue", "dialog", "chat")
QUESTIONS = ("prompt", "question", "instruction", "query", "problem", "input")
ANSWERS = ("completion", "answer", "output", "response", "solution")
EXPECTED = ("expected_answer", "expected_output")
ANSWERS_TO_TEXT = (*EXPECTED, "reply", "summary", "target", "label_text", "label")
"""The columns that are answers only where none of the usual ones is there."""
INSTRUCTIONS = ("system", "system_prompt", "instructions")
REASONING = ("reasoning_content", "reasoning", "thinking")

_ENDS_A_FINISHED_TEXT = 20


def first_of(row: Row, names: tuple[str, ...]) -> str | None:
    return next((name for name in names if row.get(name) is not None), None)


def is_plain_chat(raw: Any) -> bool:
    """Return whether reading would give back the same row. Large files are mostly of these."""
    if not (type(raw) is dict and len(raw) == 1 and type(given := raw.get("messages")) is list and given):
        return False
    last = None
    for message in given:
        if not is_plain(message) or message["role"] == last or not message["content"].strip():
            return False
        last = message["role"]
    return True


def question_in(row: Row) -> list[Message] | None:
    """Return what precedes the answer: a conversation, or a question with Alpaca's input and history."""
    if name := _chat_column(row):
        return messages(row[name])
    name = next((name for name in QUESTIONS if row.get(name)), None) or first_of(row, QUESTIONS)
    if name is None:
        return None
    asked = _transcript(row, name) or turns(row[name], "user", name)
    if isinstance(row[name], str) and len(asked) == 1:
        for extra in ("input", "context"):
            given = row.get(extra)
            if extra != name and not are_messages(given) and (text := as_text(given, extra)):
                asked[0]["content"] += f"\n{text}"
    return _history(row) + asked


def answer_in(row: Row, name: str) -> list[Message]:
    answer = turns(row[name], "assistant", name)
    if isinstance(row[name], str) and len(answer) == 1 and (asked := _transcript(row, "prompt")):
        # The space after "Assistant:" and the end token belong to the template that was taken off.
        text = without_end_tokens(answer[0]["content"])
        answer[0]["content"] = text if asked[-1]["role"] == "assistant" else text.removeprefix(" ")
    return answer


def xlam(row: Row) -> Row | None:
    if not {"query", "answers", "tools"} <= row.keys():
        return None
    calling = said("assistant", "") | {"tool_calls": calls(row["answers"])}
    return {"messages": [said("user", row["query"]), calling]}


def chat(row: Row) -> Row | None:
    if (name := _chat_column(row)) is None:
        return None
    found = messages(row[name])
    awaits_answer = found and found[-1]["role"] != "assistant" and first_of(row, ANSWERS + ANSWERS_TO_TEXT)
    return None if awaits_answer else {"messages": found}


def question_and_answer(row: Row) -> Row | None:
    asked, name = question_in(row), first_of(row, ANSWERS + ANSWERS_TO_TEXT)
    if asked is None and name and _is_question(row, name):
        asked = turns(row["text"], "user", "text")
    if asked is None or name is None:
        return None
    answer = answer_in(row, name)
    if thought := first_of(row, REASONING):
        reasoning = {"reasoning_content": row[thought]} if isinstance(row[thought], str) else {}
        answer[0] = answer[0] | (reasoning if row[thought] and "reasoning_content" not in answer[0] else {})
    # A prompt may hold earlier answers, or the start of this one. As in TRL, those are not trained on.
    is_given = "history" not in row and not _chat_column(row)
    if is_given and any(message["role"] == "assistant" for message in asked):
        return {"prompt": asked, "completion": answer}
    return {"messages": asked + answer}


def plain_text(row: Row) -> Row | None:
    if "text" not in row:
        return None
    text = row["text"]
    return {"messages": messages(text)} if are_messages(text) else {"text": as_text(text, "text")}


def question_alone(row: Row) -> Row | None:
    asked = question_in(row)
    return None if asked is None else {"prompt": asked}


def _chat_column(row: Row) -> str | None:
    """Return the column of messages. `dialogue` and the like count only if they are not plain text."""
    return first_of(row, CHATS[:3]) or next((name for name in CHATS if are_messages(row.get(name))), None)


def _is_question(row: Row, answer: str) -> bool:
    """Return whether `text` is only the question. In some data sets it already has the answer too."""
    text, said = row.get("text"), row[answer]
    is_long = isinstance(said, str) and len(said) >= _ENDS_A_FINISHED_TEXT
    if not isinstance(text, str):
        return False
    return not (is_long and without_end_tokens(text).rstrip().endswith(said.strip()))


def _transcript(row: Row, name: str) -> list[Message] | None:
    return prompt_turns(row[name]) if isinstance(row.get(name), str) else None


def _history(row: Row) -> list[Message]:
    history = listed(row.get("history"), "history")
    if are_messages(history):
        return messages(history)
    return [
        said(role, text) for pair in history for role, text in zip(("user", "assistant"), pair, strict=True)
    ]
