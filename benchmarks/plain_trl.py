"""A workload's job as a plain TRL script. Run in the job's folder; prints its figures as JSON.

With the argument `Unsloth`, the model is loaded as in Unsloth's notebooks.
"""

import json
import resource
import runpy
import sys
import time
import tomllib
from pathlib import Path

if WITH_UNSLOTH := "Unsloth" in sys.argv:  # It must be imported before the libraries that it patches.
    from unsloth import FastLanguageModel

import torch
from datasets import Dataset
from peft import LoraConfig
from transformers import TrainerCallback
from trl import DPOConfig, DPOTrainer, GRPOConfig, GRPOTrainer, SFTConfig, SFTTrainer

MICRO_BATCH = 16 if torch.cuda.is_available() else 4
"""In sequences, of which a pair has two."""


class Clock(TrainerCallback):
    ends = []

    def on_step_end(self, *args, **others):
        self.ends.append(time.time())


job = tomllib.loads(Path("job.toml").read_text())
rows_at_once = min(MICRO_BATCH // (2 if job["algorithm"] == "dpo" else 1), job["train"]["batch_size"])
on_gpu = torch.cuda.is_available()
settings = {
    "output_dir": "trl-output",
    "max_steps": job["train"]["steps"],
    "per_device_train_batch_size": rows_at_once,
    "gradient_accumulation_steps": job["train"]["batch_size"] // rows_at_once,
    "learning_rate": 5e-5,
    "gradient_checkpointing": on_gpu,  # This is TRL's default, which on a CPU would only slow it.
    "bf16": on_gpu,
    "use_cpu": not on_gpu,
    "model_init_kwargs": {"dtype": "bfloat16" if on_gpu else "float32"},
    "save_strategy": "no",
    "report_to": "none",
}
common = {
    "model": job["model"],
    "train_dataset": Dataset.from_list([*map(json.loads, Path("rows.jsonl").read_text().splitlines())]),
    "peft_config": LoraConfig(r=16, lora_alpha=32, target_modules="all-linear", task_type="CAUSAL_LM"),
    "callbacks": [Clock()],
}
if WITH_UNSLOTH:
    del settings["model_init_kwargs"], common["peft_config"]
    model, common["processing_class"] = FastLanguageModel.from_pretrained(job["model"], load_in_4bit=False)
    common["model"] = FastLanguageModel.get_peft_model(model, r=16, lora_alpha=32)
if job["algorithm"] == "sft":
    trainer = SFTTrainer(args=SFTConfig(**settings), **common)
elif job["algorithm"] == "dpo":
    trainer = DPOTrainer(args=DPOConfig(**settings), **common)
else:
    rl = job["rl"]
    config = GRPOConfig(
        num_generations=rl["generations"],
        max_completion_length=rl["max_new_tokens"],
        temperature=rl["temperature"],
        beta=rl["beta"],
        **settings,
    )
    trainer = GRPOTrainer(args=config, reward_funcs=runpy.run_path("reward.py")["length"], **common)
trainer.train()
peak = (
    torch.cuda.max_memory_reserved() if on_gpu else resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
)
print("\n" + json.dumps({"ends": Clock.ends, "peak_gib": peak / 2**30}))
