"""Serving many clients, and the time that scoring adds to a run."""

import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from openai import OpenAI

from benchmarks import tickets, workloads
from benchmarks.terminal import COCKPIT
from benchmarks.training import output
from cockpit.runs import store

_CLASSIFIER = f"""
model = "{workloads.MODEL}"
algorithm = "sft"
task_prompt = false
train = {{ epochs = 1, replay = 0 }}
[[data]]
source = "tickets.xlsx"
columns = {{ prompt = "{{Subject}}: {{Message}}", completion = "Queue" }}
"""


def serve():
    command = [*COCKPIT, "serve", workloads.MODEL, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            url, key = (server.stdout.readline().strip().partition("=")[2] for _ in range(2))
            client = OpenAI(base_url=url, api_key=key)
            _, one, many = (_tokens_a_second(client, clients) for clients in (1, 1, 16))
        finally:
            server.terminate()
    yield "Tokens a second: 16 clients against one", f"{many:.0f} against {one:.0f}: {many / one:.1f}×"


def _tokens_a_second(client, clients):
    def ask(number):
        messages = [{"role": "user", "content": f"Write a long story about {number + 2} sailors."}]
        reply = client.chat.completions.create(model="any", messages=messages, max_tokens=128, temperature=0)
        return reply.usage.completion_tokens

    began = time.perf_counter()
    with ThreadPoolExecutor(clients) as threads:
        return sum(threads.map(ask, range(clients))) / (time.perf_counter() - began)


def evaluation_share():
    """Whatever is not a step or loading counts as evaluation, checkpoints too."""
    tickets.write_workbook("tickets.xlsx", 4500)
    Path("job.toml").write_text(_CLASSIFIER)
    began = time.time()
    output(*COCKPIT, "train", "job.toml", "--name", "scored")
    whole, run = time.time() - began, store.find_run("scored")
    loading = (run.folder / "versions.json").stat().st_mtime - began
    plain = loading + sum(step["step_time"] for step in run.metrics.read())
    yield (
        "Default scoring, on 4,500 tickets",
        f"{whole:.0f} s against {plain:.0f} s: +{whole / plain - 1:.0%}",
    )
    print(output(*COCKPIT, "result", "scored"))
