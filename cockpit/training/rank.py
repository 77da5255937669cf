"""One rank of a run with several, under torchrun: `python -m cockpit.training.rank RUN_FOLDER [STATUS]`."""

import os
import signal
import sys
import threading
import time
import traceback
from pathlib import Path

from cockpit.config.job import Job
from cockpit.config.table import validate
from cockpit.errors import Situation, explain
from cockpit.imports import importing
from cockpit.models.download import fetch
from cockpit.runs.folder import Run
from cockpit.runs.signals import end_with_owner, on_pausing_signals
from cockpit.runs.weights import start_of
from cockpit.training.process import run_to_its_end
from cockpit.training.torchrun import NODE_VARIABLE, rendezvous_folder


def serve_rank_0(run: Run, job: Job) -> None:
    job.trl.pop("report_to", None)  # only rank 0 has metrics
    base = fetch(start_of(run), lambda _: None)
    with importing():
        from cockpit.training import distributed
        from cockpit.training.assembly import build_trainer, load_chat
        from cockpit.training.sent_weights import SentWeights

    chat = load_chat(job, start_of(run), base)
    distributed.init(rendezvous_folder(run) / "store")
    steps, chat.tokenizer.chat_template, chat.tokens_in_data = distributed.receive()
    trainer = build_trainer(job, start_of(run), base, run.checkpoints, chat, steps, lambda *_: None)
    distributed.serve(trainer, trainer.sampler, SentWeights(trainer.model, chat, job.train.precision))


def _end_with_run(run: Run) -> None:
    """Exit when the run ends, since rank 0 may not say so, as when it is paused while it loads."""
    while run.written_state().status.is_live:
        time.sleep(0.5)
    os._exit(0)


def main() -> None:
    run = Run(Path(sys.argv[1]))
    job, folder = validate(Job, run.job_values()), rendezvous_folder(run)
    rank = int(os.environ[NODE_VARIABLE]) * job.per_node + int(os.environ["LOCAL_RANK"])
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(job.world_size))
    on_pausing_signals(lambda: None)  # the run's own process turns them into a request
    end_with_owner(lambda: os.killpg(0, signal.SIGKILL))
    if rank == 0:
        run_to_its_end(run, sys.argv[2:], pid=run.written_state().pid)
    threading.Thread(target=_end_with_run, args=[run], daemon=True).start()
    try:
        serve_rank_0(run, job)
    except Exception as error:
        if run.written_state().status.is_live:
            traceback.print_exc()
            failure = explain(error, Situation(advice_on_memory="Use a smaller model."))
            (folder / f"{rank}.error").write_text(f"Process {rank} failed: {failure}")
            os._exit(1)
    os._exit(0)


if __name__ == "__main__":
    main()
