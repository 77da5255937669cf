"""Cutting a step into micro-batches that fit in memory, at the least cost."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cockpit.config.pass_costs import PassCosts
from cockpit.models.masking import Tokens
from cockpit.models.prefix_sharing import TREE_OVERHEAD, pass_cost
from cockpit.models.prefix_tree import cheapest_cuts, shared_length, tree_size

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
    """How much of a token's memory is needed again for each branch that it is part of."""
    prefers_small: bool = False
    """On a CPU, half the budget is as fast or faster, unless it cuts through what is shared."""
    costs: PassCosts = field(default_factory=PassCosts)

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
        # The turns of one episode take no more memory than the last alone.
        if len(failed) < 2 or (self.shares_prefixes and _size(failed) == max(map(_length, failed))):
            return False
        if self.sequences:
            self.sequences //= 2
            return self.sequences > 0
        padded = sum(map(len, failed)) * max(map(_length, failed))
        self.tokens = min(self.tokens, _size(failed) if self.shares_prefixes else padded) // 2
        return self.tokens > 0

    def _best(self, items: Sequence[Item], texts: list[int], limit: int) -> tuple[float, Plan]:
        limits = {limit, min(self.costs.kept_tokens or limit, limit)}
        plans = [self._padded(items, texts, most) for most in limits]
        return min([*plans, self._trees(items, texts, limit)] if self.shares_prefixes else plans)

    def _padded(self, items: Sequence[Item], indices: list[int], limit: int) -> tuple[float, Plan]:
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

        plan = _evenly(fill, limit)
        shapes = ((sum(len(items[index]) for index in batch), _length(items[batch[0]])) for batch in plan)
        costs = (
            self.costs.of(rows * pass_cost(length, self.width), rows * length) for rows, length in shapes
        )
        return sum(costs), plan

    def _trees(self, items: Sequence[Item], indices: list[int], limit: int) -> tuple[float, Plan]:
        """Sort the items, and cut them where the least is shared. What a cut parts is computed twice."""
        order = sorted(indices, key=lambda index: items[index][0].ids)
        ordered = [items[index] for index in order]
        shared = np.array([0, *(shared_length(a[0].ids, b[0].ids) for a, b in pairwise(ordered))])
        lengths, rows, sizes = np.array([(_length(item), len(item), _size([item])) for item in ordered]).T
        # An item that the next one only continues is no branch of its own.
        branches = np.where(np.append(shared[1:], 0) < lengths, rows, 0)
        own_costs = sizes / lengths * pass_cost(lengths, self.width) - pass_cost(shared, self.width)

        def costs(last: int) -> NDArray[Any]:
            """Return the cost of the tree from each item to the last, or infinity where it does not fit."""
            repeated = shared[: last + 1]  # A tree's first item shares nothing with the one before.
            nodes, longest = _to(last, np.add, sizes - shared) + repeated, _to(last, np.maximum, lengths)
            leaves = _to(last, np.add, branches) - branches[last] + rows[last]
            memory = nodes + self.padded_share * (leaves * longest - nodes)
            fits = (memory <= limit) | (leaves == 1)  # An episode takes no more than its last turn alone.
            fits[last] = True
            cost = _to(last, np.add, own_costs) + pass_cost(repeated, self.width)
            return np.where(fits, self.costs.of(TREE_OVERHEAD * cost, memory), np.inf)

        plan = cheapest_cuts(order, costs)
        ends = np.cumsum([0, *map(len, plan)])
        return sum(costs(end - 1)[first] for first, end in pairwise(ends)), plan


def _to(last: int, combine: np.ufunc, values: NDArray[Any]) -> NDArray[Any]:
    """Return the sum or the maximum of the values from each place to `last`."""
    return combine.accumulate(values[last::-1])[::-1]


def _evenly(fill: Callable[[int], Plan], limit: int) -> Plan:
    """Return the plan under the lowest limit, tried in sixteenths, that needs no more micro-batches."""
    plan, limits = fill(limit), [limit * part // 16 for part in range(8, 17)]
    if len(plan) == 1:
        return plan
    return fill(limits[bisect_left(limits, True, key=lambda most: len(fill(most)) <= len(plan), hi=8)])


def _length(item: Item) -> int:
    return max(len(tokens.ids) for tokens in item)


def _size(items: Sequence[Item]) -> int:
    return tree_size(tokens.ids for item in items for tokens in item)
