"""Agent trajectories: the Agent Data Protocol's `std` form, and ATIF."""

import re
from typing import Any

from cockpit.data.formats.messages import content_of, said
from cockpit.data.formats.tools import call, tools
from cockpit.data.formats.values import as_json_text, as_text, listed
from cockpit.data.rows import BadRow, Message, Row, joined

_OUTPUT = re.compile(
    r"\s*(execution (result|output)|observation|output|stdout|traceback|exit code)\b", re.IGNORECASE
)


def agent_data_protocol(row: Row) -> Row | None:
    content = row.get("content")
    start = content[:1] if isinstance(content, list) else content
    if not isinstance(start, list | str) or '"class_"' not in as_json_text(start):
        return None
    messages: list[Message] = []
    items = listed(content, "content")
    labels_results = any(item.get("source") == "environment" for item in items)
    for before, item in zip([dict[str, Any](), *items], items, strict=False):
        follows_a_call = bool(messages and messages[-1].get("tool_calls"))
        message = _item(item, follows_a_call and not _is_the_person(item, before, labels_results))
        if messages and message["role"] == messages[-1]["role"] and not follows_a_call:
            messages[-1] = joined(messages[-1], message)
        else:
            messages.append(message)
    return {"messages": messages}


def _is_the_person(item: dict[str, Any], action: dict[str, Any], labels_results: bool) -> bool:
    """Return whether the user spoke. Some data sets label results so, but code is often shown and not run."""
    if item.get("source") != "user":
        return False
    return labels_results or (
        action["class_"] == "code_action" and not _OUTPUT.match(as_text(item["content"]))
    )


def _item(item: dict[str, Any], answers_a_call: bool) -> Message:
    thought, observer = as_text(item.get("description")), "tool" if answers_a_call else "user"
    match item["class_"]:
        case "text_observation":
            return said("assistant" if item.get("source") == "agent" else observer, item.get("content"))
        case "web_observation":
            address = f"URL: {item['url']}" if item.get("url") else ""
            return said(observer, _joined(address, item.get("axtree") or item.get("html") or ""))
        case "image_observation":
            return {"role": observer, "content": [{"type": "image", "image": item["content"]}]}
        case "message_action":
            return said("assistant", _joined(thought, as_text(item.get("content"))))
        case "code_action":
            made = call("run_code", {"language": item.get("language"), "code": item["content"]})
        case "api_action":
            made = call(item["function"], item.get("kwargs"))
        case other:
            raise BadRow(f"an item has the unknown class {other}.")
    return said("assistant", thought) | {"tool_calls": [made]}


def _joined(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))


def atif(row: Row) -> Row | None:
    if "schema_version" not in row or "steps" not in row:
        return None
    messages: list[Message] = []
    for step in listed(row["steps"], "steps"):
        roles = {"agent": "assistant", "user": "user", "system": "user" if messages else "system"}
        role = roles[step["source"]]
        made = [
            call(c["function_name"], c.get("arguments"), c.get("tool_call_id"))
            for c in step.get("tool_calls") or []
        ]
        message: Message = {"role": role, "content": content_of(step.get("message"))}
        if made:
            message["tool_calls"] = made
        if step.get("reasoning_content"):
            message["reasoning_content"] = step["reasoning_content"]
        if message["content"] or made:
            messages.append(message)
        # Most templates match results to calls by their order alone.
        ids = [c.get("id") for c in made]
        results = (step.get("observation") or {}).get("results") or []
        for result in sorted(
            results, key=lambda r: [*ids, r.get("source_call_id")].index(r.get("source_call_id"))
        ):
            link = {"tool_call_id": result["source_call_id"]} if result.get("source_call_id") else {}
            content = content_of(result.get("content"), "tool")
            messages.append({"role": "tool" if made or link else "user", "content": content} | link)
    offered = tools((row.get("agent") or {}).get("tool_definitions"))
    return {"messages": messages} | ({"tools": offered} if offered else {})
