"""Made-up support tickets in four queues of very different sizes. Model-written phrases, combined by seed."""

import random

import openpyxl

_PROBLEMS = {
    "Billing": [
        "I was charged twice for {item}",
        "the invoice for {item} shows the wrong amount",
        "my refund for {item} has not been paid",
        "the discount code was not applied to {item}",
        "my card was declined when I paid for {item}",
        "there is an extra fee on the bill for {item}",
    ],
    "Delivery": [
        "{item} has not arrived",
        "the courier left {item} at the wrong house",
        "tracking for {item} has not moved",
        "the box with {item} was crushed in transit",
    ],
    "Technical": [
        "{item} will not turn on",
        "the app crashes when I connect {item}",
        "{item} keeps losing its signal",
    ],
    "Account": ["I cannot log in to register {item}", "I forgot my password and want to review {item}"],
}
_SHARES = {"Billing": 0.5, "Delivery": 0.3, "Technical": 0.14, "Account": 0.06}
_ITEMS = ("speaker", "router", "camera", "watch", "printer", "headset", "tablet", "lamp", "keyboard", "scale")
_SUBJECTS = ("Help", "Problem", "Question", "Urgent", "Complaint", "My order")
_ENDINGS = ("Please help.", "What can I do?", "This is the second time.", "Thanks in advance.", "")


def tickets(count, seed=0):
    chance = random.Random(seed)
    for number in range(count):
        [queue] = chance.choices(list(_SHARES), list(_SHARES.values()))
        problem = chance.choice(_PROBLEMS[queue]).format(item=f"the {chance.choice(_ITEMS)}")
        message = f"Order {1000 + number}: {problem}. {chance.choice(_ENDINGS)}".strip()
        yield {"Subject": chance.choice(_SUBJECTS), "Message": message, "Queue": queue}


def write_workbook(path, count, shuffles_labels=False):
    rows = [list(row.values()) for row in tickets(count)]
    queues = random.Random(1).sample([row[2] for row in rows], count)
    book = openpyxl.Workbook()
    book.active.append(["Subject", "Message", "Queue"])
    for row, other in zip(rows, queues, strict=True):
        book.active.append([*row[:2], other] if shuffles_labels else row)
    book.save(path)
