"""Which run has which device, and which wait for one. There is no daemon: waiting runs move the queue on."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from cockpit.config.devices import filled_gpus
from cockpit.errors import InputError
from cockpit.files import read_json, write_json
from cockpit.runs.folder import Run
from cockpit.runs.lock import in_turn
from cockpit.runs.parent import must_wait
from cockpit.runs.store import runs_folder

CPU = f"cpu of {socket.gethostname()}"


@dataclass
class Ticket:
    name: str
    choices: list[str]
    """These are the devices that would do, the best first."""
    count: int
    held: list[str] | None = None

    @property
    def run(self) -> Run:
        return Run(runs_folder() / self.name)


def join(ticket: Ticket) -> None:
    """Put a ticket at the end of the queue. The caller holds the run's lock."""
    with _editing() as tickets:
        tickets[:] = [*(other for other in tickets if other.name != ticket.name), ticket]


def granted(run: Run) -> list[str] | None:
    """Return the run's devices once it is its turn, and None until then."""
    with _editing() as tickets:
        for ticket in tickets:
            if ticket.name == run.name:
                return ticket.held
    raise InputError(f"{run.name} has lost its place in the queue.", "Resume it to queue it again.")


def would_wait(ticket: Ticket) -> bool:
    taken = {device for other in live_tickets() if other.name != ticket.name for device in other.held or ()}
    return ticket.held is None and (
        len(set(_without_filled(ticket.choices)) - taken) < ticket.count or must_wait(ticket.run)
    )


def live_tickets() -> list[Ticket]:
    return [ticket for ticket in _read() if ticket.run.is_alive()]


def waiting() -> list[str]:
    return [ticket.name for ticket in live_tickets() if ticket.held is None]


def move(run: Run, place: int) -> None:
    """Move a waiting run to `place`, which counts the waiting runs from 1."""
    with _editing() as tickets:
        line = [ticket for ticket in tickets if ticket.held is None and ticket.run.is_alive()]
        names = [ticket.name for ticket in line]
        if run.name not in names:
            raise InputError(f"{run.name} is not queued.")
        line.insert(max(place - 1, 0), line.pop(names.index(run.name)))
        tickets[:] = [*(ticket for ticket in tickets if ticket.held is not None), *line]


def _advance(tickets: list[Ticket]) -> None:
    taken: set[str] = set()
    for ticket in sorted(tickets, key=lambda ticket: ticket.held is None):
        free = [device for device in ticket.choices if device not in taken]
        if ticket.held is None and not free:
            continue  # Its lock is not looked at, which keeps a long queue cheap.
        if not ticket.run.is_alive():
            tickets.remove(ticket)
            continue
        if ticket.held is None and must_wait(ticket.run):
            continue  # it keeps its place, and lets later runs pass meanwhile
        if ticket.held is None and len(empty := _without_filled(free)) >= ticket.count:
            ticket.held = empty[: ticket.count]
        taken.update(ticket.held or free)  # No later run gets what this one is waiting for.


def _without_filled(devices: list[str]) -> list[str]:
    """Leave out the GPUs that other programs have filled, since those are waited for too."""
    filled = set() if devices == [CPU] else filled_gpus()
    return [device for device in devices if device not in filled]


@contextmanager
def _editing() -> Iterator[list[Ticket]]:
    with in_turn(runs_folder() / ".queue.lock"):
        tickets = _read()
        before = [dict(vars(ticket)) for ticket in tickets]
        _advance(tickets)
        yield tickets
        if list(map(vars, tickets)) != before:
            write_json(_file(), list(map(asdict, tickets)))


def _read() -> list[Ticket]:
    with suppress(ValueError, TypeError):  # A power cut may truncate the file, but it ends every run too.
        return [Ticket(**ticket) for ticket in read_json(_file()) or []]
    return []


def _file() -> Path:
    return runs_folder() / ".queue.json"
