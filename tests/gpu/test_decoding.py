"""Every form's searches and streams give on a GPU what they give on a CPU."""

import numpy as np
import pytest
import torch

from asrlab.audio.config import FeatureConfig
from asrlab.core.errors import AsrlabError
from asrlab.runtime.acoustic import AcousticModel
from asrlab.runtime.bundle import read_bundle
from asrlab.runtime.engine import Engine
from asrlab.runtime.recognizer import Recognizer
from asrlab.search.base import is_beam_search
from forms import FORMS, STREAMING, searches_of
from untrained import untrained_bundle

QUICK_FORMS = ["u2", "transducer-causal"]


def with_slow_marks(forms):
    slow = [pytest.param(form, marks=pytest.mark.slow) for form in forms if form not in QUICK_FORMS]
    return QUICK_FORMS + slow


def bursts(length):
    """Return noise whose loudness varies, so that it does not count as silence."""
    noise = np.random.default_rng(length).normal(0, 0.1, length)
    return (noise * np.sin(np.arange(length) / 700) ** 2).astype(np.float32)


CLIPS = [bursts(6500), bursts(0), bursts(4000)]


@pytest.fixture
def load(form, tmp_path):
    """A function that loads one random model of the form on a device, in a precision."""
    bundle = read_bundle(untrained_bundle(form, FeatureConfig(), CLIPS[0], tmp_path))
    return lambda device, precision="auto": AcousticModel(bundle, device, precision)


def make_engine(acoustic, name):
    settings = {}
    if name in ("beam", "greedy"):
        settings["max_symbols"] = 2
    if not is_beam_search(name):
        return Engine(acoustic, name, settings=settings)
    return Engine(acoustic, name, hotwords=["a b"], settings=settings | {"size": 3})


def assert_same_transcripts(found, wanted):
    for one, other in zip(found, wanted, strict=True):
        assert (one.text, one.phones) == (other.text, other.phones)
        assert dict(one.nbest) == pytest.approx(dict(other.nbest), abs=1e-2)
        assert [word.start for word in one.words or ()] == [w.start for w in other.words or ()]


@pytest.mark.parametrize("form", with_slow_marks(FORMS))
def test_every_search_gives_the_cpus_transcripts(form, load):
    cpu = load("cpu")
    gpu = load("cuda", "fp32")
    batches = [CLIPS[:2], CLIPS[2:]]
    for name in searches_of(form):
        results = (make_engine(model, name).decode_batches(batches) for model in (gpu, cpu))
        for found, wanted in zip(*results, strict=True):
            assert_same_transcripts(found, wanted)


@pytest.mark.parametrize("form", with_slow_marks(STREAMING))
def test_a_stream_gives_the_cpus_results(form, load):
    def results(acoustic):
        stream = Recognizer(make_engine(acoustic, "beam")).stream()
        partial = [found for packet in np.split(bursts(14000), 2) for found in stream.feed(packet)]
        return [*partial, *stream.finish()]

    wanted = results(load("cpu"))
    assert_same_transcripts(results(load("cuda", "fp32")), wanted)
    assert results(load("cuda", "bf16"))[-1].end == wanted[-1].end


@pytest.mark.parametrize(("precision", "tolerance"), [("bf16", 0.1), ("fp16", 0.02)])
@pytest.mark.parametrize("form", with_slow_marks(FORMS))
def test_16_bits_give_nearly_the_same_frames_and_exact_scores(form, precision, tolerance, load):
    reduced = load("cuda", precision)
    clips = reduced.encode(CLIPS)
    for clip, wanted in zip(clips, load("cpu").encode(CLIPS), strict=True):
        assert clip.frames.dtype == np.float32
        error = np.linalg.norm(clip.frames - wanted.frames) / np.linalg.norm(wanted.frames)
        assert 1e-5 < error < tolerance  # float32 would be below the first
    for head in reduced.ctc_heads:
        sums = np.exp(clips[0].ctc_scores(head).log_probs).sum(axis=1)
        np.testing.assert_allclose(sums, 1, atol=1e-5)
    (best, *_), *_ = make_engine(reduced, "beam").search.search_clips(clips)
    assert np.isfinite(best.score)


@pytest.mark.parametrize("form", ["conformer_ctc"])
@pytest.mark.parametrize("callers_setting", ["ieee", "tf32"])
def test_tf32_spares_the_features_and_the_callers_settings(form, callers_setting, load):
    matmul = torch.backends.cuda.matmul
    acoustic = load("cuda")
    model = acoustic.backend.model
    seen = {}

    def watch(name, module):
        def note(*_):
            seen[name] = (matmul.fp32_precision, torch.is_autocast_enabled("cuda"))

        module.register_forward_pre_hook(note)

    watch("features", acoustic.backend.encoder.frontend)
    watch("encoder", model.encoder)
    watch("head", model.ctc)
    original = matmul.fp32_precision
    matmul.fp32_precision = callers_setting
    try:
        Recognizer(Engine(acoustic, "greedy")).transcribe(CLIPS[0])
        assert matmul.fp32_precision == callers_setting
    finally:
        matmul.fp32_precision = original
    assert seen == {"features": ("ieee", False), "encoder": ("tf32", True), "head": ("tf32", False)}
    assert isinstance(torch.backends.cudnn.allow_tf32, bool)  # it raises if settings are left mixed
    assert {weight.dtype for weight in model.encoder.parameters()} == {
        torch.bfloat16,
        torch.float32,
    }
    assert model.ctc.weight.dtype == torch.float32


@pytest.mark.parametrize("form", ["conformer_ctc"])
def test_the_precision_follows_the_device(form, load, monkeypatch):
    assert load("cpu", "fp16").backend.precision.dtype == torch.float32
    with pytest.raises(AsrlabError, match="precision: 'bf17' is not valid"):
        load("cuda", "bf17")
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: False)
    assert load("cuda").backend.precision.dtype == torch.float32
    with pytest.raises(AsrlabError, match="this GPU has no bf16"):
        load("cuda", "bf16")


@pytest.mark.parametrize("form", ["u2"])
def test_an_inherited_tf32_setting_still_follows_its_parent_after_decoding(form, load):
    recognizer = Recognizer(Engine(load("cuda"), "greedy"))
    try:
        torch.backends.fp32_precision = "tf32"
        recognizer.transcribe(CLIPS[0])
        torch.backends.fp32_precision = "ieee"
        assert torch.backends.cuda.matmul.fp32_precision == "ieee"
    finally:
        torch.backends.fp32_precision = "none"
        torch.backends.cudnn.allow_tf32 = True  # torch's default


@pytest.mark.parametrize("form", ["transducer-causal"])
def test_an_overflow_in_fp16_is_an_error_and_not_an_empty_text(form, load):
    acoustic = load("cuda", "fp16")
    for layer in acoustic.backend.model.encoder.modules():
        if isinstance(layer, torch.nn.Linear):
            layer.register_forward_hook(lambda layer, inputs, output: output * 1e6)
    recognizer = Recognizer(Engine(acoustic, "greedy"))
    with pytest.raises(AsrlabError, match="overflows in fp16; use bf16 or fp32"):
        recognizer.transcribe(CLIPS[0])
    stream = recognizer.stream()
    with pytest.raises(AsrlabError, match="overflows in fp16"):
        stream.feed(np.tile(CLIPS[0], 4))
