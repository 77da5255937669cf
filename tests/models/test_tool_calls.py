import pytest
from support.templates import FAMILIES, chat_format

from cockpit.data.reasoning import open_syntax, split_reasoning
from cockpit.models.masking import passages_of
from cockpit.models.tool_calls import split_calls

PROPERTIES = {"code": {"type": "string"}, "count": {"type": "integer"}}
TOOLS = [{"type": "function", "function": {"name": "find", "parameters": {"properties": PROPERTIES}}}]
FOUND = {"name": "find", "arguments": {"code": "007", "count": 2}}


@pytest.mark.parametrize("family", FAMILIES)
def test_a_call_is_read_as_the_family_writes_it(family, tmp_path):
    chat = chat_format(family, tmp_path)
    answer = {"role": "assistant", "content": "", "tool_calls": [{"type": "function", "function": FOUND}]}
    [passage] = passages_of(chat, [{"role": "user", "content": "?"}, answer], TOOLS, None)
    start = passage.spans[0][0]
    written = split_reasoning(
        chat.decode(chat.encode(passage.text[start:])), open_syntax(passage.text[:start])
    )[1]
    template = chat.tokenizer.chat_template
    assert split_calls(template, written, TOOLS) == ("", answer["tool_calls"])
    assert split_calls(template, "No need, find(code) is slow.", TOOLS) == (
        "No need, find(code) is slow.",
        [],
    )


@pytest.mark.parametrize(
    ("template", "written"),
    [
        (
            "<|call|>",
            "<|start|>assistant<|channel|>commentary to=functions.find <|constrain|>json<|message|>ARGUMENTS",
        ),
        ("[TOOL_CALLS] [ARGS]", "[TOOL_CALLS]find[ARGS]ARGUMENTS"),
        ("[TOOL_CALLS]", '[TOOL_CALLS] [{"name": "find", "arguments": ARGUMENTS}]'),
        ('"parameters": ', '<|python_tag|>{"name": "find", "parameters": ARGUMENTS}'),
    ],
)
def test_forms_that_models_write_and_their_templates_here_do_not(template, written):
    text, [call] = split_calls(template, written.replace("ARGUMENTS", '{"code": "007", "count": 2}'), TOOLS)
    assert (text, call["function"]) == ("", FOUND)


def test_text_beside_several_calls_is_kept_and_another_familys_form_is_text():
    one = '<tool_call>{"name": "find", "arguments": {}}</tool_call>'
    text, calls = split_calls("", f"Let me look.\n{one}\n{one}", None)
    assert (text, len(calls)) == ("Let me look.", 2)
    for text in ('{"name": "find", "parameters": {}}', one.replace("{}", "{"), "<tool_call>[1]</tool_call>"):
        assert split_calls("", text, None) == (text, [])
