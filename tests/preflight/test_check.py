import json
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

from support.shell import cockpit, write_job
from transformers import AutoConfig

from cockpit.config.devices import GIB
from cockpit.config.jobfile import load_job
from cockpit.config.memory import Shape, change_that_fits, memory_needed
from cockpit.config.presets import resolve
from cockpit.preflight.check import checked
from cockpit.preflight.wording import findings_text
from cockpit.runs import store
from cockpit.runs.weights import find_weights
from cockpit.training.model import shape_of

FOUR_BILLION = Shape(4_400_000_000, 390_000_000, 33_000_000, 36, 2560, 9728, 1024, 151_936, False, 8192)


def write_rows():
    sizes = [*range(1, 21), 25, 99]
    Path("rows.csv").write_text("Question;Answer\n" + "".join(f"{'q' * size};the answer\n" for size in sizes))


def test_check_counts_rows_and_steps_and_marks_what_is_trained(tiny):
    write_rows()
    settings = [f"model={tiny}", "data.source=rows.csv", "train.max_length=36", "train.epochs=2"]
    found = json.loads(cockpit("check", "sft", *settings, "--json").stdout)
    assert [found[key] for key in ("kept", "cut", "dropped", "held_out", "steps")] == [21, 1, 1, 4, 3]
    assert "<assistant>⟦the answer<end>⟧" in findings_text(found).plain


def test_check_exits_1_and_names_the_key():
    assert "train.batch_size: 6 is not" in cockpit("check", "prompts", "train.batch_size=6", status=1).stdout
    assert "data.0: There is no file" in cockpit("check", "sft", "data.source=gone.csv", status=1).stdout


def test_data_prints_rows_in_one_form_and_their_trained_text(tiny):
    write_rows()
    first = json.loads(cockpit("data", "rows.csv", "--json", "--model", tiny).stdout.splitlines()[0])
    messages = [{"role": "user", "content": "q"}, {"role": "assistant", "content": "the answer"}]
    assert first == {"messages": messages, "trained": ["the answer<end>"]}


def test_full_tuning_of_four_billion_is_told_what_would_fit_a_24_gb_card():
    job = resolve(load_job("agent-sft", ["preset=a10g", "tuning=full"]), None)
    assert memory_needed(job, FOUR_BILLION, True, 24 * GIB) > 66 * GIB
    assert change_that_fits(job, FOUR_BILLION, True, 24 * GIB, 22 * GIB) == ["tuning=lora"]
    assert change_that_fits(job, FOUR_BILLION, True, 24 * GIB, 2 * GIB) is None


def test_check_samples_the_starting_model_and_exits_1_without_a_signal(tiny, tmp_path):
    job = write_job(tmp_path, tiny)
    found = json.loads(
        cockpit("check", job, "rewards.0.weight=0", "rewards.1.pattern=never", "--json", status=1).stdout
    )
    assert found["signal"]["idle_groups"] == found["signal"]["groups"] == 36
    assert "raise rl.max_new_tokens from 6" in found["problems"][0]["message"]
    assert "36 of 36 sampled groups (100%) would teach nothing" in findings_text(found).plain
    assert store.all_runs() == []


def test_a_trial_counts_the_groups_that_would_teach_nothing(tiny, tmp_path):
    from cockpit.preflight.trial import trial

    job = checked(load_job(str(write_job(tmp_path, tiny)), ["rewards.1.weight=0"]))
    Path("rewards.py").write_text(
        "def wanted_letter(completions): return [n % 2 * (n < 8) for n in range(32)]"
    )
    with ExitStack() as stack:
        signal = trial(job, find_weights(job.model), tiny, tmp_path, None, stack)
    assert (signal["groups"], signal["idle_groups"]) == (12, 9)


def test_an_environments_memory_follows_its_prompts_and_turns_and_not_max_length(tiny):
    from cockpit.preflight.preview import preview

    prompt = [{"role": "user", "content": "a" * 40}]
    settings = [f"model={tiny}", "env.max_turns=3", "rl.max_new_tokens=5"]
    jobs = (checked(load_job("workflow", [*settings, f"env.context={c}"])) for c in ("fresh", "transcript"))
    assert [preview(job, prompt)["shape"]["longest"] for job in jobs] == [44 + 20 + 5, 44 + 20 + 5 + 2 * 65]


def test_the_estimate_keeps_experts_in_16_bits_and_divides_what_is_sharded(tmp_path):
    AutoConfig.for_model("gpt_oss", num_hidden_layers=24, num_local_experts=32).save_pretrained(tmp_path)
    chat = SimpleNamespace(config=AutoConfig.from_pretrained(tmp_path), processor=None, trusts_code=False)

    def gib(*settings):
        job = resolve(
            load_job("sft", ["train.micro_batch=1", "train.gradient_checkpointing=true", *settings]), None
        )
        shape = shape_of(job, chat, tmp_path, 1024)
        assert shape.adapter_parameters < 10**7
        return memory_needed(job, shape, True, 80 * GIB) / GIB

    assert 38 < gib("tuning=qlora") < gib("tuning=lora") < 43  # the weights of gpt-oss-20b take 38 and 39
    assert gib("fsdp=true", "devices=[0,1,2,3]") < 18
