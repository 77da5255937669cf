"""The course that a job describes."""

from functools import partial
from itertools import takewhile

from cockpit.data.row_set import RowSet
from cockpit.data.split import write_split
from cockpit.envs.world import World
from cockpit.models.chat_format import ChatFormat
from cockpit.models.examples import Encoder
from cockpit.rollouts.arena import Arena
from cockpit.rollouts.environment_task import EnvironmentTask
from cockpit.rollouts.prompt_task import PromptTask
from cockpit.rollouts.scorer import Scorer
from cockpit.spec.job import Job
from cockpit.training.courses import Course, EpisodeCourse, RowCourse
from cockpit.training.reporter import Reporter
from cockpit.training.requests import wait_unless_ended


def build_course(job: Job, reporter: Reporter, chat: ChatFormat, world: World | None) -> Course:
    run = reporter.run
    if world:
        last, chat.system = run.checkpoints.last_step(), world.system
        past_steps = takewhile(lambda record: record["step"] <= last, run.metrics.read())
        arena = Arena(world, partial(wait_unless_ended, reporter))
        return EpisodeCourse(EnvironmentTask(job, world, arena, past_steps))

    def count_rows(count: int) -> None:
        if count % 200 == 0:
            reporter.update(activity=f"the data ({count:,} rows)")

    scorer, encoder, folder = Scorer(job.rewards), Encoder.of(job, chat), run.folder / "data"
    if not folder.exists():
        write_split(job, folder, encoder.measure, count_rows)
    rows = RowSet(folder, job.seed)
    # Chat then asks as training did.
    chat.system, chat.tools = rows.account["common"]["system"], rows.account["common"]["tools"]
    if rows.account["uses_tools"]:
        chat.teach_tools()
    return EpisodeCourse(PromptTask(job, rows, scorer)) if job.is_rl else RowCourse(job, rows, encoder)
