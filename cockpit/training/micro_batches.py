"""Cutting a step into micro-batches that fit in memory, at the least cost."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from cockpit.models.masking import Tokens
from cockpit.models.prefix_sharing import LARGEST_TREE, is_worth_packing, pass_cost
from cockpit.models.prefix_tree import shared_length, tree_size

_COST_OF_A_PASS = 64
"""A pass costs this many tokens besides its own. Otherwise many small passes would always look best."""

Item = Sequence[Tokens]
"""Sequences that stay together, such as the two sides of a pair."""
Plan = list[list[int]]
"""The indices of the items in each micro-batch."""


@dataclass
class MicroBatcher:
    tokens: int
    """The budget of one micro-batch. A prefix that is shared counts once."""
    sequences: int | None
    """The job's own limit, in place of the budget: room for this many of the longest sequence."""
    width: int
    shares_prefixes: bool
    padded_share: float
    """How much of a token's memory is still needed where it is shared, or is padding."""
    answer_share: float = 0.0
    """The further share of a token's memory that is needed where it is part of an answer."""
    prefers_small: bool = False
    """On a CPU, half the budget is as fast or faster, unless it cuts through what is shared."""

    def __str__(self) -> str:
        return str(self.sequences) if self.sequences else f"{self.tokens:,} tokens"

    def split(self, items: Sequence[Item]) -> Plan:
        """An item with images goes alone, since models disagree on how to pad those."""
        texts = [index for index, item in enumerate(items) if not item[0].extras]
        alone = [[index] for index, item in enumerate(items) if item[0].extras]
        if not texts:
            return alone
        longest = max(_length(items[index]) for index in texts)
        cost, plan = self._best(items, texts, self.sequences * longest if self.sequences else self.tokens)
        if self.prefers_small and not self.sequences:
            small_cost, small = self._best(items, texts, self.tokens // 2)
            plan = small if small_cost < 1.1 * cost else plan
        return plan + alone

    def shrink(self, failed: Sequence[Item]) -> bool:
        """Halve the limit after a micro-batch ran out of memory, and return whether that was possible."""
        if len(failed) < 2:
            return False
        if self.sequences:
            self.sequences //= 2
            return self.sequences > 0
        self.tokens = max(min(self.tokens, sum(map(len, failed)) * max(map(_length, failed))) // 2, 1)
        return True

    def _best(self, items: Sequence[Item], texts: list[int], limit: int) -> tuple[float, Plan]:
        longest = max(_length(items[index]) for index in texts)
        plans = [self._padded(items, texts, limit)]
        if self.shares_prefixes:
            # Beyond a few times the model's width, attention within a tree outweighs what it saves.
            nodes = min(limit, LARGEST_TREE, max(2 * longest, 4 * self.width))
            trees = _evenly(lambda most: self._trees(items, texts, most, limit), nodes)
            plans.append([])
            for tree in trees:
                plans[-1] += [tree] if self._is_packed(items, tree) else self._padded(items, tree, limit)
        costs = [sum(_COST_OF_A_PASS + self._cost(items, batch) for batch in plan) for plan in plans]
        return min(costs), plans[costs.index(min(costs))]

    def _padded(self, items: Sequence[Item], indices: list[int], limit: int) -> Plan:
        by_length = sorted(indices, key=lambda index: -_length(items[index]))

        def fill(most: int) -> Plan:
            plan, room = Plan(), 0
            for index in by_length:
                if room < len(items[index]):
                    plan.append([])
                    room = min(most // _length(items[index]), self.sequences or most)
                plan[-1].append(index)
                room -= len(items[index])
            return plan

        return _evenly(fill, limit)

    def _trees(self, items: Sequence[Item], indices: list[int], most_nodes: int, limit: int) -> Plan:
        plan, nodes, rows, length, answer = Plan(), 0, 0, 0, 0
        for index in sorted(indices, key=lambda index: items[index][0].ids):
            item = items[index]
            own = tree_size(tokens.ids for tokens in item)
            nodes += own - (shared_length(items[plan[-1][-1]][0].ids, item[0].ids) if plan else 0)
            rows, length = rows + len(item), max(length, _length(item))
            answer = max(answer, _answer_length(item))
            unshared = self.padded_share * (rows * length - nodes)
            unshared += self.answer_share * (rows * answer - nodes)
            if nodes > most_nodes or nodes + unshared > limit or not plan:
                plan.append([])
                nodes, rows, length, answer = own, len(item), _length(item), _answer_length(item)
            plan[-1].append(index)
        return plan

    def _is_packed(self, items: Sequence[Item], batch: list[int]) -> bool:
        return self.shares_prefixes and is_worth_packing(*_sizes(items, batch), self.width)

    def _cost(self, items: Sequence[Item], batch: list[int]) -> float:
        nodes, rows, length = _sizes(items, batch)
        is_tree = self._is_packed(items, batch)
        return pass_cost(1, nodes, self.width, True) if is_tree else pass_cost(rows, length, self.width)


def _evenly(fill: Callable[[int], Plan], limit: int) -> Plan:
    """Return the plan under the lowest limit, tried in sixteenths, that needs no more micro-batches."""
    plan, limits = fill(limit), [limit * part // 16 for part in range(8, 17)]
    if len(plan) == 1:
        return plan
    return fill(limits[bisect_left(limits, True, key=lambda most: len(fill(most)) <= len(plan), hi=8)])


def _length(item: Item) -> int:
    return max(len(tokens.ids) for tokens in item)


def _answer_length(item: Item) -> int:
    return max(len(tokens.ids) - [*tokens.trained, True].index(True) + 1 for tokens in item)


def _sizes(items: Sequence[Item], batch: list[int]) -> tuple[int, int, int]:
    """Return the size of a micro-batch's prefix tree, its number of rows, and their greatest length."""
    rows = [tokens.ids for index in batch for tokens in items[index]]
    return tree_size(rows), len(rows), max(map(len, rows))
