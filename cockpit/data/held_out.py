"""Choosing the rows to hold out: those of the verdict, and others that select the best checkpoint."""

import math
import random
from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from cockpit.config.job import Job
from cockpit.data.answers import AnswerKind
from cockpit.data.copying import UNCHECKED, Copied, Copier
from cockpit.text import counted, listed

_FEWEST, _FEWEST_FROM_VALIDATION = 32, 200
_LEAST_SELECTION, _MOST_SELECTION = 50, 200
_LEAST_SPARED = 20
_MOST_REFERENCES = 50

Mask = NDArray[np.bool_]
Picked = dict[int, int]
"""The overlap number of each picked row, by its offset."""


@dataclass
class HeldOut:
    verdict: Picked
    selection: Picked
    is_barred: Mask
    """Whether each row, by its number, overlaps a held-out row and so may not be trained on."""
    notes: dict[str, str] = field(default_factory=dict)


def usual_size(job: Job, rows: int) -> int:
    """Return the default number of held-out rows. It is lower in RL, where scoring a row costs most."""
    factor, most = (2, 500) if job.is_rl else (4, 1000)
    return min(max(int(factor * math.sqrt(rows)), _FEWEST), most)


def most_held_out(job: Job, rows: int) -> int:
    """Return the most rows that the verdict and the selection hold out together."""
    count = usual_size(job, rows) if job.eval.examples is None else job.eval.examples
    return count + _selection_size(job, count)


def rows_from_validation(job: Job, rows: int) -> int:
    return job.eval.examples or max(usual_size(job, rows), _FEWEST_FROM_VALIDATION)


def choose_held_out(
    job: Job, copier: Copier, given: list[Copied], to_divide: list[Copied], trained: list[Copied]
) -> HeldOut:
    """Choose rows from `given` (validation splits, `eval.source`) and `to_divide` (sources with none)."""
    asked, overlaps = job.eval.examples, copier.overlaps
    groups, prompts = overlaps.groups(), np.frombuffer(overlaps.prompts, np.uint64)
    labels = copier.answers.labels
    # An answer that only the rows of one conversation share is no class.
    is_shared = len(set(zip(labels, groups, strict=True))) >= 2 * len(set(labels))
    labels = labels if copier.answers.kind() is AnswerKind.LABELS and is_shared else [None] * len(labels)
    own = _Candidates(given, prompts, prompts, np.ones(len(prompts), bool), labels, spares=0)
    # Holding out a group that is much of the data would leave little to train on.
    sizes = np.bincount(groups)
    is_small = sizes[groups] <= max(len(groups) / 10, 4 * np.median(sizes))
    drawn = _Candidates(to_divide, prompts, groups, is_small & ~overlaps.is_boilerplate(), labels, spares=1)
    distinct = len(own) + len(drawn)

    rows = copier.kept - sum(len(source.offsets) for source in given)
    from_given = min(len(own), len(own) if job.eval.source and not asked else rows_from_validation(job, rows))
    if asked and given and to_divide:
        from_given = min(from_given, asked * len(given) // (len(given) + len(to_divide)))
    first = own.pick(from_given)
    if asked is None:
        count = min(usual_size(job, len(drawn) + copier.unchecked), len(drawn) // 5)
        count = min(max(count, drawn.classes), len(drawn) // 2) if count >= 2 else 0
    else:
        count = min(max(asked - len(first), 0), len(drawn) // 2)
    rest = drawn.pick(count if count >= 2 else 0)  # A confidence interval takes two rows.
    if len(first) + len(rest) < 2:
        first, rest = {}, {}

    # A selection needs both kinds of source to give their share, and most data to be left to train on.
    wanted = _selection_size(job, len(first) + len(rest))
    from_given = round(wanted * len(first) / (len(first) + len(rest) or 1))
    is_enough = from_given <= len(own) and 5 * (wanted - from_given) <= len(drawn)
    more_first, more_rest = (own.pick(from_given), drawn.pick(wanted - from_given)) if is_enough else ({}, {})
    is_barred = overlaps.touching([*first.values(), *more_first.values()])
    if (first or rest) and not (more_first or more_rest) and _needs_selection(job, only_given=not rest):
        is_free = is_small & ~overlaps.is_boilerplate()
        is_free &= ~np.isin(groups, groups[[*first.values(), *rest.values()]])
        spare = _Candidates(trained, prompts, groups, is_free, labels, spares=1)
        more_rest = spare.pick(_spared(job, len(first) + len(rest), len(spare)))
    is_barred |= np.isin(groups, groups[[*rest.values(), *more_rest.values()]])
    held_out = HeldOut(first | rest, more_first | more_rest, is_barred)
    held_out.notes = _notes(asked, held_out, distinct) | _notes_on_classes(copier, held_out, labels)
    return held_out


def _selection_size(job: Job, verdict: int) -> int:
    if job.eval.selection is not None:
        return job.eval.selection if verdict else 0
    return min(verdict // 2, _MOST_SELECTION) if verdict // 2 >= _LEAST_SELECTION else 0


def _needs_selection(job: Job, only_given: bool) -> bool:
    """The verdict's rows must not choose the model that they judge, nor the user's own set a checkpoint."""
    if job.eval.selection is not None:
        return job.eval.selection > 0
    return job.eval.every != 0 and bool(only_given or job.train.early_stop)


def _spared(job: Job, verdict: int, candidates: int) -> int:
    """Return how many training rows to give up for the selection."""
    if job.eval.selection:
        return min(job.eval.selection, candidates // 2)
    most = min(verdict, candidates // 10, _MOST_SELECTION)
    # Every row counts in small data, and a few are enough to see that a run has got worse.
    return min(max(candidates // 20, _LEAST_SPARED), most) if most >= _LEAST_SPARED else 0


def _notes(asked: int | None, held_out: HeldOut, distinct: int) -> dict[str, str]:
    if asked == 0:
        return {"evaluation": "Evaluation is off (eval.examples = 0)."}
    if not held_out.verdict:
        have = counted(distinct, "separate prompt")
        return {"evaluation": f"Evaluation is skipped: with {have}, there are too few to hold any out."}
    if asked and len(held_out.verdict) < asked:
        return {"fewer": f"Held out {len(held_out.verdict)} prompts, not {asked}: there are only {distinct}."}
    return {}


def _notes_on_classes(copier: Copier, held_out: HeldOut, labels: list[str | None]) -> dict[str, str]:
    if not (held_out.verdict and any(labels)):
        return {}
    held = {labels[number] for number in held_out.verdict.values()}
    missing = [name for label, name in copier.answers.classes().items() if label not in held]
    return {"classes": f"No row of {listed(missing)} is held out, so they are not scored."} if missing else {}


class _Candidates:
    """Groups of rows, in an order that follows from their prompts and the seed alone."""

    def __init__(
        self,
        sources: list[Copied],
        prompts: NDArray[np.uint64],
        groups: NDArray[np.generic],
        eligible: Mask,
        labels: list[str | None],
        spares: int,
    ) -> None:
        """Order the eligible groups. `spares` of each class are never picked, so that it is still learned."""
        numbers, offsets = (
            np.concatenate([np.zeros(0, np.int64), *(getattr(source, name) for source in sources)])
            for name in ("numbers", "offsets")
        )
        is_candidate = (numbers != UNCHECKED) & eligible[numbers]
        self._numbers = numbers[is_candidate]
        self._offsets = offsets[is_candidate]
        self._groups = groups[self._numbers]
        self._prompts = prompts[self._numbers]
        self._labels = [labels[number] for number in self._numbers]
        order = np.argsort(self._prompts, kind="stable")
        _, firsts = np.unique(self._groups[order], return_index=True)
        self._leaders: list[int] = order[np.sort(firsts)].tolist()
        self._spares = spares

    def __len__(self) -> int:
        return len(self._leaders)

    @property
    def classes(self) -> int:
        return len({self._labels[leader] for leader in self._leaders})

    def pick(self, count: int) -> Picked:
        """Pick one row of each of the next groups, so that no two are alike. Classes keep their shares."""
        by_class = defaultdict[str | None, list[int]](list)
        for leader in self._leaders:
            by_class[self._labels[leader]].append(leader)
        # Each class gets one, and Sainte-Laguë's method shares out the rest.
        turns = [
            ((place + 0.5) / len(leaders) if place else 0, -len(leaders), leader)
            for label, leaders in by_class.items()
            for place, leader in enumerate(leaders[: len(leaders) - (self._spares if label else 0)])
        ]
        chosen = {leader for *_, leader in sorted(turns)[:count]}
        members = [self._member(leader) for leader in self._leaders if leader in chosen]
        self._leaders = [leader for leader in self._leaders if leader not in chosen]
        return {int(self._offsets[member]): int(self._numbers[member]) for member in members}

    def _member(self, leader: int) -> int:
        members = np.flatnonzero(self._groups == self._groups[leader]).tolist()
        alike = [member for member in members if self._labels[member] == self._labels[leader]]
        return random.Random(int(self._prompts[leader])).choice(alike)


def class_counts(copier: Copier, held_out: HeldOut, trained: list[Copied]) -> dict[str, dict[str, int]]:
    """Count the trained and held-out rows by each class's usual spelling. Only checked rows count."""
    labels = copier.answers.labels
    numbers = (
        n for source in trained for n in source.numbers if n != UNCHECKED and not held_out.is_barred[n]
    )
    train, held = (Counter(labels[n] for n in some) for some in (numbers, held_out.verdict.values()))
    return {
        name: {"train": train[label], "held_out": held[label]}
        for label, name in copier.answers.classes().items()
    }


def references_of(held_out: HeldOut, copier: Copier, sources: list[Copied]) -> list[list[int]]:
    """Return, for each of the verdict's rows, its offset and those of the other rows with its prompt."""
    prompts = copier.overlaps.prompts
    by_prompt = {prompts[number]: {offset: None} for offset, number in held_out.verdict.items()}
    for source in sources:
        for offset, number in zip(source.offsets, source.numbers, strict=True):
            if number != UNCHECKED and prompts[number] in by_prompt:
                by_prompt[prompts[number]][offset] = None
    return [[*by_prompt[prompts[number]]][:_MOST_REFERENCES] for number in held_out.verdict.values()]
