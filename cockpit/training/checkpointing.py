"""A trainer's state as a checkpoint folder, in the files that transformers' Trainer would write.

Trainer's own loading is not used. It skips weights that an architecture saves under other names, restores
only the reference's copy of an adapter, and knows FSDP only through accelerate, which refuses a CPU.
"""

from pathlib import Path
from typing import Any

import torch
from peft import PeftModel, load_peft_weights, set_peft_model_state_dict
from transformers import TrainerState

from cockpit.models.chat_format import ChatFormat
from cockpit.models.loading import model_class
from cockpit.training import distributed, fsdp, sharded_checkpoints


def save(trainer: Any, chat: ChatFormat, folder: Path, adapter: dict[str, Any] | None = None) -> None:
    """Write all but a sharded model's slices. `adapter` has that of a sharded model, gathered."""
    model = trainer.model
    folder.mkdir(parents=True, exist_ok=True)
    if isinstance(model, PeftModel):
        options = {"selected_adapters": ["default"], "save_embedding_layers": chat.has_own_embeddings}
        model.save_pretrained(folder, state_dict=adapter, **options)
    elif not fsdp.is_sharded(model):
        model.save_pretrained(folder)
    chat.save(folder)
    if not fsdp.is_sharded(model):
        torch.save(trainer.optimizer.state_dict(), folder / "optimizer.pt")
    torch.save(trainer.lr_scheduler.state_dict(), folder / "scheduler.pt")
    if scaler := trainer.accelerator.scaler:
        torch.save(scaler.state_dict(), folder / "scaler.pt")
    trainer.state.save_to_json(str(folder / "trainer_state.json"))


def load_weights(model: Any, chat: ChatFormat, folder: Path) -> None:
    if isinstance(model, PeftModel):
        set_peft_model_state_dict(model, load_peft_weights(str(folder), device="cpu"))
        return
    is_sharded, weights = fsdp.is_sharded(model), {}
    if not (is_sharded and distributed.rank()):
        options = {"dtype": torch.float32, "trust_remote_code": chat.trusts_code}
        weights = model_class(chat).from_pretrained(folder, use_kernels=False, **options).state_dict()
    if is_sharded:
        fsdp.load_weights(model, weights)
    else:
        model.load_state_dict(weights)


def load_optimizer(trainer: Any, folder: Path) -> tuple[int, int]:
    """Return the step, and the schedule's position, which is behind it where fp16 has skipped updates."""
    optimizer = trainer.optimizer
    settings = [{key: value for key, value in g.items() if key != "params"} for g in optimizer.param_groups]
    file = folder / "optimizer.pt"
    if fsdp.is_sharded(trainer.model) and not file.exists():
        sharded_checkpoints.load_optimizer(trainer.model, optimizer.optimizer, folder)
    elif fsdp.is_sharded(trainer.model):  # Up to 0.3.0 its state was gathered into one file.
        state = {} if distributed.rank() else torch.load(file, "cpu")
        fsdp.load_optimizer(trainer.model, optimizer.optimizer, state)
    else:
        optimizer.load_state_dict(torch.load(file, "cpu"))
    for group, own in zip(optimizer.param_groups, settings, strict=True):
        group.update(own)
    if (scaler := trainer.accelerator.scaler) and (folder / "scaler.pt").exists():
        scaler.load_state_dict(torch.load(folder / "scaler.pt"))
    step = TrainerState.load_from_json(str(folder / "trainer_state.json")).global_step
    return step, torch.load(folder / "scheduler.pt")["last_epoch"]
