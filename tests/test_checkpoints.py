"""Resuming, continuing, and choosing among a run's weights."""

import resource
import signal

import pytest
import torch

from asrlab import AsrlabError
from asrlab.core.config import Settings, option
from asrlab.training.checkpoint import load_checkpoint
from asrlab.training.config import ScheduleConfig
from asrlab.training.continuing import allowed_changes, describe_setup
from asrlab.training.manifest_source import ManifestSource
from helpers import same_weights
from trainers import (
    finish,
    make_trainer,
    stop_at,
)


@pytest.mark.parametrize(
    "settings",
    [
        *({"optimizer": {"name": name}} for name in ("muon", "novograd", "adam", "adamw", "sgd")),
        {"precision": "fp16", "epochs": 4},
        {"form": "conformer_ctc", "selection": {"ema": 0.9, "average": 2, "evaluate": 2}},
    ],
    ids=str,
)
def test_a_run_stopped_mid_epoch_is_the_same_run(tmp_path, settings):
    whole = finish(make_trainer(tmp_path / "whole", **settings))
    stop_at(make_trainer(tmp_path, **settings), 2, signal.SIGINT)
    second = make_trainer(tmp_path, **settings)
    assert second.resume()
    assert second.state.step == 2
    stop_at(second, 5)
    resumed = finish(make_trainer(tmp_path, **settings))
    assert resumed.state == whole.state
    torch.testing.assert_close(resumed.train_step.state(), whole.train_step.state(), rtol=0, atol=0)
    torch.testing.assert_close(resumed.chosen_weights(), whole.chosen_weights(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("local", "steps"),
    [
        ({}, [6, 9]),
        ({"keep_last": 9, "checkpoint_epochs": 2}, [6, 9]),
        ({"keep_last": 9, "checkpoint_epochs": None, "checkpoint_steps": 4}, [4, 8, 9]),
        ({"keep_last": 4, "checkpoint_minutes": 0}, [6, 7, 8, 9]),
    ],
)
def test_when_checkpoints_are_written_and_which_stay(tmp_path, local, steps):
    assert finish(make_trainer(tmp_path, epochs=3, local=local)).checkpoints.steps("step") == steps


@pytest.mark.parametrize("damage", [lambda b: b[:-9], lambda b: b[:-1] + b"\x55", lambda b: b""])
def test_a_damaged_checkpoint_falls_back_to_the_one_before(tmp_path, caplog, damage):
    whole = finish(make_trainer(tmp_path))
    older, newest = sorted(tmp_path.glob("step-*"))
    newest.write_bytes(damage(newest.read_bytes()))
    assert same_weights(whole, finish(make_trainer(tmp_path)))
    assert f"{newest}: is damaged" in caplog.text
    for file in (older, newest):
        file.write_bytes(b"half a file")
    with pytest.raises(AsrlabError, match=r"damaged.*no earlier one"):
        make_trainer(tmp_path).resume()
    assert older.read_bytes() == b"half a file"


def test_a_full_disk_loses_no_checkpoint(tmp_path):
    stop_at(make_trainer(tmp_path, local={"keep_last": 1}), 2)
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, limits[1]))
    try:
        with pytest.raises(AsrlabError, match=r"cannot be written.*Earlier checkpoints are kept"):
            finish(make_trainer(tmp_path, local={"keep_last": 1}))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_auto_that_now_means_something_else_does_not_resume(tmp_path):
    stop_at(make_trainer(tmp_path, precision="bf16"), 1)
    with pytest.raises(AsrlabError, match=r"had bf16, and here it would be fp32.*continue_from"):
        make_trainer(tmp_path).resume()


def test_continuing_for_more_epochs_equals_the_longer_run(tmp_path):
    flat = {"schedule": ScheduleConfig(name="constant", warmup_steps=2)}
    finish(make_trainer(tmp_path / "short", epochs=1, **flat))
    before = {file: file.read_bytes() for file in (tmp_path / "short").iterdir()}
    continued = make_trainer(tmp_path / "more", epochs=3, **flat)
    continued.continue_from(tmp_path / "short")
    continued.run()
    assert same_weights(continued, finish(make_trainer(tmp_path / "long", epochs=3, **flat)))
    assert continued.state.lineage[0]["continued_at_step"] == 3
    assert {file: file.read_bytes() for file in before} == before


def test_other_trained_weights_cannot_continue(tmp_path):
    finish(make_trainer(tmp_path, epochs=1))
    for settings in ({"changes": {"decoder_blocks": 2}}, {"training": {"freeze": ["ctc"]}}):
        with pytest.raises(AsrlabError, match=r"differs in .*trained weights.*init_from"):
            make_trainer(tmp_path / "other", **settings).continue_from(tmp_path)


def test_a_run_continues_with_other_dropout_but_not_with_other_attention_heads(tmp_path):
    finish(make_trainer(tmp_path, epochs=1))
    other = make_trainer(tmp_path / "other", changes={"encoder": {"heads": 2, "dropout": 0.0}})
    with pytest.raises(AsrlabError, match=r"differs in models\.u2\.encoder\.heads\. "):
        other.continue_from(tmp_path)
    other = make_trainer(tmp_path / "other", changes={"encoder": {"dropout": 0.0}})
    other.continue_from(tmp_path)
    assert list(other.state.lineage[0]["changed"]) == ["models.u2.encoder.dropout"]


class ToyLayers(Settings):
    depth: int = option(2)


class ToyFamily(Settings):
    """Its names suggest the opposite of its metadata."""

    output_weight: int = option(1)
    width: int = option(1, may_change_on_resume=True)
    source: str = option("here", is_path=True)
    layers: ToyLayers = option(ToyLayers(depth=3))


def toy_setup(vocabulary="abc", **settings):
    return describe_setup({"vocabulary": vocabulary}, {"models.toy": ToyFamily(**settings)})


def test_the_metadata_of_a_field_says_whether_it_may_change():
    stored = toy_setup().values
    assert "here" not in stored.values()
    assert allowed_changes(stored, toy_setup(width=2, source="there")) == {
        "models.toy.width": [1, 2]
    }
    with pytest.raises(AsrlabError, match=r"differs in models\.toy\.output_weight\. "):
        allowed_changes(stored, toy_setup(output_weight=2))
    with pytest.raises(AsrlabError, match=r"differs in vocabulary.*init_from"):
        allowed_changes(stored, toy_setup(vocabulary="xyz"))


def test_a_key_that_a_checkpoint_lacks_has_its_default():
    stored = {"vocabulary": "abc"}
    assert allowed_changes(stored, toy_setup()) == {}
    with pytest.raises(AsrlabError, match=r"differs in models\.toy\.layers\.depth"):
        allowed_changes(stored, toy_setup(layers=ToyLayers()))


def test_continuing_in_fp16_starts_its_scale_afresh_and_no_work_is_warned_of(tmp_path, caplog):
    finish(make_trainer(tmp_path, epochs=1))
    run = make_trainer(tmp_path / "half", epochs=1, precision="fp16")
    run.continue_from(tmp_path)
    assert run.train_step.counters.scale == 2**16
    assert "nothing to train" in caplog.text


def test_a_long_run_is_planned_once(tmp_path, monkeypatch):
    monkeypatch.setattr("asrlab.training.manifest_source._QUICKLY_PLANNED", 10)
    largest = make_trainer(tmp_path, epochs=9).data.source.largest_steps()
    usual_plan = ManifestSource.plan
    planned = []

    def counting_plan(source, epoch):
        planned.append(epoch)
        return usual_plan(source, epoch)

    monkeypatch.setattr(ManifestSource, "plan", counting_plan)
    restarted = make_trainer(tmp_path, epochs=9).data.source
    assert [restarted.steps_in_epoch(epoch) for epoch in range(9)] == [3] * 9
    assert restarted.largest_steps() == largest
    assert len(planned) == 2  # the epochs with the most audio and the largest lattice in a batch


def with_dev_losses(monkeypatch, losses):
    figures = ({"dev_loss": loss, "dev_wer": 50.0} for loss in losses)
    monkeypatch.setattr("asrlab.training.loop.validate", lambda *_: next(figures))


def test_the_best_are_kept_and_averaged(tmp_path, monkeypatch):
    with_dev_losses(monkeypatch, [5, 1, 4, 2, 3, 6])
    local = {"checkpoint_steps": 1, "keep_last": 6, "keep_best": 3}
    run = finish(make_trainer(tmp_path, local=local, selection={"evaluate": 1, "average": 2}))
    weights, steps = run.chosen_weights()
    assert steps == [2, 4]
    first, second = (load_checkpoint(run.checkpoints.path("step", s))[0]["model"] for s in steps)
    torch.testing.assert_close(weights, {n: (first[n] + second[n]) / 2 for n in first})

    run.checkpoints.path("best", 2).write_bytes(b"damaged")
    assert run.chosen_weights()[1] == [4, 5]

    with_dev_losses(monkeypatch, [5, 1, 4, 2, 3, 6])
    run = make_trainer(
        tmp_path / "few", local={"keep_last": 1, "keep_best": 3}, selection={"evaluate": 1}
    )
    assert finish(run).checkpoints.steps("best") == [2, 4, 5]
    assert run.chosen_weights()[1] == [6]


def test_early_stopping_holds_after_a_restart(tmp_path, monkeypatch):
    with_dev_losses(monkeypatch, [5, 6, 4, 4, 7, 1])
    selection = {"evaluate": 2, "patience": 2, "average": 1, "metric": "loss"}
    for _ in range(2):
        run = finish(make_trainer(tmp_path, epochs=9, selection=selection))
        assert (run.state.step, run.chosen_weights()[1]) == (10, [6])


def test_the_moving_average_follows_its_formula_and_leaves_training_alone(tmp_path):
    local = {"checkpoint_steps": 1, "keep_last": 6}
    run = finish(make_trainer(tmp_path, local=local, selection={"ema": 0.3}))
    wanted = make_trainer(tmp_path).model.ctc.weight.detach()
    for step in range(1, 7):
        decay = min(0.3, (1 + step) / (10 + step))
        now = load_checkpoint(run.checkpoints.path("step", step))[0]["model"]["ctc.weight"]
        wanted = decay * wanted + (1 - decay) * now
    torch.testing.assert_close(run.chosen_weights()[0]["ctc.weight"], wanted)
    plain = finish(make_trainer(tmp_path / "plain", selection={"evaluate": "never"}))
    assert same_weights(run, plain)
    assert "dev_loss" not in plain.state.curves[0]
