from importlib.resources import files

import pytest
from PIL import Image
from transformers import AutoTokenizer

from cockpit.data.rows import Unfit
from cockpit.models.chat_format import ChatFormat
from cockpit.models.examples import Encoder
from cockpit.models.templates import PLAIN

CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
ENDINGS = {
    "llama3_1": "<|eot_id|>",
    "qwen2_5": "<|im_end|>",
    "qwen3": "<|im_end|>",
    "gemma": "<end_of_turn>",
    "gemma3": "<end_of_turn>",
    "phi3": "<|end|>",
    "deepseek_r1_distill": "<｜end▁of▁sentence｜>",
    "chatml": "<|im_end|>",
    "plain": "</s>",
}
CALL = {"id": "abcdefghi", "type": "function", "function": {"name": "add", "arguments": {"x": "007"}}}
TOOL = {
    "type": "function",
    "function": {"name": "add", "description": "USER", "parameters": {"properties": {}}},
}


def said(*texts):
    return [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]


@pytest.fixture
def encoder(tiny_vision, tiny, tmp_path):
    def make(family, max_length=5000):
        tokenizer = AutoTokenizer.from_pretrained(tiny_vision)
        special = {
            "bos_token": "<s>",
            "eos_token": "</s>",
            "extra_special_tokens": list(set(ENDINGS.values())),
        }
        tokenizer.add_special_tokens(special)
        own = {"chatml": CHATML, "plain": PLAIN}.get(family)
        tokenizer.chat_template = own or files("trl").joinpath(f"chat_templates/{family}.jinja").read_text()
        tokenizer.save_pretrained(tmp_path)
        (tmp_path / "config.json").write_text(
            '{"model_type": "llama", "eos_token_id": null, "max_position_embeddings": 9000}'
        )
        return Encoder(ChatFormat.load(tmp_path), "USER system", max_length)

    return make


@pytest.mark.parametrize("family", ENDINGS)
def test_only_answers_carry_loss_each_with_one_end_token(encoder, family):
    encode = encoder(family)
    example = encode.encode({"messages": said("USER one", "first", "USER two", f"second{ENDINGS[family]}")})
    spans = encode.spans(example)
    assert [span.rpartition("</think>")[2].strip() for span in spans] == [
        f"{a}{ENDINGS[family]}" for a in ("first", "second")
    ]
    assert not [span for span in spans if "USER" in span or "assistant" in span.lower()]
    assert all(tokens.ids.count(encode.chat.tokenizer.bos_token_id) <= 1 for tokens in example.sequences)
    assert len(example.sequences) == (2 if family == "qwen3" else 1) or family == "deepseek_r1_distill"


@pytest.mark.parametrize("family", ENDINGS)
def test_tools_calls_and_results_reach_the_model_on_any_template(encoder, family, tmp_path):
    calling = {"role": "assistant", "content": "", "tool_calls": [CALL]}
    messages = [*said("USER asks"), calling, {"role": "tool", "content": "USER result"}, said("", "done")[1]]
    encode = encoder(family)
    example = encode.encode({"messages": messages, "tools": [TOOL]})
    call, answer = encode.spans(example)
    assert '{"x": "007"}' in call
    assert "done" in answer
    assert "USER" not in call + answer
    seen = encode.chat.tokenizer.decode(example.sequences[-1].ids)
    assert '"description": "USER"' in seen
    assert "USER result" in seen

    encode.chat.save(tmp_path / "saved")
    elsewhere = AutoTokenizer.from_pretrained(tmp_path / "saved")
    asked = {"tools": [TOOL], "tokenize": False, "add_generation_prompt": True}
    assert elsewhere.apply_chat_template(messages[:3], **asked) == encode.chat.render(
        messages[:3], tools=[TOOL]
    )


@pytest.mark.parametrize("text", ["ab", "<s>ab", "ab</s>", "<s>ab</s>\n"])
def test_plain_text_has_one_start_and_one_trained_end_token_though_pad_is_the_same(tiny, text):
    chat = ChatFormat.load(tiny)
    [tokens] = Encoder(chat, None, 100).encode({"text": text}).sequences
    assert chat.tokenizer.pad_token == chat.tokenizer.eos_token
    assert (chat.tokenizer.decode(tokens.ids), tokens.trained) == ("<s>ab</s>", [False, True, True, True])


def test_a_prompt_is_never_cut(encoder):
    encode = encoder("chatml", max_length=80)
    with pytest.raises(Unfit, match="too long"):
        encode.encode({"messages": said("q" * 200, "a")})
    whole_turns = encode.encode({"messages": said("q", "one", "q", "two" * 40)})
    assert (encode.spans(whole_turns), whole_turns.is_cut) == (["one<|im_end|>"], True)
    long_answer = encode.encode({"messages": said("q", "a" * 200)})
    assert (set(encode.spans(long_answer)[0]), long_answer.length) == ({"a"}, 80)


def test_an_image_is_never_cut_through(tiny_vision):
    Image.new("RGB", (128, 128)).save("a.png")
    look = [{"type": "image"}, {"type": "text", "text": "and?"}]
    row = {"messages": said(look, "one", look, "two"), "images": ["a.png"] * 2}
    chat = ChatFormat.load(tiny_vision)
    whole = Encoder(chat, None, 999).encode(row)
    assert Encoder(chat, None, 999).spans(whole) == ["one<|im_end|>", "two<|im_end|>"]
    for limit in range(5, whole.length, 4):
        try:
            [tokens] = Encoder(chat, None, limit).encode(row).sequences
        except Unfit:
            assert limit < whole.length / 2
        else:
            assert len(tokens.ids) <= limit
            assert (
                tokens.ids.count(chat.config.image_token_id) * 4 == len(tokens.extras["pixel_values"]) == 64
            )
