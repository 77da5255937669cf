"""What a user should know about an environment before trusting a run in it."""

from cockpit.envs.world import World


def start_remarks(world: World) -> dict[str, str]:
    found = {}
    if not all(world.findings.repeats.values()):
        found["luck"] = "One seed gives different starts, so advantages include the luck of the start."
    if not world.findings.varies:
        found["starts"] = "Two seeds gave the same start. If all do, evaluation repeats what training saw."
    return found


def remarks(world: World) -> list[str]:
    found = [*world.form.remarks, *start_remarks(world).values()]
    if world.findings.valid_reply is None:
        found.append("No valid action could be guessed. To try one, set env.example_action.")
    if world.form.schema is None and world.env.system is None:
        found.append("Unless the observations say which actions there are, set env.system.")
    return found
