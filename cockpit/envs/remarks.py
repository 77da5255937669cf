"""What a user should know about an environment before trusting a run in it."""

from cockpit.envs.stalling import CHOOSE_A_SCORE
from cockpit.envs.world import World
from cockpit.errors import InputError
from cockpit.text import counted


def run_remarks(world: World) -> dict[str, str]:
    """By topic. These stay with a run."""
    found = {topic: remark for topic, remark in world.form.remarks.items() if topic == "tasks"}
    starts = list(world.findings.starts.values())
    if loosest := {"task", "goal"} & {some.likeness for some in starts}:
        shared = "task" if "task" in loosest else "goal"
        found["luck"] = (
            f"One seed gives different starts, so episodes are compared with others of the same {shared}, "
            "and advantages include the luck of the start."
        )
    if cut := [len(some.pool) for some in starts if not some.is_whole]:
        found["list"] = (
            f"Only the first {counted(min(cut), 'start')} of the server's list are played, since each is "
            "reached by resetting. For more, name tasks in env.tasks."
        )
    unsplit = [task for task in world.tasks.values() if not task.holds_rows_out]
    if any(task.size for task in unsplit) and not world.findings.varies:
        found["starts"] = "There are too few starts to hold any out, so evaluation repeats what training saw."
    elif unsplit and not world.findings.varies:
        found["starts"] = "Two seeds gave the same start. If all do, evaluation repeats what training saw."
    if stalling := _stalling_remark(world):
        found["stalling"] = stalling
    return found


def remarks(world: World) -> list[str]:
    found = list((world.form.remarks | run_remarks(world)).values())
    if world.findings.valid_reply is None:
        found.append("No valid action could be guessed. To try one, set env.example_action.")
    if world.form.schema is None and world.env.system is None:
        found.append("Unless the observations say which actions there are, set env.system.")
    first, shows_all = world.findings.first, not (world.env.fields or world.env.template)
    shown = first.observation if isinstance(first.observation, dict) else {}
    names = ", ".join(name for name, value in first.metadata.items() if value and name not in shown)
    if names and shows_all and world.form.is_remote:
        found.append(f"Not shown to the model, from metadata: {names}. To show any, set env.fields.")
    return found


def score_problem(world: World) -> InputError | None:
    if not (world.findings.is_score_in_doubt and world.findings.stalling):
        return None
    cause = f"Stalling wins if step rewards are summed: {world.findings.stalling.described('sum')}."
    return InputError(cause, CHOOSE_A_SCORE, key="env.score")


def _stalling_remark(world: World) -> str | None:
    compared = world.findings.stalling
    if compared is None or world.findings.is_score_in_doubt:
        return None
    if world.chooses_score and world.score == "last":
        return (
            f"An episode is scored by its last reward, since the sum pays for stalling: "
            f"{compared.described('sum')}. To choose otherwise, set env.score."
        )
    if compared.stalling_wins(world.score):
        return f"Stalling wins under this score: {compared.described(world.score)}."
    if world.chooses_score and compared.finishing is None:
        return f"Rewards are summed, and repeating a reply pays: {compared.repeating.described('sum')}."
    return None
