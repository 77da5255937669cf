"""Optuna's choices of what to try and what to give up. The study is rebuilt from the search's own record."""

import random
from itertools import product

import optuna
from optuna.trial import TrialState

from cockpit.search.folder import SearchRecord, Trial, TrialOutcome

_ONE_IN = 3
"""One trial in three goes on after its first score, and one in three of those after its third."""
_RANDOM_TRIALS = 4


class Study:
    def __init__(self, record: SearchRecord) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._record = record
        self._study = optuna.create_study(
            direction="maximize",
            sampler=optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=len(record.trials)),
            pruner=optuna.pruners.SuccessiveHalvingPruner(min_resource=1, reduction_factor=_ONE_IN),
        )
        self._asked: dict[tuple[int, ...], optuna.Trial] = {}
        for trial in record.trials:
            self._ask(trial.point)
            for number in range(1, len(trial.reports) + 1):
                self.is_losing(trial, number)
            if trial.outcome is not TrialOutcome.OPEN:
                self.tell(trial)

    def untried(self) -> list[tuple[int, ...]]:
        points = product(*(range(len(axis)) for axis in self._record.axes))
        return [point for point in points if point not in self._asked]

    def next_point(self) -> list[int]:
        """Return a point that has not been tried. There must be one."""
        if not self._asked:
            return self._ask(self._record.first)
        untried, asked = self.untried(), self._study.ask()
        if tuple(point := self._point_of(asked)) in untried:
            self._asked[tuple(point)] = asked
            return point
        # Training is seeded, so a second trial at one point would tell nothing. A neighbour may.
        self._study.tell(asked, state=TrialState.FAIL)
        random.Random(len(untried)).shuffle(untried)
        nearest = min(untried, key=lambda other: sum(abs(a - b) for a, b in zip(point, other, strict=True)))
        return self._ask(list(nearest))

    def is_losing(self, trial: Trial, number: int) -> bool:
        """Report a trial's score of this number, from 1, and return whether to give the trial up."""
        asked = self._asked[tuple(trial.point)]
        asked.report(trial.reports[number - 1], number)
        return asked.should_prune()

    def tell(self, trial: Trial) -> None:
        asked = self._asked[tuple(trial.point)]
        if trial.outcome is TrialOutcome.FINISHED:
            self._study.tell(asked, trial.value)
        else:
            self._study.tell(
                asked, state=TrialState.PRUNED if trial.outcome is TrialOutcome.PRUNED else TrialState.FAIL
            )

    def _ask(self, point: list[int]) -> list[int]:
        self._study.enqueue_trial({str(axis): index for axis, index in enumerate(point)})
        self._asked[tuple(point)] = asked = self._study.ask()
        return self._point_of(asked)

    def _point_of(self, asked: optuna.Trial) -> list[int]:
        axes = enumerate(self._record.axes)
        return [asked.suggest_int(str(number), 0, len(axis) - 1) for number, axis in axes]
