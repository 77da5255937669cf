import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from support import servers
from support.playing import UP, applied_steps, play, play_starts, pool_of
from support.shell import wait_for

from cockpit.envs.pool import Start
from cockpit.errors import CockpitError, Outage, Paused

COMMAND = ["{python}", servers.__file__, "{port}"]


def server_processes():
    """Of this test, since others may be running beside it."""
    return [
        process
        for process in psutil.process_iter(["cmdline", "cwd"])
        if (process.info["cmdline"] or [""])[1:2] == [servers.__file__]
        and process.info["cwd"] == str(Path.cwd())
    ]


def once_at_turn(turn, act):
    done = []

    def before_turn(games):
        if len(games[0].turns) == turn and not done:
            done.append(act())

    return before_turn


def test_a_step_that_timed_out_is_not_sent_again_and_its_episode_is_not_scored(serve):
    with pool_of(url=serve(), timeout=0.5) as env_pool:
        [episode] = play(env_pool, [UP] * 3, before_turn=once_at_turn(1, Path("slow").touch))
    assert (episode.reward, len(applied_steps())) == (3, 2 + 3)


def test_a_server_that_fails_everything_is_an_outage_although_500_is_also_how_it_refuses(serve):
    with (
        pool_of(url=serve(invalid="500"), patience=0.5) as env_pool,
        pytest.raises(Paused, match="database is away"),
    ):
        play(env_pool, [UP] * 3, before_turn=once_at_turn(1, Path("broken").touch))


def test_a_restart_between_two_steps_is_noticed_although_every_request_succeeds():
    with pool_of(command=COMMAND) as env_pool:

        def restart():
            [server] = server_processes()
            guard = server.parent()
            server.kill()
            wait_for(lambda: guard.status() == psutil.STATUS_ZOMBIE)
            env_pool.revive()

        [episode] = play(env_pool, [UP] * 3, before_turn=once_at_turn(1, restart))
    heights = [int(turn.prompt.split()[-1]) for turn in episode.turns]
    assert heights == [heights[0], heights[0] + 1, heights[0] + 2]


def test_a_managed_server_logs_is_revived_and_ends_with_its_world():
    with pool_of(command=COMMAND) as env_pool:
        [episode] = play(
            env_pool, [UP] * 3, before_turn=once_at_turn(2, lambda: server_processes()[0].kill())
        )
    assert (episode.reward, server_processes()) == (3, [])
    assert Path("server.log").read_text() == "serving\n" * 2


def test_a_managed_server_ends_when_its_owner_is_killed():
    arguments = [sys.executable, "-m", "cockpit", "env", "play", "."]
    Path("env.toml").write_text(f"command = {COMMAND}")
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as owner:
        owner.stdout.readline()
        assert server_processes()
        owner.kill()
    wait_for(lambda: not server_processes(), 10)


def test_a_stranger_on_the_port_is_an_error(serve):
    with pytest.raises(CockpitError, match="already listening"):
        pool_of(url=serve(), command=COMMAND).__enter__()


def test_a_server_that_dies_at_once_is_quoted():
    with pytest.raises(CockpitError, match=r"status 1\. It said: no data set"):
        pool_of(command=["{python}", "-c", "exit('no data set')", "{port}"]).__enter__()


def test_a_server_that_listens_beyond_loopback_is_ended(monkeypatch):
    # The server really binds loopback; the guard is told that this address is public.
    monkeypatch.setattr("cockpit.envs.remote.managed.is_loopback", lambda address: False)
    with pytest.raises(CockpitError, match="open to the network"):
        pool_of(command=COMMAND).__enter__()
    assert server_processes() == []


def test_requests_are_paced(serve):
    with pool_of(url=serve(state="server"), pace=0.02) as env_pool:
        began = time.monotonic()
        play(env_pool, [UP] * 3, episodes=4)
    assert time.monotonic() - began >= 15 * 0.02


def test_out_of_lockstep_failures_at_different_times_still_end_in_a_pause(serve, monkeypatch):
    def reset(session, start):
        time.sleep(0.02 + 0.013 * start.seed)
        raise Outage("No answer.")

    with pool_of(url=serve(state="server"), patience=0.3) as env_pool:
        monkeypatch.setattr(env_pool, "reset", reset)
        with pytest.raises(Paused, match="stayed down"):
            play_starts(env_pool, [Start(n, "default", n) for n in range(8)], 1, None, in_lockstep=False)
