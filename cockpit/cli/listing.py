"""The table of `cockpit runs`."""

from cockpit.cli.output import say, tell
from cockpit.runs.store import all_runs


def list_runs() -> None:
    """Each row as it is read, so that a long list starts at once."""
    from cockpit.runs.summary import glance, sparkline

    if not (found := all_runs()):
        tell("There are no runs yet. Start one with: cockpit demo")
        return
    row = f"{{:{max(4, *(len(run.name) for run in found))}}}  {{:11}}  {{:11}}  {{:12}}  {{}}".format
    say(row("NAME", "STATUS", "STEP", "TREND", "HELD OUT"))
    for s in map(glance, found):
        say(row(s.run.name, s.state.status, s.steps, sparkline(s.run, 12), s.scores).rstrip())
