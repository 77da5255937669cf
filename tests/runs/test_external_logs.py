import json
from pathlib import Path

import pytest
from support.shell import cockpit

from cockpit.runs.external_logs import ForeignLog
from cockpit.runs.series import History


def watched(log, history=None):
    history = History() if history is None else history
    while True:
        records, anew = log.read()
        if anew:
            history.clear()
        history.add(records)
        if log.is_read:
            return history


def points(history, name):
    return list(zip(history[name].steps, history[name].values, strict=True))


@pytest.mark.parametrize(
    "text",
    [
        '{"step": 1, "loss": 2}\n{"step": 2, "loss": 1}\n',
        '\ufeff{"step": 1, "loss": 2}\r\n\r\n{"step": 2, "loss": 1}',
        '{"current_steps": 1, "total_steps": 9, "loss": 2}\n{"current_steps": 2, "loss": 1, "eta": "0:01"}\n',
        '{"config": {"lr": 1}}\nstarting\n'
        '{"Global_Step": "1", "loss": "2"}\n{"Global_Step": 2.0, "loss": 1}\n{"Glo',
        '{"loss": 2}\n{"loss": 1}',
        '{"step": 1, "loss": 9}\n{"step": 2, "loss": 9}\n{"step": 3, "loss": 9}\n'
        '{"step": 1, "loss": 2}\n{"step": 2, "loss": 1}\n',
        json.dumps(
            {"log_history": [{"step": 1, "loss": 2}, {"step": 2, "loss": 1}, {"step": 2, "eval_loss": 3}]},
            indent=2,
        ),
        json.dumps([{"step": 1, "loss": 2}, {"step": 2, "loss": 1}]),
    ],
)
def test_logs_as_tools_write_them(text):
    Path("log.json").write_text(text)
    assert points(watched(ForeignLog(Path("log.json"))), "loss") == [(1, 2), (2, 1)]


def test_a_growing_log_shows_its_last_line_before_the_line_has_ended():
    file = Path("log.jsonl")
    file.write_text('{"data": {"loss": 3}}\n{"data": {"loss": NaN}}')
    history = watched(log := ForeignLog(file))
    assert str(history["data/loss"].at(9)) == "(2, nan)"
    with file.open("a") as opened:
        opened.write('\n{"data": {"loss": 1}}\n')
    assert list(watched(log, history)["data/loss"].steps) == [1, 2, 3]


def test_a_trainers_folder_is_followed_from_checkpoint_to_checkpoint():
    Path("out").mkdir()
    log = ForeignLog(Path("out"))
    assert watched(log) == {}
    for step in (90, 100):
        Path(f"out/checkpoint-{step}").mkdir()
        state = {
            "max_steps": 500,
            "log_history": [{"step": n, "loss": 1 / n} for n in range(10, step + 1, 10)],
        }
        Path(f"out/checkpoint-{step}/trainer_state.json").write_text(json.dumps(state))
        assert (watched(log).last_step, log.total_steps) == (step, 500)


def test_what_is_no_log_is_refused():
    Path("notes.txt").write_text("hello\n")
    Path("config.json").write_text('{\n"a": 1}')
    for path, message in [
        ("gone", "no file"),
        ("notes.txt", "holds no metrics"),
        ("config.json", "no log_history"),
    ]:
        assert message in cockpit("watch", path, status=2).stderr


def test_a_broken_state_is_named_by_line():
    Path("trainer_state.json").write_text('{\n"log_history": [\n{"step": 1},\n]}')
    assert "line 4" in cockpit("watch", "trainer_state.json", status=2).stderr
