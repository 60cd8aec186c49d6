"""sherpa-onnx, unchanged, gives our greedy text with a `sherpa` export."""

import json

import numpy as np
import pytest
import sherpa_onnx
from safetensors.numpy import load_file, save_file

from asrlab import AsrlabError, Recognizer
from asrlab.audio.config import FeatureConfig
from asrlab.cli.export import export
from asrlab.export import sherpa_graphs
from asrlab.runtime.acoustic import AcousticModel
from asrlab.runtime.bundle import read_bundle
from asrlab.runtime.engine import Engine
from asrlab.text.normalize import join_words
from forms import FORMS, TINY_ENCODER
from tiny_ctc import write_checkpoint
from tiny_whisper import bursts
from untrained import small_vocabulary, untrained_bundle

slow = pytest.mark.slow
SOUND = bursts(32000)
CLIPS = [SOUND[:16000], SOUND[3000:30001], SOUND[9000:13079]]
ONE_LAYER = {"body": [{}], "convolutions": 1}
SHERPA = FeatureConfig(kind="sherpa")


def their_texts(folder, clips, rate=16000):
    """Decode as one batch with the loader that sherpa.json names."""
    settings = json.loads((folder / "sherpa.json").read_text())
    recognizer = getattr(sherpa_onnx.OfflineRecognizer, settings["loader"])(
        model=str(folder / "model.onnx"), tokens=str(folder / "tokens.txt"), **settings["arguments"]
    )
    streams = [recognizer.create_stream() for _ in clips]
    for stream, clip in zip(streams, clips, strict=True):
        stream.accept_waveform(rate, clip)
    recognizer.decode_streams(streams)
    return [join_words(stream.result.text.split()) for stream in streams]


def our_texts(bundle, clips, search="ctc_greedy"):
    acoustic = AcousticModel(read_bundle(bundle), "cpu")
    return [str(text) for text in Engine(acoustic, search).decode(acoustic.encode(clips), clips)]


def varied_bundle(folder, vocabulary=None):
    """Write a small random model in which every token, the blank too, wins in some frames."""
    bundle = untrained_bundle("jasper", SHERPA, SOUND, folder, ONE_LAYER, vocabulary=vocabulary)
    (clip,) = AcousticModel(read_bundle(bundle), "cpu").encode([SOUND])
    weights = load_file(bundle / "model.safetensors")
    rows = np.random.default_rng(0).normal(size=weights["ctc.weight"].shape)
    logits = clip.frames @ rows.T
    weights["ctc.weight"][:] = rows / logits.std(axis=0)[:, None]
    weights["ctc.bias"][:] = -logits.mean(axis=0) / logits.std(axis=0)
    save_file(weights, bundle / "model.safetensors")
    (bundle / "SHA256SUMS").unlink()
    return bundle


def assert_same_texts(bundle, rate=16000, search="ctc_greedy"):
    export(str(bundle), out := bundle.with_name("out"), format_name="sherpa")
    wanted = our_texts(bundle, CLIPS, search)
    assert any(wanted)
    assert their_texts(out, CLIPS, rate) == wanted
    return wanted


@pytest.mark.parametrize(
    "vocabulary",
    [
        *(small_vocabulary(unit) for unit in ("char", "word", "bpe")),
        *(small_vocabulary(unit, "go on 向 up") for unit in ("char", "word")),
    ],
)
def test_each_kind_of_vocabulary_gives_our_text(vocabulary, tmp_path):
    text = "".join(assert_same_texts(varied_bundle(tmp_path, vocabulary)))
    assert " " in text
    assert not text.isascii()


@pytest.mark.parametrize(
    ("form", "features", "rate"),
    [
        ("conformer_ctc", {"mels": 64, "normalize": "utterance_mean"}, 16000),
        pytest.param("u2", {"deltas": 1, "normalize": "utterance"}, 8000, marks=slow),
        pytest.param("pretrained", {}, 16000, marks=slow),
        *(
            pytest.param(form, {}, 16000, marks=pytest.mark.long)
            for form in FORMS
            if form not in ("u2-attention", "transducer-lstm", "conformer_ctc-phones")
        ),
    ],
)
def test_families_and_features_give_our_text(form, features, rate, tmp_path):
    config = FeatureConfig(kind="sherpa", **features)
    assert_same_texts(untrained_bundle(form, config, SOUND, tmp_path, rate=rate), rate)


def test_a_public_model_whose_blank_is_not_its_first_token(tmp_path):
    write_checkpoint(public := tmp_path / "public")
    export(str(public), out := tmp_path / "out", format_name="sherpa")
    recognizer = Recognizer.load(public, decoder="greedy", vad=False)
    wanted = [recognizer.transcribe(clip).text for clip in CLIPS]
    assert any(wanted)
    assert their_texts(out, CLIPS) == wanted


def test_the_blank_penalty_of_greedy_search_is_in_the_graph(tmp_path):
    bundle = varied_bundle(tmp_path)
    plain = our_texts(bundle, CLIPS, "greedy")
    config = json.loads((bundle / "config.json").read_text())
    config["searches"] = {"greedy": {"blank_penalty": 5.0}}
    (bundle / "config.json").write_text(json.dumps(config))
    assert assert_same_texts(bundle, search="greedy") != plain


def test_an_int8_export_is_smaller_runs_there_and_is_not_for_transcribe(tmp_path):
    bundle = untrained_bundle("jasper", SHERPA, SOUND, tmp_path, ONE_LAYER)
    export(str(bundle), out := tmp_path / "out", int8=True, format_name="sherpa")
    assert (out / "model.onnx").stat().st_size < (bundle / "model.safetensors").stat().st_size / 2
    assert all(their_texts(out, CLIPS))
    assert json.loads((out / "card.json").read_text())["form"] == "sherpa int8"
    with pytest.raises(AsrlabError, match="is an export for sherpa-onnx"):
        Recognizer.load(out)


@pytest.mark.parametrize(
    ("form", "features", "changes", "cause"),
    [
        ("jasper", FeatureConfig(), ONE_LAYER, "was trained with features.kind: fbank"),
        ("u2-attention", SHERPA, None, "needs a CTC head"),
        ("pretrained", SHERPA, {"architecture": TINY_ENCODER | {"do_normalize": False}}, "scaled"),
    ],
)
def test_a_model_that_cannot_match_is_refused(form, features, changes, cause, tmp_path):
    bundle = untrained_bundle(form, features, SOUND, tmp_path, changes)
    with pytest.raises(AsrlabError, match=f"{cause}.*features.kind: sherpa"):
        export(str(bundle), tmp_path / "out", format_name="sherpa")
    assert not (tmp_path / "out").exists()


def test_a_graph_with_other_scores_leaves_no_output(tmp_path, monkeypatch):
    bundle = untrained_bundle("jasper", SHERPA, SOUND, tmp_path, ONE_LAYER)
    scores = sherpa_graphs._text_log_probs
    monkeypatch.setattr(sherpa_graphs, "_text_log_probs", lambda *given: 1.01 * scores(*given))
    before = set(tmp_path.iterdir())
    with pytest.raises(AsrlabError, match=r"nothing was written.*differs from PyTorch"):
        export(str(bundle), tmp_path / "out", format_name="sherpa")
    assert set(tmp_path.iterdir()) == before
