"""The options of a reward that is a sequence-classification model."""

from pydantic import Field

from cockpit.rewards.builtin import Builtin


class RewardModel(Builtin):
    label: str | None = Field(
        default=None, description="Of a model with several: the class whose probability is the reward."
    )
