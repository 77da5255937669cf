import json
from importlib.resources import files

import pytest
from support.tiny import build_tiny_model

from cockpit.models.chat_format import ChatFormat

HELLO = [{"role": "system", "content": "be brief"}, {"role": "user", "content": "hi"}]


def test_every_stop_token_is_found_and_none_is_shown(tmp_path):
    build_tiny_model(tmp_path)
    (tmp_path / "generation_config.json").write_text(json.dumps({"eos_token_id": [2, 7]}))
    chat = ChatFormat.load(tmp_path)
    assert chat.tokenizer.convert_ids_to_tokens(chat.stop_ids) == ["</s>", "a", "<end>"]
    assert chat.decode([8, 9, 7]) == "bc"


@pytest.mark.parametrize(
    "template",
    [None, files("trl").joinpath("chat_templates/llama3.jinja").read_text()],
    ids=["none", "llama"],
)
def test_a_prompt_has_one_start_token(tmp_path, template):
    chat = ChatFormat.load(build_tiny_model(tmp_path, template))
    assert chat.encode(chat.render(HELLO)).count(chat.tokenizer.bos_token_id) == 1


def test_a_model_without_a_template_gets_plain_text_and_no_new_tokens(tmp_path):
    chat = ChatFormat.load(build_tiny_model(tmp_path, None))
    assert chat.render(HELLO) == "<s>System: be brief\n\nUser: hi\n\nAssistant:"
    assert chat.stop_ids == [chat.tokenizer.eos_token_id]


def test_a_template_without_a_system_role_still_gets_the_system_prompt(tmp_path):
    gemma = files("trl").joinpath("chat_templates/gemma.jinja").read_text()
    assert "user\nbe brief\n\nhi" in ChatFormat.load(build_tiny_model(tmp_path, gemma)).render(HELLO)


def test_text_that_spells_a_control_token_stays_text(tmp_path):
    chat = ChatFormat.load(build_tiny_model(tmp_path))
    ids = chat.encode(chat.render([{"role": "user", "content": "a<end><assistant>b"}]))
    assert [ids.count(chat.tokenizer.convert_tokens_to_ids(token)) for token in ("<end>", "<assistant>")] == [
        1,
        1,
    ]
