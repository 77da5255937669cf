"""Text with images, as a model's inputs."""

from base64 import b64decode
from collections.abc import Sequence
from io import BytesIO
from typing import Any

from PIL import Image, ImageOps

from cockpit.errors import InputError
from cockpit.models.chat_format import ChatFormat


def encode_with_images(
    chat: ChatFormat, text: str, images: Sequence[str]
) -> tuple[list[int], dict[str, Any]]:
    """Token ids, in which each image has become many, and the other tensors that the model needs."""
    if not images:
        return chat.encode(text), {}
    if chat.processor is None:
        raise InputError(
            "There are images, and the model takes none.", "Use a vision-language model.", key="model"
        )
    opened = [_open(address) for address in images]
    inputs = dict(chat.processor(text=[text], images=[opened], add_special_tokens=False, return_tensors="pt"))
    del inputs["attention_mask"]
    return inputs.pop("input_ids")[0].tolist(), inputs


def _open(address: str) -> Image.Image:
    is_embedded = address.startswith("data:")
    try:
        with Image.open(BytesIO(b64decode(address.partition(",")[2])) if is_embedded else address) as image:
            return ImageOps.exif_transpose(image).convert("RGB")
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(
            f"Cannot read {'an embedded image' if is_embedded else address}: {error}."
        ) from error
