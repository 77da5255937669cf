"""A scripted teacher for cockpit collect: ask each specialist, apply its first advice, undo what hurts."""

from typing import Any

SPECIALISTS = ("cleaner", "balancer", "augmenter")


def teach(observation: dict[str, Any]) -> dict[str, str]:
    last, pending = observation["episode_trace"][-1], observation["pending_recommendations"]
    if last.get("effect") == "hurt":
        return {"action": "rollback"}
    offered = [key for key, advice in pending.items() if advice["agent"] == last.get("agent")]
    if last["type"] == "query" and offered:
        return {"action": "apply", "rec_id": offered[0]}
    place = SPECIALISTS.index(last["agent"]) + 1 if last.get("agent") in SPECIALISTS else 0
    return {"action": f"query_{SPECIALISTS[place % len(SPECIALISTS)]}"}
