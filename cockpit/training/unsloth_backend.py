"""Loading through Unsloth, with its kernels and its gradient checkpointing."""

from pathlib import Path
from typing import Any

from peft import PeftModel

from cockpit.models.chat_format import ChatFormat
from cockpit.models.precision import DTYPES
from cockpit.spec.job import Job


def unsloth_model(job: Job, base: Path, adapter: Path | None, chat: ChatFormat, layers: Any) -> Any:
    from unsloth import FastModel  # the trainer has imported it already, before transformers

    checkpointing = "unsloth" if job.train.gradient_checkpointing else False
    model, _ = FastModel.from_pretrained(
        str(base),
        max_seq_length=job.train.max_length,
        dtype=DTYPES[job.train.precision],
        load_in_4bit=job.tuning == "qlora",
        use_gradient_checkpointing=checkpointing,
        trust_remote_code=job.trust_remote_code,
        return_logits=True,
        use_exact_model_name=True,  # it would otherwise swap in a copy of its own from the Hub
    )
    model.generation_config = chat.generation_config()
    if adapter:
        model = PeftModel.from_pretrained(model, adapter, is_trainable=True)
        return FastModel.post_patch_model(model, use_gradient_checkpointing=checkpointing)
    return FastModel.get_peft_model(
        model,
        r=job.lora.rank,
        target_modules=job.lora.modules or layers(model),
        lora_alpha=job.lora.alpha,
        lora_dropout=job.lora.dropout,
        use_gradient_checkpointing=checkpointing,
        random_state=job.seed,
    )
