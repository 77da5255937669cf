"""A sequence-classification model that scores conversations."""

from collections.abc import Iterator
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForSequenceClassification, AutoTokenizer

from cockpit.errors import InputError, suggest
from cockpit.models.download import fetch
from cockpit.models.precision import DTYPES, choose_precision, device
from cockpit.runs.weights import find_weights

_TOKENS_AT_ONCE = 4096


def label_index(config: Any, name: str, label: str | None) -> int | None:
    """Return the index of the class to score by, or None if the model gives a single number."""
    if not any("ForSequenceClassification" in kind for kind in config.architectures or ()):
        remedy = 'To have a language model do the scoring, write use = "judge".'
        raise InputError(f"{name} is not a sequence-classification model.", remedy, key="rewards")
    labels = {text.lower(): int(index) for index, text in config.id2label.items()}
    if config.num_labels > 1 and (label or "").lower() not in labels:
        remedy = f"Set the reward's label to the good one. {suggest('', config.id2label.values())}"
        raise InputError(f"{name} has {config.num_labels} classes.", remedy, key="rewards")
    return labels[(label or "").lower()] if config.num_labels > 1 else None


class Classifier:
    def __init__(self, name: str, label: str | None) -> None:
        folder = fetch(find_weights(name), lambda _: None)
        config, self._tokenizer = AutoConfig.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
        self._index = label_index(config, name, label)
        self._model = AutoModelForSequenceClassification.from_pretrained(
            folder, use_kernels=False, dtype=DTYPES[choose_precision(config)], device_map=device()
        ).eval()
        # The score is read at the last token that is not padding, by the id in the config.
        pad_id = self._tokenizer.pad_token_id
        self._pads = pad_id is not None and pad_id == config.pad_token_id
        self._tokenizer.padding_side = "right"
        self._tokenizer.truncation_side = "left"
        self._most = min(self._tokenizer.model_max_length, getattr(config, "max_position_embeddings", 8192))

    @torch.no_grad()
    def scores(self, conversations: list[list[dict[str, str]]]) -> Iterator[float]:
        encoded = list(map(self._encode, conversations))
        size = max(_TOKENS_AT_ONCE // max(len(one["input_ids"]) for one in encoded), 1) if self._pads else 1
        for start in range(0, len(encoded), size):
            some = encoded[start : start + size]
            batch = self._tokenizer.pad(some, padding=self._pads, return_tensors="pt")
            logits = self._model(**batch.to(self._model.device)).logits.float()
            yield from (logits[:, 0] if self._index is None else logits.softmax(-1)[:, self._index]).tolist()

    def _encode(self, messages: list[dict[str, str]]) -> Any:
        """Tokenize a conversation. One that is too long loses its beginning, since the reply is scored."""
        has_template = bool(self._tokenizer.chat_template)
        if has_template:
            text = self._tokenizer.apply_chat_template(messages, tokenize=False)
        else:
            text = "\n".join(message["content"] for message in messages)
            # TRL's RewardTrainer reads a decoder's score at an end token, which its tokenizer does not add.
            is_ended = self._tokenizer("a")["input_ids"][-1] in self._tokenizer.all_special_ids
            if self._tokenizer.eos_token and not is_ended:
                text += self._tokenizer.eos_token
        return self._tokenizer(
            text, add_special_tokens=not has_template, truncation=True, max_length=self._most
        )
