"""What a user should know about an environment before trusting a run in it."""

from cockpit.envs.pool import EnvPool
from cockpit.envs.stalling import CHOOSE_A_SCORE
from cockpit.errors import InputError
from cockpit.text import counted


def run_remarks(env_pool: EnvPool) -> dict[str, str]:
    """Return the remarks that stay with a run, by topic."""
    found = {topic: remark for topic, remark in env_pool.info.remarks.items() if topic in ("tasks", "turns")}
    starts = list(env_pool.findings.starts.values())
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
    unsplit = [task for task in env_pool.tasks.values() if not task.holds_rows_out]
    if any(task.size for task in unsplit) and not env_pool.findings.varies:
        found["starts"] = "There are too few starts to hold any out, so evaluation repeats what training saw."
    elif unsplit and not env_pool.findings.varies:
        found["starts"] = "Two seeds gave the same start. If all do, evaluation repeats what training saw."
    if stalling := _stalling_remark(env_pool):
        found["stalling"] = stalling
    return found


def remarks(env_pool: EnvPool) -> list[str]:
    found = list((env_pool.info.remarks | run_remarks(env_pool)).values())
    if env_pool.findings.valid_reply is None:
        found.append("No valid action could be guessed. To try one, set env.example_action.")
    if env_pool.info.schema is None and env_pool.env.system is None:
        found.append("Unless the observations say which actions there are, set env.system.")
    first, shows_all = env_pool.findings.first, not (env_pool.env.fields or env_pool.env.template)
    shown = first.observation if isinstance(first.observation, dict) else {}
    names = ", ".join(name for name, value in first.metadata.items() if value and name not in shown)
    if names and shows_all and env_pool.info.is_remote:
        found.append(f"Not shown to the model, from metadata: {names}. To show any, set env.fields.")
    return found


def score_problem(env_pool: EnvPool) -> InputError | None:
    if not (env_pool.findings.is_score_in_doubt and env_pool.findings.stalling):
        return None
    cause = f"Stalling wins if step rewards are summed: {env_pool.findings.stalling.described('sum')}."
    return InputError(cause, CHOOSE_A_SCORE, key="env.score")


def _stalling_remark(env_pool: EnvPool) -> str | None:
    compared = env_pool.findings.stalling
    if compared is None or env_pool.findings.is_score_in_doubt:
        return None
    if env_pool.chooses_score and env_pool.score == "last":
        return (
            f"An episode is scored by its last reward, since the sum pays for stalling: "
            f"{compared.described('sum')}. To choose otherwise, set env.score."
        )
    if compared.stalling_wins(env_pool.score):
        return f"Stalling wins under this score: {compared.described(env_pool.score)}."
    if env_pool.chooses_score and compared.finishing is None:
        return f"Rewards are summed, and repeating a reply pays: {compared.repeating.described('sum')}."
    return None
