"""Families that are added as a folder, with no edit to any source file. See `toy_families/`."""

import json
import shutil
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

import asrlab.models
from asrlab import AsrlabError, Recognizer
from asrlab.audio.config import FeatureConfig
from asrlab.models.config import family_config
from asrlab.nn.encoders.base import build_encoder
from asrlab.project.recipes import compose
from asrlab.stages.params import parse_entries, parse_params
from asrlab.training.manifest_source import ManifestSource
from forms import FORMS
from helpers import SENTENCES, same_weights
from trainers import RATE, TEXTS, finish, first_micro_batches, make_trainer, noise_example, stop_at

TOY_FOLDER = Path(__file__).parent / "toy_families"
TOYS = ("own_tokens", "two_views", "windows")
LETTERS = "zyxwvutsrqponmlkjihgfedcba "
PACKED_CLIPS = 77  # about 69 s of audio


@pytest.fixture(autouse=True)
def _toy_families(monkeypatch):
    """Make the registry find the toys, as if their folders were in `models/`."""
    monkeypatch.setattr(asrlab.models, "__path__", [*asrlab.models.__path__, str(TOY_FOLDER)])
    for name in TOYS:
        monkeypatch.setitem(FORMS, name, {})
    yield
    prefixes = tuple(f"asrlab.models.{name}" for name in TOYS)
    for module in [module for module in sys.modules if module.startswith(prefixes)]:
        del sys.modules[module]


def test_two_views_of_a_clip_share_its_text_and_are_augmented_apart(tmp_path):
    trainer = make_trainer(tmp_path, "two_views", dither=0)
    work = first_micro_batches(trainer)
    ((batch, weight),) = work.batches
    assert (len(batch.features), weight) == (2 * work.clips, 1)
    assert batch.lengths[0::2].equal(batch.lengths[1::2])
    assert batch.targets["text"].ids[0::2].equal(batch.targets["text"].ids[1::2])
    assert not any(map(torch.equal, batch.features[0::2], batch.features[1::2]))
    losses = trainer.train_step.step(work, 1)
    assert losses["consistency"] > 0
    torch.testing.assert_close(losses["loss"], losses["ctc"] + 0.2 * losses["consistency"])


def test_an_added_family_checks_the_params_that_it_depends_on():
    def check(*overrides):
        return parse_entries(parse_params(compose("default", ["model=two_views", *overrides])))

    assert check("augment.speeds=[1.0]")["models"]["two_views"].consistency_weight == 0.2
    with pytest.raises(AsrlabError, match=r"augment\.speeds: two_views compares views"):
        check("augment.speeds=[0.9, 1.1]")


def test_a_family_in_one_file_is_told_to_become_a_folder(tmp_path, monkeypatch):
    (tmp_path / "tiny_gru.py").write_text("import moved\nclass Config(moved.ModelConfig): ...\n")
    monkeypatch.setattr(asrlab.models, "__path__", [*asrlab.models.__path__, str(tmp_path)])
    with pytest.raises(AsrlabError, match=r"models/tiny_gru\.py must become a folder"):
        parse_params(compose("default", ["model=tiny_gru"]))
    with pytest.raises(AsrlabError, match="'heads' is not valid"):
        parse_params(compose("default", ["model=heads"]))


def source_of_many_clips(clips, reader, preparer, *arguments, **options):
    many = [noise_example(number, preparer.context.tokenizers) for number in range(PACKED_CLIPS)]
    return ManifestSource(many, reader, preparer, *arguments, **options)


def test_windows_hold_every_clip_once_with_their_texts_in_order(tmp_path):
    trainer = make_trainer(tmp_path, "windows", make_source=source_of_many_clips)
    orders = []
    for epoch in range(2):
        (windows,) = trainer.data.source.plan(epoch)
        seconds = sorted(sum(part.audio.duration for part in each.parts) for each in windows)
        assert len(windows) == 3
        assert 28 < seconds[1] <= seconds[2] <= 30
        orders.append([int(part.utterance.id) for each in windows for part in each.parts])
        assert sorted(orders[-1]) == [*range(PACKED_CLIPS)]
    assert orders[0] != orders[1]

    ((batch, _),) = first_micro_batches(trainer).batches
    context = trainer.data.preparer.context
    frames = int(context.frontend.extractor.frame_counts(torch.tensor(30 * RATE)))
    assert batch.lengths.tolist() == [frames] * 3
    ids, lengths = batch.targets["text"]
    rows = [row[:length].tolist() for row, length in zip(ids, lengths, strict=True)]
    text = "".join(map(context.tokenizers["text"].decode, rows))
    assert text == "".join(TEXTS[number % len(TEXTS)] for number in orders[0])


@pytest.mark.parametrize(
    ("family", "changes"), [("two_views", {}), ("windows", {"packed_seconds": 2})]
)
def test_a_family_with_its_own_batches_learns_and_resumes_exactly(family, changes, tmp_path):
    unbroken = finish(make_trainer(tmp_path / "a", family, changes, epochs=4))
    assert unbroken.state.curves[-1]["dev_loss"] < unbroken.state.curves[0]["dev_loss"]
    stop_at(make_trainer(tmp_path / "b", family, changes, epochs=4), 2)
    assert same_weights(unbroken, finish(make_trainer(tmp_path / "b", family, changes, epochs=4)))


def write_letter_checkpoint(folder):
    """Write a checkpoint for `own_tokens`, with random weights and a file of code."""
    folder.mkdir()
    feature_dim = FeatureConfig().dimension(RATE)
    encoder = build_encoder(family_config("own_tokens", {}).encoder, feature_dim)
    save_file(encoder.state_dict(), folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps({"letters": LETTERS}))
    (folder / "modeling.py").write_text("raise SystemExit")


@pytest.mark.slow
def test_a_family_with_a_checkpoint_is_fetched_trained_and_bundled_and_transcribes(fresh, speech):
    for name in TOYS:
        shutil.copytree(TOY_FOLDER / name, fresh / "src/asrlab/models" / name)
    write_letter_checkpoint(fresh / "letters")
    fresh.set("model=own_tokens", "epochs=40", "batching={size: 4, unit: utterances}")
    fresh.set("augment={speeds: [1.0], time_masks: 0, freq_masks: 0}")
    fresh.run("snakemake --cores all results/model")

    record = fresh.json("data/pretrained/source.json")
    assert set(record["files"]) == {"config.json", "model.safetensors"}
    bundle = fresh.json("results/model/config.json")
    assert bundle["lineage"] == [{"pretrained": {"digest": record["digest"]}}]
    assert bundle["model_settings"]["source"] == ""
    last_row = (fresh / "results/train/curves.csv").read_text().splitlines()
    dev_cer = dict(zip(last_row[0].split(","), last_row[-1].split(","), strict=True))["dev_cer"]
    assert float(dev_cer) < 80  # validation, too, knows which token is the blank

    train_clips = (fresh / "data/manifests/train.jsonl").read_text().splitlines()
    clips = [json.loads(line) for line in train_clips]
    assert {clip["text"] for clip in clips} == set(SENTENCES)
    for name in ("letters", "data"):
        shutil.rmtree(fresh / name)
    for decoder in ("greedy", "beam"):
        recognizer = Recognizer.load(fresh / "results/model", decoder=decoder)
        texts = [recognizer.transcribe(speech / clip["audio_filepath"]).text for clip in clips]
        assert texts == [clip["text"] for clip in clips]
