"""Frozen weights are stored once, and training never ships weights worse than its first."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from asrlab import AsrlabError
from asrlab.nn.weights import FetchedWeights, read_weights, write_weights
from asrlab.training import loop
from asrlab.training.checkpoint import load_checkpoint
from asrlab.training.summary import format_curves
from helpers import same_weights
from trainers import finish, make_trainer, stop_at

FROZEN = {"freeze_front": True, "frozen_layers": 1, "cached_variants": 0}


def assert_equal(found, wanted):
    torch.testing.assert_close(found, wanted, rtol=0, atol=0)


@pytest.fixture
def tuned(tmp_path):
    """Weights in model/, whose `kept` and `tied` are a float16 tensor of model/pretrained/."""
    large = torch.randn(40, 50).half()
    (tmp_path / "model/pretrained").mkdir(parents=True)
    save_file({"a": large, "b": torch.randn(9)}, tmp_path / "model/pretrained/shard.safetensors")
    weights = {"kept": large.float(), "tied": large.float(), "learnt": torch.randn(9)}
    weights["reshaped"] = large.float().view(50, 40)
    path = tmp_path / "model/weights"
    write_weights(path, weights, FetchedWeights(path.with_name("pretrained")))
    return path, weights


def test_a_file_holds_only_what_the_checkpoint_lacks_and_its_folder_can_move(tuned, tmp_path):
    path, weights = tuned
    assert set(load_file(path)) == {"learnt", "reshaped"}
    moved = shutil.move(path.parent, tmp_path / "elsewhere")
    assert_equal(read_weights(moved / "weights"), weights)


def test_a_model_that_kept_little_of_the_checkpoint_does_not_need_it(tuned):
    path, _ = tuned
    weights = {"small": load_file(path.with_name("pretrained") / "shard.safetensors")["b"]}
    write_weights(path, weights, FetchedWeights(path.with_name("pretrained")))
    assert_equal(load_file(path), weights)


def test_frozen_weights_that_are_wrong_absent_or_elsewhere_are_named(tuned):
    path, _ = tuned
    shard = path.with_name("pretrained") / "shard.safetensors"
    save_file({"a": torch.randn(40, 50)}, shard)
    with pytest.raises(AsrlabError, match=r"shard.safetensors: is damaged.*\(a differs\)"):
        read_weights(path)
    shard.unlink()
    with pytest.raises(AsrlabError, match=r"shard.safetensors: is missing"):
        read_weights(path)
    save_file({}, path, {"fetched": json.dumps({"kept": ["../other", "a", ""]})})
    with pytest.raises(AsrlabError, match="outside its model"):
        read_weights(path)


def fine_tuner(folder, **settings):
    """Return a trainer whose first weights are those of a fetched checkpoint."""
    trainer = make_trainer(folder, "pretrained", FROZEN, **settings)
    trainer.state.lineage = [{"pretrained": {}}]
    trainer.checkpoints.fetched.folder.mkdir(parents=True, exist_ok=True)
    save_file(trainer.model.state_dict(), trainer.checkpoints.fetched.folder / "model.safetensors")
    return trainer


def test_checkpoints_hold_only_what_has_learnt_and_resume_exactly(tmp_path):
    selection = {"ema": 0.9, "average": 2}
    whole = finish(fine_tuner(tmp_path / "whole", selection=selection))
    learnt = {name for name, weight in whole.model.named_parameters() if weight.requires_grad}
    for group in ("model.", "average."):
        keys = load_file(whole.checkpoints.path("step", 6))
        assert {key.removeprefix(group) for key in keys if key.startswith(group)} == learnt
    assert not load_file(whole.checkpoints.path("best", 0))

    stop_at(fine_tuner(tmp_path / "stopped", selection=selection), 4)
    continued = fine_tuner(tmp_path / "continued", selection=selection)
    continued.continue_from(tmp_path / "stopped")
    continued.run()
    resumed = finish(fine_tuner(tmp_path / "stopped", selection=selection))
    assert same_weights(resumed, whole)
    assert same_weights(continued, whole)
    assert resumed.state.curves == continued.state.curves == whole.state.curves
    assert_equal(continued.chosen_weights(), whole.chosen_weights())


@pytest.mark.parametrize(
    ("selection", "figures", "wanted_steps"),
    [
        ({}, [50, 40, 50], [6]),  # the dev WER at steps 0, 3 and 6
        ({}, [50, 40, 51], [0]),
        ({"average": 1}, [50, 40, 51], [3]),
        ({"average": 1}, [50, 60, 51], [0]),
        ({"average": 2}, [50, 40, 45, 49], [3, 6]),  # and then that of the mean
        ({"average": 2}, [50, 40, 45, 51], [3]),
        ({"patience": 1}, [50, 60, 45], [6]),
    ],
)
def test_the_chosen_weights_are_no_worse_on_dev_than_the_first(
    tmp_path, monkeypatch, selection, figures, wanted_steps
):
    rows = ({"dev_loss": 1, "dev_wer": figure} for figure in figures)
    monkeypatch.setattr(loop, "validate", lambda *arguments: next(rows))
    trainer = fine_tuner(tmp_path, selection=selection, local={"keep_last": 1})
    first = {name: value.clone() for name, value in trainer.model.state_dict().items()}
    weights, steps = finish(trainer).chosen_weights()
    assert steps == wanted_steps
    assert next(rows, None) is None
    if steps == [0]:
        assert_equal(dict(weights), first)
    if steps == [3]:
        assert_equal(weights, load_checkpoint(trainer.checkpoints.path("best", 3))[0]["model"])
    assert format_curves(trainer.state.curves).startswith("epoch,step,lr,train_loss,dev_loss")


@pytest.mark.parametrize(
    ("old_start", "new_start", "keeps_training"), [(10, 90, True), (90, 10, False)]
)
def test_a_continued_run_judges_its_start_on_its_own_dev(
    tmp_path, monkeypatch, old_start, new_start, keeps_training
):
    selection = {"average": 1}
    old = fine_tuner(tmp_path / "old", selection=selection)
    first = {name: value.clone() for name, value in old.model.state_dict().items()}

    def use_dev(at_start):
        def validate(model, *arguments):
            is_start = all(value.equal(first[name]) for name, value in model.state_dict().items())
            return {"dev_loss": 1, "dev_wer": at_start if is_start else 50}

        monkeypatch.setattr(loop, "validate", validate)

    use_dev(old_start)
    stop_at(old, 2)
    use_dev(new_start)
    continued = fine_tuner(tmp_path / "new", selection=selection)
    continued.continue_from(tmp_path / "old")
    weights, (step,) = finish(continued).chosen_weights()
    assert (step > 0) == keeps_training
    assert_equal(weights, load_checkpoint(continued.checkpoints.path("best", step))[0]["model"])
