"""Whatever a row says is trained or shown to the model, or its loss is named."""

import json
import random
from functools import cache
from itertools import count
from pathlib import Path

import pytest
from support.templates import FAMILIES, chat_format

from cockpit.config.algorithms import Kind
from cockpit.data.kinds import rows_for
from cockpit.models.examples import Encoder

TIDE = {"name": "tide", "description": "High water", "parameters": {"type": "object", "properties": {}}}


@pytest.fixture(scope="module")
def formats(tmp_path_factory):
    return cache(lambda family: chat_format(family, tmp_path_factory.mktemp(family)))


@pytest.fixture
def shown(formats):
    """A row's sequences, with brackets around what is trained; and what is lost."""

    def show(family, raw, kind=None):
        encoder = Encoder(formats(family), None, 10**6, 1 if kind is Kind.PROMPTS else None)
        [row] = rows_for(kind, raw, None, {})
        example = encoder.encode(row)
        texts = [
            "".join(f"⟦{text}⟧" if is_trained else text for is_trained, text in encoder.pieces(tokens))
            for tokens in example.sequences
        ]
        return "\n=\n".join(texts), example.lost

    return show


def user(text):
    return {"role": "user", "content": text}


def bot(text, *ports, **more):
    calls = [{"id": port, "function": {"name": "tide", "arguments": {"port": port}}} for port in ports]
    return {"role": "assistant", "content": text} | ({"tool_calls": calls} if calls else {}) | more


def result(port, text):
    return {"role": "tool", "tool_call_id": port, "content": text}


def random_row(chance, controls):
    """A conversation, and for each piece of it: a mark that only it has, and what must become of it."""
    numbers, marks = count(), {}

    def text(fate):
        marks[mark := f"Mark{next(numbers)}x"] = fate
        noise = ["é 漢", '"q"', "a\\n", "one\n\ntwo", "{{ x }}", "<answer>", *chance.sample(controls, 1)]
        return f"{mark} {chance.choice(noise)}."

    def answer(*ports, is_last=False):
        is_trained = is_last or chance.random() < 0.8
        fate = "trained" if is_trained else "shown"
        message = bot(text(fate) if not ports or chance.random() < 0.5 else "", *ports)
        marks.update(dict.fromkeys(ports, fate))
        match chance.choice([None, None, "reasoning_content", "thinking", "reasoning", "tags"]):
            case "tags":
                message["content"] = f"<think>\n{text(fate)}\n</think>\n\n{message['content']}"
            case str(field):
                message[field] = text(fate)
        return message | ({} if is_trained else {"weight": 0})

    roles = chance.choice([[], ["system"], ["developer"], ["system", "developer"]])
    messages = [{"role": role, "content": text("shown")} for role in roles]
    has_tools, turns = chance.random() < 0.5, chance.randint(1, 3)
    messages += [answer()] if chance.random() < 0.1 else []
    for turn in range(turns):
        messages += [{"role": "system", "content": text("shown")}] if turn and chance.random() < 0.2 else []
        messages += [user(text("shown")) for _ in range(chance.choice([1, 1, 1, 2]))]
        if has_tools and chance.random() < 0.7:
            ports = [f"Port{next(numbers)}x" for _ in range(chance.randint(1, 3))]
            messages += [answer(*ports), *(result(port, text("shown")) for port in ports)]
        messages.append(answer(is_last=turn == turns - 1))
    options = chance.choice([{}, {}, {"enable_thinking": True}, {"enable_thinking": False}])
    row = {"messages": messages, "tools": [TIDE] * has_tools, "chat_template_kwargs": options}
    return row, marks


def prompts_and_answers(tokens):
    before = []
    for is_trained, run in tokens.runs():
        if is_trained:
            yield before, run
        before = before + run


@pytest.mark.parametrize("family", FAMILIES)
def test_random_conversations(formats, family):
    chat, chance = formats(family), random.Random(family)
    encoder, decode = Encoder(chat, None, 10**6), chat.tokenizer.decode
    controls = [chat.added_tokens[token] for token in chat.template_tokens()]
    controls = [token for token in controls if "think" not in token]
    for _ in range(30):
        raw, marks = random_row(chance, controls)
        [row] = rows_for(None, raw, None, {})
        example, messages = encoder.encode(row), row["messages"]
        seen = "".join(decode(tokens.ids) for tokens in example.sequences)
        trained = encoder.spans(example)
        missing = {
            mark
            for mark, fate in marks.items()
            if mark not in ("".join(trained) if fate == "trained" else seen)
        }
        assert bool(missing) == bool(example.lost), (missing, example.lost, seen)
        assert not [mark for mark, fate in marks.items() if fate == "shown" and mark in "".join(trained)]
        assert not set(seen) & set("\ufdd0\ufdd1\u200b\ufffd")
        assert ("High water" in seen) == ("tools" in row)

        # Only reasoning may go from a trained turn, and only if the prompt has already closed it.
        thoughts = json.dumps(
            [m.get("reasoning_content", m["content"].partition("</think>")[0]) for m in messages]
        )
        for mark in (mark for mark in missing if marks[mark] == "trained"):
            assert mark in thoughts
            assert row.get("chat_template_kwargs", {}).get("enable_thinking") is not True

        answers = [pair for tokens in example.sequences for pair in prompts_and_answers(tokens)]
        for _, answer in answers:
            assert [token in chat.stop_ids for token in answer] == [False] * (len(answer) - 1) + [True]
        for index, message in enumerate(messages):
            if (
                index
                and messages[index - 1]["role"] != "assistant" == message["role"]
                and "weight" not in message
            ):
                asked = {"tools": row.get("tools"), "options": row.get("chat_template_kwargs")}
                if any(m["role"] == "user" for m in messages[:index]):
                    assert chat.encode(chat.render(messages[:index], **asked)) in [p for p, _ in answers]


THOUGHT_TRAINED = {
    "deepseek_r1_distill": "<｜Assistant｜><think>\n⟦Add.\n</think>\n\n7<｜end▁of▁sentence｜>⟧",
    "qwen3": "assistant\n⟦<think>\nAdd.\n</think>\n\n7<|im_end|>⟧",
    "qwen2_5": "assistant\n⟦<think>\nAdd.\n</think>\n\n7<|im_end|>⟧",
    "gemma4": "model\n⟦<|channel>thought\nAdd.\n<channel|>7<turn|>⟧",
    "glm4moe": "<|assistant|>⟦\n<think>Add.</think>\n7<|user|>⟧",
    "gptoss": "assistant⟦<|channel|>analysis<|message|>Add.<|end|>"
    "<|start|>assistant<|channel|>final<|message|>7<|return|>⟧",
}


@pytest.mark.parametrize("family", THOUGHT_TRAINED)
def test_reasoning_is_trained_in_the_models_own_form_however_the_row_gives_it(shown, family):
    answers = [bot("7", **{field: "Add."}) for field in ("reasoning_content", "thinking", "reasoning")]
    rows = [
        {"messages": [user("3+4?"), answer]} for answer in [*answers, bot("<think>\nAdd.\n</think>\n\n7")]
    ]
    for row in [*rows, {"question": "3+4?", "reasoning": "Add.", "answer": "7"}]:
        text, lost = shown(family, row)
        assert (text[-len(THOUGHT_TRAINED[family]) :], lost) == (THOUGHT_TRAINED[family], [])


def test_a_rows_template_options_are_obeyed_and_reasoning_that_they_rule_out_is_named(shown):
    row = {"question": "1+1?", "answer": "2", "chat_template_kwargs": '{"enable_thinking": false}'}
    assert shown("qwen3", row)[0].endswith("<think>\n\n</think>\n\n⟦2<|im_end|>⟧")
    assert shown("qwen3", row, Kind.PROMPTS)[0].endswith("assistant\n<think>\n\n</think>\n\n")
    text, lost = shown("qwen3", row | {"reasoning": "Add."})
    assert "Add." not in text
    assert lost == ["reasoning, as the template has thinking turned off (see enable_thinking)"]


@pytest.mark.parametrize(
    "flag",
    [
        *({name: False} for name in ("loss", "training", "train", "trainable")),
        *({"loss_weight": 0.0}, {"weight": 0}, {"weight": "0"}, {"loss": "False"}, {"masked": True}),
    ],
)
def test_a_turn_marked_as_untrained_is_only_shown(shown, flag):
    text, lost = shown("chatml", {"messages": [user("a"), bot("BAD", **flag), user("b"), bot("GOOD")]})
    assert (text.count("⟦"), "\nBAD<" in text, "⟦GOOD<" in text, lost) == (1, True, True, [])


def test_added_tokens_are_trained_as_tokens_and_only_those_that_frame_turns_stay_text(formats):
    chat = formats("qwen2_5")
    said = "<answer>7</answer> <|im_end|> is a token"
    [tokens] = Encoder(chat, None, 999).encode({"messages": [user("q"), bot(said)]}).sequences
    answer = tokens.runs()[-1][1]
    assert chat.tokenizer.decode(answer) == f"{said}<|im_end|>"
    assert [chat.added_tokens[t] for t in answer if t in chat.added_tokens] == [
        "<answer>",
        "</answer>",
        "<|im_end|>",
    ]
    assert chat.decode(answer) == said


@pytest.mark.parametrize("family", ["gptoss", "llama3_1"])
def test_parallel_calls_follow_each_other_where_a_turn_holds_one(shown, family):
    messages = [
        user("q"),
        bot("", "Cork", "Oban"),
        result("Oban", "at six"),
        result("Cork", "at two"),
        bot("ok"),
    ]
    text, lost = shown(family, {"messages": messages, "tools": [{"name": "tide"}]})
    places = [text.index(piece) for piece in ('"Cork"}', "at two", '"Oban"}', "at six", "ok<")]
    assert (places, text.count("⟦"), lost) == (sorted(places), 3, [])


def test_text_beside_a_call_is_trained_though_the_template_drops_it(shown):
    text, lost = shown("llama3_1", {"messages": [user("q"), bot("Checking.", "Cork")], "tools": [TIDE]})
    assert (text.partition("⟦")[2], lost) == (
        'Checking.\n\n{"name": "tide", "parameters": {"port": "Cork"}}<|eot_id|>⟧',
        [],
    )


@pytest.mark.parametrize(
    ("prompt", "ending"),
    [
        ("<|im_start|>user\nFruit?<|im_end|>\n<|im_start|>assistant\n", "<|im_end|>\n"),
        ("<bos><start_of_turn>user\nFruit?<end_of_turn>\n<start_of_turn>model\n", "<end_of_turn>"),
        ("<s>[INST] Fruit? [/INST]", "</s>"),
        ("<|user|>\nFruit?</s>\n<|assistant|>\n", "</s>\n"),
        ("### User: Fruit?\n### Assistant:", ""),
    ],
)
def test_a_prompt_that_is_already_templated_gets_the_template_once(shown, prompt, ending):
    clean = {"prompt": "Fruit?", "chosen": "Fig", "rejected": "Tin"}
    assert shown(
        "qwen2_5", {"prompt": prompt, "chosen": f"Fig{ending}", "rejected": f"Tin{ending}"}
    ) == shown("qwen2_5", clean)
    assert shown("qwen2_5", {"prompt": prompt}, Kind.PROMPTS) == shown("qwen2_5", clean, Kind.PROMPTS)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    ("start", "rest"), [("It is", " blue."), ("It is ", "blue."), ("<think>\n", "Look.\n</think>\n\nblue.")]
)
def test_a_prefilled_turn_is_continued_from_the_tokens_that_sampling_gives(formats, family, start, rest):
    chat, prompt = formats(family), [user("Sky?"), bot(start)]
    options = {"enable_thinking": "think" in start}
    row = {"prompt": prompt, "completion": [bot(rest)], "chat_template_kwargs": options}
    example = Encoder(chat, None, 9999).encode(row)
    [(_, before), (_, answer)] = example.sequences[0].runs()
    assert before == chat.encode(chat.render(prompt, options=options))
    assert chat.tokenizer.decode(before).count("<think>") <= 1
    assert chat.decode(answer).strip().startswith(rest.strip()[:5])
    assert chat.decode(answer).endswith("blue.")


def test_what_cannot_be_trained_is_named(shown):
    thought = bot("a", reasoning_content="Hmm.", weight=0)
    assert shown(
        "qwen3", {"messages": [user("q"), thought, user("r"), bot("b", weight=0.5), user("Thanks")]}
    )[1] == [
        "the reasoning of untrained turns, which the template drops",
        "the messages after the last trained answer",
        "weights of turns other than 0 and 1, which are trained as 1",
    ]


@pytest.mark.parametrize("has_start", [False, True])
def test_a_long_text_is_split_and_each_token_is_trained_once(formats, tiny, has_start):
    chat = type(formats("none")).load(Path(tiny)) if has_start else formats("none")
    text = "".join(random.Random(0).choices("acdefg .", k=4000))
    encoder = Encoder(chat, None, 256)
    pieces = encoder.measure({"text": text})
    trained = "".join(span for piece in pieces for span in encoder.spans(encoder.encode(piece.row)))
    assert trained == text[not has_start :] + "</s>"
    assert (len(pieces), max(piece.length for piece in pieces) <= 256) == (16, True)
    assert "".join(encoder.spans(encoder.encode({"text": text}))) == trained


@pytest.mark.parametrize(
    ("family", "completion"),
    [
        (
            "gptoss",
            "<|channel|>analysis<|message|>Maybe 3.<|end|><|start|>assistant<|channel|>final<|message|>4",
        ),
        ("gemma4", "<|channel>thought\nMaybe 3.\n<channel|>4"),
        ("deepseek_r1_distill", "Maybe 3.\n</think>\n\n4"),
        ("qwen3", "<think>\nMaybe 3.\n</think>\n\n4"),
    ],
)
def test_a_sampled_reply_is_told_apart_into_reasoning_and_answer(formats, family, completion):
    chat, asked = formats(family), [user("q")]
    prompt, text = chat.render(asked), chat.decode([*chat.encode(completion), chat.stop_ids[-1]])
    assert (text, chat.reasoning_and_answer(asked, prompt, text)) == (completion, ("Maybe 3.", "4"))
    assert chat.reasoning_and_answer(asked, prompt, text.partition("3.")[0]) == ("Maybe ", "")


@pytest.mark.parametrize("family", ["qwen3", "deepseek_r1_distill", "llama3_1", "gemma4", "gptoss"])
@pytest.mark.parametrize("answer", ["Write </think> to end it.", "    return 1"])
def test_an_answer_keeps_its_indent_and_any_tag_that_it_mentions(shown, family, answer):
    text, lost = shown(family, {"messages": [user("How?"), bot(answer)]})
    assert (answer in text.partition("⟦")[2], lost) == (True, [])


def test_results_follow_the_order_of_their_calls_and_dropped_names_are_counted(shown):
    calls = [{"id": port, "function": {"name": "tide", "arguments": {"port": port}}} for port in "AB"]
    results = [{"role": "tool", "tool_call_id": port, "content": f"at {port}"} for port in "BA"]
    asked = user("When?") | {"name": "Skipper"}
    text, lost = shown(
        "qwen3", {"messages": [asked, bot("") | {"tool_calls": calls}, *results, bot("Soon.")]}
    )
    assert text.index("at A") < text.index("at B")
    assert lost == ["the speakers' names, which the template drops"]
