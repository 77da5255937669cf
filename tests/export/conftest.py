import pytest
from support.hub import stand_in_hub

from cockpit.export.request import ExportForm, ExportRequest
from cockpit.files import write_json
from cockpit.runs import store
from cockpit.workers.protocol import Listener


@pytest.fixture
def hub():
    with stand_in_hub() as hub:
        yield hub


@pytest.fixture
def export(tmp_path, monkeypatch):
    """Exports to `out` in the test's own process, and returns what the command would print."""
    from cockpit.export import exporting

    monkeypatch.setattr("gc.collect", lambda: 0)  # a second each time, with the whole suite's objects

    def export(model, form, target="out", **options):
        order, said = ExportRequest(model, ExportForm(form), tmp_path / target, **options), []
        order.check()
        (tmp_path / "scratch").mkdir()
        exporting.export(order, tmp_path / "scratch", Listener(note=said.append))
        return "\n".join(said)

    return export


@pytest.fixture
def make_run():
    """A run called `made` with a random adapter, for kinds of run that would take a process each to train."""
    import torch
    from peft import LoraConfig, get_peft_model

    from cockpit.models.chat_format import ChatFormat
    from cockpit.models.loading import model_class

    def make_run(base, tuning="lora", modules="all-linear", size=0.05, system="be brief"):
        run = store.create_run("made", "")
        run.job_file.write_text(f'model = "{base}"\nalgorithm = "sft"\ntuning = "{tuning}"\n')
        write_json(run.folder / "start.json", {"base": str(base), "revision": None})
        chat = ChatFormat.load(base)
        model = model_class(chat).from_pretrained(base)
        if tuning != "full":
            model = get_peft_model(model, LoraConfig(task_type="CAUSAL_LM", target_modules=modules))
        torch.manual_seed(1)
        for parameter in filter(lambda parameter: parameter.requires_grad, model.parameters()):
            parameter.data += size * torch.randn_like(parameter)
        model.save_pretrained(run.model_folder)
        chat.system = system
        chat.save(run.model_folder)
        write_json(run.model_folder / "checkpoint.json", {"step": 1, "requested": False})
        run.metrics.append([{"step": 1, "loss": 1.0}])
        held_out = [{"turns": [{"prompt": chat.render([{"role": "user", "content": q}])}]} for q in "abc"]
        write_json(run.evaluation_file("after"), held_out)
        store.announce(run)
        return run

    return make_run
