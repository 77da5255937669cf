import json
from pathlib import Path

import pytest
from support.dataset_hub import dataset_hub
from support.servers import in_thread
from support.shell import cockpit

from cockpit.config.job import Job
from cockpit.data.copying import Measured
from cockpit.data.row_set import RowSet
from cockpit.data.split import write_split
from cockpit.errors import InputError

CARD = "---\nconfigs:\n{}---\n"
CONFIG = (
    "- config_name: {0}\n  data_files: [{{split: std, path: {0}.jsonl}}, {{split: raw, path: {0}.jsonl}}]\n"
)


def write_rows(path, stem, count):
    Path(path).write_text(
        "\n".join(json.dumps({"question": f"{stem} {n}", "answer": "a"}) for n in range(count))
    )


@pytest.fixture
def collection():
    Path("set").mkdir()
    Path("set/README.md").write_text(CARD.format("".join(map(CONFIG.format, ("first", "second", "small")))))
    for name, count in (("first", 500), ("second", 500), ("small", 10)):
        write_rows(f"set/{name}.jsonl", name, count)
    write_rows("other.jsonl", "other", 500)
    return {"source": str(Path("set").absolute()), "config": ["first", "second", "small"], "split": "std"}


def mix(*data, folder="data", seed=1, **train):
    values = {"model": "m", "algorithm": "sft", "data": list(data), "train": train, "seed": seed}
    write_split(Job.model_validate(values), Path(folder), lambda row: [Measured(row, 1)])
    rows = RowSet(Path(folder), seed)
    return rows, [row["messages"][0]["content"] for row in rows.for_step(1, len(rows))]


@pytest.mark.parametrize("stream", [False, True])
def test_sources_mix_by_weight_to_the_size_asked_and_configs_share_fairly(collection, stream):
    sources = [collection | {"weight": 0.8, "stream": stream}, {"source": "other.jsonl", "weight": 0.2}]
    rows, questions = mix(*sources, examples=200)
    shares = rows.account["shares"]
    assert (len(questions), shares["other.jsonl"]) == (200, 40)
    assert 6 <= shares["set small"] <= 10
    assert abs(shares["set first"] - shares["set second"]) < 12
    assert max(int(question.split()[1]) for question in questions) > 400  # not merely the first rows
    assert "other.jsonl 20%" in rows.notes["mix"]
    assert mix(*sources, examples=200, folder="again")[1] == questions
    assert mix(*sources, examples=200, folder="other", seed=2)[1] != questions


def test_a_wrong_split_or_config_lists_those_that_exist(collection):
    with pytest.raises(InputError, match=r"no split train\. Set split to one of: std, raw"):
        mix(collection | {"split": "train"})
    with pytest.raises(InputError, match="'first', 'second', 'small'"):
        mix(collection | {"config": "third"})


def test_a_source_that_fails_stops_the_job(collection):
    Path("other.jsonl").write_text("")
    with pytest.raises(InputError, match=r"other\.jsonl holds no rows"):
        mix(collection, {"source": "other.jsonl"})


def test_a_data_set_on_the_hub_is_streamed_or_downloaded_and_a_gated_one_says_what_to_do(
    collection, monkeypatch
):
    with dataset_hub("org/set", Path("set")) as hub:
        monkeypatch.setenv("HF_ENDPOINT", in_thread(hub))
        monkeypatch.setenv("HF_HOME", str(Path("cache").absolute()))
        monkeypatch.delenv("HF_HUB_OFFLINE")
        for stream in ("true", "false"):
            rows = cockpit(
                "data", "org/set", "config=small", "split=std", f"stream={stream}", "--json"
            ).stdout
            assert [json.loads(row)["messages"][0]["content"] for row in rows.splitlines()] == [
                f"small {n}" for n in range(10)
            ]
            assert any(Path("cache").rglob("small.jsonl")) == (stream == "false")
        assert "hf auth login" in cockpit("data", "org/gated", status=2).stderr
        hub.shutdown()
