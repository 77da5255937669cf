"""Which rows overlap, so that what is held out is in no training row.

Rows overlap if they have one prompt, or share a first question, an exchange, an opening line or a passage.
What many different rows share is boilerplate, such as a greeting or few-shot examples, and does not count.
"""

import hashlib
import heapq
import re
from array import array
from collections.abc import Iterator
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from cockpit.config.job import Job
from cockpit.data.kinds import has_prompt
from cockpit.data.rows import WRITTEN, Message, Row, conversation, image_count, text_of
from cockpit.runs.digests import digest

_PASSAGE_WORDS, _PASSAGES_PER_ROW = 13, 32
_WORD = re.compile(r"[\u3040-\u9fff]|\w+")  # Chinese and Japanese have no spaces.
_LINE_WORDS, _MOST_WITH_A_LINE = 6, 20
_LABEL = re.compile(r"^\W*[^\W\d]+( [^\W\d]+)?: ")
_BITS = 2**64 - 1


class _Piece(NamedTuple):
    """Digests of a piece of a row, and of what comes before and after it."""

    key: int
    before: int
    after: int
    ends_the_row: bool
    is_line: bool = False


class Matching(NamedTuple):
    """The settings of a job that decide whether its rows overlap."""

    seed: int
    system: str | None
    is_rl: bool

    def keys(self, row: Row) -> set[int]:
        prompt, pieces = self.digests(row)
        return {prompt, *(piece.key for piece in pieces)}

    def digests(self, row: Row) -> tuple[int, Iterator[_Piece]]:
        """Return the digest of a row's prompt, and those of its pieces."""
        if WRITTEN in row:  # Rows with one prompt may differ in what the user's code makes of them.
            own, pieces = digest(self.seed, row[WRITTEN]), self.digests({"prompt": row["prompt"]})[1]
            shared = (piece._replace(ends_the_row=False) for piece in pieces if has_prompt(row))
            return own, chain([_Piece(own, 0, 0, False)], shared)
        # An image counts by its content, so that moving the folder does not change the split.
        given = row.get("images", [])
        files = (i.encode() if i.startswith("data:") else Path(i).read_bytes() for i in given)
        images = [hashlib.sha256(file).hexdigest() for file in files]
        asked = row.get("prompt") or row.get("text") or row["messages"][:-1] or row["messages"]
        prompt = digest(self.seed, list(map(_words, conversation(asked, self.system))), *images)
        if not ("prompt" in row or "messages" in row):
            return prompt, chain(_passages(row["text"]), _opening_lines(row["text"]))
        answer = [] if self.is_rl else row.get("chosen") or row.get("completion") or []
        whole = conversation(row.get("prompt") or row["messages"], None)
        question = next((text_of(message) for message in whole if message["role"] == "user"), "")
        return prompt, chain(_exchanges(whole + answer, images), _opening_lines("" if images else question))


class Overlaps:
    def __init__(self, job: Job) -> None:
        self.matching = Matching(job.seed, job.system, job.is_rl)
        self.prompts = array("Q")
        """A seeded digest of each row's prompt."""
        self._pieces = array("Q")

    def add(self, row: Row) -> int:
        """Add a row, and return its number."""
        number, (prompt, pieces) = len(self.prompts), self.matching.digests(row)
        self.prompts.append(prompt)
        for piece in pieces:
            self._pieces.extend((number, *piece))
        return number

    def keys_of(self, numbers: list[int]) -> list[int]:
        """Return the keys by which a row that was never added would overlap these rows."""
        rows, keys = self._table[~self._is_common, :2].T
        return sorted({*keys[np.isin(rows, numbers)].tolist(), *(self.prompts[number] for number in numbers)})

    def groups(self) -> NDArray[np.int32]:
        """Return a label for each row, the same for all that overlap, directly or through others."""
        from scipy.sparse.csgraph import connected_components

        rows, keys = self._links
        count = len(self.prompts)
        return connected_components(_graph(rows, keys + count), directed=False)[1][:count]

    def touching(self, numbers: list[int]) -> NDArray[np.bool_]:
        """Return which rows overlap one of these directly."""
        rows, keys = self._links
        return np.isin(np.arange(len(self.prompts)), rows[np.isin(keys, keys[np.isin(rows, numbers)])])

    def is_boilerplate(self) -> NDArray[np.bool_]:
        """Return which rows are only boilerplate. Training rows contain them, so they are never held out."""
        rows, everyone = self._table[:, 0], np.arange(len(self.prompts))
        return np.isin(everyone, rows) & ~np.isin(everyone, rows[~self._is_common])

    @cached_property
    def _table(self) -> NDArray[np.uint64]:
        return np.frombuffer(self._pieces, np.uint64).reshape(-1, 1 + len(_Piece._fields))

    @cached_property
    def _is_common(self) -> NDArray[np.bool_]:
        """Whether each piece is boilerplate. A chat saved a row a turn is not, as it always goes on alike."""
        rows, keys, before, after, ends, is_line = self._table.T
        distinct, keys = np.unique(keys, return_inverse=True)

        def variety(values: NDArray[np.uint64]) -> NDArray[np.intp]:
            order = np.lexsort((values, keys))
            is_new = np.ones(len(keys), bool)
            is_new[1:] = (np.diff(keys[order]) != 0) | (np.diff(values[order]) != 0)
            return np.bincount(keys[order][is_new], minlength=len(distinct))

        ends_some_row = np.bincount(keys, ends.astype(float), len(distinct)) > 0
        prompts = np.frombuffer(self.prompts, np.uint64)[rows]
        settings = np.where(ends_some_row, np.maximum(variety(before), variety(after)), variety(prompts))
        count = len(self.prompts)
        most = max(5, min(count // 10, 50), count // 100)
        # A line may be one of many phrasings of an instruction, so fewer rows may share it.
        return settings[keys] > np.where(is_line, min(most, _MOST_WITH_A_LINE), most)

    @cached_property
    def _links(self) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Pairs of a row and something that it may share, numbered from 0."""
        rows, keys = self._table[~self._is_common, :2].T
        rows = np.concatenate([np.arange(len(self.prompts)), rows.astype(np.intp)])
        keys = np.concatenate([np.frombuffer(self.prompts, np.uint64), keys])
        return rows, np.unique(keys, return_inverse=True)[1]


def _graph(first: NDArray[np.intp], second: NDArray[np.intp]) -> Any:
    from scipy.sparse import coo_array

    size = int(second.max()) + 1
    return coo_array((np.ones(len(first), bool), (first, second)), shape=(size, size))


def _words(message: Message) -> tuple[str, list[str]]:
    return message["role"], text_of(message).casefold().split()


def _exchanges(messages: list[Message], images: list[str]) -> Iterator[_Piece]:
    system = digest([_words(message) for message in messages if message["role"] == "system"])
    turns = [message for message in messages if message["role"] != "system"]
    said = [
        digest(
            _words(turn),
            [call["function"] for call in turn.get("tool_calls", [])],
            images[: image_count(turns[: index + 1]) if images else 0],
        )
        for index, turn in enumerate(turns)
    ]
    answers = [index for index, turn in enumerate(turns) if index and turn["role"] == "assistant"]
    keys = [hash((said[index - 1], said[index])) & _BITS for index in answers]
    keys += said[-1:] if len(turns) > 1 and turns[-1]["role"] != "assistant" else []  # A prompt ends so.
    if turns and turns[0]["role"] == "user":
        yield _Piece(said[0], system, hash(tuple(keys[:2])) & _BITS, len(keys) <= 1)
    yield from _in_a_row(system, keys)
    if turns and turns[-1]["role"] != "assistant":  # A prompt may be the beginning of a longer one.
        yield from _in_a_row(system, [hash(tuple(said[:end])) & _BITS for end in [*answers, len(turns)]][1:])


def _in_a_row(start: int, keys: list[int]) -> Iterator[_Piece]:
    for before, key, after in zip([start, *keys], keys, [*keys[1:], 0], strict=False):
        yield _Piece(key, before, after, after == 0)


def _opening_lines(text: str) -> Iterator[_Piece]:
    """Yield the first long lines, which every row of a history that is written into one prompt shares."""
    lines = (_WORD.findall(_LABEL.sub("", line).casefold()) for line in text.split("\n", 8)[:8])
    for words in islice((words for words in lines if len(words) >= _LINE_WORDS), 3):
        yield _Piece(digest(words), 0, 0, False, is_line=True)


def _passages(text: str) -> Iterator[_Piece]:
    """Yield a sample of the text's runs of words, chosen by digest so that two texts choose the same."""
    words = [crc32(word.encode(errors="replace")) for word in _WORD.findall(text.casefold())]
    runs = zip(*(words[start:] for start in range(_PASSAGE_WORDS)), strict=False)
    for key in heapq.nsmallest(_PASSAGES_PER_ROW, set(map(hash, runs))):
        yield _Piece(key & _BITS, 0, 0, False)
