"""Loading a language model's weights."""

from pathlib import Path
from typing import Any

import psutil
import torch
from peft import PeftModel
from safetensors import SafetensorError
from transformers import AutoModelForCausalLM, AutoModelForImageTextToText, BitsAndBytesConfig, Mxfp4Config
from transformers.quantizers import AutoHfQuantizer

from cockpit.config.devices import visible_gpus
from cockpit.errors import CockpitError, InputError
from cockpit.files import read_json
from cockpit.models import precision
from cockpit.models.chat_format import ChatFormat
from cockpit.models.download import has_weights
from cockpit.models.embeddings import resize_embeddings
from cockpit.models.precision import DTYPES, choose_precision
from cockpit.runs.weights import Weights
from cockpit.text import one_line

_SHARE_FOR_WEIGHTS = 0.88


def load(
    weights: Weights,
    folder: Path,
    chat: ChatFormat,
    *,
    dtype: torch.dtype | None = None,
    place: torch.device | None = None,
    in_4_bits: bool | None = None,
    is_trainable: bool = False,
) -> Any:
    """Return the base in `folder` with any adapter of the weights. By default it is as it was trained.

    Without a `place`, what does not fit the first GPU goes onto the next, and lastly into main memory.
    """
    in_4_bits = weights.in_4_bits if in_4_bits is None else in_4_bits
    placing = (
        {"device_map": place} if place else spreading(may_offload=not (in_4_bits or is_quantized(folder)))
    )
    model = load_base(folder, chat, dtype or DTYPES[choose_precision(chat.config)], placing, in_4_bits)
    if weights.adapter:
        # PEFT places a model anew if part of it is in main memory.
        options = {"is_trainable": is_trainable, "torch_device": "cpu"} | (
            placing if is_spread(model) else {}
        )
        return PeftModel.from_pretrained(model, weights.adapter, **options)
    return model


def load_base(
    folder: Path,
    chat: ChatFormat,
    dtype: torch.dtype,
    place: torch.device | dict[str, Any],
    in_4_bits: bool = False,
) -> Any:
    """`place` is one device, or the options from `spreading`."""
    require_loadable(folder)
    options = {
        "dtype": dtype,
        "trust_remote_code": chat.trusts_code,
        "output_loading_info": True,
        "use_kernels": False,  # transformers would download code from the Hub, and run it in place of layers.
    }
    options |= place if isinstance(place, dict) else {"device_map": place}
    if (
        _quantization(folder).get("quant_method") == "mxfp4"
    ):  # It cannot be trained, and needs the Hub's code.
        options["quantization_config"] = Mxfp4Config(dequantize=True)
    if in_4_bits and not is_quantized(folder):
        options["quantization_config"] = BitsAndBytesConfig(
            load_in_4bit=True,
            bnb_4bit_quant_type="nf4",
            bnb_4bit_use_double_quant=True,
            bnb_4bit_compute_dtype=dtype,
        )
    try:
        model, report = model_class(chat).from_pretrained(folder, **options)
    except SafetensorError as error:
        cause = f"The weights in {folder} are damaged, or only stand-ins for Git LFS: {error}."
        raise InputError(cause, "Copy or download the model again.", key="model") from error
    for module in model.modules():
        if hasattr(module, "support_avx512bf16_for_cpu"):
            # This would repack the weights into a form without gradients.
            module.support_avx512bf16_for_cpu = False
    if missing := sorted(report["missing_keys"]):
        raise CockpitError(
            f"{folder} lacks {len(missing)} of the model's weights, such as {missing[0]}.",
            "They would be random. Use a whole causal language model.",
        )
    is_bert = model.config.model_type.endswith(("bert", "roberta"))
    if is_bert and not getattr(model.config, "is_decoder", False):
        raise CockpitError(f"A {model.config.model_type} model cannot write text.", "Use a causal one.")
    if chat.trusts_code and getattr(model.config, "auto_map", None):
        model.register_for_auto_class(model_class(chat).__name__)  # This saves its code with it.
    resize_embeddings(model, chat.vocabulary)
    model.generation_config = chat.generation_config()
    return model


def spreading(may_offload: bool = True) -> dict[str, Any]:
    """Return the options that load a model onto as few devices as will hold it. Main memory is last."""
    gpus = visible_gpus() if precision.device().type == "cuda" else []
    if not gpus or (len(gpus) == 1 and not may_offload):
        return {"device_map": precision.device()}
    # Asking torch for the free memory of each GPU would take some of it.
    room: dict[Any, int] = {
        n: int(_SHARE_FOR_WEIGHTS * (gpu.memory - gpu.used)) for n, gpu in enumerate(gpus)
    }
    room |= {"cpu": psutil.virtual_memory().available} if may_offload else {}
    return {"device_map": "sequential", "max_memory": room}


def is_spread(model: Any) -> bool:
    return len(set(getattr(model, "hf_device_map", {}).values())) > 1


def require_loadable(folder: Path) -> None:
    if not has_weights(folder):
        remedy = "Use the model that the GGUF file was made from." if any(folder.glob("*.gguf")) else ""
        cause = f"{folder} has no whole set of weights in safetensors or PyTorch files."
        raise InputError(cause, remedy or "Copy or download the model again.", key="model")
    require_quantization_package(folder)


def require_quantization_package(folder: Path) -> None:
    if not is_quantized(folder):
        return
    config = _quantization(folder)
    try:
        AutoHfQuantizer.from_config(config, pre_quantized=True).validate_environment(device_map=None)
    except ImportError as error:
        raise InputError(
            f"The model is quantized with {config.get('quant_method')}, whose package is missing: "
            + one_line(str(error)),
            "Or use the unquantized model, with tuning = qlora.",
            key="model",
        ) from error
    except RuntimeError:
        pass  # The quantizer wants a GPU, which a check is not shown. Loading says so if there is none.


def is_quantized(folder: Path) -> bool:
    return bool(_quantization(folder))


def _quantization(folder: Path) -> dict[str, Any]:
    return read_json(folder / "config.json").get("quantization_config") or {}


def model_class(chat: ChatFormat) -> Any:
    """Return the auto class that loads the model with its language head, with or without images."""
    return AutoModelForImageTextToText if chat.processor else AutoModelForCausalLM


def without_adapter(model: Any) -> Any:
    """Return the transformers model within a PeftModel. Its layers still apply the adapter."""
    return model.get_base_model() if hasattr(model, "get_base_model") else model


def backbone_of(model: Any) -> Any:
    """Return the model without its output layer."""
    return without_adapter(model).base_model
