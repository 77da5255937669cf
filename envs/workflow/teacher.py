"""A scripted teacher for cockpit collect. It works from the prompt alone, as a model must."""

import re

PLANS = {
    "Refund": ("open", "approve", "refund", "close"),
    "Staff": ("verify", "hire", "invite", "close"),
    "Handle": ("open", "report", "escalate", "assign"),
}


def teach(prompt: str) -> str:
    def found(pattern: str) -> str:
        return [*re.findall(pattern, prompt), ""][0]

    if "Goal" not in prompt:
        return found(r"Next step: (\w+)")
    customer, rule, limit = found(r"customer (C\d+)"), found(r"Rule: (.*)"), found(r"above (\d+)")
    case = dict(pair.split("=") for pair in found(f"customer={customer} .*").split())
    is_needed = {
        "approve": bool(limit) and int(case["amount"]) > int(limit),
        "verify": case["team"] in rule,
        "escalate": case["priority"] in rule,
    }
    finished = found(r"Finished: ([^.]*)").split(", ")
    due = next(v for v in PLANS[found(r"Goal: (\w+)")] if is_needed.get(v, True) and v not in finished)
    return re.sub("[A-Z]+", lambda slot: case[slot[0].lower()], found(rf"\b{due} [A-Z]+(?: \w+=[A-Z]+)?"))
