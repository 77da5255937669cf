"""A call that is rendered through a model's template and parsed again is the same call."""

import random
import re
from importlib.resources import files

import pytest
from support.templates import CHATML, chat_format

from cockpit.data.formats.tools import call
from cockpit.errors import InputError
from cockpit.models.call_check import lost_in_calls, read_back

WITH_TOOLS = sorted(
    file.name.removesuffix(".jinja")
    for file in files("trl").joinpath("chat_templates").iterdir()
    if file.name.endswith(".jinja") and "tool_calls" in file.read_text() and "inkling" not in file.name
)
NAMES = ["find", "wiki-search", "files.read", "GetX2", "_do_it"]
KEYS = ["q", "user-id", "from", "max_n"]
STRINGS = [
    *("48213", "007", "1e3", "true", "None", "null", '{"a": 1}', "[1, 2]", ""),
    *("    return total\n", " padded ", "two\n\nlines", "tab\t", "I'm late", 'say "no"', "back\\slash\\n"),
    *("é 答 😀", "a, b=2)", "<b>&amp;</b>", "see </tool_call> here", "x </parameter> y", "</arg_value>!"),
]
OTHERS = {
    "integer": [0, -12],
    "number": [1.5],
    "boolean": [True, False],
    "null": [None],
    "array": [[], ["it's", '"7"', None, 2]],
    "object": [{}, {"a": {"b": [True, "1"]}, "c": None}],
}
FOUND = {"name": "find", "arguments": {"code": "007", "count": 2}}


def random_calls(chance):
    calls, tools = [], []
    for name in chance.sample(NAMES, chance.choice([1, 1, 2])):
        types = {
            key: chance.choice([*OTHERS, *["string"] * 8])
            for key in chance.sample(KEYS, chance.randint(0, 3))
        }
        arguments = {key: chance.choice(OTHERS.get(kind, STRINGS)) for key, kind in types.items()}
        properties = {key: {"type": kind} for key, kind in types.items()}
        calls.append(call(name, arguments))
        tools.append(
            {"type": "function", "function": {"name": name, "parameters": {"properties": properties}}}
        )
    return calls, tools


def functions(calls):
    return [one["function"] for one in calls]


@pytest.mark.parametrize("family", [*WITH_TOOLS, "chatml", "gemma3", "none"])
def test_random_calls_make_the_round_trip(family, tmp_path):
    chat, chance = chat_format(family, tmp_path), random.Random(family)
    for _ in range(40):
        calls, tools = random_calls(chance)
        assert repr(functions(read_back(chat, calls, tools))) in {
            repr(functions(calls)),
            repr([one | {"arguments": dict(sorted(one["arguments"].items()))} for one in functions(calls)]),
        }
    assert chat.calls.split("No need, find(code) is slow.", tools) == ("No need, find(code) is slow.", [])


@pytest.mark.parametrize(
    ("family", "written", "text"),
    [
        (
            "gptoss",
            "<|start|>assistant<|channel|>commentary to=functions.find <|constrain|>json<|message|>ARGS",
            "",
        ),
        (
            "gptoss",
            "<|channel|>commentary<|message|>I will look.<|end|>"
            "<|start|>assistant<|channel|>commentary to=functions.find<|message|>ARGS",
            "I will look.",
        ),
        ("llama3_1", '<|python_tag|>{"name": "find", "parameters": ARGS}', ""),
        (
            "qwen2_5",
            'Let me look.\n<tool_call>{"name": "find", "arguments": ARGS}</tool_call>',
            "Let me look.",
        ),
    ],
)
def test_forms_that_models_write_and_their_templates_do_not(family, written, text, tmp_path):
    reply = written.replace("ARGS", '{"code": "007", "count": 2}')
    beside, calls = chat_format(family, tmp_path).calls.split(reply, None)
    assert (beside, functions(calls)) == (text, [FOUND])


def test_a_glm_call_needs_neither_arguments_nor_a_line_break(tmp_path):
    _, calls = chat_format("glm4moe", tmp_path).calls.split("<tool_call>get_time</tool_call>", None)
    assert functions(calls) == [{"name": "get_time", "arguments": {}}]


def test_a_malformed_call_and_another_familys_form_are_text(tmp_path):
    reader = chat_format("qwen2_5", tmp_path).calls
    for text in ('{"name": "f", "parameters": {}}', '<tool_call>{"name": "f", "arguments": {}</tool_call>'):
        assert reader.split(text, None) == (text, [])


def with_calls_written_as(form, folder):
    calls = "{% for c in m.tool_calls or [] %}" + form + "{% endfor %}"
    template = "{{ tools | tojson if tools }}" + CHATML.replace("{{ m.content }}", "{{ m.content }}" + calls)
    return chat_format(template, folder)


@pytest.mark.parametrize(
    "form",
    [
        "@@{{ c.function.name }}@@{{ c.function.arguments | tojson }};",
        "[TOOL_CALLS]{{ c.function.name }}[ARGS]{{ c.function.arguments | tojson }}",
        "[TOOL_CALLS][{{ c.function | tojson }}]",
    ],
)
def test_other_templates_that_write_json_are_read(form, tmp_path):
    calls = [call(FOUND["name"], FOUND["arguments"])] * 2
    assert functions(read_back(with_calls_written_as(form, tmp_path), calls, None)) == [FOUND] * 2


def test_a_template_whose_calls_cannot_be_read_refuses_the_job(tmp_path):
    form = (
        "DO {{ c.function.name }}{% for k, v in c.function.arguments.items() %} {{ k }}~{{ v }}{% endfor %}"
    )
    reply = {"role": "assistant", "content": "", "tool_calls": [call("find", {"code": "007"})]}
    with pytest.raises(InputError, match="tool calls cannot be read"):
        lost_in_calls(with_calls_written_as(form, tmp_path), [reply], None)


def test_calls_that_come_after_the_end_of_a_reply_refuse_the_job(tmp_path):
    with pytest.raises(InputError, match="tool calls cannot be read"):
        chat_format("inkling", tmp_path).calls.require_readable()


def test_mistral_gets_ids_of_the_one_form_that_it_takes(tmp_path):
    calls = [call("find", {}, "call_from_OpenAI"), call("open", {})]
    results = [
        {"role": "tool", "content": "found", "tool_call_id": "call_from_OpenAI"},
        {"role": "tool", "content": "ok"},
    ]
    messages = [
        {"role": "user", "content": "a"},
        {"role": "assistant", "content": "", "tool_calls": calls},
        *results,
    ]
    ids = re.findall(r'id": "(\w+)"', chat_format("mistral_nemo", tmp_path).render(messages))
    assert ids == ["call00000", "call00001"] * 2
