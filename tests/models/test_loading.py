"""Models that are out of the ordinary train, or are refused by a check before launch."""

import json
import re
import shutil
from pathlib import Path

import pytest
import torch
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file
from support.shell import column
from support.templates import CHATML, byte_tokenizer
from support.tiny import build_tiny_model, random_model, tiny_tokenizer
from support.trainer import resume_here, train_here
from transformers import AutoModelForCausalLM, AutoTokenizer

from cockpit.config.job import Job
from cockpit.errors import CockpitError
from cockpit.export.exporting import export
from cockpit.export.request import ExportForm, ExportRequest
from cockpit.files import read_json, write_json
from cockpit.generation.chat_model import ChatModel
from cockpit.models.chat_format import ChatFormat
from cockpit.models.download import has_weights
from cockpit.models.loading import load_base
from cockpit.preflight.check import checked
from cockpit.preflight.preview import preview
from cockpit.runs.weights import find_weights
from cockpit.workers.protocol import Listener


def job(model, answer="yes", steps=4, **more):
    rows = (json.dumps({"prompt": f"question {n}?", "completion": answer}) for n in range(20))
    Path("rows.jsonl").write_text("\n".join(rows))
    train = {"steps": steps, "batch_size": 4, "learning_rate": 0.02, "save_every": 2}
    data = [{"source": str(Path("rows.jsonl").absolute())}]
    return {"model": str(Path(model).absolute()), "algorithm": "sft", "data": data, "train": train} | more


def answer_of(run, temperature=0):
    weights, pieces = find_weights(run.name), []
    chat_model = ChatModel(weights, Path(weights.base))
    asked = [{"role": "user", "content": "question 77?"}]
    has_ended = chat_model.answer("tuned", asked, temperature, 12, pieces.append)
    return pieces[-1], has_ended


def assert_exports(run, answer):
    for form in (ExportForm.ADAPTER, ExportForm.MERGED):
        said, scratch = [], Path(f"{form}-scratch").absolute()
        scratch.mkdir()
        export(
            ExportRequest(run.name, form, Path(f"{form}-out").absolute()),
            scratch,
            Listener(note=said.append),
        )
    assert re.search(r"answer to (\d) of \1 prompts", str(said))
    for file in ("adapter_model.safetensors", "tokenizer.json"):
        assert Path("adapter-out", file).read_bytes() == (run.model_folder / file).read_bytes()
    model, tokenizer = (kind.from_pretrained("merged-out") for kind in (AutoModelForCausalLM, AutoTokenizer))
    asked = [{"role": "user", "content": "question 77?"}]
    prompt = tokenizer.apply_chat_template(asked, add_generation_prompt=True, return_tensors="pt")
    ids = model.generate(**prompt, max_new_tokens=12)[0, prompt["input_ids"].size(1) :]
    assert tokenizer.decode(ids[:-1]) == answer


def base_with_reserved_tokens(is_tied):
    """As base models ship: the template's tokens are among 200 whose embeddings are nearly equal."""
    tokenizer = byte_tokenizer(CHATML, [f"<|reserved_{n}|>" for n in range(200)])
    ids = {"bos_token_id": tokenizer.bos_token_id, "eos_token_id": tokenizer.eos_token_id}
    model = random_model(vocab_size=len(tokenizer), tie_word_embeddings=is_tied, **ids)
    first = tokenizer.convert_tokens_to_ids("<|im_end|>")
    for layer in (model.get_input_embeddings(), model.get_output_embeddings()):
        layer.weight.data[first:] = layer.weight.data[first] + 1e-4 * torch.randn(202, 32)
    model.save_pretrained("base")
    tokenizer.save_pretrained("base")
    return "base"


@pytest.mark.parametrize("is_tied", [True, False])
def test_lora_learns_to_stop_though_the_templates_tokens_were_never_trained(is_tied):
    run = train_here(job(base_with_reserved_tokens(is_tied), steps=40, eval={"examples": 0}))
    assert run.state().notes["tokens"].endswith(": <|im_end|> <|im_start|>")
    assert answer_of(run) == ("yes", True)
    assert_exports(run, "yes")
    losses = column(run, "loss")
    assert column(run, "mean_token_accuracy")[-1] == 1
    (run.checkpoints.complete()[40] / "checkpoint.json").unlink()
    assert column(resume_here(run), "loss") == losses


@pytest.mark.parametrize("algorithm", ["dpo", "kto", "grpo"])
def test_the_reference_is_the_start_though_embeddings_are_trained(algorithm):
    values = job(base_with_reserved_tokens(False), steps=3, eval={"examples": 0}, algorithm=algorithm)
    rows = ({"prompt": f"question {n}?", "chosen": "yes", "rejected": "no"} for n in range(20))
    Path("rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    if algorithm == "grpo":
        rl = {"generations": 4, "max_new_tokens": 8, "beta": 0.1}
        values |= {"rewards": [{"use": "regex", "pattern": "reserved_1"}], "rl": rl}
    run = train_here(values)
    distances = column(run, {"grpo": "kl"}.get(algorithm, "rewards/chosen"))
    assert "tokens" in run.state().notes
    assert distances[0] == pytest.approx(0, abs=1e-6) != distances[-1]


def test_an_ordinary_model_gets_an_ordinary_adapter(tiny):
    run = train_here(job(tiny, steps=1, eval={"examples": 0}))
    assert read_json(run.model_folder / "adapter_config.json")["trainable_token_indices"] is None


@pytest.mark.parametrize(("has_whole_layers", "is_tied"), [(False, False), (True, False), (True, True)])
def test_an_adapter_whose_tokenizer_has_added_tokens_is_continued_with_their_embeddings(
    has_whole_layers, is_tied
):
    base = build_tiny_model(Path("base").absolute(), tie_word_embeddings=is_tied)
    whole_layers = ["embed_tokens", "lm_head"] if has_whole_layers else None
    tokenizer, model = tiny_tokenizer(words=["<tag>"]), AutoModelForCausalLM.from_pretrained(base)
    model.resize_token_embeddings(len(tokenizer))
    model.lm_head.weight.data[-1] = 0.3 * torch.randn(32)
    adapter = get_peft_model(model, LoraConfig(target_modules="all-linear", modules_to_save=whole_layers))
    adapter.save_pretrained("adapter", save_embedding_layers=True)
    tokenizer.save_pretrained("adapter")
    values = job("adapter", "<tag>", steps=30, eval={"examples": 0})
    assert preview(checked(Job.model_validate(values)), None)["kept"] == 20
    run = train_here(values)
    assert answer_of(run) == ("<tag>", True)
    assert_exports(run, "<tag>")
    if whole_layers:
        trained = load_file(run.model_folder / "adapter_model.safetensors")["base_model.model.lm_head.weight"]
        exported = AutoModelForCausalLM.from_pretrained("merged-out").lm_head.weight
        torch.testing.assert_close(exported.float(), trained, atol=0.01, rtol=0)
    assert "base.resize_token_embeddings(47)" in Path("adapter-out/README.md").read_text()


def quantized(method):
    def change(folder):
        config = read_json(folder / "config.json") | {
            "quantization_config": {"quant_method": method, "bits": 4}
        }
        (folder / "config.json").write_text(json.dumps(config))

    return change


def resized_config(folder):
    (folder / "config.json").write_text(
        json.dumps(read_json(folder / "config.json") | {"num_hidden_layers": 3})
    )


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        (
            lambda folder: tiny_tokenizer(words=["yes"]).save_pretrained(folder),
            {},
            "only 46 embeddings, and none for yes",
        ),
        (quantized("awq"), {}, "quantized with awq, whose package is missing"),
        (quantized("gptq"), {}, "quantized with gptq, whose package is missing"),
        (
            lambda folder: (folder / "model.safetensors").rename(folder / "a.gguf"),
            {},
            "the GGUF file was made from",
        ),
        (
            lambda folder: (folder / "model.safetensors").write_text("version https://git-lfs"),
            {},
            "are damaged",
        ),
        (resized_config, {}, "lacks 9 of the model's weights"),
        (print, {"trl": {"report_to": "comet_ml"}}, "comet_ml, which is not installed"),
        (print, {"trl": {"optim": "galore_adamw"}}, "optimizer galore_adamw cannot be used"),
    ],
)
def test_a_check_fails_where_loading_would(tiny, change, settings, message):
    change(Path(shutil.copytree(tiny, "model")))
    with pytest.raises(CockpitError, match=message):
        preview(checked(Job.model_validate(job("model", **settings))), None)


def test_a_cached_model_is_whole_without_the_shards_of_its_other_format(tmp_path):
    for name, shard in (("pytorch_model.bin", "a.bin"), ("model.safetensors", "a.safetensors")):
        (tmp_path / f"{name}.index.json").write_text(json.dumps({"weight_map": {"w": shard}}))
    assert not has_weights(tmp_path)
    for shard in ("a.bin", "a.safetensors"):
        (tmp_path / shard).touch()
        assert has_weights(tmp_path)
        (tmp_path / shard).unlink()


def test_no_kernel_is_fetched_from_the_hub(tiny):
    model = load_base(tiny, ChatFormat.load(tiny), torch.float32, torch.device("cpu"))
    assert not model.use_kernels


def test_a_model_in_mxfp4_is_trained_in_ordinary_floats(tmp_path):
    base = build_tiny_model(
        tmp_path / "oss", architecture="gpt_oss", num_local_experts=4, intermediate_size=32
    )
    weights = load_file(base / "model.safetensors")
    for name in [name for name in weights if name.endswith(("experts.gate_up_proj", "experts.down_proj"))]:
        experts, inputs, outputs = weights.pop(name).shape
        weights[f"{name}_blocks"] = torch.randint(
            256, (experts, outputs, inputs // 32, 16), dtype=torch.uint8
        )
        weights[f"{name}_scales"] = torch.full((experts, outputs, inputs // 32), 122, dtype=torch.uint8)
    save_file(weights, base / "model.safetensors", {"format": "pt"})
    write_json(
        base / "config.json",
        read_json(base / "config.json") | {"quantization_config": {"quant_method": "mxfp4"}},
    )
    Path("rows.jsonl").write_text("".join(f'{{"prompt": "{n}?", "completion": "yes"}}\n' for n in range(20)))
    settings = "data.source=rows.jsonl train.steps=15 train.learning_rate=0.02 eval.examples=0"
    losses = column(train_here("sft", f"model={base}", *settings.split()), "loss")
    assert losses[-1] < 0.5 * losses[0]
