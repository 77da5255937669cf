"""Runs through the real vLLM, where `--vllm` names one. Each start of it takes a minute on a CPU."""

import os
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean

import psutil
import pytest
from support.shell import cockpit, column, wait_for, write_job
from support.tiny import build_tiny_model
from support.trainer import train_here

from cockpit.config.profiles import is_loopback
from cockpit.envs.remote.managed import free_url
from cockpit.generation.vllm_client import VllmClient
from cockpit.runs import store

SIZES = {"hidden_size": 64, "head_dim": 32}  # vLLM's kernels take no narrower heads
# Its prefix cache hides stale weights under short prompts.
SETTINGS = [f"system={'be brief. ' * 30}", "train.schedule=constant", "train.learning_rate=0.004"]


@pytest.fixture
def program(request):
    return request.config.getoption("--vllm") or pytest.skip("--vllm names no program")


@pytest.fixture
def job(program, tmp_path):
    return write_job(tmp_path, build_tiny_model(tmp_path / "model", tie_word_embeddings=True, **SIZES))


def assert_learned(run, steps, mismatch=1e-3):
    rewards = column(run, "reward")
    assert (run.state().status, column(run, "step")) == ("finished", list(range(1, steps + 1)))
    assert fmean(rewards[-3:]) > fmean(rewards[:3]) + 0.2
    assert max(column(run, "sampler_mismatch")) < mismatch


def held_at(run, step):
    """The trainer's descendants, once it has stopped at the gate."""
    wait_for(lambda: run.state().step >= step - 1 or not run.is_alive(), 400)
    return psutil.Process(run.state().pid).children(recursive=True)


def have_ended(family):
    return not any(one.is_running() and one.status() != psutil.STATUS_ZOMBIE for one in family)


def test_grpo_learns_across_a_pause_a_killed_server_and_a_killed_trainer(job, program):
    Path("gate").write_text("4")
    vllm = ["rl.vllm=colocate", f"rl.vllm_program={program}"]
    cockpit("train", job, *SETTINGS, *vllm, "train.steps=20", "--name", "run", "--detach")
    family = held_at(run := store.find_run("run"), 4)
    listening = [c.laddr.ip for one in family for c in one.net_connections("tcp") if c.status == "LISTEN"]
    assert all(map(is_loopback, listening)), listening
    os.kill(run.state().pid, signal.SIGTERM)
    Path("gate").write_text("8")
    wait_for(lambda: not run.is_alive() and have_ended(family))
    assert (run.state().status, run.checkpoints.last_step()) in (("paused", 3), ("paused", 4))

    cockpit("resume", "run", "--detach")
    for process in held_at(run, 8)[1:]:
        process.kill()
    Path("gate").write_text("12")
    wait_for(lambda: not run.is_alive())
    assert (run.state().status, run.checkpoints.last_step()) == ("paused", run.state().step)
    assert "vLLM has stopped" in run.state().error

    cockpit("resume", "run", "--detach")
    family = held_at(run, 12)
    os.kill(run.state().pid, signal.SIGKILL)
    wait_for(lambda: have_ended(family), 15)
    Path("gate").unlink()
    cockpit("resume", "run")
    assert_learned(run, 20)
    assert len(next(run.rollouts.read())["turns"][0]["prompt"]) > 300


def test_full_tuning_learns_through_a_server_that_sleeps(job, program, tmp_path):
    vllm = ["rl.vllm=colocate", f"rl.vllm_program={program}", "trl.vllm_enable_sleep_mode=true"]
    assert "tied embeddings" in train_here(job, *vllm, "tuning=full", status="failed").state().error
    untied = f"model={build_tiny_model(tmp_path / 'untied', **SIZES)}"
    assert_learned(train_here(job, *SETTINGS, *vllm, untied, "tuning=full", "train.steps=12"), 12)


@pytest.mark.parametrize("settings", ["tuning=lora", "tuning=full", "tuning=qlora fsdp=false processes=1"])
def test_grpo_learns_with_a_model_that_is_sharded_or_in_4_bits(job, program, tmp_path, monkeypatch, settings):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    vllm = ["rl.vllm=colocate", f"rl.vllm_program={program}", "fsdp=true", "processes=2", *settings.split()]
    untied = f"model={build_tiny_model(tmp_path / 'untied', **SIZES)}"
    cockpit("train", job, *SETTINGS, *vllm, untied, "train.steps=20", "--name", "run")
    assert_learned(store.find_run("run"), 20)


@contextmanager
def own_server(program, *options, **variables):
    url = free_url()
    usual = ["--host=127.0.0.1", f"--port={url.rpartition(':')[2]}", "--dtype=float32", "--enforce-eager"]
    usual += ["--no-enable-chunked-prefill", "--max-model-len=512", f"--kv-cache-memory-bytes={2**28}"]
    variables |= {"VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}
    with subprocess.Popen(
        [program, "serve", "model", *usual, *options], env=os.environ | variables
    ) as server:
        try:
            wait_for(VllmClient(url).is_up, 400)
            yield ["rl.vllm=server", f"trl.vllm_server_base_url={url}"]
        finally:
            server.terminate()


def test_a_running_server_takes_adapters_and_must_serve_the_jobs_model(job, program, tmp_path):
    options = ["--logprobs-mode=processed_logprobs", "--enable-lora", "--max-loras=2"]
    with own_server(program, *options, VLLM_ALLOW_RUNTIME_LORA_UPDATING="1") as vllm:
        run = train_here(job, *SETTINGS, *vllm, "algorithm=rloo", "rl.lag=1", "train.steps=20")
        assert_learned(run, 20, mismatch=2)
        assert max(column(run, "policy_lag")) == 1
        other = build_tiny_model(tmp_path / "other", **SIZES | {"initializer_range": 0.3})
        assert (
            "not running this model"
            in train_here(job, *vllm, f"model={other}", status="failed").state().error
        )


def test_a_server_as_trl_starts_it_takes_merged_weights(job, program):
    with own_server(program, "--logprobs-mode=processed_logprobs", VLLM_SERVER_DEV_MODE="1") as vllm:
        assert_learned(train_here(job, *SETTINGS, *vllm, "train.steps=20"), 20)


def test_a_server_that_gives_raw_log_probabilities_is_refused(job, program):
    with own_server(program) as vllm:
        assert "--logprobs-mode" in train_here(job, *vllm, status="failed").state().error


def test_an_adapter_whose_layers_the_server_skips_is_refused(job, program):
    options = ["--logprobs-mode=processed_logprobs", "--enable-lora", "--lora-target-modules=o_proj"]
    with own_server(program, *options, VLLM_ALLOW_RUNTIME_LORA_UPDATING="1") as vllm:
        assert "vLLM ignores this adapter" in train_here(job, *vllm, status="failed").state().error
