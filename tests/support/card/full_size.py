"""Real steps of full-size models, on the dry card or on a GPU. Only their weights and data are made up.

`python -m support.card.full_size` takes a JSON list of [function, keywords], and prints a line for each.
"""

import gc
import json
import os
import random
import sys
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import Mock, patch

import torch
from accelerate.state import AcceleratorState
from bitsandbytes.nn import Linear4bit, Params4bit
from datasets import Dataset
from peft import LoraConfig, get_peft_model
from support.tiny import tiny_tokenizer
from transformers import AutoConfig, AutoModelForCausalLM, TrainerCallback
from trl import SFTConfig, SFTTrainer

from cockpit.config.job import Job
from cockpit.config.memory import memory_used
from cockpit.config.table import validate
from cockpit.generation import continuous, engine
from cockpit.generation.chat_model import ChatModel
from cockpit.generation.generator import Request, Sampling, Use
from cockpit.generation.in_process import InProcessGenerator
from cockpit.generation.prefill import Prefill
from cockpit.models.examples import Example
from cockpit.models.masking import Tokens
from cockpit.models.precision import total_memory
from cockpit.preflight.check import resolved
from cockpit.rollouts.episode import Episode, Turn
from cockpit.runs.checkpoints import Checkpoints
from cockpit.runs.weights import Weights
from cockpit.selftest.speed import torchs_own_attention
from cockpit.training.assembly import build_trainer, load_chat
from cockpit.training.model import shape_of

ON_GPU = "CARD_GIB" not in os.environ
if not ON_GPU:
    from support.card import operators, roofline

GIB = 2**30
SIZES = ["hidden_size", "intermediate_size", "num_hidden_layers"]
SIZES += ["num_attention_heads", "num_key_value_heads", "head_dim", "vocab_size"]
TIED = {"tie_word_embeddings": True}
MODELS = {
    "SmolLM2-135M": ("llama", (576, 1536, 30, 9, 3, 64, 49_152), TIED),
    "Qwen3-0.6B": ("qwen3", (1024, 3072, 28, 16, 8, 128, 151_936), TIED),
    "SmolLM3-3B": ("smollm3", (2048, 11008, 36, 16, 4, 128, 128_256), TIED),
    "Qwen3-1.7B": ("qwen3", (2048, 6144, 28, 16, 8, 128, 151_936), TIED),
    "Qwen3-4B": ("qwen3", (2560, 9728, 36, 32, 8, 128, 151_936), TIED),
    "Qwen3-8B": ("qwen3", (4096, 12288, 36, 32, 8, 128, 151_936), {}),
    "Qwen3-32B": ("qwen3", (5120, 25600, 64, 64, 8, 128, 151_936), {}),
    "Llama-3.1-8B": ("llama", (4096, 14336, 32, 32, 8, 128, 128_256), {}),
    "Llama-3.3-70B": ("llama", (8192, 28672, 80, 64, 8, 128, 128_256), {}),
    "Qwen3-30B-A3B": ("qwen3_moe", (2048, 6144, 48, 32, 4, 128, 151_936), {"moe_intermediate_size": 768}),
    "gpt-oss-20b": ("gpt_oss", (2880, 2880, 24, 64, 8, 64, 201_088), {"num_local_experts": 32}),
    "gemma-3-12b": ("gemma3_text", (3840, 15360, 48, 16, 8, 256, 262_208), {"sliding_window": 1024}),
}
chance = random.Random(0)


def ids(count):
    return chance.choices(range(7, 40), k=count)


def folder_of(name, layers=None):
    architecture, sizes, more = MODELS[name]
    values = dict(zip(SIZES, sizes, strict=True)) | more | ({"num_hidden_layers": layers} if layers else {})
    tokens = {"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": None, "max_position_embeddings": 2**17}
    folder = Path(tempfile.mkdtemp(dir="."))
    AutoConfig.for_model(architecture, **values, **tokens).save_pretrained(folder)
    tiny_tokenizer().save_pretrained(folder)
    return folder.absolute()


def empty_model(folder, chat=None, dtype=torch.bfloat16, place=None, in_4_bits=False):
    """On a GPU the weights are random, since zeros would be multiplied faster."""
    with torch.device("cuda" if ON_GPU and not in_4_bits else "meta"):
        model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(folder), dtype=dtype)
    if in_4_bits:
        quantize(model, dtype)
    elif not ON_GPU:
        model.to_empty(device="cuda").tie_weights()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    return model


def quantize(model, dtype):
    """Fill a model on the meta device one layer at a time, as it would not fit in 16 bits."""
    for name, layer in list(model.named_modules()):
        layer.to_empty(device="cuda", recurse=False)
        model._init_weights(layer)
        if isinstance(layer, torch.nn.Linear) and name != "lm_head":
            small = Linear4bit(
                layer.in_features, layer.out_features, False, dtype, True, "nf4", device="meta"
            )
            small.weight = Params4bit(layer.weight.data, False, quant_type="nf4", module=small).to("cuda")
            model.set_submodule(name, small)
            del layer.weight
    model.is_loaded_in_4bit = True


def adapted(folder):
    config = LoraConfig(task_type="CAUSAL_LM", r=16, lora_alpha=32, target_modules="all-linear")
    return get_peft_model(empty_model(folder), config)


def trainer_for(model, algorithm, rows, longest, layers=None, train=None, **more):
    """Return a job's trainer, and the memory that `check` would estimate for it."""
    base = folder_of(model, layers)
    values = {"model": str(base), "algorithm": algorithm, "data": [{"prompts": ["a"]}]} | more
    values["train"] = {"steps": 2, "batch_size": rows, "max_length": longest, "compile": False} | (
        train or {}
    )
    values["eval"] = {"examples": 0}
    if algorithm == "grpo":
        values["rewards"] = [{"use": "length"}]
    job, start = resolved(validate(Job, values)), Weights(str(base))
    chat = load_chat(job, start, base)
    with patch("cockpit.training.model.untrained_tokens", return_value=[]):
        trainer = build_trainer(job, start, base, Checkpoints(base / "none"), chat, 2, fail_on_fallback)
    return trainer, memory_used(job, shape_of(job, chat, base, longest), True, total_memory()) / GIB


def fail_on_fallback(topic, message):
    assert topic not in ("compile", "memory", "sampling"), message


class Meter:
    """What a model has computed since the last reset."""

    def __init__(self, model):
        model.get_input_embeddings().register_forward_pre_hook(self._count)
        self.reset()

    def _count(self, layer, inputs):
        if not torch.compiler.is_compiling():
            self.tokens += inputs[0].numel()

    def reset(self):
        self.tokens, self._began = 0, clock()
        for counter in () if ON_GPU else (operators.kernels, operators.syncs, roofline.seconds):
            counter.clear()

    def read(self):
        peak = torch.cuda.max_memory_reserved() / GIB + 0.6  # The context takes the rest.
        if ON_GPU:
            return {"tokens": self.tokens, "peak": peak, "seconds": clock() - self._began}
        return {
            "tokens": self.tokens,
            "peak": peak,
            "kernels": operators.kernels.total(),
            "syncs": operators.syncs.total(),
            "seconds": roofline.seconds.total(),
            "parts": {name: round(seconds, 4) for name, seconds in roofline.seconds.items()},
        }


def clock():
    torch.cuda.synchronize()
    return time.perf_counter()


def episodes(rows, prompt, answer, turns=1, group=8, system=0, observation=0):
    """Return groups that each share a prompt. All prompts begin with the system's tokens."""
    common = ids(system)
    prompts = [common + ids(prompt - system) for _ in range(rows)]
    made = []
    for number in range(rows):
        history, played = prompts[number // group], []
        for _ in range(turns):
            played.append(Turn("", "", history, said := ids(answer), False))
            history = history + said + ids(observation)
        made.append(Episode(number // group, "", played, float(number % 2)))
    return made


def update(model, algorithm, shape, steps=1, **job):
    """Return the counts of a step's update. With two `steps`, the first warms up and compiles."""
    played = episodes(**shape)
    longest = len(played[0].final.prompt_ids) + shape["answer"]
    if algorithm == "grpo":
        job["rl"] = {"max_new_tokens": shape["answer"], "beta": 0} | job.get("rl", {})
    if "turns" in shape:
        (tools := Path("tools.py").absolute()).write_text("def look(): ...")
        job["tools"] = [f"{tools}:look"]
    trainer, estimate = trainer_for(model, algorithm, len(played), longest, **job)
    sides = 2 if algorithm == "dpo" else 1
    answers = (
        [Tokens.of_exchange(e.final.prompt_ids, ids(shape["answer"])) for _ in range(sides)] for e in played
    )
    batch = played if algorithm == "grpo" else [Example("", sequences) for sequences in answers]
    meter = Meter(trainer.model)
    # From the second step on, Adam's two moments are there during the update.
    moments = [torch.empty(2, *p.shape, device="cuda") for p in trainer.model.parameters() if p.requires_grad]
    trainer.add_callback(
        type("Moments", (TrainerCallback,), {"on_pre_optimizer_step": lambda *_, **__: moments.clear()})
    )

    def draw(trainer, step):
        meter.reset()
        return batch, {}

    def stop(args, state, control, logs):
        control.should_training_stop = state.global_step >= steps
        return control

    trainer._setup.source = Mock(draw=draw)
    trainer.callback_handler.on_log = stop
    trainer.train_from(None)
    counts = meter.read()
    if algorithm == "grpo" and job["rl"].get("compile") is False:  # The peak is then that of a whole step.
        fill_cache(trainer.sampler.engine, played)
    return counts | {"peak": meter.read()["peak"], "estimate": estimate}


def fill_cache(sampler, played):
    """Have the sampler hold every episode at its longest."""
    ends = (episode.final.prompt_ids + episode.final.completion_ids[:-1] for episode in played)
    sampler.advance({n: Request(ids, Sampling(1, 0.9, ())) for n, ids in enumerate(ends)})


def plain_update(model, shape, micro_batch, steps=1):
    """Plain TRL with LoRA and its defaults. An episode is one sequence, with loss on its replies."""
    rows = []
    for episode in episodes(**shape):
        whole = episode.final.prompt_ids + episode.final.completion_ids
        labels = [-100] * len(whole)
        for turn in episode.turns:
            labels[len(turn.prompt_ids) : len(turn.prompt_ids) + shape["answer"]] = turn.completion_ids
        rows.append({"input_ids": whole, "labels": labels})
    batch = {
        "per_device_train_batch_size": micro_batch,
        "gradient_accumulation_steps": len(rows) // micro_batch,
    }
    config = SFTConfig(
        "plain", max_steps=steps, max_length=None, save_strategy="no", disable_tqdm=True, **batch
    )
    trained = adapted(folder_of(model))
    trainer = SFTTrainer(
        trained, config, train_dataset=Dataset.from_list(rows), processing_class=tiny_tokenizer()
    )
    meter = Meter(trained)
    trainer.add_callback(type("Reset", (TrainerCallback,), {"on_step_begin": lambda *_, **__: meter.reset()}))
    with torchs_own_attention() if ON_GPU else nullcontext():
        trainer.train()
    return meter.read()


def sampler_for(model, rows, prompt, answer, algorithm="grpo", compiles=False, **job):
    rl = {"max_new_tokens": answer, "compile": compiles}
    job |= {"rl": rl} if algorithm == "grpo" else {}
    trainer, estimate = trainer_for(model, algorithm, rows, prompt + answer, **job)
    return trainer.sampler.engine, estimate


def requests(rows, prompt, answer, group=8):
    played = episodes(rows, prompt, 1, group=group)
    return {n: Request(e.final.prompt_ids, Sampling(answer, 0.9, ()), n) for n, e in enumerate(played)}


def token(model, rows, prompt, answer, use=None, group=8, mean_of=1, **job):
    """Return the counts of one sampled token: in a run, or in a trained model's `use`."""
    if use:
        chat_model = ChatModel(Weights("base"), folder := folder_of(model))
        chat_model.tuned = adapted(folder).eval()
        with chat_model.policy("tuned", answer, 0, Use[use]) as policy:
            sampler = policy.generator._engine
        sampler = sampler._lanes[0].engine if use == "SERVING" else sampler
    else:
        sampler, _ = sampler_for(model, rows, prompt, answer, **job)
    meter = Meter(sampler._batch.model)
    with patch.object(engine, "_TOKENS_BETWEEN_JOINS", 1):
        sampler.advance(requests(rows, prompt, answer, group))
        while len(sampler._batch._rows) < rows:
            sampler.advance({})
        for _ in range(mean_of // 6):  # A group's rows part, and each new shape is recorded as a graph.
            sampler.advance({})
        meter.reset()
        for _ in range(mean_of):
            sampler.advance({})
    pages, found = sampler._batch._pages, meter.read()
    return found | {
        "seconds": found["seconds"] / mean_of,
        "pages": pages.in_use,
        "page_size": pages.page_size,
    }


def at_once(model, rows, prompt, answer, **job):
    """Sample until the first completions reach their limit. Only the first and last tokens are computed."""
    sampler, estimate = sampler_for(model, rows, prompt, answer, **job)
    meter, batch = Meter(sampler.model), sampler._batch
    sampler.advance(requests(rows, prompt, answer))
    first = len(batch.requests)

    def draw(logits, readers):
        for _, running in readers:
            running.append(chance.randrange(7, 40), 0.0)

    with (
        patch.multiple(continuous, decode_step=lambda *_: [], draw_tokens=draw),
        patch.object(Prefill, "_forward"),
    ):
        while min(running.tokens_left for running in batch.requests) > 8:
            sampler.advance({})
    last = len(batch.requests)
    sampler.advance({})
    return {"first": first, "last": last, "peak": meter.read()["peak"], "estimate": estimate}


def episode_read(model, turns, answer, observation):
    """Return how many tokens the sampler computes for one episode, and the episode's length."""
    length = turns * (answer + observation)
    sampler, _ = sampler_for(model, 16, length - answer, answer, layers=2)
    generator, history, meter = InProcessGenerator(sampler), [], Meter(sampler._batch.model)
    with generator.serving(0):
        for _ in range(turns):
            history = history + ids(observation)
            [future] = generator.submit([Request(history, Sampling(answer, 0.9, ()))])
            generator.wait([future])
            history = history + future.result().ids
    return {"tokens": meter.tokens, "longest": length}


def main():
    if not ON_GPU:
        roofline.install()
    with patch("cockpit.models.loading.load_base", empty_model):
        for name, keywords in json.loads(sys.argv[1]):
            print("result", json.dumps(globals()[name](**keywords)), flush=True)
            AcceleratorState._reset_state(True)
            torch.compiler.reset()
            gc.collect()
            torch.cuda.empty_cache()
    os._exit(0)


if __name__ == "__main__":
    main()
