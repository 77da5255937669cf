"""The API's work in the test's own process, which spares it the seconds that importing torch takes."""

import json
from functools import partial
from unittest.mock import patch

from support.trainer import forget_user_code
from typer.testing import CliRunner

from cockpit import api
from cockpit.cli.commands import app
from cockpit.inference.__main__ import work
from cockpit.launch import starting
from cockpit.preflight import full
from cockpit.training.preview_process import answers
from cockpit.training.process import conduct
from cockpit.training.run_logger import RunLogger


def _at_once(notes, name, request, listener):
    found = work(name, json.loads(json.dumps(request)), lambda *_: None, lambda _, text: notes.append(text))
    return json.loads(json.dumps(found))


def here(function, *arguments, **options):
    """Returns the result and the notes."""
    notes = []
    with patch.object(api, "work", partial(_at_once, notes)):
        return function(*arguments, **options), notes


def command_here(*arguments):
    """A run has ended by the time that it has been started."""

    def train(run, state, *_):
        run.write_state(state)
        forget_user_code()
        conduct(RunLogger(run))

    with (
        patch.object(starting, "_spawn", train),
        patch.object(full, "ask", lambda _, request: answers(request)),
    ):
        done, _ = here(CliRunner().invoke, app, arguments, catch_exceptions=False)
    assert done.exit_code == 0, done.output
