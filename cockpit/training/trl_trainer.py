"""TRL's trainers, a step at a time. Every use of private parts of TRL and transformers is in here."""

import importlib.util
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset
from peft import PeftModel, load_peft_weights, set_peft_model_state_dict
from transformers import PrinterCallback, Trainer, set_seed
from trl.trainer.utils import use_adapter

from cockpit.data.seeds import derived_seed
from cockpit.models.failures import is_out_of_memory
from cockpit.models.loading import model_class
from cockpit.models.logprobs import Sample, completion_logprobs
from cockpit.models.masking import Tokens
from cockpit.models.precision import autocast
from cockpit.rollouts.task import Progress
from cockpit.spec.steering import steer_job
from cockpit.training import sharding
from cockpit.training.courses import Course
from cockpit.training.objectives.base import Objective
from cockpit.training.objectives.batches import collate
from cockpit.training.policy import ModelPolicy
from cockpit.training.team import Team

_ENDLESS = 2**40


class _Dismissed(Exception):
    """The leader has no further step for a follower."""


class Stepping(Trainer):
    """Goes before one of TRL's trainers, which supplies the loss, the optimizer and the schedule."""

    control: Any
    lr_scheduler: Any
    course: Course
    """Only the leader has one."""

    def __init__(
        self,
        config: Any,
        objective: Objective,
        policy: ModelPolicy,
        team: Team,
        load_start: Callable[[], Any],
        continues_adapter: bool,
    ) -> None:
        model, beta = policy.model, getattr(config, "beta", None)
        trained = {parameter: parameter.data for parameter in model.parameters() if parameter.requires_grad}
        # The reference is where this run started: a copy of the adapter that it continues (which TRL makes,
        # as `ref`), the model without a new adapter, or a second whole model. TRL would reload the base.
        is_whole = objective.needs_reference and not isinstance(model, PeftModel)
        reference = load_start().requires_grad_(False).eval() if is_whole else None
        if objective.trl_name == "GRPO":
            config.beta = float(continues_adapter)  # the KL weight may be raised from 0 later
        own = {"GRPO": {"reward_funcs": _scored_by_task}, "SFT": {}}.get(
            objective.trl_name, {"ref_model": reference}
        )
        # The team adds up gradients and each loss sets its precision, so accelerate has nothing to wrap.
        for unwrapped in filter(None, (model, reference)):
            unwrapped._is_accelerate_prepared = True
        placeholder = Dataset.from_dict({"prompt": [""]})
        super().__init__(
            model=model, args=config, processing_class=policy.chat.tokenizer, train_dataset=placeholder, **own
        )
        for parameter, data in trained.items():
            parameter.data = data  # on a 4-bit model TRL has rounded them to bf16
        if objective.trl_name == "GRPO":
            self.beta = config.beta = beta
        if isinstance(model, PeftModel) and "ref" in model.peft_config and not continues_adapter:
            model.delete_adapter("ref")
        self.ref_model = reference
        self.remove_callback(PrinterCallback)
        self.objective, self.policy, self.team = objective, policy, team
        self.micro_batch = max(objective.job.train.micro_batch or 1, objective.smallest_micro_batch)
        self.current_gradient_accumulation_steps = 1
        self._step_metrics: dict[str, float] = {}
        self._scored: tuple[Sequence[Sample], bool] = ([], False)
        self._whole: tuple[Any, Any] = (None, None)
        self._load_start = load_start
        self._progress: Progress = lambda _: None
        team.skills |= {
            "score": self._score,
            "collect": self._collect,
            "steer": self._steer,
            "make reference": self._make_reference,
        }
        if objective.job.fsdp:
            team.is_sharded = True
            for whole in filter(None, (model, reference)):
                sharding.shard(whole, team.size)
        if getattr(config, "use_vllm", False):
            self.vllm_generation.generation_kwargs = {"stop_token_ids": policy.chat.stop_ids}
            policy.engine = lambda prompts: self._generate_single_turn(prompts, None, {}, 1)

    def command(self, order: str, checkpoint: Path | None) -> None:
        """The leader has the whole team train from a checkpoint, or only restore its weights."""
        self.obey(*self.team.announce((order, checkpoint)))
        if order == "train":
            self.team.announce(None)

    def obey(self, order: str, checkpoint: Path | None) -> None:
        if order == "restore":
            self._load_from_checkpoint(str(checkpoint))
            return
        with suppress(_Dismissed):
            self.train(resume_from_checkpoint=str(checkpoint) if checkpoint else None)

    def training_step(self, model: Any, inputs: Any, num_items_in_batch: Any = None) -> torch.Tensor:
        started, step = time.perf_counter(), self.state.global_step + 1
        set_seed(derived_seed(self.args.seed, "step", step, *[self.team.rank] * (not self.team.leads)))
        if self.team.leads:
            items, self._step_metrics = self.course.draw(self, step)
            self._step_metrics |= self._with_room(lambda: self.objective.prepare(self, items))
            self.team.announce(items)
        elif (items := self.team.listen()) is None:
            raise _Dismissed
        loss = self.backpropagate(items)
        self._step_metrics["step_time"] = time.perf_counter() - started
        return torch.tensor(loss, device=self.args.device)

    def backpropagate(self, items: Sequence[Any]) -> float:
        """Leave the gradient of one step in the model, and return its loss."""

        def own_share() -> list[tuple[float, dict[str, float], float]]:
            self.model.zero_grad()
            self.model.train()
            done = []
            for one in self.objective.passes(self, items):
                # FSDP takes the mean of the processes' gradients, where the sum is wanted.
                self.accelerator.backward(one.loss * (self.team.size if self.team.is_sharded else 1))
                done.append((one.loss.item(), one.metrics, one.weight))
            return done

        passes = [one for share in self.team.gather(self._with_room(own_share)) for one in share]
        self.team.add_up_gradients(
            parameter for parameter in self.model.parameters() if parameter.requires_grad
        )
        for name in dict.fromkeys(name for _, metrics, _ in passes for name in metrics):
            seen = [(metrics[name], weight) for _, metrics, weight in passes if name in metrics]
            if total := sum(weight for _, weight in seen):  # a mean over no tokens is not 0
                self._step_metrics[name] = sum(value * weight for value, weight in seen) / total
        return sum(loss for loss, _, _ in passes)

    def collate(self, sequences: Sequence[Tokens]) -> dict[str, torch.Tensor]:
        return collate(sequences, self.policy.chat.tokenizer.pad_token_id, self.args.device)

    def trl_loss(self, inputs: dict[str, Any]) -> tuple[torch.Tensor, dict[str, float]]:
        """TRL's metrics are taken here, as its own logging would weigh passes equally and drop NaN."""
        mode = "train" if self.model.training else "eval"
        self._metrics[mode] = defaultdict(list)
        with autocast(self.objective.job.train.precision):
            loss = self.compute_loss(self.model, inputs)
        return loss, {
            name: values[-1] for name, values in self._metrics[mode].items() if name != "num_tokens"
        }

    def trl_policy_loss(
        self, samples: Sequence[Sample], packed: bool, inputs: dict[str, Any]
    ) -> tuple[torch.Tensor, dict[str, float]]:
        # TRL only hands the ids on to the log-probability function, which reads the samples themselves.
        mask, self._scored = inputs["completion_mask"], (samples, packed)
        self.model.train()
        return self.trl_loss(
            inputs | {"prompt_ids": mask[:, :0], "prompt_mask": mask[:, :0], "completion_ids": mask}
        )

    def logprobs(
        self, samples: Sequence[Sample], packed: bool, model: Any = None
    ) -> tuple[torch.Tensor, torch.Tensor]:
        with autocast(self.objective.job.train.precision):
            temperature, bonus = self.policy.sampling.temperature, self._entropy_bonus_enabled
            return completion_logprobs(model or self.model, samples, temperature, packed, bonus)

    @torch.no_grad()
    def reference_logprobs(self, samples: Sequence[Sample], packed: bool) -> torch.Tensor:
        if self.ref_model is not None:
            return self.logprobs(samples, packed, self.ref_model)[0]
        with use_adapter(self.model.eval(), "ref" if "ref" in self.model.peft_config else None):
            return self.logprobs(samples, packed)[0]

    def score(self, examples: Sequence[Any], progress: Progress) -> list[float]:
        self._progress = progress
        return self.team.together("score", examples)

    def write_checkpoint(self) -> None:
        """Into the output folder, as checkpoint-STEP."""
        if self.team.is_sharded:
            self.team.together("collect")
        self._save_checkpoint(self.model, trial=None)
        self._whole = (None, None)

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        if "loss" in logs:
            self.control.should_training_stop = False  # the leader's callback decides, as the total may grow
            self.control = self.callback_handler.on_log(
                self.args, self.state, self.control, self._step_metrics | logs
            )

    def get_train_dataloader(self) -> Any:
        # A step's data follows from the seed and the step alone, so there is no order to restore.
        self.args.ignore_data_skip = True
        steps: Any = range(_ENDLESS)
        return torch.utils.data.DataLoader(steps, batch_size=None, collate_fn=lambda _: {})

    def get_batch_samples(self, ticks: Any, count: int, *args: Any, **options: Any) -> tuple[list[Any], None]:
        return [next(ticks)], None

    def create_model_card(self, *args: Any, **options: Any) -> None:
        """TRL would write one beside the checkpoints at each save."""

    @torch.no_grad()
    def _score(self, examples: Sequence[Any]) -> list[float]:
        """A sharded model needs every process to run the same passes."""
        self.model.eval()
        scores = []
        for score in self.objective.scores(self, examples) if self.team.is_sharded or self.team.leads else ():
            scores.append(score)
            self._progress(len(scores) / len(examples))
        for model in filter(None, (self.model, self.ref_model)):
            sharding.release(model)
        return scores

    def _steer(self, settings: dict[str, float]) -> None:
        job = self.objective.job
        steer_job(job, settings)
        self.args.learning_rate = job.train.learning_rate
        self.args.max_steps = self.state.max_steps = job.train.steps
        self._reschedule()
        self.beta = job.rl.beta if job.is_rl else job.preference.beta
        self.temperature = job.rl.temperature
        self.policy.sampling = replace(self.policy.sampling, temperature=job.rl.temperature)
        if self.policy.engine:
            self.vllm_generation.temperature = job.rl.temperature

    def _make_reference(self, _: None) -> bool:
        """Returns whether every process has one. With an adapter there is always one."""
        try:
            if self.ref_model is None and not isinstance(self.model, PeftModel):
                self.ref_model = self._load_start().requires_grad_(False).eval()
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
        if all(self.team.gather(self.ref_model is not None or isinstance(self.model, PeftModel))):
            return True
        self.ref_model = None
        torch.cuda.empty_cache()
        return False

    def _reschedule(self) -> None:
        """The schedule as if the peak rate and the number of steps had always been what they are now."""
        position, self.lr_scheduler = self.lr_scheduler.last_epoch, None
        for group in self.optimizer.param_groups:
            group["lr"] = group["initial_lr"] = self.args.learning_rate
        schedule = self.callback_handler.lr_scheduler = self.create_scheduler(self.args.max_steps)
        schedule.last_epoch = position
        if isinstance(schedule, torch.optim.lr_scheduler.LambdaLR):
            schedule._last_lr = [self.args.learning_rate * factor(position) for factor in schedule.lr_lambdas]
            for group, rate in zip(self.optimizer.param_groups, schedule._last_lr, strict=True):
                group["lr"] = rate

    def _collect(self, _: None) -> None:
        self._whole = sharding.whole_state(self.model, self.optimizer.optimizer)

    def _move_model_to_device(self, model: Any, device: Any) -> None:
        """It was loaded where it belongs."""

    def _save_optimizer_and_scheduler(self, output_dir: str) -> None:
        moments = self._whole[1] or self.optimizer.state_dict()
        torch.save(moments, Path(output_dir, "optimizer.pt"))
        torch.save(self.lr_scheduler.state_dict(), Path(output_dir, "scheduler.pt"))

    def _with_room(self, work: Callable[[], Any]) -> Any:
        """When memory runs out, do the same work again in smaller passes. No weight has changed yet."""
        while True:
            try:
                return work()
            except (RuntimeError, MemoryError) as error:
                can_shrink = (
                    self.micro_batch > self.objective.smallest_micro_batch and not self.team.is_sharded
                )
                if not (is_out_of_memory(error) and can_shrink):
                    raise
            self.micro_batch = max(self.micro_batch // 2, self.objective.smallest_micro_batch)
            torch.cuda.empty_cache()
            self.policy.note(
                "memory",
                f"Memory ran out, so the micro-batch is now {self.micro_batch}. The batch is the same.",
            )

    def _get_per_token_logps_and_entropies(self, model: Any, *args: Any, **options: Any) -> Any:
        return *self.logprobs(*self._scored), None

    def _prepare_dataset(self, dataset: Any, *args: Any, **options: Any) -> Any:
        return dataset

    def _send_telemetry(self) -> None:
        """TRL would report the trainer's settings to the Hub."""

    def _save(self, output_dir: str | None = None, state_dict: Any = None) -> None:
        adapters = {
            "selected_adapters": ["default"],
            "save_embedding_layers": self.policy.chat.has_own_embeddings,
        }
        whole = {"state_dict": _untied(self.model, self._whole[0])} if self._whole[0] else {}
        self.model.save_pretrained(output_dir, **(adapters if isinstance(self.model, PeftModel) else whole))
        if whole:  # FSDP has renamed the model's class, and the config has recorded that name
            self.model.config.architectures = [
                name.removeprefix("FSDP") for name in self.model.config.architectures
            ]
            self.model.config.save_pretrained(output_dir)

    def _load_from_checkpoint(self, resume_from_checkpoint: str, model: Any = None) -> None:
        if isinstance(self.model, PeftModel):
            # transformers would restore only the `ref` adapter. That one is rebuilt from the run's start.
            set_peft_model_state_dict(self.model, load_peft_weights(resume_from_checkpoint, device="cpu"))
            return
        # Through from_pretrained, since some architectures save weights under other names.
        saved = model_class(self.policy.chat).from_pretrained(
            resume_from_checkpoint, dtype=self.model.dtype, trust_remote_code=self.policy.chat.trusts_code
        )
        if self.team.is_sharded:
            sharding.load_weights(self.model, saved.state_dict())
        else:
            self.model.load_state_dict(saved.state_dict())

    def _load_rng_state(self, checkpoint: str | None) -> None:
        """Each step seeds itself."""

    def _load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
        """Only the moments and the schedule's position: the job's settings win over the saved ones."""
        settings = [
            {k: v for k, v in group.items() if k != "params"} for group in self.optimizer.param_groups
        ]
        if self.team.is_sharded:
            moments, rates = (
                torch.load(Path(checkpoint or "", f"{name}.pt")) for name in ("optimizer", "scheduler")
            )
            sharding.load_moments(self.model, self.optimizer.optimizer, moments)
            self.lr_scheduler.load_state_dict(rates)
        else:
            super()._load_optimizer_and_scheduler(checkpoint)
        for group, own in zip(self.optimizer.param_groups, settings, strict=True):
            group.update(own)
        self._reschedule()


def trainer_class(trl_name: str) -> type[Stepping]:
    base = trl_class(trl_name, "Trainer")
    # transformers' Trainer stands behind both, so this puts TRL's class between the two.
    return type(f"Stepping{trl_name}", (Stepping, base), {})


def trl_class(trl_name: str, kind: str) -> Any:
    """TRL's own Trainer or Config. Unsloth swaps them for rewritten ones, which do not call our overrides."""
    name = f"trl.trainer.{trl_name.lower()}_{kind.lower()}"
    module = importlib.import_module(name)
    if "unsloth" in sys.modules:
        assert module.__spec__ and module.__spec__.loader
        module = sys.modules[name] = importlib.util.module_from_spec(module.__spec__)
        module.__spec__.loader.exec_module(module)  # type: ignore[union-attr]
    return getattr(module, trl_name + kind)


def _untied(model: Any, weights: dict[str, Any]) -> dict[str, Any]:
    """Gathering has made two tensors of each tied pair. Only one is saved, or they would load untied."""
    return {name: tensor for name, tensor in weights.items() if name not in model.all_tied_weights_keys}


def _scored_by_task(**arguments: Any) -> list[float]:
    raise AssertionError("TRL wants a reward function, but episodes arrive scored")
