"""Which pages of the key-value cache hold which tokens. Sequences that begin alike use the same pages."""

from collections import OrderedDict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from cockpit.models.prefix_tree import shared_length

_REMEMBERED = 2
"""The cache grows to keep unused pages until they are this many times the most that have been in use."""


@dataclass(eq=False)
class CachePage:
    number: int
    parent: "CachePage | None"
    """The page before it in its sequences."""
    tokens: list[int]
    children: list["CachePage"] = field(default_factory=list)
    users: int = 0


class PageTree:
    """Pages stay after their request has ended, so that the next turn of an episode finds its history."""

    def __init__(self, page_size: int, most_tokens: int) -> None:
        self.page_size = page_size
        self.count = 1
        """The number of pages that the cache must have. Page 0 takes the writes of padded rows."""
        self._most = max(most_tokens // page_size, 1)
        self._root = CachePage(0, None, [])
        self._unused = OrderedDict[CachePage, None]()
        self._most_in_use = 0

    @property
    def in_use(self) -> int:
        return self.count - 1 - len(self._unused)

    @property
    def room(self) -> int:
        return self._most - 1 - self.in_use

    def pages_for(self, tokens: int) -> int:
        return -(-tokens // self.page_size)

    def find(self, tokens: list[int]) -> tuple[list[CachePage], int]:
        """Return the pages that hold the longest beginning of these tokens, and the length of that."""
        path, known = [self._root], 0
        while known % self.page_size == 0:
            wanted = tokens[known : known + self.page_size]
            page, shared = _closest(path[-1].children, wanted)
            if not page:
                break
            path.append(page)
            known += shared
        return path[1:], known

    def add(self, after: Sequence[CachePage], tokens: list[int]) -> CachePage:
        """Return a new page in use. The caller minds `room`, since a request alone may exceed it."""
        if self._unused and (self.count >= self._most or len(self._unused) > _REMEMBERED * self._most_in_use):
            oldest, _ = self._unused.popitem(last=False)
            assert oldest.parent
            oldest.parent.children.remove(oldest)
            number = oldest.number
        else:
            number = self.count
            self.count += 1
        parent = after[-1] if after else self._root
        parent.children.append(page := CachePage(number, parent, tokens, users=1))
        self._most_in_use = max(self._most_in_use, self.in_use)
        return page

    def use(self, pages: Iterable[CachePage]) -> None:
        for page in pages:
            page.users += 1
            self._unused.pop(page, None)

    def leave(self, pages: Sequence[CachePage]) -> None:
        for page in reversed(pages):  # A page is then never given away before those that follow it.
            page.users -= 1
            if not page.users:
                self._unused[page] = None


def _closest(pages: Sequence[CachePage], wanted: list[int]) -> tuple[CachePage | None, int]:
    closest, most = None, 0
    for page in pages:
        if len(wanted) > most and page.tokens[: most + 1] == wanted[: most + 1]:
            closest, most = page, shared_length(page.tokens, wanted)
    return closest, most
