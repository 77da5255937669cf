"""SFT as a first script with TRL would do it, on `rows.jsonl`. Every setting is TRL's default."""

import sys

import torch
from datasets import load_dataset
from trl import SFTConfig, SFTTrainer

on_gpu = torch.cuda.is_available()
config = SFTConfig("trl-output", bf16=on_gpu, use_cpu=not on_gpu, save_strategy="no")
rows = load_dataset("json", data_files="rows.jsonl", split="train")
trainer = SFTTrainer(sys.argv[1], config, train_dataset=rows)
trainer.train()
trainer.save_model(sys.argv[2])
