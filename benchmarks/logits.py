"""Prints the GB that the log-probabilities of one long completion add, with their backward pass.

The model has one narrow layer, so nearly all of that is for logits. The vocabulary's size is the argument.
"""

import sys

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from cockpit.models.logprobs import LogprobModel
from cockpit.models.masking import Tokens
from cockpit.models.precision import device, peak_memory
from cockpit.models.prefix_sharing import PrefixSharing

TOKENS, vocabulary = 8192, int(sys.argv[1])
sizes = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 2, "num_key_value_heads": 2}
config = AutoConfig.for_model("qwen3", vocab_size=vocabulary, num_hidden_layers=1, head_dim=32, **sizes)
model = AutoModelForCausalLM.from_config(config).to(device())
PrefixSharing(model, packs=True)
logprobs = LogprobModel(model, device())
before = peak_memory()
tokens = Tokens([1], [False]).with_answer(torch.randint(vocabulary, [TOKENS]).tolist())
logprobs([tokens]).logprobs.sum().backward()
print((peak_memory() - before) / 1e9)
