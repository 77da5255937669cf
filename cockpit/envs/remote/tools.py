"""OpenEnv's tool environments, whose actions are calls."""

from typing import Any

from cockpit.envs.interface import Action, Step
from cockpit.envs.replies import TOKEN_REWARD, error_text
from cockpit.envs.schemas import Schema, inlined


def tools_schema(tools: list[dict[str, Any]]) -> Schema:
    calls = [
        {
            "description": tool.get("description", ""),
            "properties": {
                "tool_name": {"const": tool["name"]},
                "arguments": inlined(tool.get("input_schema", {}), tool.get("input_schema", {})),
            },
            "required": ["tool_name", "arguments"],
        }
        for tool in tools
    ]
    return {"anyOf": calls}


def as_tool_call(action: Action) -> dict[str, Any]:
    """Models trained on tool calls write `name`, which means the same."""
    given = action if isinstance(action, dict) else {}
    name = given.get("tool_name", given.get("name"))
    return {"type": "call_tool", "tool_name": name, "arguments": given.get("arguments", {})}


def read_tool_result(step: Step) -> Step:
    """A result repeats itself in several forms; the model is shown one."""
    result = step.observation.get("result") if isinstance(step.observation, dict) else None
    if isinstance(result, dict) and result.get("data") is not None:
        step.observation["result"] = result["data"]
    elif isinstance(result, dict) and isinstance(result.get("content"), list):
        step.observation["result"] = "\n".join(str(part.get("text", "")) for part in result["content"])
    if isinstance(result, dict) and result.get("is_error") and (step.reward or 0) <= TOKEN_REWARD:
        step.refusal = step.refusal or error_text(step.observation["result"])
    if step.refusal:
        step.observation = None  # so that the task stays in view
    return step
