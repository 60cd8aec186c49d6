"""Audio that is replaced while a run uses it stops the run, and never gets into a cache."""

import multiprocessing
import shutil
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import soundfile
import torch

from asrlab import AsrlabError
from asrlab.audio.loading import decode_audio
from asrlab.data.audio_cache import AudioCache
from asrlab.data.clips import audio_digest, load_clip
from asrlab.data.dataset import AudioReader
from asrlab.data.manifest import Utterance
from asrlab.training.watched_files import WatchedFiles
from helpers import read_rows
from trainers import RATE, finish, make_trainer


def write_noise(path, seed):
    soundfile.write(path, np.random.default_rng(seed).uniform(-0.1, 0.1, RATE), RATE)


@pytest.fixture
def clips(tmp_path):
    """Three clips in `tmp_path`, as a manifest lists them. Clip n is the noise of seed n."""
    clips = []
    for number in range(3):
        path = tmp_path / f"{number}.wav"
        write_noise(path, number)
        digest = audio_digest(*decode_audio(path))
        clips.append(Utterance(f"take-{number}", path.name, "", "", None, 1.0, digest))
    return clips


@pytest.mark.parametrize("workers", [0, 1])
def test_the_reader_names_a_replaced_clip(tmp_path, clips, workers):
    write_noise(tmp_path / "1.wav", 99)
    requests = [[([clip], 0)] for clip in clips]
    before = set(multiprocessing.active_children())
    with pytest.raises(AsrlabError) as raised:
        list(AudioReader(tmp_path, RATE, workers).read(requests, torch.device("cpu")))
    assert set(multiprocessing.active_children()) <= before  # while the error is still held
    raised.match(r"^clip take-1: .*1\.wav, has changed")


def test_a_cache_never_holds_audio_under_the_digest_of_other_audio(tmp_path, clips):
    load = partial(load_clip, tmp_path, rate=RATE)
    original = load(clips[1])
    write_noise(tmp_path / "1.wav", 99)
    with pytest.raises(AsrlabError, match="clip take-1"):
        AudioCache(tmp_path / "cache", clips, RATE, load, 1)
    assert not list(tmp_path.glob("cache/*.f32"))

    write_noise(tmp_path / "1.wav", 1)
    cache = AudioCache(tmp_path / "cache", clips, RATE, load, 1)
    write_noise(tmp_path / "1.wav", 99)
    assert np.array_equal(cache.read(clips[1]), original)


def test_a_noise_that_was_replaced_and_put_back_gives_no_checkpoint(tmp_path):
    noise = tmp_path / "noise.wav"
    write_noise(noise, 0)
    shutil.copy2(noise, tmp_path / "copy.wav")
    trainer = make_trainer(tmp_path / "run")
    trainer.data = replace(trainer.data, watched=WatchedFiles([noise]))
    finish(make_trainer(tmp_path / "other", epochs=1))  # lets the file system's clock move on
    write_noise(noise, 1)
    shutil.copy2(tmp_path / "copy.wav", noise)
    with pytest.raises(AsrlabError, match=r"noise\.wav: was changed while training used it"):
        trainer.run()
    assert not trainer.checkpoints.steps("step")


# Appended to the stage's module, so that the clip changes after every check that comes before it.
REPLACE_A_CLIP = """
_usual_run = run


def run(job):
    from pathlib import Path

    if not Path("replacement.wav").exists():
        return _usual_run(job)
    clip = job.corpus_root / {clip!r}
    original = clip.read_bytes()
    clip.write_bytes(Path("replacement.wav").read_bytes())
    try:
        _usual_run(job)
    finally:
        clip.write_bytes(original)
"""


@pytest.mark.slow
def test_a_clip_that_is_replaced_during_training_leaves_no_trace(finished):
    project = finished()
    weights = project / "results/train/model.safetensors"
    right_weights = weights.read_bytes()
    first, *_, last = read_rows(project / "data/manifests/train.jsonl")
    with (project / "src/asrlab/stages/train.py").open("a") as code:
        code.write(REPLACE_A_CLIP.format(clip=first["audio_filepath"]))
    (project / "params.local.yaml").write_text("threads: 1\ncache_audio: true\n")

    shutil.copy(project / "../corpus" / last["audio_filepath"], project / "replacement.wav")
    assert f"clip {first['id']}: " in project.run("snakemake --cores all train", fails=True)
    assert not weights.exists()

    (project / "replacement.wav").unlink()
    assert "train" in project.executed("snakemake --cores all train")
    assert weights.read_bytes() == right_weights
