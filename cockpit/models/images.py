"""Text with images, as a model's inputs."""

from base64 import b64decode
from collections.abc import Sequence
from io import BytesIO
from typing import Any

from PIL import Image, ImageOps

from cockpit.errors import InputError
from cockpit.models.chat_format import ChatFormat
from cockpit.models.template import BREAK


def encode_with_images(
    chat: ChatFormat, text: str, images: Sequence[str]
) -> tuple[list[int], dict[str, Any]]:
    """Return token ids, in which each image has become many, and the other tensors that the model needs."""
    if not images:
        return chat.encode(text), {}
    if chat.processor is None:
        raise InputError(
            "There are images, and the model takes none.", "Use a vision-language model.", key="model"
        )
    opened = [_open(address) for address in images]
    inputs = dict(chat.processor(text=[text], images=[opened], add_special_tokens=False, return_tensors="pt"))
    del inputs["attention_mask"]
    ids = inputs.pop("input_ids")[0].tolist()
    kept = _outside_breaks(chat, ids) if BREAK in text else list(range(len(ids)))
    extras = {
        name: value[:, kept] if name.endswith("token_type_ids") else value for name, value in inputs.items()
    }
    return [ids[index] for index in kept], extras


def _outside_breaks(chat: ChatFormat, ids: list[int]) -> list[int]:
    """Return the places of the tokens outside breaks, found by id since a processor gives no offsets."""
    before = chat.tokenizer("<", add_special_tokens=False)["input_ids"]
    own = chat.tokenizer(f"<{BREAK}", add_special_tokens=False)["input_ids"][len(before) :]
    starts = (start for start in range(len(ids)) if ids[start : start + len(own)] == own)
    return sorted(set(range(len(ids))) - {start + step for start in starts for step in range(len(own))})


def _open(address: str) -> Image.Image:
    is_embedded = address.startswith("data:")
    try:
        with Image.open(BytesIO(b64decode(address.partition(",")[2])) if is_embedded else address) as image:
            return _on_white(ImageOps.exif_transpose(image))
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        name = "an embedded image" if is_embedded else address
        raise InputError(f"Cannot read {name}: {error}.") from error


def _on_white(image: Image.Image) -> Image.Image:
    """Return the image in RGB as a viewer shows it. Clear pixels are mostly stored as black."""
    if image.mode.startswith("I;16"):  # Converting would turn all but the darkest greys to white.
        image = image.point(lambda level: level / 256).convert("L")
    if not image.has_transparency_data:
        return image.convert("RGB")
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")
