"""The API's work in the test's own process, which spares it the seconds that importing torch takes."""

import pickle
from contextlib import contextmanager
from unittest.mock import patch

from support.trainer import forget_user_code
from typer.testing import CliRunner

from cockpit import api
from cockpit.cli.commands import app
from cockpit.launch import starting
from cockpit.preflight import handlers
from cockpit.training.process import train_and_report
from cockpit.training.run_logger import RunLogger
from cockpit.workers.protocol import Listener


@contextmanager
def workers_here(notes):
    """Handlers get and give copies, as they do in a worker."""

    class Here:
        device, is_crowded_out = "CPU", False

        def __init__(self, *_, **__):
            pass

        def call(self, listener, handler, *arguments):
            def note(text):
                notes.append(text)
                listener.note(text)

            handler, arguments = pickle.loads(pickle.dumps((handler, arguments)))
            return pickle.loads(pickle.dumps(handler(Listener(note=note, part=listener.part), *arguments)))

        def close(self):
            pass

    with patch.object(api, "SideWorker", Here), patch.object(handlers, "Worker", Here):
        yield


def here(function, *arguments, **options):
    """Returns the result and the notes."""
    with workers_here(notes := []):
        return function(*arguments, **options), notes


def command_here(*arguments):
    """A run has ended by the time that it has been started."""

    def train(run, state, ticket, lock, foreground, *only_scores):
        run.write_state(state)
        forget_user_code()
        train_and_report(RunLogger(run), *only_scores)

    with patch.object(starting, "_spawn", train):
        done, _ = here(CliRunner().invoke, app, arguments, catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout
