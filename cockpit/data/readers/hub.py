"""The files of a data set's splits: on the Hub, or in a folder with a card like one there."""

from functools import partial
from pathlib import Path
from typing import Any

import fsspec
from huggingface_hub import HfFileSystem, hf_hub_download

from cockpit.data.readers.file import File
from cockpit.errors import InputError
from cockpit.text import one_line


def split_addresses(source: str, config: str | None) -> dict[str, list[str]]:
    import datasets  # It only reads the data set's card, and the app never gets here.

    # These would contact servers other than the Hub, for counts and sizes that are not needed.
    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = datasets.config.USE_PARQUET_EXPORT = False
    try:
        splits = datasets.load_dataset_builder(source, config).config.data_files
    except Exception as error:
        said = one_line(str(error))
        remedy = "Accept its terms on the Hub, then run: hf auth login" if "gated" in said.lower() else ""
        raise InputError(f"Cannot open the data set {source}: {said}", remedy) from error
    if not splits:
        raise InputError(f"{source} names no data files.")
    return {str(name): list(addresses) for name, addresses in splits.items()}


def file_at(address: str, stream: bool) -> File:
    disk = fsspec.filesystem("file")
    if not address.startswith("hf://"):
        return File(address, disk, lambda: address, Path(address).parent)
    hub = HfFileSystem()
    found: Any = hub.resolve_path(address)
    label = f"{found.repo_id}/{found.path_in_repo}"
    if stream:
        return File(label, hub, lambda: address)
    download = partial(
        hf_hub_download, found.repo_id, found.path_in_repo, repo_type="dataset", revision=found.revision
    )
    return File(label, disk, download)
