"""A run with several ranks. Each of its machines has a torchrun, which starts and watches the ranks there."""

import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from cockpit.config.devices import environment_for
from cockpit.config.job import Job
from cockpit.config.presets import place
from cockpit.config.table import validate
from cockpit.errors import CockpitError, InputError
from cockpit.runs.folder import Run
from cockpit.runs.signals import defer_signals
from cockpit.workers.protocol import Closable

NODE_VARIABLE = "COCKPIT_NODE"

_SECONDS_TO_SAVE = 20
_SECONDS_OF_SILENCE = 30


def rendezvous_folder(run: Run) -> Path:
    """Each start of a run has its own folder, so that nothing stale is found in it."""
    return run.folder / f".ranks-{run.written_state().pid}"


def worker_failure(run: Run) -> str | None:
    """Return the first failure of a rank, since the others follow from it."""
    files = sorted(rendezvous_folder(run).glob("*.error"), key=lambda file: file.stat().st_mtime_ns)
    return files[0].read_text() if files else None


def supervise(run: Run, job: Job, arguments: Sequence[str]) -> str | None:
    """Run the first node's ranks to their end. Return any failure that rank 0 could not record."""
    for stale in run.folder.glob(".ranks-*"):
        shutil.rmtree(stale, ignore_errors=True)
    (folder := rendezvous_folder(run)).mkdir()
    heard: dict[str, tuple[str, float]] = {}
    deadline = None
    with _torchrun(run, job, 0, run.written_state().gpus, arguments) as torchrun:
        while torchrun.poll() is None and not (deadline and time.monotonic() > deadline):
            time.sleep(0.2)
            for node in _silent_nodes(folder, heard):
                (folder / f"{node}.error").write_text(f"Node {node} no longer answers.")
            if worker_failure(run):  # rank 0 may notice by itself, and can then save a checkpoint
                deadline = deadline or time.monotonic() + _SECONDS_TO_SAVE
    failure = worker_failure(run) or "One of the run's processes was killed."
    shutil.rmtree(folder, ignore_errors=True)
    return failure if run.written_state().status.is_live else None


def join(run: Run, node: int, started: Callable[[Closable], None]) -> None:
    """Run another node's ranks until the run pauses or ends."""
    job = validate(Job, run.job_values())
    if node >= job.nodes:
        raise InputError(f"{run.name} has {job.nodes} nodes, counted from 0, which is where it was started.")
    while run.is_alive() and not rendezvous_folder(run).is_dir():
        time.sleep(0.2)
    if not run.is_alive():
        raise InputError(f"{run.name} is not running.", "Start or resume it first.")
    folder = rendezvous_folder(run)
    with (
        _torchrun(run, job, node, [gpu.uuid for gpu in place(job, ())]) as torchrun,
        suppress(FileNotFoundError),
    ):
        started(leaving := ExitStack())
        leaving.callback(torchrun.kill)
        while torchrun.poll() is None and run.is_alive():
            (folder / f"{node}.alive").write_text(str(time.time()))
            time.sleep(0.5)
        (folder / f"{node}.alive").unlink()
        if torchrun.poll():
            (folder / f"node-{node}.error").write_text(f"A process on node {node} was killed.")
    if torchrun.returncode > 0:
        raise CockpitError("A process on this node failed.", f"See: cockpit show {run.name}")


@contextmanager
def _torchrun(
    run: Run, job: Job, node: int, gpus: Sequence[str], arguments: Sequence[str] = ()
) -> Iterator["subprocess.Popen[bytes]"]:
    """Start torchrun. Its ranks end with this process, which holds their standard input."""
    folder, python = rendezvous_folder(run), [sys.executable, "-P", "-u", "-m"]
    shutil.rmtree(own := folder / f"node-{node}", ignore_errors=True)
    own.mkdir()
    options = {
        "nproc-per-node": job.per_node,
        "rdzv-backend": "c10d",
        "rdzv-conf": "store_type=file",  # a TCP store would listen on every interface
        "rdzv-endpoint": own / "rendezvous",
        "local-addr": "127.0.0.1",
        "log-dir": own,
    }
    command = [*python, "torch.distributed.run", *(f"--{name}={value}" for name, value in options.items())]
    command += ["--no-python", *python, "cockpit.training.rank", str(run.folder), *arguments]
    loopback = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"} if job.nodes == 1 else {}
    environment = {
        "OMP_NUM_THREADS": str(max((os.cpu_count() or 1) // job.per_node, 1)),
        **environment_for(None),
        **loopback,
        "CUDA_VISIBLE_DEVICES": ",".join(gpus),
        "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1",
        NODE_VARIABLE: str(node),
    }
    # The signals are blocked, or torchrun would kill the ranks before they have saved a checkpoint.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [])
    defer_signals()
    with subprocess.Popen(command, env=environment, stdin=subprocess.PIPE) as torchrun:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        try:
            yield torchrun
        finally:
            torchrun.kill()


def _silent_nodes(folder: Path, heard: dict[str, tuple[str, float]]) -> Iterator[str]:
    """Yield the nodes that have gone silent. `heard` has what each last wrote, and when we first saw it."""
    for file in folder.glob("*.alive"):
        with suppress(FileNotFoundError):
            if (said := file.read_text()) != heard.get(file.stem, ("",))[0] or file.stem not in heard:
                heard[file.stem] = said, time.monotonic()
            elif time.monotonic() - heard[file.stem][1] > _SECONDS_OF_SILENCE:
                file.unlink()
                yield file.stem
