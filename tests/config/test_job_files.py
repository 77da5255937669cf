from pathlib import Path

import pytest
from support.folders import write_files

from cockpit.config.jobfile import find_job, load_job, read_values, save_values
from cockpit.errors import InputError
from cockpit.home import content
from cockpit.preflight.check import plan_job

JOB = """model = "org/model"
algorithm = "grpo"

[[data]]
source = "prompts.txt"

[[rewards]]
use = "length"

[train]
epochs = 2
"""


def job_file(text=JOB):
    Path("jobs").mkdir(exist_ok=True)
    Path("jobs/job.toml").write_text(text, newline="")
    return "jobs/job.toml"


def refusal(text, *assignments):
    with pytest.raises(InputError) as caught:
        load_job(job_file(text), assignments)
    return str(caught.value)


@pytest.mark.parametrize("name", content("jobs"))
def test_every_ready_job_can_start(name):
    server = ["env.directory=."] if name.startswith("orgos") else []
    assert plan_job(load_job(name, server)).problems == []


def test_paths_are_relative_to_the_file_but_overrides_to_the_shell(tmp_path):
    job = load_job(job_file(), ["eval.source=held.txt"])
    assert (job.data[0].source, job.eval.source) == (f"{tmp_path}/jobs/prompts.txt", f"{tmp_path}/held.txt")


def test_overrides_take_the_type_of_their_key():
    job = load_job(
        job_file(),
        ["train.steps=20", "system=12", "rl.beta=.5", "devices=1", "rewards.words=7", "trl.top_k=5"],
    )
    assert (job.train.steps, job.train.epochs, job.system, job.rl.beta) == (20, None, "12", 0.5)
    assert (job.devices, job.rewards[0].model_extra, job.trl) == ([1], {"words": 7}, {"top_k": 5})


@pytest.mark.parametrize(
    ("text", "assignments", "message"),
    [
        (
            JOB + "learning_rat = 1.0",
            [],
            "line 12: Unknown key train.learning_rat. Did you mean train.learning_rate?",
        ),
        ("steps = 3\n" + JOB, [], "line 1: Unknown key steps. Did you mean train.steps?"),
        (JOB.replace("model", "modle", 1), [], "Unknown key modle. Did you mean model?"),
        (JOB, ["rl.betta=1"], "Unknown key rl.betta. Did you mean rl.beta?"),
        (
            JOB,
            ["train.batch_size=12"],
            "12 is not a multiple of rl.generations (8). Use a batch of 8 or 16, or 6",
        ),
        (JOB, ["train.steps=many"], "train.steps should be a valid integer, not 'many'"),
        (JOB, ["train.steps=true"], "train.steps should be a valid integer"),
        (JOB, ["rl.temperature=nan"], "rl.temperature should be a finite number"),
        (JOB, ["rewards.weight=0"], "at least one reward with a weight other than 0"),
        (JOB, ["model.name=x"], "Cannot set model.name"),
        (JOB, ["steps"], "is not KEY=VALUE"),
        (JOB.replace("[[data]]", "[data]"), [], "Write [[data]], in two brackets"),
        (JOB + "steps = ", [], "is not valid TOML"),
    ],
)
def test_mistakes_are_named(text, assignments, message):
    assert message in refusal(text, *assignments)


def test_a_file_saved_on_windows_in_any_case_reads_the_same():
    clean = load_job(job_file())
    untidy = "\ufeff" + JOB.replace("\n", "\r\n").replace("grpo", "GRPO").replace("[train]", "[Train]")
    assert load_job(job_file(untidy.replace("model =", "Model ="))) == clean


def test_a_saved_job_loads_the_same_and_keeps_its_paths_relative():
    save_values(read_values(Path(job_file())), Path("copy.toml"))
    assert load_job("copy.toml") == load_job("jobs/job.toml")
    assert 'source = "jobs/prompts.txt"' in Path("copy.toml").read_text()


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("model=./nowhere", "is not a folder, a run or a Hub id"),
        ("data.source=empty.txt", "empty.txt holds no prompts"),
        ("data.source=gone.txt", "There is no file"),
        ("rewards.use=lenght", "Did you mean length?"),
        ("rewards.word=3", "Did you mean words?"),
        ("rewards.use=regex", "pattern is required"),
        ("rewards.use=exact_match", "needs a column answer"),
        ("rewards.use=mine.py:polit", "does not define polit. Did you mean polite?"),
        ("preset=a10", "Did you mean a10g?"),
        ("devices=3", "There is no GPU 3"),
        ("trl.temperature=2", "Use rl.temperature"),
        ("trl.num_iterations=2", "Use rl.iterations"),
        ("presets.t4.train.step=2", "Under [presets.t4]: Unknown key train.step"),
    ],
)
def test_preflight_finds_what_cannot_work_and_runs_no_code(assignment, message):
    file = job_file()
    Path("jobs/prompts.txt").write_text("hello")
    Path("empty.txt").write_text("\n \n")
    Path("mine.py").write_text("raise SystemExit\ndef polite(completions): ...")
    [problem] = plan_job(load_job(file, [assignment])).problems
    assert message in str(problem)


def test_a_ready_job_uses_the_defaults_for_other_data_and_another_model(home):
    def settings(*assignments):
        train = load_job(*assignments[:1], assignments[1:]).train
        return train.steps, train.batch_size, train.learning_rate

    assert settings("sft") == (24, 4, 1e-3)
    assert settings("sft", "data.source=mine.csv") == (None, None, None)
    assert settings("sft", "train.steps=24", "data.source=mine.csv") == (24, None, None)
    assert settings("sft", "model=big/model") == (24, 4, None)
    write_files({f"{home}/runs/sft-1/job.toml": find_job("sft").read_text()})
    assert settings("sft", "model=sft-1@best") == (24, 4, 1e-3)
    assert settings("warm-start", "data.source=mine.jsonl") == (None, 4, 5e-4)
    assert load_job("demo", ["data.source=mine.csv"]).eval.source is None
    Path("own.toml").write_text(find_job("sft").read_text())
    assert settings("own.toml", "data.source=mine.csv") == (24, 4, 1e-3)
