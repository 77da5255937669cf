"""Digests of values, from which seeds are derived, and of files."""

import hashlib
import json
import os
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import xxhash

from cockpit.files import read_json, write_json
from cockpit.home import home

_SETTLING_NS = 2 * 10**9  # This is the coarsest tick of a file system's clock.
_READERS = 8
_LARGE = 2**24

Digests = dict[str, str]
OnProgress = Callable[[float], None]


def file_digests(files: Iterable[str], place: str, progress: OnProgress = lambda _: None) -> Digests:
    """Return the digests of the files that exist. They are cached under `place`, such as their folder."""
    cache_file = home() / "digests" / f"{combined([place])}.json"
    cache: dict[str, list[str]] = {}  # Each file has its stamp and its digest.
    with suppress(ValueError):
        cache = read_json(cache_file) or {}
    began, statuses = time.time_ns(), dict[str, os.stat_result]()
    for file in files:
        with suppress(FileNotFoundError, NotADirectoryError):
            statuses[file] = os.stat(file)  # noqa: PTH116
    # A program can set a file's mtime back, but not its ctime.
    stamps = {file: f"{s.st_size} {s.st_ino} {s.st_mtime_ns} {s.st_ctime_ns}" for file, s in statuses.items()}
    digests = {file: cache[file][1] for file in stamps if file in cache and cache[file][0] == stamps[file]}
    unread = [file for file in stamps if file not in digests]
    with ThreadPoolExecutor(_READERS) as pool:
        large = {file: pool.submit(_digest, file) for file in unread if statuses[file].st_size > _LARGE}
        for count, file in enumerate(unread, 1):
            digests[file] = large[file].result() if file in large else _digest(file)
            if file in large or count % 1000 == 0:
                progress(count / len(unread))
    # A second write within the same tick would leave the stamp as it is.
    settled = [file for file in unread if statuses[file].st_ctime_ns < began - _SETTLING_NS]
    if settled:
        with suppress(OSError):  # The home may be read-only.
            cache_file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_json(cache_file, cache | {file: [stamps[file], digests[file]] for file in settled})
    return digests


def combined(parts: Iterable[str]) -> str:
    return xxhash.xxh3_128_hexdigest("\0".join(parts).encode(errors="surrogatepass"))


def _digest(file: str) -> str:
    with open(file, "rb", buffering=0) as opened:  # noqa: PTH123
        return hashlib.file_digest(opened, xxhash.xxh3_128).hexdigest()


def digest(*parts: object) -> int:
    return int.from_bytes(hashlib.blake2b(json.dumps(parts, sort_keys=True).encode(), digest_size=8).digest())


def derived_seed(*parts: object) -> int:
    return digest(*parts) % 2**31
