import re
import shlex
from pathlib import Path

import pytest
from support.reference import job_reference, key_reference
from support.shell import cockpit
from typer.main import get_command

from cockpit.cli.commands import app
from cockpit.config.jobfile import load_job
from cockpit.runs import store

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize(("page", "generated"), [("jobs.md", job_reference), ("keys.md", key_reference)])
def test_the_references_follow_the_code(page, generated, request):
    if request.config.getoption("--snapshot-update"):
        (ROOT / "docs" / page).write_text(generated())
    assert (ROOT / "docs" / page).read_text() == generated()


@pytest.mark.parametrize("job", [b for page in PAGES for b in blocks(page, "toml") if b.startswith("model")])
def test_the_manuals_jobs_are_valid(job):
    Path("job.toml").write_text(job)
    assert load_job("job.toml").model


def test_the_manuals_environment_can_be_played():
    page = ROOT / "docs/environments.md"
    Path("env.py").write_text(blocks(page, "python")[0])
    Path("env.toml").write_text(blocks(page, "toml")[1])
    assert cockpit("env", "play", ".", "--seed", "1", stdin="x\n4\n2\n").stdout.endswith("Score: 0.8\n")


def test_the_first_run_can_be_followed_word_for_word(tiny):
    """With a tiny model in place of the real one."""
    page = ROOT / "docs/first-run.md"
    for name, text in re.findall(r'```\w+ title="(.*?)"\n(.*?)```', page.read_text(), re.DOTALL):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text.replace("HuggingFaceTB/SmolLM2-135M-Instruct", str(tiny)))
    for line in "".join(blocks(page, "sh")).splitlines():
        program, *arguments = shlex.split(line, comments=True)
        assert program == "cockpit"
        cockpit(*arguments)
    assert [run.state().status for run in store.all_runs()] == ["finished"] * 4
    assert Path("my-model/model.safetensors").is_file()


def test_every_command_and_option_in_the_manual_exists():
    commands = get_command(app).commands
    lines = [
        line for page in PAGES for line in re.findall(r"(?:^|`)cockpit (\w[^`#\n]*)", page.read_text(), re.M)
    ]
    lines = [line.split() for line in lines if line.split()[0] not in ("needs", "env")]
    assert {name for name, *_ in lines} == commands.keys() - {"env"}
    for name, *words in lines:
        known = {option for parameter in commands[name].params for option in parameter.opts}
        assert set(re.findall(r"--\w+", " ".join(words))) <= known, name


def test_links_lead_somewhere():
    links = [
        (page, link) for page in PAGES for link in re.findall(r"\]\((?!https)([^)#]+)", page.read_text())
    ]
    assert links
    assert [link for page, link in links if not (page.parent / link).exists()] == []
