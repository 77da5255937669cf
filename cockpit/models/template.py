"""A model's chat template: what it can hold, and messages recast so that it drops as little as possible."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from itertools import count, groupby
from typing import Any

from jinja2 import TemplateError

from cockpit.data.reasoning import SYNTAXES, THINK, Syntax, split_reasoning
from cockpit.data.rows import Message, joined
from cockpit.data.schemas import Schema
from cockpit.errors import CockpitError
from cockpit.models import templates

Tools = list[Schema] | None
Options = dict[str, Any] | None

BREAK = "\ufdd0"
"""A Unicode noncharacter. It keeps text from being read as a token, and is itself never tokenized."""

QUESTION: Message = {"role": "user", "content": "?"}
ANSWER: Message = {"role": "assistant", "content": "MARKANSWER"}
_RULE: Message = {"role": "system", "content": "MARKRULE"}
_REASONING_FIELDS = ("reasoning_content", "thinking", "reasoning")
_TOOL = {"name": "MARKTOOL", "description": "", "parameters": {"type": "object", "properties": {}}}
TOOLS = [{"type": "function", "function": _TOOL}]
RESULT: Message = {"role": "tool", "content": "MARKRESULT", "tool_call_id": "callid000"}


def calling(*names: str) -> Message:
    calls = [
        {"id": f"callid{n:03}", "type": "function", "function": {"name": name, "arguments": {}}}
        for n, name in enumerate(names)
    ]
    return {"role": "assistant", "content": "", "tool_calls": calls}


class TemplateRefused(CockpitError):
    """The template cannot render a conversation."""


class Template:
    def __init__(self, tokenizer: Any, options: dict[str, Any]) -> None:
        self._tokenizer = tokenizer
        self._options = options
        self._knows_tools = False
        self._reserved = re.compile("(?!)")

    def reserve(self, tokens: Sequence[str]) -> None:
        """Keep text that spells one of these tokens as text, so that it cannot end a turn or start one."""
        longest_first = sorted((token for token in tokens if len(token) > 1), key=len, reverse=True)
        self._reserved = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")

    def without_reserved(self, text: str) -> str:
        return self._reserved.sub("", text)

    def teach_tools(self) -> None:
        """Make the template show tools, calls and results, if it drops any of them."""
        exchange = [QUESTION, calling("MARKCALL"), RESULT]
        marks = ("MARKTOOL", "MARKCALL", "MARKRESULT")
        if not (self._knows_tools or self._shows(exchange, *marks, tools=TOOLS)):
            self._tokenizer.chat_template = templates.TOOLS_AS_TEXT + self._tokenizer.chat_template
        self._knows_tools = True

    def apply(
        self,
        messages: Sequence[Message],
        add_generation_prompt: bool,
        tools: Tools = None,
        options: Options = None,
    ) -> str:
        """Return the template's own rendering of messages that have been through `recast`."""
        if self._needs_parts:
            messages = [message | {"content": _as_parts(message["content"])} for message in messages]
        if any(message.get("tool_calls") for message in messages) and self._needs_short_ids:
            messages = _with_short_ids(messages)
        if tools and self._needs_descriptions:
            tools = _described(tools)
        try:
            return self._apply(messages, add_generation_prompt, self._escaped(tools), options)
        except (TemplateError, TypeError) as error:
            raise TemplateRefused(f"The model's chat template refuses a conversation: {error}.") from error

    def recast(self, messages: Sequence[Message], tools: Tools = None) -> list[Message]:
        if tools or any(message.get("tool_calls") or message["role"] == "tool" for message in messages):
            self.teach_tools()
        recast = [self._shielded(self._escaped(self._with_reasoning(m))) for m in _results_in_order(messages)]
        has_parallel_calls = any(len(message.get("tool_calls", ())) > 1 for message in recast)
        if has_parallel_calls and not self._holds_parallel_calls:
            recast = _one_call_a_turn(recast)
        return self._in_accepted_order(recast)

    @cached_property
    def syntax(self) -> Syntax:
        """Return how this model marks reasoning. One that has no way of its own is taught <think>."""
        return next((syntax for syntax in SYNTAXES if syntax.opener in self._tokenizer.chat_template), THINK)

    @cached_property
    def knows_reasoning(self) -> bool:
        """Return whether the template has a field for reasoning, or takes it out of earlier answers."""
        thought = {"role": "assistant", "content": self.syntax.write("MARKTHOUGHT") + "!"}
        return bool(self._reasoning_field) or not self._shows([QUESTION, thought, QUESTION], "MARKTHOUGHT")

    def thinking(self, message: Message, reasoning: str) -> Message:
        """Return the message with `reasoning` in the template's own field too, or with no reasoning."""
        bare = {key: value for key, value in message.items() if key not in _REASONING_FIELDS}
        if not reasoning:
            return bare
        return bare | dict.fromkeys(filter(None, ["reasoning_content", self._reasoning_field]), reasoning)

    def _with_reasoning(self, message: Message) -> Message:
        content = message["content"]
        if message["role"] != "assistant" or not isinstance(content, str):
            return message
        reasoning = next((message[name] for name in _REASONING_FIELDS if message.get(name)), "")
        inner, answer = split_reasoning(content)
        if inner is not None and answer is not None and (self.knows_reasoning or reasoning):
            reasoning, content = "\n\n".join(dict.fromkeys(filter(None, [reasoning, inner]))), answer
        if reasoning and not self.knows_reasoning:
            reasoning, content = "", self.syntax.write(reasoning) + content
        if reasoning and content and message.get("tool_calls") and not self._holds_all_beside_a_call:
            reasoning, content = f"{reasoning}\n\n{content}", ""
        return self.thinking(message | {"content": content}, reasoning)

    def _shielded(self, message: Message) -> Message:
        """Shield an answer from templates that trim its indent, or cut it at a spelled end of reasoning."""
        content, closer = message["content"], self.syntax.closer
        if message["role"] != "assistant" or not isinstance(content, str):
            return message
        if closer in content and self.knows_reasoning and split_reasoning(content)[0] is None:
            content = content.replace(closer, closer[0] + BREAK + closer[1:])
        return message | {"content": BREAK + content if content.startswith(("  ", "\t")) else content}

    def _in_accepted_order(self, messages: list[Message]) -> list[Message]:
        """Join system messages, or make them the user's, wherever the template has no place for them."""
        ordered: list[Message] = []
        was_system = False
        for message in messages:
            last = ordered[-1] if ordered else {"role": None}
            is_system = message["role"] == "system"
            is_leading = not ordered or (was_system and len(ordered) == 1)
            if is_system and not (self._holds_system if is_leading else self._holds_later_system):
                message = message | {"role": "user"}
            if message["role"] == "assistant" and last["role"] in (None, "system"):
                opening = [] if ordered else [{"role": "system", "content": ""}]
                ordered += opening if self._may_speak_first else [{"role": "user", "content": ""}]
            has_same_role = last["role"] == message["role"] != "tool"
            is_same = has_same_role and last.get("weight") == message.get("weight")
            if is_same and (is_system or was_system or self._needs_alternation):
                ordered[-1] = joined(last, message)
            else:
                ordered.append(message)
            was_system = is_system
        return ordered

    def _escaped(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._reserved.sub(lambda token: token[0][0] + BREAK + token[0][1:], value)
        if isinstance(value, dict):
            return {key: self._escaped(inner) for key, inner in value.items()}
        return list(map(self._escaped, value)) if isinstance(value, list) else value

    @cached_property
    def _needs_parts(self) -> bool:
        try:
            return "MARKTEXT" not in self._apply([{"role": "user", "content": "MARKTEXT"}], False, None, None)
        except (TemplateError, TypeError):
            return True

    @cached_property
    def _needs_descriptions(self) -> bool:
        bare = [{"type": "function", "function": {"name": "MARKTOOL"}}]
        try:
            self._apply([QUESTION], False, bare, None)
        except (TemplateError, TypeError):
            return True
        return False

    @cached_property
    def _needs_short_ids(self) -> bool:
        def takes(call_id: str) -> bool:
            call = calling("MARKCALL")
            call["tool_calls"][0]["id"] = call_id
            with suppress(TemplateError, TypeError):
                return bool(self._apply([QUESTION, call], False, None, None))
            return False

        return takes("callid000") and not takes("call_0")

    @cached_property
    def _holds_system(self) -> bool:
        return self._shows([_RULE, QUESTION], "MARKRULE")

    @cached_property
    def _holds_later_system(self) -> bool:
        later = {"role": "system", "content": "MARKLATER"}
        return self._shows([_RULE, QUESTION, ANSWER, later, QUESTION], "MARKRULE", "MARKANSWER", "MARKLATER")

    @cached_property
    def _may_speak_first(self) -> bool:
        return self._shows([_RULE, ANSWER], "MARKRULE", "MARKANSWER")

    @cached_property
    def _needs_alternation(self) -> bool:
        return not self._shows([QUESTION, QUESTION, ANSWER, ANSWER], "MARKANSWER", "MARKANSWER")

    @cached_property
    def _holds_parallel_calls(self) -> bool:
        return self._shows([QUESTION, calling("MARKFIRST", "MARKSECOND")], "MARKFIRST", "MARKSECOND")

    @cached_property
    def _holds_all_beside_a_call(self) -> bool:
        return self._shows([QUESTION, self.thinking(calling("MARKCALL") | {"content": "!"}, "!")], "MARKCALL")

    @cached_property
    def _reasoning_field(self) -> str | None:
        for name in _REASONING_FIELDS:
            for turn in (ANSWER, calling("MARKCALL")):
                if self._shows([QUESTION, turn | {name: "MARKTHOUGHT"}], "MARKTHOUGHT"):
                    return name
        return None

    def _shows(self, messages: list[Message], *marks: str, tools: Tools = None) -> bool:
        """Return whether the marks are rendered, in this order."""
        try:
            return bool(re.search(".*".join(marks), self.apply(messages, False, tools), re.DOTALL))
        except TemplateRefused:
            return False

    def _apply(
        self, messages: Sequence[Message], add_generation_prompt: bool, tools: Tools, options: Options
    ) -> str:
        return self._tokenizer.apply_chat_template(
            list(messages),
            tools=tools,
            tokenize=False,
            add_generation_prompt=add_generation_prompt,
            **self._options | (options or {}),
        )


def _as_parts(content: Any) -> Any:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _described(tools: list[Schema]) -> list[Schema]:
    return [
        tool | {"function": tool["function"] | {"description": tool["function"].get("description", "")}}
        for tool in tools
    ]


def _results_in_order(messages: Sequence[Message]) -> list[Message]:
    """Put tool results in the order of their calls, since most templates write no ids."""
    ordered: list[Message] = []
    for is_result, some in groupby(messages, key=lambda message: message["role"] == "tool"):
        calls = ordered[-1].get("tool_calls", []) if is_result and ordered else []
        places = {call["id"]: place for place, call in enumerate(calls) if call.get("id")}
        ordered += sorted(some, key=lambda message: places.get(message.get("tool_call_id"), len(places)))
    return ordered


def _with_short_ids(messages: Sequence[Message]) -> list[Message]:
    """Number the calls with the nine letters and digits that Mistral insists on. Results come in order."""
    numbered, unanswered, numbers = list[Message](), list[str](), count()
    for message in messages:
        if calls := message.get("tool_calls"):
            unanswered = [f"call{next(numbers):05}" for _ in calls]
            pairs = zip(calls, unanswered, strict=True)
            message = message | {"tool_calls": [call | {"id": own} for call, own in pairs]}
        elif message["role"] == "tool" and unanswered:
            message = message | {"tool_call_id": unanswered.pop(0)}
        numbered.append(message)
    return numbered


def _one_call_a_turn(messages: list[Message]) -> list[Message]:
    """Give each of several parallel calls a turn of its own, followed by its result."""
    rest, turns = list(messages), list[Message]()
    while rest:
        message = rest.pop(0)
        calls = message.get("tool_calls", [])
        if len(calls) < 2:
            turns.append(message)
            continue
        results = []
        while rest and rest[0]["role"] == "tool":
            results.append(rest.pop(0))
        ids = [call.get("id") for call in calls]
        later = {"role": "assistant", "content": ""} | {k: message[k] for k in ("weight",) if k in message}
        for index, call in enumerate(calls):
            turns.append((later if index else message) | {"tool_calls": [call]})
            own = [r for r in results if ids[index] and r.get("tool_call_id") == ids[index]]
            unlinked = [r for r in results if not r.get("tool_call_id") or r["tool_call_id"] not in ids]
            if candidates := own or unlinked:
                turns.append(results.pop(results.index(candidates[0])))
        turns += results
    return turns
