"""The player that a job or an evaluation asks for."""

from collections.abc import Sequence

from cockpit.config.job import Rl
from cockpit.rollouts.outages import Wait, sleep
from cockpit.rollouts.players import Player, SingleTurn


def open_player(
    agent: str | None, tools: Sequence[str], rl: Rl, has_rewards: bool, wait: Wait = sleep
) -> Player:
    """The caller closes it."""
    if agent:
        from cockpit.rollouts.agent_player import AgentPlayer

        return AgentPlayer(agent, rl, has_rewards, wait)
    if tools:
        from cockpit.rollouts.tool_player import ToolPlayer

        return ToolPlayer(tools, rl, has_rewards, wait)
    return SingleTurn()
