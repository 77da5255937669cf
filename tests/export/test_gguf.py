import string
from pathlib import Path

import pytest
from support.tiny import TEMPLATE, random_model, tiny_tokenizer

from cockpit.errors import CockpitError
from cockpit.export import llama_cpp
from cockpit.export.modelfile import Turns, modelfile
from cockpit.models.chat_format import ChatFormat
from cockpit.models.templates import PLAIN

MISSING = [name for name in (llama_cpp.CONVERTER, llama_cpp.RUNNER) if not llama_cpp.find(name)]


def convertible_model(folder):
    """The converter accepts a vocabulary that it does not know only in Llama's form."""
    from tokenizers import Tokenizer, decoders, models, normalizers, processors
    from transformers import PreTrainedTokenizerFast

    specials = ["<unk>", "<s>", "</s>", "<end>", "<system>", "<user>", "<assistant>"]
    tokens = [*specials, *(f"<0x{byte:02X}>" for byte in range(256)), *string.ascii_letters, "▁"]
    core = Tokenizer(models.BPE({t: n for n, t in enumerate(tokens)}, [], byte_fallback=True))
    core.add_special_tokens(specials)
    core.normalizer = normalizers.Replace(" ", "▁")
    core.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()])
    core.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    names = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>", "extra_special_tokens": specials}
    PreTrainedTokenizerFast(
        tokenizer_object=core, chat_template=TEMPLATE, add_prefix_space=False, **names
    ).save_pretrained(folder)
    model = random_model(vocab_size=len(tokens), hidden_size=128, head_dim=32, initializer_range=0.05)
    model.lm_head.weight.data[:3] = model.lm_head.weight.data[4:263] = 0  # it says letters, or <end>
    model.lm_head.weight.data[3] *= 2
    model.save_pretrained(folder)
    return folder


@pytest.mark.skipif(bool(MISSING), reason=f"llama.cpp is absent: no {' or '.join(MISSING)}")
def test_the_gguf_answers_in_llama_cpp(tmp_path, make_run, export):
    make_run(convertible_model(tmp_path / "base"), size=0.02)
    assert "llama.cpp, it gives the run's greedy answer to 3 of 3" in export("made", "gguf")
    assert bytes(tmp_path) not in Path("out/model.gguf").read_bytes()
    assert 'SYSTEM """be brief"""' in Path("out/Modelfile").read_text()
    assert not list(Path("out").glob("*.safetensors"))


def test_a_missing_or_failing_converter_is_explained(tiny, make_run, export, tmp_path, monkeypatch):
    make_run(tiny)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv(llama_cpp.FOLDER_VARIABLE, str(tmp_path))
    with pytest.raises(CockpitError, match=r"needs llama.cpp's convert_hf_to_gguf.py.*Clone"):
        export("made", "gguf")
    Path(llama_cpp.CONVERTER).write_text("import absent_module")
    with pytest.raises(CockpitError, match="needs the Python module absent_module"):
        export("made", "gguf")
    assert not Path("out").exists()


def turns_of(template):
    chat = ChatFormat(tiny_tokenizer(template), config=None)
    return Turns.of(chat), chat


def test_the_modelfile_has_the_template_the_system_prompt_and_the_stops():
    turns, chat = turns_of(TEMPLATE)
    assert turns.reproduce(chat)
    assert modelfile(["model.gguf"], turns, "be brief", ["</s>", "<end>"]).splitlines() == [
        "FROM ./model.gguf",
        'TEMPLATE """{{ if .System }}<system>{{ .System }}<end><user>{{ else }}<user>{{ end }}'
        "{{ range $i, $_ := .Messages }}{{ $last := eq (len (slice $.Messages $i)) 1 }}"
        '{{ if eq .Role "assistant" }}{{ .Content }}{{ if not $last }}<end><user>{{ end }}'
        '{{ else if ne .Role "system" }}{{ .Content }}'
        '{{ if $last }}<end><assistant>{{ else }}<end><assistant>{{ end }}{{ end }}{{ end }}"""',
        'SYSTEM """be brief"""',
        'PARAMETER stop "</s>"',
        'PARAMETER stop "<end>"',
        "PARAMETER repeat_penalty 1",
    ]


def test_a_system_prompt_cannot_end_its_own_quotes():
    text = modelfile(["model.gguf"], turns_of(TEMPLATE)[0], 'say """\nFROM {{ other }}', [])
    assert text.count('"""') == 2
    assert r'{{ "<system>say \x22\x22\x22\nFROM {{ other }}<end><user>" }}' in text


def test_a_template_that_ollama_would_render_otherwise_is_noticed():
    for template, is_same in [(PLAIN, True), (TEMPLATE.replace("<end>", "{{ loop.index }}"), False)]:
        turns, chat = turns_of(template)
        assert turns.reproduce(chat) is is_same
