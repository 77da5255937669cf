from pathlib import Path

from support.screen import go_to_field, opened, screen_text, see, type_text
from support.shell import column, wait_for, write_job

from cockpit.config.fastest import remember_fastest
from cockpit.config.jobfile import load_job
from cockpit.runs import store
from cockpit.ui.app import Cockpit
from cockpit.ui.monitor.pane import MonitorPane


async def test_a_job_is_typed_checked_and_saved():
    async with opened(Cockpit(), notifications=True) as pilot:
        await see(pilot, "Not ready")
        await go_to_field(pilot, "data.prompts")
        await pilot.press(*"hi", "enter", *"12")
        await go_to_field(pilot, "rewards")
        await pilot.press("enter", *"regex", "enter", "(", "enter")
        await see(pilot, "not a regular expression", 5)
        await pilot.press("a", ")", "down", "2", "enter")
        await see(pilot, "Ready: 2 prompts, 100 steps", 5)
        await go_to_field(pilot, "tuning")
        await pilot.press("right", "right")
        await go_to_field(pilot, "train.batch_size")
        await type_text(pilot, "12")
        await see(pilot, "✗ train.batch_size: 12 is not a multiple", 5)
        await pilot.press("ctrl+r")
        assert store.all_runs() == []
        await pilot.press("end", "8", "ctrl+s", "enter")
        await see(pilot, "Saved", 5)
        job = load_job("job.toml")
        assert (job.data[0].prompts, job.tuning, job.train.batch_size) == (["hi", "12"], "full", 128)
        assert job.rewards[0].model_dump(exclude_none=True) == {"use": "regex", "pattern": "(a)", "weight": 2}
        await pilot.press("ctrl+s", "enter")
        await see(pilot, "Replace it?", 5)


async def test_a_ready_job_keeps_the_keys_that_the_form_lacks_and_names_the_code_it_runs():
    async with opened(Cockpit(), notifications=True) as pilot:
        await pilot.press("enter", *"demo", "enter")
        await see(pilot, "It runs tickets.py, rewards.py", 5)
        await pilot.press("ctrl+s", "enter")
        await see(pilot, "Saved", 5)
        assert load_job("job.toml") == load_job("demo")


async def test_a_broken_job_file_is_refused_by_line():
    Path("bad.toml").write_text('model = "m"\ntrain = 3')
    async with opened(Cockpit(), notifications=True, size=(300, 24)) as pilot:
        await pilot.press("ctrl+o", *"bad", "enter")
        await see(pilot, "table,", 10)  # one word, as the message wraps wherever the path makes it
        assert "bad.toml, line 2: train should be a table" in next(iter(pilot.app._notifications)).message


async def test_launch_quit_come_back_pause_resume_and_chat(tiny, tmp_path):
    write_job(tmp_path, tiny)
    Path("gate").write_text("6")
    async with opened(Cockpit(), notifications=True) as pilot:
        await pilot.press("enter", *"job", "enter")
        await see(pilot, "Ready: 30 prompts")
        await pilot.press("ctrl+r")
        await see(pilot, "5/30")
        await pilot.press("q")
    run = store.find_run("job-1")
    assert run.is_alive()

    async with opened(Cockpit(), notifications=True) as pilot:
        await see(pilot, "5/30")
        for name in ("reward", "loss", "kl"):
            assert list(pilot.app.query_one(MonitorPane).history[name].values) == column(run, name)
        await pilot.press("p")
        await see(pilot, "pausing")
        Path("gate").unlink()
        await see(pilot, "paused")
        assert run.checkpoints.last_step() == 6
        await pilot.press("r")
        await see(pilot, "better than before")
        wait_for(lambda: not run.is_alive())
        await pilot.press("c", "shift+tab", "shift+tab", "0", "enter", *"question 2?", "enter")
        await see(pilot, "aaaaaa", 60)
        await see(pilot, "ready")
        assert all(word in screen_text(pilot.app) for word in ("base", "tuned", "be brief"))


async def test_an_environment_is_tried_from_the_form(tiny):
    async with opened(Cockpit(), size=(120, 40)) as pilot:
        await go_to_field(pilot, "model")
        pilot.app.focused.value = str(tiny)
        await go_to_field(pilot, "env.use")
        await pilot.press("enter", *"work", "enter")
        await see(pilot, "It runs workflow/env.py", 5)
        assert "+ add a reward" not in screen_text(pilot.app)
        await go_to_field(pilot, "env.url")
        await pilot.press("ctrl+t")
        await see(pilot, "??? earns -0.1, refused", 60)
        assert "Next step:" in screen_text(pilot.app)


async def test_the_fastest_sampler_is_offered_and_set_only_when_asked():
    remember_fastest("CPU", {"sampler": "vLLM"})
    async with opened(Cockpit()) as pilot:
        await pilot.press("enter", *"demo", "enter")
        await see(pilot, "found rl.vllm=colocate fastest", 5)
        values = pilot.app.query_one("#launch").values
        assert "vllm" not in values["rl"]
        await pilot.press("ctrl+l")
        assert values["rl"]["vllm"] == "colocate"
