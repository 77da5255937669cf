import json

from support.folders import episode, stored_run
from support.shell import cockpit

from cockpit.runs.episodes import prompt_progress


def asked(step, prompt, *rewards):
    group = [episode(step, len(prompt), reward, "") | {"subject": prompt} for reward in rewards]
    return [one | {"turns": [one["turns"][0] | {"prompt": prompt}]} for one in group]


def test_prompts_are_sorted_into_regressed_never_newly_and_always_solved():
    first = {"lost": (0, 1), "never": (0, 0.5), "gained": (0, 0), "kept it": (1, 1)}
    last = {"lost": (0.5, 0), "never": (0.8, 0), "gained": (0, 0.95), "kept it": (1, 0)}
    visits = [
        e
        for step, some in enumerate([first, last])
        for p, rewards in some.items()
        for e in asked(step, p, *rewards)
    ]
    found, bar = prompt_progress(visits)
    assert bar == 0.9
    assert [(p.prompt, p.verdict) for p in found] == [
        ("lost", "regressed"),
        ("never", "never solved"),
        ("gained", "newly solved"),
        ("kept it", "always solved"),
    ]


def test_the_command_searches_and_filters():
    stored_run("one", steps=3)
    for arguments in (["--only", "worst"], ["--search", "SORRY"]):
        printed = map(json.loads, cockpit("rollouts", "one", *arguments).stdout.splitlines())
        assert [(e["step"], e["reward"]) for e in printed] == [(1, 0), (2, 0), (3, 0)]
