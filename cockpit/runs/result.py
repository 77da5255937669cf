"""A run's held-out result in words."""

from typing import Any

_VERDICTS = {
    "better": "The model is better than before",
    "worse": "The model is worse than before",
    "cannot tell": "We cannot tell whether the model is better",
}


def result_lines(result: dict[str, Any]) -> list[str]:
    """The verdict, once there is one, and then the figures."""
    start = f"Held-out {result['score']} ({result['examples']}): {float(result['before']):.2f}"
    if result["after"] is None:
        return [f"{start} before training."]
    return [verdict(result), f"{start} → {float(result['after']):.2f}, {change(result)}."]


def change(result: dict[str, Any]) -> str:
    kind = "paired" if result["paired"] else "unpaired"
    return f"{float(result['difference']):+.2f} ({kind} 95% interval {interval(result)})"


def interval(result: dict[str, Any]) -> str:
    low, high = map(float, result["interval"])
    return f"{low:+.2f} to {high:+.2f}"


def verdict(result: dict[str, Any]) -> str:
    sentence, is_better = _VERDICTS[result["verdict"]], result["verdict"] == "better"
    low, high = map(float, result["interval"])
    if result["verdict"] == "cannot tell" and result["score"] == "loss" and low * high > 0:
        sentence = "The model has hardly changed"
    if rival := best_rival(result):
        joint = "but" if is_better else "and"
        return f"{sentence}, {joint} {rival} does as well ({result['trivial'][rival]['score']:.2f})."
    if result["trivial"] and is_better:
        best = max(rival["score"] for rival in result["trivial"].values())
        return f"{sentence}, and beats trivial policies ({best:.2f})."
    return f"{sentence}."


def best_rival(result: dict[str, Any]) -> str | None:
    """The trivial policy with the highest score among those that the model does not clearly beat."""
    unbeaten = {
        name: rival["score"] for name, rival in result.get("trivial", {}).items() if not rival["beaten"]
    }
    return max(unbeaten, key=unbeaten.__getitem__, default=None)
