"""Which stage a step is in. It follows from the steps before, so a resumed run finds its place again."""

from statistics import fmean

from cockpit.config.env import Stage

_WINDOW = 5


class Curriculum:
    def __init__(self, stages: list[Stage], total_steps: int, lag: int = 0) -> None:
        self._stages, self.total_steps, self._lag = stages, total_steps, lag
        self.index = self._moved_at = 0
        self._rewards: list[float] = []

    @property
    def tasks(self) -> list[str]:
        return self._stages[self.index].tasks

    def record(self, step: int, stage: int, reward: float) -> None:
        """Take in a finished step and the stage that it was played in."""
        if stage < self.index and step <= self._moved_at + self._lag:
            return  # it had been drawn before the move
        if stage != self.index:
            self.index, self._rewards = stage, []
        self._rewards.append(reward)
        if self.index + 1 < len(self._stages) and self._is_passed(step):
            self.index, self._rewards, self._moved_at = self.index + 1, [], step

    def _is_passed(self, step: int) -> bool:
        stage, taken = self._stages[self.index], len(self._rewards)
        if stage.steps is None and stage.reward is None:
            left_at_its_start = self.total_steps - (step - taken)
            return taken >= round(left_at_its_start / (len(self._stages) - self.index))
        reached = (
            stage.reward is not None and taken >= _WINDOW and fmean(self._rewards[-_WINDOW:]) >= stage.reward
        )
        return reached or (stage.steps is not None and taken >= stage.steps)
