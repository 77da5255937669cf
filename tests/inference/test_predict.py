import csv
import json
from pathlib import Path

import openpyxl
import pytest
from support import tickets
from support.inference import here

from cockpit import api
from cockpit.config.job import Data
from cockpit.data.account import Account
from cockpit.data.sources import every_row
from cockpit.data.writers import write_rows
from cockpit.errors import InputError
from cockpit.generation.policy import ModelPolicy

FORMULAS = ["=1+1", "+A1", "-A1", "@SUM(A1)", " =1", "\t1"]


def read(name):
    return [raw for _, raw, _ in every_row(Data(source=str(Path(name).absolute())), Account())]


def test_every_row_gets_its_answer_and_an_interrupted_file_goes_on(classifier, monkeypatch):
    rows = [row for row in tickets.rows(30, first=300) if row["Queue"] != "rare"]
    asked = [
        {"Subject": r["Subject"], "Message": r["Message"], "split": "test", "Answer": "007"} for r in rows
    ]
    tickets.write_csv("new.csv", [*asked, dict.fromkeys(asked[0], "") | {"split": "train"}])
    usual, batches, interruptions = ModelPolicy.submit, [], []

    def submit(policy, conversations, *arguments):
        batches.append(len(conversations))
        if sum(batches[:-1]) >= 20 and not interruptions:
            interruptions.append(batches.pop())
            raise KeyboardInterrupt
        return usual(policy, conversations, *arguments)

    monkeypatch.setattr("cockpit.rollouts.players.MOST_AT_ONCE", 20)
    monkeypatch.setattr(ModelPolicy, "submit", submit)
    with pytest.raises(KeyboardInterrupt):
        here(api.predict, "triage", "new.csv", "out.xlsx")
    assert not Path("out.xlsx").exists()
    found, [note] = here(api.predict, "triage", "new.csv", "out.xlsx")
    assert (
        batches[0] == 20 and len(rows) <= sum(batches) < len(rows) + 20
    )  # Finished rows are not asked again.
    assert found == {"rows": len(rows) + 1, "answered": len(rows), "column": "model_answer"}
    assert f"line {len(rows) + 2}: the prompt is empty" in note
    assert read("out.xlsx")[:-1] == [
        old | {"model_answer": r["Queue"]} for old, r in zip(asked, rows, strict=True)
    ]
    with pytest.raises(InputError, match="exists"):
        api.predict("triage", "new.csv", "out.xlsx")


def test_lines_of_text_are_prompts_as_they_stand(classifier):
    Path("new.txt").write_text("t001 parcel\nt002 login\n")
    _, [note] = here(api.predict, "triage", "new.txt", "out.jsonl")
    assert read("out.jsonl") == [
        {"text": "t001 parcel", "answer": "ship"},
        {"text": "t002 login", "answer": "user"},
    ]
    assert note.startswith("The file lacks the columns")


@pytest.mark.parametrize("name", ["a.csv", "a.tsv.gz", "a.xlsx", "a.jsonl", "a.json", "a.parquet", "a.arrow"])
def test_each_format_reads_back_and_no_file_is_replaced(name):
    rows = [{"prompt": 'Zoë said "no",\nthen left', "answer": code} for code in ("007", "-5", "1.50")]
    write_rows(Path(name), rows)
    with pytest.raises(InputError, match="exists"):
        write_rows(Path(name), rows[:1])
    assert (read(name), [path.name for path in Path().glob("*a.*")]) == (rows, [name])


def test_no_cell_is_a_formula():
    rows = [{"=heading": text} for text in FORMULAS]
    for name in ("a.csv", "a.xlsx", "a.jsonl"):
        write_rows(Path(name), rows)
    with Path("a.csv").open(newline="") as file:
        assert [cell for [cell] in csv.reader(file)] == [f"'{text}" for text in ("=heading", *FORMULAS)]
    cells = [cell for [cell] in openpyxl.load_workbook("a.xlsx").active]
    assert [(cell.data_type, cell.value) for cell in cells] == [
        ("s", text) for text in ("=heading", *FORMULAS)
    ]
    assert list(map(json.loads, Path("a.jsonl").read_text().splitlines())) == rows
