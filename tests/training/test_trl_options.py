"""A key of TRL's config acts, or is refused with the reason."""

import json
from dataclasses import fields
from pathlib import Path
from pkgutil import resolve_name

import pytest
import torch
from support.shell import column, write_job
from support.tiny import build_tiny_model
from support.trainer import resume_here, train_here

from cockpit.config.algorithms import ALGORITHMS
from cockpit.config.trl_options import acting_keys, why_refused
from cockpit.errors import InputError
from cockpit.files import read_json

ON_PAIRS = "rewards= rl= data.source=pairs.jsonl train.batch_size=6"
TWICE = "rl.iterations=3 train.learning_rate=0.03"
# For each key: the settings under which it is tried, and a value that changes the losses.
CHANGES_THE_RESULT = {
    f"algorithm=sft {ON_PAIRS}": (
        "optim=sgd weight_decay=9 adam_beta1=0.1 adam_beta2=0.1 adam_epsilon=0.1 lr_scheduler_type=cosine "
        "neftune_noise_alpha=5 loss_type=dft label_smoothing_factor=0.2 packing=true"
    ),
    f"algorithm=sft {ON_PAIRS} trl.lr_scheduler_type=polynomial": "lr_scheduler_kwargs={power=3}",
    f"algorithm=dpo {ON_PAIRS}": (
        "loss_type=hinge loss_weights=[2] ld_alpha=0.1 f_divergence_type=js_divergence use_weighting=true"
    ),
    f"algorithm=dpo {ON_PAIRS} trl.loss_type=robust": "label_smoothing=0.2",
    f"algorithm=dpo {ON_PAIRS} trl.loss_type=discopop": "discopop_tau=2",
    f"algorithm=dpo {ON_PAIRS} trl.f_divergence_type=alpha_divergence": "f_alpha_divergence_coef=0.9",
    f"algorithm=kto {ON_PAIRS}": "desirable_weight=2 undesirable_weight=2",
    "algorithm=grpo": (
        "top_k=2 top_p=0.3 min_p=0.5 mask_truncated_completions=true loss_type=luspo scale_rewards=none "
        "top_entropy_quantile=0.3 entropy_coef=0.1 use_bias_correction_kl=false"
    ),
    f"algorithm=grpo {TWICE}": (
        "epsilon=0.01 epsilon_high=0.01 delta=1.21 "
        "importance_sampling_level=sequence off_policy_mask_threshold=-9"
    ),
    f"algorithm=grpo {TWICE} trl.loss_type=sapo": "sapo_temperature_neg=9 sapo_temperature_pos=9",
    f"algorithm=grpo {TWICE} trl.loss_type=vespo": (
        "vespo_k_pos=9 vespo_lambda_pos=1 vespo_k_neg=9 vespo_lambda_neg=9"
    ),
    "algorithm=rloo": "normalize_advantages=true reward_clip_range=[0,0.1]",
}
# These change speed, memory or logs, or need what a CPU lacks. Trainer and TRL read them from the config.
PASSED_ON = """
    optim_args optim_target_modules tf32 gradient_checkpointing_kwargs torch_compile torch_compile_backend
    torch_compile_mode use_liger_kernel liger_kernel_config full_determinism debug ddp_bucket_cap_mb log_level
    log_level_replica report_to run_name project trackio_space_id trackio_bucket_id trackio_static_space_id
    activation_offloading
"""
TESTED_APART = """
    padding_free pad_to_multiple_of precompute_ref_log_probs cast_lm_head_to_fp32 router_aux_loss_coef
    disable_dropout chat_template_kwargs beta
"""


@pytest.fixture
def train(tiny, tmp_path):
    pairs = (
        {"prompt": f"question {n}?", "chosen": "yes" * (1 + n % 3), "rejected": f"no {n}"} for n in range(30)
    )
    Path("pairs.jsonl").write_text("\n".join(map(json.dumps, pairs)))
    job, short = write_job(tmp_path, tiny), "train.steps=3 train.batch_size=16 eval.examples=0"
    return lambda settings, **options: train_here(job, *f"{short} {settings}".split(), **options)


def curves(run):
    return column(run, "loss") + column(run, "grad_norm")


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_every_field_is_accounted_for(algorithm):
    names = {field.name for field in fields(resolve_name(ALGORITHMS[algorithm].config))}
    assert {name for name in names - acting_keys(algorithm) if not why_refused(name, algorithm)} == set()
    assert acting_keys(algorithm) - names <= {"disable_dropout", "chat_template_kwargs"}
    tried = {setting.partition("=")[0] for some in CHANGES_THE_RESULT.values() for setting in some.split()}
    untried = acting_keys(algorithm) - tried - {*PASSED_ON.split(), *TESTED_APART.split()}
    assert {name for name in untried if not name.startswith("vllm_")} == set()


@pytest.mark.parametrize("settings", CHANGES_THE_RESULT)
def test_each_key_changes_the_result(train, settings):
    plain = pytest.approx(curves(train(settings)), rel=1e-5, abs=1e-7)
    assert [
        key for key in CHANGES_THE_RESULT[settings].split() if curves(train(f"{settings} trl.{key}")) == plain
    ] == []


@pytest.mark.parametrize(
    ("settings", "key", "shape"),
    [
        (f"algorithm=sft {ON_PAIRS}", "padding_free=true", lambda rows, length: rows == 1 and length > 120),
        (f"algorithm=sft {ON_PAIRS}", "pad_to_multiple_of=50", lambda rows, length: length == 50),
        (f"algorithm=dpo {ON_PAIRS}", "pad_to_multiple_of=50", lambda rows, length: length == 50),
    ],
)
def test_padding_changes_the_shapes_and_not_the_result(train, settings, key, shape):
    def watch(module, inputs):
        if isinstance(module, torch.nn.Embedding) and module.training:
            shapes.append(inputs[0].shape)

    shapes, settings = [], f"{settings} train.share_prefixes=false"
    plain = curves(train(settings))
    with torch.nn.modules.module.register_module_forward_pre_hook(watch):
        assert curves(train(f"{settings} trl.{key}")) == pytest.approx(plain, rel=1e-3)
    assert shapes and all(shape(*seen) for seen in shapes)


def test_packing_trains_every_row_once_in_fewer_steps_and_none_sees_another(train, tmp_path):
    hybrid = build_tiny_model(
        tmp_path / "hybrid", architecture="lfm2", layer_types=["conv", "full_attention"]
    )
    still = f"model={hybrid} algorithm=sft {ON_PAIRS} train.learning_rate=1e-12"
    whole = train(f"{still} train.steps=1 train.batch_size=30")
    packed = train(f"{still} train.epochs=1 train.batch_size=1 train.max_length=1000 trl.packing=true")
    assert column(packed, "loss") == pytest.approx(column(whole, "loss"), rel=1e-5)
    assert "may leak" in train(f"{still} trl.padding_free=true", status="failed").state().error


@pytest.mark.parametrize("more", ["tuning=full", "trl.ld_alpha=0.5"])
def test_a_precomputed_reference_gives_the_same_run_with_no_second_model(train, monkeypatch, more):
    settings = (
        f"algorithm=dpo {ON_PAIRS} eval.examples=4 train.learning_rate=0.003 {more} train.schedule=constant"
    )
    settings += " eval.score=preference"
    plain = train(f"{settings} train.steps=4")
    run = resume_here(train(f"{settings} train.steps=2 trl.precompute_ref_log_probs=true"), "train.steps=4")
    assert curves(run) == pytest.approx(curves(plain), rel=1e-3)
    assert read_json(run.result_file)["after"] == read_json(plain.result_file)["after"] > 0.5


def test_dropout_and_the_output_layers_precision_can_be_chosen(train, tmp_path):
    model = f"model={build_tiny_model(tmp_path / 'dropping', attention_dropout=0.5)} train.steps=1"
    assert curves(train(f"{model} trl.disable_dropout=false")) != curves(train(model))
    model += " train.precision=bf16"
    assert curves(train(f"{model} trl.cast_lm_head_to_fp32=true")) != curves(train(model))


def test_reusing_a_batch_makes_clipping_act(train):
    assert max(column(train(TWICE), "clip_ratio/region_mean")) > 0.05


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("trl.num_iterations=2", "Use rl.iterations"),
        ("algorithm=rloo trl.loss_type=dapo", "applies only to sft, dpo, kto, grpo"),
        ("trl.loss_type=drgrpo", "Did you mean dr_grpo"),
        ("trl.optim=lomo", "cannot work with micro-batches"),
        ("trl.weigth_decay=1", "Did you mean weight_decay"),
        ("trl.use_liger_kernel=true", "needs a GPU"),
    ],
)
def test_a_refusal_gives_its_reason(train, settings, message):
    with pytest.raises(InputError, match=message):
        train(settings)


def test_a_stored_run_with_a_key_that_did_nothing_still_resumes(train):
    run = train("algorithm=rloo trl.top_k=9 train.steps=1")
    run.job_file.write_text(run.job_file.read_text().replace("top_k = 9", 'top_k = 9\nloss_type = "dapo"'))
    assert resume_here(run, "train.steps=2").state().notes["trl"].endswith("ignored: trl.loss_type.")


def test_trl_reports_nothing_to_the_hub(train, monkeypatch):
    sent = []
    monkeypatch.delenv("CI", raising=False)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", False)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    monkeypatch.setattr("huggingface_hub.utils._telemetry._start_telemetry_thread", lambda: sent.append(True))
    train(f"algorithm=sft {ON_PAIRS} train.steps=1")
    assert sent == []
