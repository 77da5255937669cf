"""The step that every algorithm shares, on the public hooks of transformers' Trainer.

A step draws its batch, cuts it into micro-batches and adds up their gradients. Trainer then clips them,
updates the weights and calls the callbacks. Rank 0 leads: when it calls a method that is marked
`on_all_ranks`, the other ranks call it too.
"""

import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeVar

import torch
from peft import PeftModel
from transformers import PrinterCallback, Trainer, TrainerCallback, set_seed
from trl.trainer.utils import use_adapter

from cockpit.config.job import Job
from cockpit.config.memory import ActivationMemory
from cockpit.config.values import steer_job
from cockpit.errors import is_out_of_memory
from cockpit.generation.policy import ModelPolicy
from cockpit.models.logprobs import SHORTEST, LogprobModel
from cockpit.models.masking import Tokens
from cockpit.models.precision import autocast
from cockpit.rollouts.scheduler import OnProgress
from cockpit.runs.digests import derived_seed
from cockpit.training import checkpointing, distributed, fsdp, sharded_checkpoints
from cockpit.training.activations import KeptActivations
from cockpit.training.compiled_layers import CompiledLayers, trained_in_layers
from cockpit.training.distributed import on_all_ranks
from cockpit.training.micro_batches import Item, MicroBatcher
from cockpit.training.sampler import Sampler

Result = TypeVar("Result")
Metrics = dict[str, float]

_ENDLESS = 2**40


class StepSource(Protocol):
    def draw(self, trainer: "BaseTrainer", step: int) -> tuple[list[Any], Metrics]:
        """Return a step's rows, or its scored episodes, and their metrics."""

    def record_losses(self, step: int, losses: list[list[float]]) -> None:
        """Take the losses of the last trained tokens of each of the step's rows."""
        return


@dataclass
class Setup:
    job: Job
    source: StepSource | None
    """Only rank 0 has a source."""
    policy: ModelPolicy
    sampler: Sampler
    batcher: MicroBatcher
    activations: ActivationMemory
    load_reference: Callable[[], Any]
    """A function that loads a second copy of the starting model, which full tuning needs."""
    continues_adapter: bool
    note: Callable[[str, str], None]
    load_teacher: Callable[[], Any]


class Loss(NamedTuple):
    """The loss of one micro-batch."""

    value: torch.Tensor
    """It is scaled so that the micro-batches of all ranks add up to the step's loss."""
    metrics: dict[str, tuple[float, float]]
    """Each metric has a value, and a weight in the step's mean."""


class BaseTrainer(Trainer):
    """The base of every trainer. A subclass that also extends one of TRL's must list TRL's class first."""

    control: Any
    lr_scheduler: Any
    ref_model: Any = None
    _logprobs: LogprobModel

    def attach(self, setup: Setup) -> None:
        """Finish constructing the trainer, after the constructors of Trainer and TRL have run."""
        self._setup = setup
        self.job = setup.job
        self.policy = setup.policy
        self.batcher = setup.batcher
        self.sampler = setup.sampler
        self.step_metrics: Metrics = {}
        self.on_progress: OnProgress = lambda _: None
        trained = (parameter for parameter in self.model.parameters() if parameter.requires_grad)
        self._start = {p: p.detach().to("cpu", copy=True) for p in trained if self.keeps_start}
        self.remove_callback(PrinterCallback)
        # TRL gathers metrics in every micro-batch, which hangs if ranks have different numbers of those.
        # `accumulate_gradient` gathers them once instead.
        self.accelerator.gather = self.accelerator.gather_for_metrics = lambda values: values
        if hasattr(text := self.model.config.get_text_config(), "output_router_logits"):
            text.output_router_logits = False  # losses ask for them; sampling must not get them
        if self.job.fsdp:
            for model in filter(None, (self.model, self.ref_model)):
                fsdp.shard(model, self.job.train.precision)
        self.model_wrapped = self.accelerator.prepare(self.model)  # under DDP, unless it is sharded
        with autocast(self.job.train.precision):
            self._logprobs = LogprobModel(self.model, self.args.device, self.model_wrapped)
        self._reshard()
        self._layers = CompiledLayers(self.model, self.job, setup.note)
        self._activations = KeptActivations(self.model, setup.activations)

    @property
    def keeps_start(self) -> bool:
        """Whether the start can be scored after training, so that the first step comes at once.

        An adapter's start is small enough to keep. Rewards are still tried first, since they may not work.
        """
        job = self.job
        return job.tuning != "full" and not (job.is_rl or job.eval.rewards or job.fsdp)

    def update(self, batch: list[Any]) -> float:
        """Return the step's loss, and leave its gradient in the model for Trainer to apply."""
        raise NotImplementedError

    def held_out_scores(self, examples: list[Any]) -> list[float]:
        """Return a score for each example. Only algorithms without rewards need this."""
        raise NotImplementedError

    def training_step(self, model: Any, inputs: Any, num_items_in_batch: Any = None) -> torch.Tensor:
        started, step = time.perf_counter(), self.state.global_step + 1
        set_seed(derived_seed(self.args.seed, "step", step))
        source = self._setup.source
        batch, self.step_metrics = distributed.from_rank_0(source.draw(self, step) if source else None)
        if distributed.rank():  # Each rank needs its own dropout.
            set_seed(derived_seed(self.args.seed, "step", step, distributed.rank()))
        loss = self.update(batch)
        self.step_metrics |= {"loss": loss, "step_time": time.perf_counter() - started}
        return torch.tensor(loss, device=self.args.device)

    def accumulate_gradient(self, items: Sequence[Item], loss_of: Callable[[list[int]], Loss]) -> float:
        """Return the step's loss. `loss_of` gets one micro-batch, as indices into the step's `items`."""

        def accumulate() -> list[tuple[float, dict[str, tuple[float, float]]]]:
            self.model.train()
            if items:
                self._layers.compile_if_due(lambda: self._trial_gradient(items))
            self.model.zero_grad()
            done = []
            for indices, is_real in self._micro_batches(items):
                # FSDP still reduces each micro-batch's gradient.
                with self.accelerator.no_sync(self.model_wrapped), self._layers.in_use():
                    with autocast(self.job.train.precision), self._activations.in_use():
                        loss = loss_of(indices)
                    # DDP and FSDP take the mean over the ranks, where the sum is wanted.
                    self.accelerator.backward(loss.value * (distributed.world_size() if is_real else 0))
                if is_real:
                    done.append((loss.value.item(), loss.metrics))
            return done

        done = [one for share in distributed.all_gather(self._within_memory(accumulate)) for one in share]
        if distributed.world_size() > 1 and not self.job.fsdp:
            # An empty pass triggers DDP's one all-reduce. So ranks may run different numbers of
            # micro-batches, and one may try again after running out of memory.
            with autocast(self.job.train.precision):
                nothing = 0 * self._logprobs([SHORTEST]).logprobs.sum()
            self.accelerator.backward(nothing)
        for name in dict.fromkeys(name for _, metrics in done for name in metrics):
            seen = [metrics[name] for _, metrics in done if name in metrics]
            if total := sum(weight for _, weight in seen):  # a mean over no tokens is not 0
                self.step_metrics[name] = sum(value * weight for value, weight in seen if weight) / total
        return sum(loss for loss, _ in done)

    @torch.no_grad()
    def infer(self, items: Sequence[Item], compute: Callable[[list[int]], Sequence[Result]]) -> list[Result]:
        """Return each item's result on every rank. `compute` gives those of one micro-batch, on the CPU."""

        def own_share() -> dict[int, Result]:
            self.model.eval()
            found: dict[int, Result] = {}
            for indices, _ in self._micro_batches(items):
                with autocast(self.job.train.precision), self._layers.in_use():
                    found |= zip(indices, compute(indices), strict=True)
                self.on_progress(min(len(found) * distributed.world_size() / len(items), 1.0))
            return found

        shares = distributed.all_gather(self._within_memory(own_share))
        self._reshard()
        found = {index: result for share in shares for index, result in share.items()}
        return [found[index] for index in range(len(items))]

    def sequence_logprobs(self, sequences: Sequence[Tokens], of_reference: bool = False) -> list[float]:
        """Return the sum of the log-probabilities of each sequence's trained tokens."""
        with self.logprob_model(of_reference) as model:
            return self.infer(
                [[tokens] for tokens in sequences],
                lambda indices: model([sequences[i] for i in indices]).logprobs.sum(1).tolist(),
            )

    @contextmanager
    def logprob_model(self, of_reference: bool = False) -> Iterator[LogprobModel]:
        """The reference is where this run started: a second model, a copy of its adapter, or no adapter."""
        if not of_reference:
            yield self._logprobs
        elif self.ref_model is not None:
            yield self._reference_logprobs
        else:
            with self._reference_adapter():
                yield self._logprobs

    def log(self, logs: Metrics, start_time: float | None = None) -> None:
        if "loss" not in logs:  # Trainer's closing summary
            return

        if distributed.rank() == 0:
            self.control.should_training_stop = False  # a callback decides, since the total may be steered
            self.control = self.callback_handler.on_log(
                self.args, self.state, self.control, logs | self.step_metrics
            )
        self.control.should_training_stop = distributed.from_rank_0(self.control.should_training_stop)

    def get_train_dataloader(self) -> Any:
        """Return a loader that only counts steps. `training_step` draws each batch, after steering."""
        steps: Any = range(_ENDLESS)
        return torch.utils.data.DataLoader(steps, batch_size=None, collate_fn=lambda _: {})

    @on_all_ranks
    def train_from(self, checkpoint: Path | None) -> None:
        if checkpoint:
            checkpointing.load_weights(self.model, self.policy.chat, checkpoint)
            self.callback_handler.callbacks.insert(0, _Resume(lambda: self._resume(checkpoint)))
        self.train()

    @on_all_ranks
    def restore(self, checkpoint: Path) -> None:
        """Load only a checkpoint's weights, in order to score them."""
        checkpointing.load_weights(self.model, self.policy.chat, checkpoint)

    @on_all_ranks
    def restore_start(self) -> None:
        """Give the adapter the weights that it began with, in order to score them."""
        for parameter, start in self._start.items():
            parameter.data.copy_(start)

    def save_checkpoint(self, folder: Path) -> Callable[[], None] | None:
        """Return any function that must end before the checkpoint is whole. Training need not wait for it.

        Without FSDP a save needs no other rank, so it still works when one has died.
        """
        if self.job.fsdp:
            return self.save_slices(folder)
        checkpointing.save(self, self.policy.chat, folder)
        return None

    @on_all_ranks
    def save_slices(self, folder: Path) -> Callable[[], None]:
        self._reshard()
        chat, is_adapted = self.policy.chat, isinstance(self.model, PeftModel)
        adapter = fsdp.adapter_state(self.model, chat.has_own_embeddings) if is_adapted else None
        finish = sharded_checkpoints.begin_saving(self.model, self.optimizer.optimizer, folder)
        if distributed.rank() == 0:
            checkpointing.save(self, chat, folder, adapter)
        return finish

    @on_all_ranks
    def score(self, examples: list[Any]) -> list[float]:
        return self.held_out_scores(examples) if examples else []

    @on_all_ranks
    def logprobs_of(self, sequences: list[Tokens]) -> list[float]:
        return self.sequence_logprobs(sequences)

    @on_all_ranks
    def steer(self, settings: dict[str, float]) -> None:
        steer_job(self.job, settings)
        self.args.learning_rate = self.job.train.learning_rate
        self.args.max_steps = self.state.max_steps = self.job.train.steps
        self._reschedule(self.lr_scheduler.last_epoch)

    @on_all_ranks
    def make_reference(self) -> bool:
        """Load a reference when the KL weight is raised from 0, and return whether every rank has one."""
        if isinstance(self.model, PeftModel) or self.ref_model is not None:
            return True
        try:
            self.ref_model = self._setup.load_reference()
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
        if not all(distributed.all_gather(self.ref_model is not None)):
            self.ref_model = None
            torch.cuda.empty_cache()
        elif self.job.fsdp:
            fsdp.shard(self.ref_model, self.job.train.precision)
        return self.ref_model is not None

    def _micro_batches(self, items: Sequence[Item]) -> Iterator[tuple[list[int], bool]]:
        """Yield this rank's micro-batches, and whether each is real or a filler that FSDP needs."""
        own = distributed.share_of(range(len(items)), distributed.rank())
        plan = [[own[i] for i in batch] for batch in self.batcher.split([items[index] for index in own])]
        idle = max(distributed.all_gather(len(plan))) - len(plan) if self.job.fsdp else 0
        for number, indices in enumerate(plan + [[0]] * idle):
            self._current = [items[index] for index in indices]  # in case it runs out of memory
            yield indices, number < len(plan)

    def _trial_gradient(self, items: Sequence[Item]) -> torch.Tensor:
        """Return a gradient of the first trained weights, on which every later layer has had an effect."""
        self.model.zero_grad()
        self._current = [items[index] for index in self.batcher.split(items)[0]]
        with self.accelerator.no_sync(self.model_wrapped):
            with autocast(self.job.train.precision):
                found = self._logprobs([tokens for item in self._current for tokens in item])
            found.logprobs.mean(1).sum().backward()
        gradients = (weight.grad for weight in trained_in_layers(self.model) if weight.grad is not None)
        return torch.cat([gradient.flatten() for gradient in islice(gradients, 4)])

    def _within_memory(self, work: Callable[[], Result]) -> Result:
        """Repeat the work if memory runs out or compiling fails. It must change no weight."""
        while True:
            try:
                return work()
            except (RuntimeError, MemoryError) as error:
                if not (self._use_less_memory() if is_out_of_memory(error) else self._layers.recover(error)):
                    raise
            torch.cuda.empty_cache()

    def _use_less_memory(self) -> bool:
        """Keep fewer activations, or else halve the micro-batch. Return whether either was possible."""
        if self.job.fsdp:
            return False
        if self._activations.keep_less():
            return True
        if has_shrunk := self.batcher.shrink(self._current):
            told = f"Memory ran out, so the micro-batch is now {self.batcher}. The batch is the same."
            self._setup.note("memory", told)
        return has_shrunk

    def _resume(self, checkpoint: Path) -> None:
        """Load the optimizer's moments and the schedule's position, but keep the job's settings."""
        self.state.global_step, position = checkpointing.load_optimizer(self, checkpoint)
        self._reschedule(position)

    def _reschedule(self, position: int) -> None:
        """Rebuild the schedule as if the peak rate and the total steps had always been as they are now."""
        self.lr_scheduler = None
        for group in self.optimizer.param_groups:
            group["lr"] = group["initial_lr"] = self.args.learning_rate
        schedule = self.callback_handler.lr_scheduler = self.create_scheduler(self.args.max_steps)
        schedule.last_epoch = position - 1
        with warnings.catch_warnings(action="ignore"):  # that the optimizer has not stepped first
            schedule.step()

    def _reference_adapter(self) -> AbstractContextManager[None]:
        return use_adapter(self.model, "ref" if "ref" in self.model.peft_config else None)

    @cached_property
    def _reference_logprobs(self) -> LogprobModel:
        with autocast(self.job.train.precision):
            return LogprobModel(self.ref_model, self.args.device)

    def _reshard(self) -> None:
        if self.job.fsdp:
            for model in filter(None, (self.model, self.ref_model)):
                fsdp.reshard(model)


@dataclass(eq=False)
class _Resume(TrainerCallback):
    """Resume when training begins, since Trainer has made its optimizer by then."""

    resume: Callable[[], None]

    def on_train_begin(self, *args: Any, **others: Any) -> None:
        self.resume()
