"""A row's images: one typed part in the messages, and one entry in `images`, for each."""

from pathlib import Path
from typing import Any

from cockpit.data.formats.values import listed
from cockpit.data.rows import MESSAGE_KEYS, BadRow, Row, image_count

MARKER = "<image>"


def place_images(row: Row, given: Any, folder: Path | None) -> Row:
    is_one = isinstance(given, str) and given.strip() and not given.lstrip().startswith("[")
    waiting = [given] if is_one else listed(given, "images")
    messages = [message for key in MESSAGE_KEYS for message in row.get(key, [])]
    if waiting:
        for message in messages:
            if isinstance(message["content"], str) and MARKER in message["content"]:
                message["content"] = _split_at_markers(message["content"])
        if not image_count(messages):
            first = next((message for message in messages if message["role"] == "user"), None)
            if first is None:
                raise BadRow("there is no user message for the images to go with.")
            first["content"] = _split_at_markers(MARKER * len(waiting) + first["content"])
    parts = [
        p for m in messages if isinstance(m["content"], list) for p in m["content"] if p["type"] == "image"
    ]
    open_places = sum("image" not in part for part in parts)
    if open_places != len(waiting):
        places = f"the messages have {open_places} places for images"
        raise BadRow(f"{places}, and there are {len(waiting)} images.")
    if image_count([message for message in messages if message["role"] == "assistant"]):
        raise BadRow("an assistant's message holds an image, which a model cannot learn to write.")
    images = [_address(part.pop("image") if "image" in part else waiting.pop(0), folder) for part in parts]
    return row | ({"images": images} if images else {})


def _split_at_markers(text: str) -> list[dict[str, str]]:
    first, *rest = text.split(MARKER)
    parts = [{"type": "text", "text": first}]
    for piece in rest:
        parts += [{"type": "image"}, {"type": "text", "text": piece}]
    return [part for part in parts if part.get("text") != ""]


def _address(image: Any, folder: Path | None) -> str:
    address = str(image.get("url") or image.get("path") if isinstance(image, dict) else image)
    if address.startswith("data:"):
        return address
    if address.startswith(("http://", "https://")):
        raise BadRow(f"the image {address[:80]} is a URL. Download it, and give its path.")
    path = (folder or Path()) / address.removeprefix("file://")
    if folder is None or not path.is_file():
        raise BadRow(f"there is no image {path}.")
    return str(path)
