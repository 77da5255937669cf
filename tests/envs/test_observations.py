"""What the model is shown of a server's replies, and what is sent of its own."""

import json

import pytest
from support.playing import play, pool_of
from support.servers import seen

from cockpit.config.env import Env
from cockpit.envs.actions import ActionFormat
from cockpit.envs.history import news
from cockpit.rollouts.episode import Turn
from cockpit.rollouts.live_episode import LiveEpisode

SAY = {"say": {"type": "string"}}
RULES = "RULES: guess my number between one and twenty, in as few turns as you can manage."


def showing(reply):
    """`reply` is a function of all that has been said."""

    class Episode:
        def reset(self, body):
            self.said = []
            return reply(self.said)

        def step(self, body):
            if "say" not in body:
                return 422, {"detail": "say something"}
            self.said.append(body["say"])
            return reply(self.said)

    return Episode


def hints(said):
    return [f"HINT{number}" for number in range(len(said))]


def chat(said):
    return [
        {"role": role, "content": text}
        for pair in zip(said, hints(said), strict=True)
        for role, text in zip(("assistant", "user"), pair, strict=True)
    ]


@pytest.mark.parametrize(
    "observation",
    [
        lambda said: "\n".join([RULES, *hints(said)]),
        lambda said: "\n".join([RULES, f"Turn {len(said)}", "So far:", *hints(said), "Your guess:"]),
        lambda said: {"rules": RULES, "history": hints(said)},
        lambda said: {"rules": RULES, "history": hints(said)[-2:]},
        lambda said: {
            "rules": RULES,
            "feedback": [{"guess": s, "hint": h} for s, h in zip(said, hints(said), strict=True)],
        },
        lambda said: {"prompt": RULES, "messages": [{"content": "\n".join([RULES, *hints(said)])}]},
        lambda said: {"messages": [{"role": "system", "content": RULES}, *chat(said)]},
    ],
    ids=["text", "inside text", "list", "latest only", "records", "a growing message", "chat"],
)
def test_a_history_that_each_observation_repeats_is_in_the_transcript_once(serve, observation):
    url = serve(showing(lambda said: seen(observation(said))), SAY)
    with pool_of(url=url, context="auto") as env_pool:
        game = LiveEpisode(env_pool, env_pool.sessions[0], env_pool.first_start, 9)
        for number in range(4):
            game.take(Turn.written("", f"GUESS{number}"))
    transcript = "\n".join(message["content"] for message in game.messages())
    assert [transcript.count(f"HINT{number}") for number in range(4)] == [1] * 4
    assert transcript.count("RULES") == 1
    assert transcript.count("GUESS0") == 1 or "guess" in game.view


@pytest.mark.parametrize(
    ("before", "now"),
    [
        ({"position": "1", "stack": [1, 2]}, {"position": "12", "stack": [1, 2, 3]}),
        ({"code": "a = 1\nprint(a)"}, {"code": "a = 1\nb = 2\nprint(a)"}),
        ("X . .\n. . .\n" * 9, "X O .\n. . .\n" * 9),
        ({"board": [[0] * 9] * 9}, {"board": [[0] * 9] * 9}),
    ],
)
def test_a_state_is_always_shown_whole(before, now):
    assert news(before, before, now, "move") == now


@pytest.mark.parametrize(
    ("observation", "metadata", "prompt"),
    [
        ({}, {"puzzle": "2+2", "expected_output": "4"}, "puzzle: 2+2"),
        ({"stdout": ""}, {"task": {"text": "Add.", "solution": "4"}}, 'task: {"text": "Add."}\nstdout: '),
        ({"tries": 3}, {"task_prompt": "Guess.", "word": "crane"}, "task_prompt: Guess.\ntries: 3"),
    ],
)
def test_the_task_in_metadata_is_shown_and_its_solution_is_not(serve, observation, metadata, prompt):
    url = serve(showing(lambda _: seen(observation | {"metadata": metadata})), SAY)
    with pool_of(url=url) as env_pool:
        assert play(env_pool, ["x"])[0].turns[0].prompt == prompt


def test_any_field_of_metadata_can_be_asked_for(serve):
    url = serve(showing(lambda _: seen({"at": 1}, metadata={"maze": "#.#"})), SAY)
    with pool_of(url=url, fields=["maze"]) as env_pool:
        assert play(env_pool, ["x"])[0].turns[0].prompt == "maze: #.#"


@pytest.mark.parametrize(
    "reply",
    [
        "SELECT `a`\nFROM t",
        "```sql\nSELECT `a`\nFROM t\n```",
        "```\nSELECT `a`\nFROM t```",
        "```sql SELECT `a`\nFROM t```",
        "~~~SQL\r\nSELECT `a`\nFROM t\r\n~~~",
        "```sql\nSELECT `a`\nFROM t",
        "SELECT `a`\nFROM t\n```",
        "Here it is: ```sql\nSELECT `a`\nFROM t\n``` It gives:\n```\n1\n```",
        "Not\n```sql\nSELECT b\n```\nbut\n```sql\nSELECT `a`\nFROM t\n```\nDone.",
        json.dumps({"query": "```sql\nSELECT `a`\nFROM t\n```"}),
    ],
    ids=range(10),
)
def test_code_is_taken_out_of_its_fence(reply):
    actions = ActionFormat.of(Env(), {"properties": {"query": {"type": "string"}}}, is_remote=True)
    assert actions.parse(reply) == {"query": "SELECT `a`\nFROM t"}


def test_a_server_gets_code_without_its_fence_and_a_message_whole(serve):
    url, fenced = serve(showing(lambda said: seen(said[-1:])), SAY), "```python\n  x = 1\n```"
    with pool_of(url=url) as env_pool:
        [episode] = play(env_pool, [fenced, f"Try:\n{fenced}", "end"])
    assert [json.loads(turn.prompt) for turn in episode.turns[1:]] == [["  x = 1"], [f"Try:\n{fenced}"]]
    with pool_of(url=url, strip_fences=False) as env_pool:
        assert play(env_pool, [fenced])[0].turns[0].outcome.action == {"say": fenced}


@pytest.mark.parametrize(
    ("start", "end"),
    [
        ([{"at": 0}, {"instruction": "Go up."}], [{"at": 1}, 2, True, False, {}]),
        (
            {"observation": {"at": 0}, "task": "Go up."},
            {"observation": {"at": 1}, "score": 2, "is_done": True},
        ),
        (
            {"observation": {}, "metadata": {"question": "Go up.", "groundTruth": "SECRET"}},
            {"observation": {}, "reward": {"score": 2}, "done": True},
        ),
    ],
)
def test_other_spellings_of_the_task_the_reward_and_the_end(serve, start, end):
    class Episode:
        def reset(self, body):
            return start

        def step(self, body):
            return end

    with pool_of(url=serve(Episode), wrap_action=False) as env_pool:
        [episode] = play(env_pool, ['{"move": "up"}'] * 3)
    assert (episode.reward, len(episode.turns)) == (2, 1)
    assert ("Go up." in episode.turns[0].prompt, "SECRET" in episode.turns[0].prompt) == (True, False)
