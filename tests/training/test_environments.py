"""Real training against environments."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from support import servers
from support.openenv_apps import Say, openenv_app, serving
from support.playing import collected, pool_of
from support.shell import cockpit, column, show, wait_for
from support.trainer import gradient_error, moved_trainer, plain_grpo_loss, train_here

from cockpit.config.job import Job
from cockpit.config.table import validate
from cockpit.envs.opening import open_pool
from cockpit.envs.remote.managed import free_url
from cockpit.rollouts.advantages import assign_advantages
from cockpit.rollouts.environment_task import EnvironmentTask
from cockpit.runs import store
from cockpit.runs.events import alerts_in

JOB = """
model = "{model}"
algorithm = "grpo"
system = "climb"
train = {{ steps = 14, batch_size = 16, learning_rate = 0.02 }}
rl = {{ max_new_tokens = 4, beta = 0.01 }}
eval = {{ examples = 6, max_turns = 3 }}

[env]
penalty = -0.1
max_turns = 2
"""


def last_rewards(tiny, url):
    settings = {"train": {"steps": 10, "batch_size": 16, "learning_rate": 0.02}, "rl": {"max_new_tokens": 4}}
    env = {"url": url, "system": "climb", "max_turns": 2, "penalty": -0.1}
    run = train_here(
        {"model": str(tiny), "algorithm": "grpo", "env": env, "eval": {"examples": 0}} | settings
    )
    return [episode["reward"] for episode in run.rollouts.at(10)]


def test_a_trial_in_an_environment_is_chosen_on_other_starts_than_the_verdicts(tiny, serve):
    job = {"model": str(tiny), "algorithm": "grpo", "rl": {"max_new_tokens": 4}}
    job["env"] = {"url": serve(text="yes"), "system": "climb", "max_turns": 2}
    job["eval"] = {"examples": 6, "selection": 5, "every": 0.5, "verdict": False}
    run = train_here(job | {"train": {"steps": 10, "learning_rate": 0.02, "seed": 3}})
    scored = {
        record["step"]: record["eval_reward"] for record in run.metrics.read() if "eval_reward" in record
    }
    assert scored.keys() == {5, 10} and run.checkpoints.marker(10)["merit"][1] == scored[10] > 1
    assert not run.evaluation_file("before").exists()

    trial = validate(Job, run.job_values())
    plain = trial.model_copy(update={"train": trial.train.model_copy(update={"seed": None})})
    with open_pool(trial.env, run.folder / "server.log", None, trial.rl) as pool:
        tasks = [EnvironmentTask(one, pool) for one in (trial, plain)]
        verdict, same = ({start.seed for start, _ in task.held_out().problems} for task in tasks)
        chosen_on = {start.seed for start, _ in tasks[0].selection().problems}
        assert verdict == same and len(chosen_on) == 5 and not verdict & chosen_on
        assert tasks[0].draw(1).problems != tasks[1].draw(1).problems


@pytest.mark.parametrize("capacity", [1, 8])
def test_training_through_openenv(tiny, capacity):
    with serving(openenv_app(capacity, Say)) as url:
        assert sum(last_rewards(tiny, url=url)) / 16 > 1


@pytest.mark.parametrize(
    "form",
    [
        {"state": "global", "invalid": "400"},
        {"state": "server", "body": "wrapped", "invalid": "500", "reward": "object"},
        {"state": "client", "reply": "bare", "invalid": "error"},
    ],
    ids=lambda form: form["state"],
)
def test_training_through_hand_written_servers(tiny, form):
    with servers.hand_written(text="yes", **form) as server:
        rewards = last_rewards(tiny, url=servers.in_thread(server))
        server.shutdown()
    assert sum(rewards) / 16 > 1


@pytest.mark.parametrize(("context", "share"), [("fresh", True), ("transcript", True), ("transcript", False)])
def test_the_multi_turn_gradient_equals_a_plain_one_with_episodes_of_unequal_length(tiny, context, share):
    Path("env.py").write_text(
        "class Environment:\n"
        "    def reset(self, seed): return f'start {seed}'\n"
        "    def step(self, said): return {'observation': said * 2, 'reward': len(said), 'done': said < 'f'}"
    )
    env = {"use": str(Path.cwd()), "actions": "text", "context": context, "max_turns": 4, "system": "play"}
    train = {"steps": 1, "micro_batch": 3, "share_prefixes": share}
    trainer, reference = moved_trainer(tiny, env=env, train=train, rl={"max_new_tokens": 6, "beta": 0.3})
    with pool_of(**env) as env_pool:
        task = EnvironmentTask(trainer.job, env_pool)
        with trainer.policy.generator.serving(0):
            episodes = collected(task, trainer.policy).episodes
    assign_advantages(episodes, "group")
    assert len({len(episode.turns) for episode in episodes}) > 2
    assert len({episode.start for episode in episodes}) == 2
    assert gradient_error(trainer, episodes, plain_grpo_loss(trainer, reference, episodes)) < 1e-4


def test_cut_episodes_and_stalling_raise_alerts_with_their_remedies(tiny):
    Path("env.py").write_text(
        "class Environment:\n"
        "    def reset(self): return 'go'\n"
        "    def step(self, said):\n"
        "        return {'observation': 'on', 'reward': 1 if said < 'E' else 0.6, 'done': said < 'E'}"
    )
    env = {"use": str(Path.cwd()), "actions": "text", "max_turns": 3, "system": "play", "penalty": 0}
    settings = {"train": {"steps": 10, "batch_size": 16, "learning_rate": 1e-9}, "rl": {"max_new_tokens": 1}}
    run = train_here(
        {"model": str(tiny), "algorithm": "grpo", "env": env, "eval": {"examples": 0}} | settings
    )
    alerts = {alert.kind: alert for alert in alerts_in(list(run.events.read()))}
    assert alerts["cut_episodes"].remedy == ["env.max_turns=50"]
    assert alerts["stalling"].remedy == ["env.score=last"]
    cut = [["extra" in episode for episode in run.rollouts.at(step)] for step in range(1, 11)]
    assert column(run, "cut_ratio") == [sum(step) / 16 for step in cut]


def test_starts_that_stop_repeating_raise_an_alert(tiny):
    Path("env.py").write_text(
        "import secrets\n"
        "class Environment:\n"
        "    def reset(self, seed): return str(seed if seed % 2 else secrets.randbelow(10**6))\n"
        "    def step(self, said): return {'reward': len(said), 'done': True}"
    )
    env = {"use": str(Path.cwd()), "actions": "text", "system": "play"}
    settings = {"train": {"steps": 2, "batch_size": 8}, "rl": {"max_new_tokens": 2}, "eval": {"examples": 0}}
    run = train_here({"model": str(tiny), "algorithm": "rloo", "env": env} | settings)
    assert "unmatched_starts" in [alert.kind for alert in alerts_in(list(run.events.read()))]
    assert {episode["advantage"] for episode in run.rollouts.read()} == {0}


def test_a_server_that_is_killed_costs_no_false_reward_and_no_progress(tiny):
    url = free_url()

    def start_server():
        return subprocess.Popen(
            [sys.executable, servers.__file__, url.rpartition(":")[2], "text=yes", "state=server"]
        )

    Path("job.toml").write_text(
        JOB.format(model=tiny)
        + f'url = "{url}"\npatience = 2\npace = 0.002\ntasks = {{ low = {{}}, high = {{}} }}\n'
        + 'curriculum = [{ tasks = ["low"] }, { tasks = ["high"] }]'
    )
    server = start_server()
    try:
        cockpit("train", "job.toml", "--name", "agent", "--detach")
        run = store.find_run("agent")
        wait_for(lambda: run.state().step >= 2 or not run.is_alive())
        server.kill()
        server.wait()
        server = start_server()
        wait_for(lambda: run.state().step >= 9 or not run.is_alive())
        server.kill()
        wait_for(lambda: not run.is_alive())
        paused = show("agent")
        assert (paused["status"], paused["checkpoints"]) == ("paused", [paused["step"]])
        assert "stayed down" in paused["error"]
        server = start_server()
        said = cockpit("resume", "agent").stdout
    finally:
        server.kill()
        server.wait()

    assert column(run, "step") == list(range(1, 15))
    assert column(run, "stage") == [1] * 7 + [2] * 7
    episodes = list(run.rollouts.read())
    assert len(episodes) == 14 * 16
    for episode in episodes:
        earned = [
            {"up": 1, "down": -1, None: -0.1}[servers.text_move((t["action"] or {}).get("say", ""))]
            for t in episode["turns"]
        ]
        assert (len(earned), episode["reward"]) == (2, pytest.approx(sum(earned)))
    assert {len(e["turns"]) for e in json.loads(run.evaluation_file("after").read_text())} == {3}
    assert "repeating one reply does as well (3.00)" in said

    report = Path(cockpit("report", "agent").stdout.strip())
    assert "does as well" in report.read_text()
    assert '[STAGE] step=8 tasks="high"' in (report.parent / "log.txt").read_text()
    assert [file.read_bytes()[:4] for file in report.parent.glob("*.png")] == [b"\x89PNG"] * 4
