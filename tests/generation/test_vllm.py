"""The client against vLLM's recorded replies. `--vllm PROGRAM --snapshot-update` records them anew."""

import json
import os
import signal
import sys
import threading
from concurrent.futures import CancelledError
from contextlib import closing, contextmanager
from pathlib import Path

import httpx
import pytest
import torch
from peft import LoraConfig, get_peft_model
from support import vllm_replay
from support.tiny import build_tiny_model, random_model
from support.trainer import logprobs

from cockpit.errors import CockpitError, Paused
from cockpit.generation.engine import Engine, EngineOptions
from cockpit.generation.generator import Completion, Request, Sampling
from cockpit.generation.in_process import InProcessGenerator, complete
from cockpit.generation.vllm_client import VllmClient, VllmRefused
from cockpit.generation.vllm_generator import VllmGenerator
from cockpit.generation.vllm_server import VllmServer

SIZES = {"hidden_size": 64, "head_dim": 32}  # vLLM's kernels take no narrower heads
OPTIONS = {"dtype": "float32", "max-model-len": 512, "kv-cache-memory-bytes": 2**28}
OPTIONS |= {"enable-lora": True, "enforce-eager": True}
PROMPT = [7 + n % 30 for n in range(300)]


def program_of(code):
    (file := Path("vllm").absolute()).write_text(f'#!/bin/sh\nexec {sys.executable} {code} "$@"\n')
    file.chmod(0o700)
    return file


@contextmanager
def served(program, model=Path("model")):
    with closing(VllmServer(Path(program), model, OPTIONS, "", Path("vllm.log"))) as server:
        client = VllmClient(socket=server.socket)
        server.wait_until_up(client)
        yield server, client


def assert_sampled_by(model, client, name):
    said = client.complete(name, Request(PROMPT, Sampling(12, 0.9, (3,)), seed=2**64 - 1))
    expected = logprobs(model, PROMPT + said.ids, [False] * 300 + [True] * len(said.ids), 0.9)
    assert said.logprobs == pytest.approx(expected.tolist(), abs=1e-3)


def test_the_client_gets_the_log_probabilities_of_the_weights_that_it_sent(request, monkeypatch):
    exchanges, send = [], httpx.Client.send

    def recording(http, sent, **options):
        reply = send(http, sent, **options)
        key = vllm_replay.exchange_key(sent.method, sent.url.raw_path.decode(), sent.content, Path.cwd())
        exchanges.append([key, reply.status_code, reply.text.replace(str(Path.cwd()), "FOLDER")])
        return reply

    real, folder = request.config.getoption("--vllm"), build_tiny_model(Path("model").absolute(), **SIZES)
    with served(real or program_of(vllm_replay.__file__), folder) as (_, client):
        monkeypatch.setattr(httpx.Client, "send", recording)
        base, model = client.base_model(), random_model(**SIZES)
        assert client.gives_sampled_logprobs(base)
        greedy = model.generate(torch.tensor([PROMPT]), max_new_tokens=3)[0, 300:].tolist()
        stopped = client.complete(base, Request(PROMPT, Sampling(9, 0, (greedy[-1],))))
        assert stopped.ids == greedy[: greedy.index(greedy[-1]) + 1]
        model = get_peft_model(model, LoraConfig(target_modules="all-linear", init_lora_weights=False)).eval()
        model.save_pretrained("adapter")
        client.load_adapter("one", Path("adapter").absolute())
        assert_sampled_by(model, client, "one")
        client.unload_adapter("one")
        with pytest.raises(VllmRefused, match="cut a reply short at 512 tokens"):
            client.complete(base, Request(PROMPT, Sampling(300, 1, ())))
        with pytest.raises(VllmRefused, match=r"400 to /v1/completions.*512"):
            client.complete(base, Request(2 * PROMPT, Sampling(3, 1, ())))
        client.sleep()
        client.wake_up()
        model.merge_and_unload().save_pretrained("whole")
        client.load_weights(Path("whole").absolute())
        assert_sampled_by(model, client, base)
    if real and request.config.getoption("--snapshot-update"):
        vllm_replay.RECORDED.write_text("[\n" + ",\n".join(map(json.dumps, exchanges)) + "\n]\n")


def test_the_server_is_private_and_silent_and_its_death_is_a_pause():
    with served(program_of(vllm_replay.__file__)) as (server, client):
        words, variables, pid = json.loads(Path("started.json").read_text())
        assert {"--logprobs-mode=processed_logprobs", "--generation-config=vllm"} <= set(words)
        assert (variables["VLLM_NO_USAGE_STATS"], server.socket.parent.stat().st_mode & 0o777) == ("1", 0o700)
        os.kill(pid, signal.SIGKILL)
        with pytest.raises(Paused, match="vLLM has stopped"):
            for _ in range(1000):
                client.base_model()
    assert not server.socket.parent.exists()


def test_a_server_that_does_not_start_is_quoted():
    with pytest.raises(CockpitError, match="It said: ZeroDivisionError"):
        served(program_of("-c 1/0")).__enter__()


FEWER_STATES = """
import runpy, sys
if "--max-num-seqs=7" not in sys.argv:
    sys.exit("ValueError: max_num_seqs (32) exceeds available Mamba cache blocks (7). Each decode sequence")
runpy.run_path({!r}, run_name="__main__")
"""


def test_a_hybrid_model_is_started_again_with_as_many_sequences_as_it_has_states_for():
    Path("hybrid.py").write_text(FEWER_STATES.format(vllm_replay.__file__))
    with served(program_of(Path("hybrid.py").absolute())):
        assert "--max-num-seqs=7" in json.loads(Path("started.json").read_text())[0]


class Desk:
    """Stands in for both the client and the weights, and notes what is done in which order."""

    def __init__(self, has_adapter):
        self.has_adapter, self.done, self.may_answer = has_adapter, [], threading.Event()
        self.may_answer.set()

    def __getattr__(self, name):
        return lambda *given: self.done.append(name) or "base"

    def save_adapter(self, folder):
        folder.mkdir(parents=True)

    save_whole = save_adapter

    def complete(self, model, request):
        self.may_answer.wait()
        self.done.append("complete")
        return Completion([model], [0.0])


def generator_at(desk, sleeps):
    local = InProcessGenerator(Engine(random_model(), EngineOptions()))
    return VllmGenerator(desk, desk, Path("weights"), local, True, sleeps, desk.has_adapter, verifies=True)


def test_each_version_has_a_new_name_and_is_kept_until_its_last_request_has_ended():
    generator, asked = generator_at(desk := Desk(has_adapter=True), sleeps=False), [Request([7], None)]
    [first] = complete(generator, asked, version=0)
    desk.may_answer.clear()
    [ahead] = generator.submit(asked)  # during the update
    with generator.serving(1):
        assert "unload_adapter" not in desk.done
    desk.may_answer.set()
    assert (ahead.result().ids, ahead.result().version) == (first.ids, 0)
    generator._drain()  # A request's thread ends a moment after it has given its result.
    [later] = complete(generator, asked, version=2)
    assert (later.ids != first.ids, later.version, desk.done.count("unload_adapter")) == (True, 2, 2)
    assert [name for name in desk.done if "verify" in name] == ["verify", "verify_adapter", "verify"]
    assert [folder.name for folder in Path("weights").iterdir()] == later.ids


def test_a_sleeping_server_is_asked_nothing_until_it_has_the_new_weights():
    generator, asked = generator_at(desk := Desk(has_adapter=False), sleeps=True), [Request([7], None)]
    complete(generator, asked, version=0)
    [given_up] = generator.submit(asked)
    generator.cancel()
    [ahead] = generator.submit(asked)
    with generator.serving(1):
        generator.wait([ahead])
    assert desk.done[3:] == [
        "complete",
        "sleep",
        "free_cached_memory",
        "wake_up",
        "load_weights",
        "verify",
        "complete",
        "sleep",
    ]
    assert (ahead.result().version, type(given_up.exception())) == (1, CancelledError)
