import re
from pathlib import Path

import pytest
from support.reference import job_reference, key_reference
from support.shell import cockpit

from cockpit.spec.jobfile import load_job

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


def test_links_lead_somewhere():
    links = [
        (page, link) for page in PAGES for link in re.findall(r"\]\((?!https)([^)#]+)", page.read_text())
    ]
    assert links
    assert [link for page, link in links if not (page.parent / link).exists()] == []
