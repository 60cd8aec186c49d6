"""The loop: repeatability, resuming, bad batches and the clips it leaves out."""

import subprocess
import sys
from dataclasses import replace
from functools import partial

import pytest
import soundfile
import torch

from asrlab import AsrlabError
from asrlab.audio.augment import Augmentation
from asrlab.audio.config import AugmentConfig, FeatureConfig
from asrlab.audio.frontend import Frontend
from asrlab.core.devices import choose_device
from asrlab.data.config import FilterConfig, SamplerConfig
from asrlab.data.dataset import AudioReader, Example, load_clip
from asrlab.data.manifest import Utterance
from asrlab.data.shards import AudioShard
from asrlab.models.base import build_model, family_config
from asrlab.text.estimate import VocabConfig, estimate_vocabulary
from asrlab.training.config import OptimizerConfig, ScheduleConfig
from asrlab.training.loop import Trainer, TrainingData, TrainingSettings
from asrlab.training.selection import TOO_FEW_PHONES, TOO_SHORT, select_examples
from helpers import SENTENCES

VOCAB = estimate_vocabulary(SENTENCES, VocabConfig())
ENCODER = {"width": 16, "feed_forward": 16, "blocks": 1, "middle_block": None, "conv_norm": "batch"}


def example(file, seconds, text):
    clip = Utterance(file, file, text, "m1", "train", seconds)
    return Example(clip, {"text": text}, {"text": VOCAB.encode(text)})


@pytest.fixture
def trainer(speech):
    files = sorted(speech.glob("wav/train/m1/*.wav"))
    clips = [
        example(file.name, soundfile.info(file).duration, text)
        for file, text in zip(files, SENTENCES, strict=True)
    ]

    def make(optimizer="muon", seed=1, workers=0, **augment):
        torch.manual_seed(0)
        model = build_model(
            "u2", family_config("u2", {"encoder": ENCODER}), 40, {"text": len(VOCAB)}
        )
        frontend = Frontend(FeatureConfig(dither=1, normalize="utterance"), 16000, None)
        data = TrainingData(
            AudioReader(files[0].parent, 16000, workers), {"text": VOCAB}, clips, clips
        )
        settings = TrainingSettings(
            seed,
            0.01,
            2,
            SamplerConfig(size=3, unit="utterances"),
            Augmentation(AugmentConfig(**augment)),
            OptimizerConfig(name=optimizer),
            ScheduleConfig(warmup_steps=2),
        )
        return Trainer(model, frontend, data, settings)

    return make


def same_weights(first, second):
    return all(
        map(torch.equal, first.model.state_dict().values(), second.model.state_dict().values())
    )


def test_joined_clips_have_both_texts_and_both_sounds(trainer):
    joining = trainer(join_share=1.0, speeds=[1.0])
    seconds = {e.utterance.text: e.utterance.duration for e in joining.data.train}
    pairs = {f"{a} {b}": seconds[a] + seconds[b] for a in SENTENCES for b in SENTENCES}
    rows = [
        row
        for b in joining._batches()
        for row in zip(b.targets["text"].ids, b.lengths, strict=True)
    ]
    assert len(rows) == len(SENTENCES)
    for ids, frames in rows:
        assert pairs[VOCAB.decode(ids.tolist())] == pytest.approx(int(frames) / 100, abs=0.04)


def test_cached_audio_is_the_same_audio_without_the_files(speech, tmp_path):
    files = sorted(speech.glob("wav/train/m1/*.wav"))
    clips = [Utterance(f.name, f.name, "", "", audio_digest=f.name) for f in files]
    load = partial(load_clip, files[0].parent, rate=16000)
    AudioShard(tmp_path, clips, 16000, load, 2)
    reader = AudioReader(tmp_path, 16000, shard=AudioShard(tmp_path, clips, 16000, None, 2))
    for clip in clips:
        assert reader[[([clip], 0)], None][0][0].tolist() == load(clip).tolist()


@pytest.mark.parametrize("optimizer", ["muon", "novograd", "adam", "adamw", "sgd"])
def test_a_run_stopped_mid_epoch_is_the_same_run(trainer, tmp_path, optimizer):
    whole, stopped = trainer(optimizer), trainer(optimizer)
    curves = whole.run(tmp_path / "whole", 10)

    def step(batch):
        if stopped.progress.step == 4:
            raise KeyboardInterrupt
        return Trainer.step(stopped, batch)

    stopped.step = step
    with pytest.raises(KeyboardInterrupt):
        stopped.run(tmp_path / "stopped", 0)
    resumed = trainer(optimizer)
    steps = []
    resumed.step = lambda batch: steps.append(1) or Trainer.step(resumed, batch)
    assert resumed.run(tmp_path / "stopped", 10) == curves
    assert len(steps) == 2
    assert same_weights(whole, resumed)


def test_the_seed_decides_and_loader_workers_do_not(trainer, tmp_path):
    runs = [trainer(), trainer(workers=1), trainer(seed=2)]
    for number, run in enumerate(runs):
        run.run(tmp_path / str(number), 10)
    assert same_weights(runs[0], runs[1])
    assert not same_weights(runs[0], runs[2])


def test_a_damaged_checkpoint_is_not_swallowed(trainer, tmp_path):
    (tmp_path / "last").write_bytes(b"half a file")
    with pytest.raises(AsrlabError, match="damaged"):
        trainer().run(tmp_path / "last", 10)
    assert (tmp_path / "last").read_bytes() == b"half a file"


def test_bad_batches_change_nothing_and_stop_the_run_if_they_persist(trainer):
    run = trainer()
    batch = next(run._batches())
    bad = replace(batch, features=batch.features * torch.nan)
    run.step(bad)
    assert same_weights(run, trainer())
    with pytest.raises(AsrlabError, match="diverged"):
        for _ in range(10):
            run.step(bad)


def test_curves_reach_tensorboard(trainer, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    curves = trainer().run(tmp_path / "last", 10, tmp_path / "board")
    points = EventAccumulator(str(tmp_path / "board")).Reload().Scalars("epoch/dev_loss")
    assert [point.value for point in points] == pytest.approx([row["dev_loss"] for row in curves])


def test_clips_that_cannot_be_aligned_are_dropped_with_a_reason(trainer):
    run = trainer()
    # 0.3 s give 6 frames, and 5 at a speed of 1.1; "hello" needs 6 because of its double letter.
    clips = [example("tight", 0.3, "hello"), example("fine", 1, "yes"), example("long", 31, "no")]

    def reasons(fastest):
        _, dropped = select_examples(clips, FilterConfig(), fastest, run.model, run.frontend)
        return {clip.id: clip.reason for clip in dropped}

    assert reasons(1.0) == {"long": "above filters.max_seconds"}
    assert reasons(1.1) == {"tight": TOO_SHORT, "long": "above filters.max_seconds"}


@pytest.mark.parametrize(
    ("name", "settings"), [("chunk_conformer", {}), ("conformer_ctc", {"ctc_units": "phone"})]
)
def test_text_that_its_phones_cannot_carry_is_dropped_with_a_reason(trainer, name, settings):
    model = build_model(name, family_config(name, settings), 40, {"text": 9, "phone": 9})
    clips = [
        replace(example(str(size), 2, ""), targets={"text": [*range(1, size + 1)], "phone": [1, 2]})
        for size in (6, 7)
    ]
    _, dropped = select_examples(clips, FilterConfig(), 1, model, trainer().frontend)
    assert [(clip.id, clip.reason) for clip in dropped] == [("7", TOO_FEW_PHONES)]


def test_asking_for_an_absent_gpu_is_a_clear_error(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert choose_device("auto").type == "cpu"
    with pytest.raises(AsrlabError, match="finds no GPU"):
        choose_device("cuda")


def test_models_and_the_loop_import_without_the_drivers_or_soundfile():
    code = """
import sys
sys.modules.update(dict.fromkeys(["dvc", "snakemake", "soundfile", "soxr"]))
import asrlab.training.loop
from asrlab.core import registry
for name in registry.names("models"):
    registry.load("models", name)
"""
    subprocess.run([sys.executable, "-c", code], check=True)
