"""The player that a job or an evaluation asks for."""

from collections.abc import Sequence

from cockpit.config.job import Rl
from cockpit.rollouts.players import Player, SingleTurn


def open_player(agent: str | None, tools: Sequence[str], rl: Rl, has_rewards: bool) -> Player:
    """Before any `Scorer`, whose workers must know the classes of the tools. The caller closes it."""
    if agent:
        from cockpit.rollouts.agent_player import AgentPlayer

        return AgentPlayer(agent, rl, has_rewards)
    if tools:
        from cockpit.rollouts.tool_player import ToolPlayer

        return ToolPlayer(tools, rl, has_rewards)
    return SingleTurn()
