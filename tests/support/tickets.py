"""Tickets that a tiny model can sort. Those of the rarest queue read like the commonest's, so it cannot."""

import csv
import random
from pathlib import Path

COLUMNS = {"prompt": "{Subject} {Message}", "completion": "Queue"}
WORDS = {"bill": "refund", "ship": "parcel", "user": "login", "rare": "refund"}


def rows(count, first=0):
    chance = random.Random(first)
    queues = chance.choices(list(WORDS), [50, 30, 17, 3], k=count)
    return [
        {"Subject": f"t{n:03}", "Message": WORDS[queue], "Queue": queue}
        for n, queue in enumerate(queues, first)
    ]


def write_csv(name, some):
    with Path(name).open("w", newline="") as file:
        writer = csv.DictWriter(file, list(some[0]))
        writer.writeheader()
        writer.writerows(some)
    return str(Path(name).absolute())


def job(model, some, steps=30, **more):
    return {
        "model": str(model),
        "algorithm": "sft",
        "system": "sort it",
        "data": [{"source": write_csv("tickets.csv", some), "columns": COLUMNS}],
        "train": {"steps": steps, "learning_rate": 0.02, "schedule": "linear"},
    } | more
