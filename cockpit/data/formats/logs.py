"""Logged API calls: a request, with the response beside it or around it."""

from typing import Any

from cockpit.data.formats.chats import QUESTIONS
from cockpit.data.formats.messages import are_messages, messages
from cockpit.data.formats.values import listed
from cockpit.data.rows import BadRow, LeftOut, Message, Row

_HOLDS_A_REQUEST = ("request", "body", "responses_create_params")
_REQUESTS = ("messages", "contents", "input")
_RENAMED = {"contents": "messages", "systemInstruction": "system", "system_instruction": "system"}
ENDINGS = ("finish_reason", "finishReason", "stop_reason", "stopReason", "done_reason")
_CUT = "the logged reply hit its limit"
_FILTERED = "a filter stopped the logged reply"
_FAILED = "the logged call failed"
_ENDINGS_BY_REASON = {
    _CUT: "length max_tokens max_output_tokens model_length model_context_window_exceeded",
    _FILTERED: (
        "content_filter content_filtered guardrail_intervened refusal "
        "safety recitation blocklist prohibited_content spii"
    ),
    _FAILED: "error failed abort cancelled incomplete malformed_function_call insufficient_system_resource",
}
_UNFINISHED = {ending: reason for reason, endings in _ENDINGS_BY_REASON.items() for ending in endings.split()}


def unlogged(row: Row) -> Row:
    """Return a logged call as an ordinary row with `messages`. Any other row is left as it is."""
    is_logged = False
    for key in _HOLDS_A_REQUEST:
        if isinstance(request := row.get(key), dict) and request.keys() & set(_REQUESTS):
            # The request is what the model was asked. A question beside it is only a part of that.
            row = {name: value for name, value in row.items() if name not in (key, *QUESTIONS)} | request
            is_logged = True
    _require_finished(row, is_logged)
    if isinstance(row.get("contents"), list):
        settings = row["config"] if isinstance(row.get("config"), dict) else {}
        row = {_RENAMED.get(name, name): value for name, value in (settings | row).items()}
    response = row.get("response")
    response = response.get("body", response) if isinstance(response, dict) else row
    asked = row.get("messages") or row.get("input") or row.get("prompt")
    if not asked or (answer := _answer(response, is_nested=response is not row)) is None:
        return row
    before = messages([{"role": "user", "content": asked}] if not are_messages(asked) else asked)
    rest = {key: value for key, value in row.items() if key not in ("input", "output", "response", "prompt")}
    return rest | {"messages": before + answer}


def _require_finished(row: Row, is_logged: bool) -> None:
    """Raise LeftOut for a cut or failed reply. An end token after it would teach the model to stop there."""
    given = row.get("response")
    envelope = given if isinstance(given, dict) else {}
    # In a row that is no log, `status` and `error` may be about anything.
    is_logged = is_logged or bool(envelope) or row.get("object") == "response"
    is_logged |= "response" in row and ("status_code" in row or row.keys() >= {"status", "error"})
    body = envelope["body"] if isinstance(envelope.get("body"), dict) else envelope or row
    options = body.get("choices") or body.get("candidates")
    first = options[0] if isinstance(options, list) and options and isinstance(options[0], dict) else {}
    details = body.get("incomplete_details")
    endings = [details.get("reason")] if isinstance(details, dict) else []
    keys = (*ENDINGS, "status") if is_logged else ENDINGS
    endings += [part[key] for part in (first, body) for key in keys if key in part]
    turns = row["messages"] if isinstance(row.get("messages"), list) else []
    endings += [last[key] for last in turns[-1:] if isinstance(last, dict) for key in ENDINGS if key in last]
    for ending in endings:
        if reason := _UNFINISHED.get(str(ending).lower()):
            raise LeftOut(reason)
    if not is_logged:
        return
    if isinstance(feedback := body.get("promptFeedback"), dict) and feedback.get("blockReason"):
        raise LeftOut(_FILTERED)
    status = str((envelope or row).get("status_code"))
    if row.get("error") or body.get("error") or status.startswith(("4", "5")):
        raise LeftOut(_FAILED)


def _answer(response: dict[str, Any], is_nested: bool) -> list[Message] | None:
    for key, inner in (("choices", "message"), ("candidates", "content")):
        options = response.get(key)
        if isinstance(options, list) and options and isinstance(options[0], dict) and inner in options[0]:
            if len(options) > 1:
                raise BadRow(f"its response has {len(options)} {key}. Keep the one to learn.")
            return messages([{"role": "assistant"} | options[0][inner]])
    output = response.get("output")
    if isinstance(output, dict) and isinstance(output.get("message"), dict):  # Bedrock nests it so.
        return messages(output["message"])
    if isinstance(output, list) and output and all(isinstance(item, dict) for item in output):
        return messages(output) if are_messages(output) and "type" in output[0] else None
    is_anthropic = response.get("role") == "assistant" or (is_nested and "content" in response)
    if is_anthropic and isinstance(response.get("content"), list):
        return messages([{"role": "assistant", "content": listed(response["content"], "content")}])
    return None
