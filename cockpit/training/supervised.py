"""SFT, DPO and KTO: TRL's trainers, given rows with our own tokens and masks."""

from collections import ChainMap, Counter
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import count
from operator import sub
from typing import Any

import torch
from accelerate.utils import send_to_device
from datasets import Dataset
from peft import PeftModel
from transformers import Trainer
from trl.trainer.dpo_trainer import DPOTrainer
from trl.trainer.kto_trainer import KTOTrainer
from trl.trainer.sft_trainer import SFTTrainer

from cockpit.models.examples import Example
from cockpit.models.logprobs import SHORTEST, Logprobs, answers_alone, collate
from cockpit.models.masking import Tokens
from cockpit.runs.digests import digest
from cockpit.training import distributed
from cockpit.training.adapted_head import head_with_its_adapter
from cockpit.training.distributed import on_all_ranks
from cockpit.training.losses import kto_losses
from cockpit.training.trainer import BaseTrainer, Loss, Setup

_IGNORED = -100
_TOKENS_WATCHED = 64
"""So many of a row's last trained tokens tell whether it is suspect."""
_LEAST_LEAD = 0.1
"""An answer has moved only if its log-odds change by this much, which is about a tenth."""


class TrlTrainer(BaseTrainer):
    @contextmanager
    def constructing(self, setup: Setup, args: Any, columns: dict[str, Any]) -> Iterator[dict[str, Any]]:
        """Yield the arguments of TRL's constructor. It wants a data set, but reads only its columns."""
        model = setup.policy.model
        trained = {parameter: parameter.data for parameter in model.parameters() if parameter.requires_grad}
        dataset = Dataset.from_list([columns] * 2)
        tokenizer = setup.policy.chat.tokenizer
        with head_with_its_adapter(model):
            yield {"model": model, "args": args, "train_dataset": dataset, "processing_class": tokenizer}
        for parameter, data in trained.items():
            parameter.data = data  # on a 4-bit model TRL has rounded them to bf16
        if isinstance(model, PeftModel) and "ref" in model.peft_config and not setup.continues_adapter:
            model.delete_adapter("ref")  # a copy of a new adapter, which does nothing
        self.attach(setup)

    def trl_loss(self, inputs: dict[str, Any], share: float, weight: float) -> Loss:
        """Return TRL's loss of a micro-batch, which has this `share` of the step and `weight` in metrics."""
        with head_with_its_adapter(self.model):
            loss, metrics = self.compute_loss(self.model_wrapped, inputs), dict[str, float]()
        self.log(metrics)  # TRL adds its own
        metrics.pop("num_tokens", None)
        return Loss(loss * share, {name: (value, weight) for name, value in metrics.items()})


class SftTrainer(SFTTrainer, TrlTrainer):
    """The loss is the mean over all trained tokens of a step."""

    def __init__(self, setup: Setup, args: Any) -> None:
        with self.constructing(setup, args, _labelled(SHORTEST)) as arguments:
            super().__init__(**arguments)

    def update(self, batch: list[Example]) -> float:
        sequences = [tokens for example in batch for tokens in example.sequences]
        token_losses: dict[int, torch.Tensor] = {}

        def loss_of(indices: list[int]) -> Loss:
            some = [sequences[index] for index in indices]
            count, share = _trained(some), _trained(some) / _trained(sequences)
            if self.job.backend == "unsloth":  # its fused loss gives no logits, which TRL's metrics need
                return Loss(Trainer.compute_loss(self, self.model_wrapped, self._inputs(some)) * share, {})
            if self.args.label_smoothing_factor or self.args.padding_free:
                return self.trl_loss(self._inputs(some), share, count)
            found = self._logprobs(
                some, aux_loss=self.aux_loss_enabled, multiple=self.args.pad_to_multiple_of
            )
            for index, row in zip(indices, found.logprobs.detach().cpu(), strict=True):
                token_losses[index] = -row[: sum(sequences[index].trained)][-_TOKENS_WATCHED:]
            return self._loss(found, share, count)

        loss = self.accumulate_gradient([[tokens] for tokens in sequences], loss_of)
        shares = distributed.all_gather({index: found.tolist() for index, found in token_losses.items()})
        if source := self._setup.source:
            by_index, indices = ChainMap(*shares), count()
            rows = [
                [x for _ in example.sequences for x in by_index.get(next(indices), ())] for example in batch
            ]
            source.record_losses(self.state.global_step + 1, rows)
        return loss

    def held_out_scores(self, examples: list[Example]) -> list[float]:
        sums = iter(self.sequence_logprobs([tokens for example in examples for tokens in example.sequences]))
        return [-sum(next(sums) for _ in e.sequences) / _trained(e.sequences) for e in examples]

    def _loss(self, found: Logprobs, share: float, count: int) -> Loss:
        """Return TRL's loss and metrics, from logits that are taken once for each node of a prefix tree."""
        weights = found.logprobs.detach().exp() if self.args.loss_type == "dft" else 1
        loss = -(weights * found.logprobs).sum() / count
        metrics = {
            "entropy": found.entropies.sum() / count,
            "mean_token_accuracy": found.is_likeliest.sum() / count,
        }
        if found.aux_loss is not None:
            loss = loss + self.router_aux_loss_coef * found.aux_loss
            metrics["aux_loss"] = found.aux_loss
        return Loss(loss * share, {name: (value.item(), count) for name, value in metrics.items()})

    def _inputs(self, sequences: list[Tokens]) -> dict[str, Any]:
        if sequences[0].extras:
            inputs = collate(sequences, self.args.device)
            is_trained = inputs.pop("completion_mask").bool()
            return inputs | {"labels": inputs["input_ids"].where(is_trained, _IGNORED)}
        inputs = self.data_collator(list(map(_labelled, sequences)))
        return send_to_device(inputs, self.args.device)


class _PreferenceTrainer(TrlTrainer):
    def reference_for(self, setup: Setup, args: Any) -> Any:
        """Load a reference, unless the adapter can be switched off or the start is scored in advance."""
        needs_copy = not (isinstance(setup.policy.model, PeftModel) or args.precompute_ref_log_probs)
        return setup.load_reference() if needs_copy else None

    def log_ratios(self, sequences: Sequence[Tokens]) -> list[float]:
        pairs = zip(self.sequence_logprobs(sequences), self.sequence_logprobs(sequences, True), strict=True)
        return [own - reference for own, reference in pairs]


class DpoTrainer(DPOTrainer, _PreferenceTrainer):
    loss_weights: list[float]

    def __init__(self, setup: Setup, args: Any) -> None:
        self._precomputed: dict[int, list[float]] = {}
        with self.constructing(setup, args, {"prompt": "a", "chosen": "b", "rejected": "c"}) as arguments:
            super().__init__(ref_model=self.reference_for(setup, args), **arguments)
        self._weights = list(self.loss_weights)

    def update(self, batch: list[Example]) -> float:
        self.beta = self.job.preference.beta
        chosen_tokens = _trained([pair.sequences[0] for pair in batch])
        # These losses sort the pairs of a batch, so it cannot be cut.
        groups = [batch] if {"aot", "aot_unpaired"} & set(self.loss_types) else [[pair] for pair in batch]

        def loss_of(indices: list[int]) -> Loss:
            pairs = [pair for index in indices for pair in groups[index]]
            share = len(pairs) / len(batch)
            # The sft loss is a mean over tokens, where the others are means over pairs.
            by_tokens = _trained([pair.sequences[0] for pair in pairs]) / chosen_tokens / share
            weights = zip(self.loss_types, self._weights, strict=True)
            self.loss_weights = [weight * (by_tokens if kind == "sft" else 1) for kind, weight in weights]
            with self._batch(pairs) as inputs:
                if self.precompute_ref_logps:
                    known = torch.tensor([self._precomputed[_key(p)] for p in pairs], device=self.args.device)
                    inputs["ref_chosen_logps"], inputs["ref_rejected_logps"] = known[:, :2].T
                return self.trl_loss(inputs, share, len(pairs))

        items = [[tokens for pair in group for tokens in pair.sequences] for group in groups]
        return self.accumulate_gradient(items, loss_of)

    @on_all_ranks
    def precompute(self, pairs: list[Example]) -> None:
        """Keep the start's log-probabilities for the loss and the score, which differ under `ld_alpha`."""

        def for_loss(indices: list[int]) -> list[list[float]]:
            with (
                self._batch([pairs[index] for index in indices]) as inputs,
                head_with_its_adapter(self.model),
            ):
                return torch.stack(self.compute_ref_log_probs(self.model, inputs), 1).tolist()

        found = self.infer([pair.sequences for pair in pairs], for_loss)
        sequences = [tokens for pair in pairs for tokens in pair.sequences]
        plain = iter([] if self.ld_alpha is None else self.sequence_logprobs(sequences))
        for pair, own in zip(pairs, found, strict=True):
            self._precomputed[_key(pair)] = [*own, *(next(plain, value) for value in own)]

    def held_out_scores(self, examples: list[Example]) -> list[float]:
        sequences = [tokens for pair in examples for tokens in pair.sequences]
        if self.precompute_ref_logps:
            known = (value for pair in examples for value in self._precomputed[_key(pair)][2:])
            ratios = list(map(sub, self.sequence_logprobs(sequences), known))
        else:
            ratios = self.log_ratios(sequences)
        return [_agreement(won - lost) for won, lost in zip(ratios[::2], ratios[1::2], strict=True)]

    def _batch(self, pairs: list[Example]) -> AbstractContextManager[dict[str, Any]]:
        """On a CPU, TRL takes the logits of every token in it, trained or not."""
        sides = [pair.sequences[side] for side in (0, 1) for pair in pairs]
        has_own_kernels = self.args.use_liger_kernel or self.job.backend == "unsloth"
        if has_own_kernels or sides[0].extras or not self._logprobs.is_chunked:
            return nullcontext(collate(sides, self.args.device, self.args.pad_to_multiple_of))
        models = [model for model in (self.model, self.ref_model) if model is not None]
        return answers_alone(sides, models, self.args.device, self.args.pad_to_multiple_of)


class KtoTrainer(KTOTrainer, _PreferenceTrainer):
    """This has a loss of our own, since TRL estimates the KL term within each micro-batch."""

    def __init__(self, setup: Setup, args: Any) -> None:
        with self.constructing(setup, args, {"prompt": "a", "completion": "b", "label": True}) as arguments:
            super().__init__(ref_model=self.reference_for(setup, args), **arguments)

    def update(self, batch: list[Example]) -> float:
        sequences, beta = [example.sequences[0] for example in batch], self.job.preference.beta
        kl = self.step_metrics["kl"] = self._estimate_kl(sequences) if self.calculate_KL else 0.0
        references = self.sequence_logprobs(sequences, of_reference=True)

        def loss_of(indices: list[int]) -> Loss:
            some, share = [sequences[index] for index in indices], len(indices) / len(batch)
            with self.logprob_model() as model:
                found = model(some, aux_loss=self.aux_loss_enabled)
            logprobs = found.logprobs.sum(1)
            ratios = logprobs - logprobs.new_tensor([references[index] for index in indices])
            labels = torch.tensor([batch[index].label for index in indices], device=logprobs.device)
            loss = kto_losses(ratios, labels, kl, self.args, beta).mean()
            metrics = {"entropy": (found.entropies.sum().item() / _trained(some), float(_trained(some)))}
            for side, rows in (("chosen", labels), ("rejected", ~labels)):
                for name, values in (("rewards", beta * ratios), ("logps", logprobs)):
                    metrics[f"{name}/{side}"] = values.detach()[rows].mean().item(), int(rows.sum())
            if found.aux_loss is not None:
                loss = loss + self.router_aux_loss_coef * found.aux_loss
                metrics["aux_loss"] = found.aux_loss.item(), len(some)
            return Loss(loss * share, metrics)

        loss = self.accumulate_gradient([[tokens] for tokens in sequences], loss_of)
        metrics = self.step_metrics
        if {"rewards/chosen", "rewards/rejected"} <= metrics.keys():
            metrics["rewards/margins"] = metrics["rewards/chosen"] - metrics["rewards/rejected"]
        return loss

    def held_out_scores(self, examples: list[Example]) -> list[float]:
        """Return scores whose mean is a balanced accuracy, which favouring every answer cannot raise."""
        counts, scores = Counter(example.label for example in examples), []
        for example, ratio in zip(examples, self.log_ratios([e.sequences[0] for e in examples]), strict=True):
            above_chance = _agreement(ratio if example.label else -ratio) - 0.5
            scores.append(0.5 + above_chance * len(examples) / (len(counts) * counts[example.label]))
        return scores

    def _estimate_kl(self, sequences: list[Tokens]) -> float:
        """Estimate the KL term on each prompt joined to the answer of the row before it."""
        crossed = []
        for own, other in zip(sequences, [sequences[-1], *sequences[:-1]], strict=True):
            answer = next(run for is_trained, run in other.runs() if is_trained)
            crossed.append(own.cut(own.trained.index(True)).with_answer(answer).cut(self.policy.max_tokens))
        return max(sum(self.log_ratios(crossed)) / len(crossed), 0.0)


def _labelled(tokens: Tokens) -> dict[str, list[int]]:
    pairs = zip(tokens.ids, tokens.trained, strict=True)
    labels = [token if is_trained else _IGNORED for token, is_trained in pairs]
    return {"input_ids": tokens.ids, "labels": labels}


def _trained(sequences: Sequence[Tokens]) -> int:
    return sum(sum(tokens.trained) for tokens in sequences)


def _key(pair: Example) -> int:
    """Return a digest of a pair's tokens and images, since rows with one text may have other images."""
    pixels = [float(tensor.sum()) for tensor in pair.sequences[0].extras.values()]
    return digest([tokens.ids for tokens in pair.sequences], pixels)


def _agreement(lead: float) -> float:
    """Return 1 if training has moved the model the right way, 0 for the wrong way, and else a half."""
    return 0.5 if abs(lead) < _LEAST_LEAD else float(lead > 0)
