"""A scripted teacher for cockpit collect. It sees only what a model does."""

from typing import Any


def teach(observation: dict[str, Any]) -> dict[str, str]:
    for topic, word, is_damaged in [
        ("outliers", "extreme", observation["extreme_share"] > 0.03),
        ("missing", "median", observation["missing_share"] > 0),
        ("balance", "repeat", min(observation["rows_per_class"]) < 4),
        ("labels", "relabel", observation["odd_label_share"] > 0.2),
    ]:
        if is_damaged and not any(word in fix for fix in observation["applied"]):
            offer = next((key for key, fix in observation["recommendations"].items() if word in fix), None)
            return {"action": "apply", "id": offer} if offer else {"action": "query", "topic": topic}
    return {"action": "finish"}
