"""A process that helps a run's trainer: `python -m cockpit.training.follower RUN_FOLDER RANK`."""

import os
import signal
import sys
import traceback
from pathlib import Path

from cockpit.children import end_with_owner
from cockpit.imports import importing
from cockpit.models.download import fetch
from cockpit.models.failures import explain
from cockpit.runs.folder import Run
from cockpit.runs.followers import meeting_folder
from cockpit.runs.signals import PAUSING
from cockpit.runs.weights import start_of
from cockpit.spec.job import Job
from cockpit.spec.table import validate


def follow(run: Run, rank: int, meeting: Path) -> None:
    job = validate(Job, run.job_values())
    job.trl.pop("report_to", None)  # only the leader has metrics
    base = fetch(start_of(run), lambda _: None)
    with importing():
        from cockpit.training.assembly import assemble, load_chat
        from cockpit.training.team import Team

    team, chat = Team(rank, job.team_size, meeting / "store"), load_chat(job, start_of(run), base)
    total_steps, chat.tokenizer.chat_template, chat.tokens_in_data = team.listen()
    trainer = assemble(
        job, start_of(run), base, run.checkpoints.drafts, chat, total_steps, team, lambda *_: None
    )
    while order := team.listen():
        trainer.obey(*order)


def main() -> None:
    run, rank = Run(Path(sys.argv[1])), int(sys.argv[2])
    meeting = meeting_folder(run)
    for number in PAUSING:  # the leader needs this process for its last checkpoint
        signal.signal(number, signal.SIG_IGN)
    end_with_owner()
    try:
        follow(run, rank, meeting)
    except Exception as error:
        if "Connection" not in str(error):  # that is only the news that another process has ended
            traceback.print_exc()
            (meeting / f"{rank}.error").write_text(str(explain(error, "Use a smaller model.")))
            os._exit(1)
    os._exit(0)


if __name__ == "__main__":
    main()
