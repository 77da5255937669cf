import json
from pathlib import Path

import psutil
import pytest
import torch
from peft import PeftModel
from safetensors.torch import load_file
from support.templates import CHATML, byte_tokenizer
from support.tiny import build_tiny_model, random_model
from support.trainer import train_here
from transformers import AutoModelForCausalLM, AutoTokenizer

from cockpit.errors import CockpitError, InputError
from cockpit.export.merging import merged_model
from cockpit.export.on_disk import WeightsOnDisk
from cockpit.export.source import QUESTIONS, ExportSource, sample_prompts
from cockpit.files import read_json
from cockpit.generation.chat_model import ChatModel
from cockpit.models.chat_format import ChatFormat
from cockpit.models.loading import load_base
from cockpit.runs import lock
from cockpit.runs.records import Records
from cockpit.runs.weights import find_weights

OUT = Path("out")


def dtypes():
    return {tensor.dtype for tensor in load_file(OUT / "model.safetensors").values()}


def distance(model, other):
    ids = torch.arange(7, 40)[None]
    wanted = other.eval()(ids).logits
    return float(((model.float()(ids).logits - wanted).norm() / wanted.norm()).detach())


def test_a_merged_export_answers_as_chat_does(unbroken, tiny, export):
    assert "greedy answer to 8 of 8 prompts" in export("unbroken", "merged")
    messages, said = [{"role": "system", "content": "be brief"}, {"role": "user", "content": "why?"}], []
    chat_model = ChatModel(find_weights("unbroken"), tiny)
    chat_model.answer("tuned", messages, 0, 12, lambda text: bool(said.append(text)))
    model, tokenizer = AutoModelForCausalLM.from_pretrained(OUT), AutoTokenizer.from_pretrained(OUT)
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
    answer = model.generate(**prompt, max_new_tokens=12)[0, prompt["input_ids"].size(1) :]
    assert tokenizer.decode(answer, skip_special_tokens=True) == said[-1] != ""
    assert tokenizer.convert_ids_to_tokens(model.generation_config.eos_token_id) == ["</s>", "<end>"]
    assert dtypes() == {torch.float16}


def test_an_exported_adapter_computes_what_the_run_does(unbroken, tiny, export):
    export("unbroken", "adapter")
    base = AutoModelForCausalLM.from_pretrained(tiny)
    trained = ChatModel(find_weights("unbroken"), tiny).tuned
    assert distance(base, trained) > 0.1
    assert distance(PeftModel.from_pretrained(base, OUT), trained) < 1e-6


def test_a_checkpoint_of_a_live_run_carries_its_own_history_and_no_secret(
    unbroken, tmp_path, export, monkeypatch
):
    monkeypatch.delattr("cockpit.models.loading.load_base")  # An adapter is exported without its base.
    with unbroken.job_file.open("a") as job:
        job.write('\n[[data]]\nsource = "https://host/rows?key=SECRET"\n[env.headers]\nkey = "SECRET"\n')
    with lock.hold(unbroken.folder, ""):
        assert "byte for byte" in export("unbroken@20", "adapter")
    saved = unbroken.checkpoints.complete()[20] / "adapter_model.safetensors"
    assert (OUT / saved.name).read_bytes() == saved.read_bytes()
    assert list(Records(OUT / "metrics.jsonl").read()) == list(unbroken.metrics.read())[:20]
    card = (OUT / "README.md").read_text()
    assert "step: `20`" in card and "be brief" in card and "held-out" not in card
    for file in OUT.iterdir():
        assert file.suffix not in (".pt", ".pth", ".bin")
        assert b"SECRET" not in file.read_bytes() and bytes(tmp_path.parent) not in file.read_bytes()


def test_qlora_is_merged_into_the_values_that_it_was_trained_against(tmp_path, make_run, export):
    base = build_tiny_model(tmp_path / "base", hidden_size=64, head_dim=16)
    run = make_run(base, "qlora")
    export("made", "merged")
    quantized = load_base(base, ChatFormat.load(base), torch.float32, torch.device("cpu"), True)
    merged = AutoModelForCausalLM.from_pretrained(OUT)
    assert distance(merged, PeftModel.from_pretrained(quantized, run.model_folder)) < 0.01
    unquantized = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(base), run.model_folder)
    assert distance(merged, unquantized) > 0.1
    assert dtypes() == {torch.float16}
    assert "quantization_config" not in read_json(OUT / "config.json")


@pytest.mark.parametrize(
    ("tuning", "size", "dtype"),
    [("lora", 0.01, torch.float16), ("lora", 2e-5, torch.float32), ("full", 2e-6, torch.float32)],
)
def test_the_format_is_the_smallest_that_keeps_the_change(tmp_path, make_run, export, tuning, size, dtype):
    def logprobs(model):
        return model.float()(torch.arange(7, 40)[None]).logits.log_softmax(-1).detach()

    base = build_tiny_model(tmp_path / "base")
    random_model().bfloat16().float().save_pretrained(base)
    run, load = make_run(base, tuning, size=size), AutoModelForCausalLM.from_pretrained
    told = export("made", "merged")
    tuned = (
        load(run.model_folder)
        if tuning == "full"
        else PeftModel.from_pretrained(load(base), run.model_folder)
    )
    change = logprobs(tuned) - logprobs(load(base))
    assert (logprobs(load(OUT)) - logprobs(tuned)).norm() < 0.05 * change.norm()
    assert dtypes() == {dtype}
    assert ("In fp16, " in told) == (dtype is torch.float32)


def test_a_run_on_plain_text_is_exported(tiny, export):
    Path("rows.jsonl").write_text("".join(f'{{"text": "{n} lines of a story"}}\n' for n in range(20)))
    for samples in (0, 2):
        settings = f"data.source=rows.jsonl train.steps=8 train.learning_rate=0.02 eval.samples={samples}"
        run = train_here("sft", f"model={tiny}", *settings.split())
        assert f"{samples or 4} of {samples or 4} prompts" in export(run.name, "merged", run.name)


def test_a_model_that_overflows_fp16_is_exported_in_bf16(tmp_path, make_run, export):
    base, model = build_tiny_model(tmp_path / "base"), random_model()
    model.model.embed_tokens.weight.data *= 1e6
    model.save_pretrained(base)
    make_run(base, "full")
    with pytest.raises(InputError, match="no adapter"):
        export("made", "adapter")
    assert "In fp16, 0 of 3" in export("made", "merged")
    assert dtypes() == {torch.bfloat16}


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_an_adapted_output_layer_leaves_a_tied_embedding_alone(tmp_path, make_run, export):
    base = build_tiny_model(tmp_path / "base", tie_word_embeddings=True)
    run = make_run(base, modules=["lm_head", "q_proj"], size=0.2)
    export("made", "merged")
    tuned = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(base), run.model_folder)
    assert distance(AutoModelForCausalLM.from_pretrained(OUT), tuned) < 0.01


def test_an_export_that_answers_otherwise_fails_and_is_not_pushed(tiny, make_run, export, hub, monkeypatch):
    make_run(tiny, size=0.3)
    monkeypatch.setattr("cockpit.export.merged.merged_model", lambda *_: (random_model(), None))
    with pytest.raises(CockpitError, match="does not answer as the run does, so it was not pushed"):
        export("made", "merged", repo="ada/tuned")
    assert "0 of 3 prompts" in (OUT / "README.md").read_text()
    assert hub.repos == {}


def test_a_failed_push_keeps_the_export(tiny, make_run, export, hub):
    make_run(tiny)
    hub.refusal = 500
    with pytest.raises(CockpitError, match=r"answered 500.*The export is kept"):
        export("made", "adapter", repo="ada/tuned")
    assert "byte for byte" in (OUT / "README.md").read_text()
    assert load_file(OUT / "adapter_model.safetensors")


def test_prompts_are_the_runs_own_where_it_has_any(unbroken):
    held_out = [episode["turns"][0]["prompt"] for episode in read_json(unbroken.evaluation_file("after"))]
    assert sample_prompts(unbroken, str) == held_out
    unbroken.evaluation_file("after").unlink()
    played = {episode["turns"][0]["prompt"] for episode in unbroken.rollouts.read()}
    assert len(played & set(sample_prompts(unbroken, str))) == 8
    unbroken.rollouts.path.unlink()
    assert sample_prompts(unbroken, json.dumps) == list(map(json.dumps, QUESTIONS))


def test_a_classifiers_card_says_how_to_ask_it_and_how_well_it_does(classifier, export):
    export("triage", "adapter")
    card = (OUT / "README.md").read_text()
    assert "<system>sort it<end><user>{Subject} {Message}<end><assistant>" in card
    assert "one of these labels: `bill`, `ship`, `user`, `rare`" in card
    assert "Held-out accuracy (60): 0.00 → 0.97" in card and "It never answers rare." in card
    assert "refund" not in card


def test_an_adapter_whose_tokenizer_comes_out_otherwise_is_not_exported(tiny, make_run, export, monkeypatch):
    def save(chat, folder, usual=ChatFormat.save):
        usual(chat, folder)
        byte_tokenizer(CHATML).save_pretrained(folder)

    make_run(tiny)
    monkeypatch.setattr(ChatFormat, "save", save)
    with pytest.raises(CockpitError, match="does not give the run's tokens"):
        export("made", "adapter")
    assert not OUT.exists()


@pytest.mark.parametrize("tuning", ["lora", "qlora", "full"])
def test_a_merged_model_is_held_in_files_and_not_in_memory(tmp_path, make_run, tuning):
    make_run(build_tiny_model(tmp_path / "base", hidden_size=64, head_dim=16), tuning)
    source = ExportSource.load(find_weights("made"), False, lambda _: None)
    with WeightsOnDisk(tmp_path) as disk:
        model, _ = merged_model(source, torch.float16, disk)
        files = [
            one.addr.split("-") for one in psutil.Process().memory_maps(False) if ".safetensors" in one.path
        ]
        spans = [range(int(start, 16), int(end, 16)) for start, end in files]
        assert all(any(weight.data_ptr() in span for span in spans) for weight in model.parameters())
