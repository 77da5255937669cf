"""A workload's job as a plain TRL script. Run in the job's folder; prints its figures as JSON."""

import json
import resource
import runpy
import time
import tomllib
from pathlib import Path

import torch
from datasets import Dataset
from peft import LoraConfig
from transformers import TrainerCallback
from trl import DPOConfig, DPOTrainer, GRPOConfig, GRPOTrainer, SFTConfig, SFTTrainer

MICRO_BATCH = 4
"""In sequences, of which a pair has two."""


class Clock(TrainerCallback):
    ends = []

    def on_step_end(self, *args, **others):
        self.ends.append(time.time())


job = tomllib.loads(Path("job.toml").read_text())
rows_at_once = MICRO_BATCH // (2 if job["algorithm"] == "dpo" else 1)
on_gpu = torch.cuda.is_available()
settings = {
    "output_dir": "trl-output",
    "max_steps": job["train"]["steps"],
    "per_device_train_batch_size": rows_at_once,
    "gradient_accumulation_steps": job["train"]["batch_size"] // rows_at_once,
    "learning_rate": 5e-5,
    "gradient_checkpointing": False,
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
