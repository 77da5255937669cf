"""Loading through Unsloth, with its kernels and its gradient checkpointing."""

import os
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

from cockpit.config.algorithms import ALGORITHMS
from cockpit.config.job import Job


def import_unsloth(job: Job, run_folder: Path) -> None:
    """Import Unsloth before transformers, which it patches, and undo its rewriting of TRL's trainers."""
    if job.algorithm != "sft":  # The other losses need logits. In SFT they would stop the fused loss.
        os.environ["UNSLOTH_RETURN_LOGITS"] = "1"
    os.environ["UNSLOTH_DISABLE_STATISTICS"] = "1"
    os.environ.setdefault("UNSLOTH_COMPILE_LOCATION", str(run_folder / ".unsloth"))
    import_module("unsloth")
    configs = [entry.config.partition(":")[0] for entry in ALGORITHMS.values()]
    for module in (*configs, *(f"trl.trainer.{name}_trainer" for name in ("sft", "dpo", "kto"))):
        sys.modules.pop(module, None)
        import_module(module)


def unsloth_model(
    job: Job, base: Path, adapter: Path | None, dtype: Any, layers: Any, sees_images: bool
) -> Any:
    from peft import PeftModel
    from unsloth import FastLanguageModel, FastModel

    # Only FastLanguageModel has the fused LoRA kernels. It passes other architectures on to FastModel.
    loader = FastModel if sees_images else FastLanguageModel
    checkpointing = "unsloth" if job.train.gradient_checkpointing else False
    model, _ = loader.from_pretrained(
        str(base),
        max_seq_length=job.train.max_length,
        dtype=dtype,
        load_in_4bit=job.tuning == "qlora",
        use_gradient_checkpointing=checkpointing,
        trust_remote_code=job.trust_remote_code,
        use_exact_model_name=True,  # It would otherwise swap in a copy of its own from the Hub.
    )
    if adapter:
        model = PeftModel.from_pretrained(model, adapter, is_trainable=True)
        is_fused = os.environ.get("UNSLOTH_USE_NEW_MODEL") != "1"  # Unsloth sets this as it loads.
        patch = FastLanguageModel.patch_peft_model if is_fused else FastModel.post_patch_model
        return patch(model, use_gradient_checkpointing=checkpointing)
    return loader.get_peft_model(
        model,
        r=job.lora.rank,
        target_modules=job.lora.modules or layers(model),
        lora_alpha=job.lora.alpha,
        lora_dropout=job.lora.dropout,
        use_gradient_checkpointing=checkpointing,
        random_state=job.training_seed,
    )
