"""Public encoders: against `transformers`, frozen and cached, fetched, and in the pipeline."""

import json
import shutil
import socket
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
import transformers

from asrlab import AsrlabError, Recognizer
from asrlab.audio.config import FeatureConfig
from asrlab.audio.loading import load_audio
from asrlab.core.machine import MachineConfig
from asrlab.core.progress import progress
from asrlab.corpora.layouts.config import CustomConfig
from asrlab.data.dataset import pad_samples
from asrlab.data.manifest import Rejected
from asrlab.models.base import build_model
from asrlab.models.config import family_config, resolve_family
from asrlab.models.pretrained.model import Model
from asrlab.nn.frontend import Frontend
from asrlab.stages import fetch, paths
from asrlab.stages.job import Job
from asrlab.stages.manifests import read_items
from asrlab.text.normalize import TextConfig
from asrlab.text.vocab import BLANK, SPACE, UNKNOWN, Vocabulary
from forms import LARGE_KIND
from helpers import SENTENCES, join_clips, same_weights
from tiny_ctc import COMMIT, local_hub, write_checkpoint
from trainers import first_micro_batches, make_trainer

OUR_TOKENS = [BLANK, UNKNOWN, SPACE, "a", "e", "é"]
FROZEN = {"freeze_front": True, "frozen_layers": 1, "cached_variants": 2}


def our_logits(folder, tokens, clips, **settings):
    """Load the checkpoint in `folder`. Returns each clip's logits from one batch, and the rate."""
    config = family_config("pretrained", {"frozen_layers": 1} | settings)
    config, features, rate = resolve_family(config, FeatureConfig(), 44100, folder)
    model = build_model("pretrained", config, features.dimension(rate), {"text": len(tokens)})
    model.load_checkpoint(folder, {"text": Vocabulary("char", tokens)})
    with torch.no_grad():
        encoded = model.eval().encode(*Frontend(features, rate, None)(*pad_samples(clips)))
        return [model.ctc(encoded.clip(i).frames[0]) for i in range(len(clips))], rate


def their_logits(model, audio, clip):
    samples = audio(clip, sampling_rate=audio.sampling_rate, return_tensors="pt").input_values
    with torch.no_grad():
        return model(samples).logits[0]


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("Wav2Vec2", {}),
        ("Wav2Vec2", LARGE_KIND | {"rate": 8000}),
        ("Hubert", {"scales": False}),
        ("WavLM", {}),
        ("WavLM", LARGE_KIND),
    ],
)
def test_a_padded_batch_gives_what_transformers_gives_each_clip(tmp_path, kind, settings):
    model, audio = write_checkpoint(tmp_path, kind, **settings)
    draw = np.random.default_rng(0)
    clips = [draw.normal(0.2, 0.1, size).astype(np.float32) for size in (2400, 16000)]
    found, rate = our_logits(tmp_path, OUR_TOKENS, clips)
    assert rate == audio.sampling_rate
    for logits, clip in zip(found, clips, strict=True):
        wanted = their_logits(model, audio, clip)[:, [4, 1, 3, 5, 2]]
        torch.testing.assert_close(logits[:, :5], wanted, atol=1e-4, rtol=1e-4)
        assert (logits.argmax(dim=1) != 5).all()


def test_a_processor_config_is_read_and_two_cases_do_not_tie(tmp_path):
    write_checkpoint(tmp_path, rate=8000)
    audio = json.loads((tmp_path / "preprocessor_config.json").read_text())
    (tmp_path / "preprocessor_config.json").unlink()
    (tmp_path / "processor_config.json").write_text(json.dumps({"feature_extractor": audio}))
    (logits,), rate = our_logits(tmp_path, [BLANK, "A", "a"], [np.ones(800, np.float32)])
    assert rate == 8000
    assert (logits[:, 1] < logits[:, 2] - 1).all()


def test_top_layers_can_go_and_impossible_counts_are_refused(tmp_path):
    write_checkpoint(tmp_path)
    clip = [np.ones(800, np.float32)]
    assert our_logits(tmp_path, OUR_TOKENS, clip, layers=1)[0][0].shape == (2, 6)
    for settings in ({"layers": 3}, {"frozen_layers": 3}):
        with pytest.raises(AsrlabError, match="the checkpoint has 2 layers"):
            our_logits(tmp_path, OUR_TOKENS, clip, **settings)


def cached_run(folder, monkeypatch):
    """Train with the cache in `folder`. Returns the trainer, and how often the frozen part ran."""
    calls = []
    frozen_frames = Model.frozen_frames

    def counted(*arguments):
        calls.append(1)
        return frozen_frames(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Model, "frozen_frames", counted)
        trainer = make_trainer(folder, "pretrained", FROZEN, epochs=4)
        trainer.run()
    return trainer, len(calls)


def test_the_frozen_part_runs_once_for_each_variant_and_does_not_learn(tmp_path, monkeypatch):
    first, misses = cached_run(tmp_path / "a", monkeypatch)
    assert misses == 7 * (2 + 1)  # two gains of each clip, and the plain one in dev
    cache = shutil.copytree(tmp_path / "a/cache", tmp_path / "b/cache")
    next(cache.iterdir()).write_bytes(b"damaged")
    second, misses = cached_run(tmp_path / "b", monkeypatch)
    assert misses == 1
    assert same_weights(first, second)
    start = make_trainer(tmp_path, "pretrained", FROZEN).model.state_dict()
    moved = {
        name for name, value in first.model.state_dict().items() if not value.equal(start[name])
    }
    assert {name for name in start if name.startswith(("layers.1", "ctc"))} == moved


def test_the_head_has_its_own_lr(tmp_path):
    runs = [
        make_trainer(tmp_path, "pretrained", {"encoder_lr": 0.1}, optimizer={"name": "adam"})
        for _ in range(2)
    ]
    runs[0].train_step.step(first_micro_batches(runs[0]), 1)
    after, before = (run.model.state_dict() for run in runs)
    for name, lr in {"ctc.weight": 0.01, "layers.0.attention.v_proj.weight": 0.001}.items():
        assert (after[name] - before[name]).abs().max() == pytest.approx(lr, rel=0.01)


def run_fetch(source):
    params = {"model": "pretrained", "download": {"source": str(source), "revision": "main"}}
    fetch.run(Job("fetch", {}, params, "", Path(), Path(), Path(), MachineConfig()))


def test_code_and_pickles_are_never_fetched(corpus):
    write_checkpoint(corpus)
    for name in ("modeling_own.py", "pytorch_model.bin"):
        (corpus / name).write_text("raise SystemExit")
    run_fetch(corpus)
    assert {file.suffix for file in paths.PRETRAINED.iterdir()} == {".json", ".safetensors"}
    (corpus / "model.safetensors").unlink()
    with pytest.raises(AsrlabError, match="is a pickle"):
        run_fetch(corpus)
    (corpus / "config.json").write_text('{"model_type": "own", "auto_map": {}}')
    with pytest.raises(AsrlabError, match="model_type is 'own'"):
        run_fetch(corpus)


def test_a_download_reports_its_megabytes_and_records_its_commit(corpus, monkeypatch):
    tasks = []

    @contextmanager
    def recorded_progress(label, total):
        with progress(label, total) as task:
            tasks.append(task)
            yield task

    monkeypatch.setattr("asrlab.runtime.hub.progress", recorded_progress)
    files = {
        "config.json": b'{"model_type": "hubert"}',
        "model.safetensors": bytes(3_000_000),
        "pytorch_model.bin": b"a pickle",
    }
    with local_hub(files, corpus, monkeypatch) as fetched:
        run_fetch("some/encoder")
    assert fetched == ["config.json", "model.safetensors"]
    download = [task for task in tasks if task.label.startswith("downloading")][-1]
    assert (download.done, download.total) == (3, 3)
    record = json.loads((paths.PRETRAINED / "source.json").read_text())
    assert (record["id"], record["commit"]) == ("some/encoder", COMMIT)


def test_the_weights_of_another_kind_of_model_are_not_downloaded(corpus, monkeypatch):
    files = {"config.json": b'{"model_type": "bert"}', "model.safetensors": bytes(10)}
    with local_hub(files, corpus, monkeypatch) as fetched:
        with pytest.raises(AsrlabError, match="model_type is 'bert'"):
            run_fetch("some/encoder")
        assert fetched == ["config.json"]


def test_a_wrong_name_or_no_network_is_a_clear_error(corpus, monkeypatch):
    class NoSuchModel(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(404)

    server = ThreadingHTTPServer(("127.0.0.1", 0), NoSuchModel)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(corpus))
    with server, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        ports = {"no such model": server.server_port, "Check the network": closed.getsockname()[1]}
        for message, port in ports.items():
            monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", f"http://127.0.0.1:{port}")
            with pytest.raises(AsrlabError, match=message):
                run_fetch("nobody/nothing")
        server.shutdown()
    with pytest.raises(AsrlabError, match="is not a folder, nor an id"):
        run_fetch("../nowhere")


@pytest.mark.slow
def test_the_pipeline_tracks_the_checkpoint_and_the_bundle_needs_none(finished, speech):
    project = finished()
    write_checkpoint(project / "my encoder", rate=8000)
    project.set("model=pretrained", "models.pretrained.source=my encoder")
    project.set("models.pretrained.frozen_layers=1")
    assert "the head keeps 5 rows" in project.run("snakemake --cores all results/model")
    (note,) = project.json("results/model/config.json")["lineage"]
    assert note["pretrained"]["digest"] == project.json("data/pretrained/source.json")["digest"]
    write_checkpoint(project / "my encoder", rate=8000)
    assert project.run("asrlab status").split("\n")[0].endswith("inputs changed: checkpoint")
    for name in ("my encoder", "data"):
        shutil.rmtree(project / name)
    recognizer = Recognizer.load(project / "results/model")
    assert recognizer.sample_rate == 8000
    words = recognizer.align(speech / "wav/train/m1/m1-0.wav", "go left").words
    assert [word.text for word in words] == ["go", "left"]


@pytest.mark.slow
def test_the_real_checkpoint_gives_the_logits_of_transformers(corpus, speech):
    run_fetch("facebook/wav2vec2-base-960h")
    model = transformers.Wav2Vec2ForCTC.from_pretrained(paths.PRETRAINED).eval()
    audio = transformers.Wav2Vec2FeatureExtractor.from_pretrained(paths.PRETRAINED)
    clips = [load_audio(speech / f"wav/train/m1/m1-{n}.wav", 16000) for n in (0, 5)]
    clips = [clip[: len(clip) // 80 * 80] for clip in clips]
    found, _ = our_logits(paths.PRETRAINED, [BLANK, SPACE, "e", "t", "a", "o"], clips)
    for logits, clip in zip(found, clips, strict=True):
        wanted = their_logits(model, audio, clip)[:, [0, 4, 5, 6, 7, 8]]
        torch.testing.assert_close(logits, wanted, atol=0.02, rtol=0)


def test_an_untimed_transcript_becomes_clips_and_a_wrong_part_is_rejected(by_heart, speech, corpus):
    corpus.mkdir()
    samples, spans = join_clips(speech, 1.0)
    soundfile.write(corpus / "talk.wav", samples, 16000)
    written = [f"{text.capitalize()}." for text in SENTENCES]
    written[4], written[1] = "Hush hush.", "[inaudible word] Stop."
    (corpus / "talk.txt").write_text("\n".join(written))
    shutil.copyfile(speech / "wav/train/m1/m1-1.wav", corpus / "short.wav")
    (corpus / "short.txt").write_text("stop")
    config = CustomConfig(aligner={"model_from": str(by_heart), "over_seconds": 5.0})
    text = TextConfig(case="keep", punctuation="keep")
    short, *items = read_items("custom", corpus, config, Path(), text)
    assert (short.text, short.offset) == ("stop", None)
    rejected = [item for item in items if isinstance(item, Rejected)]
    assert any("matches badly: score 0." in item.reason for item in rejected)
    kept = [item for item in items if item not in rejected]
    assert len(kept) >= 5
    for clip in kept:
        start, end = spans[written.index(clip.text)]
        assert start - 1 < clip.offset < start + 0.1
        assert end - 0.45 < clip.offset + clip.duration < end + 1
    assert written[1] in [clip.text for clip in kept]
    assert written[4] not in [clip.text for clip in kept]
