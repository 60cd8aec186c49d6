"""The loader, features, normalizer and augmentation."""

import kaldi_native_fbank
import numpy as np
import pytest
import soundfile
import torch
import torchaudio
from torchaudio.compliance import kaldi

from asrlab import AsrlabError
from asrlab.audio.config import FeatureConfig
from asrlab.audio.loading import from_array, load_audio
from asrlab.audio.normalizer import STD_FLOOR, Normalizer
from asrlab.data.dataset import pad_samples
from asrlab.nn.features import FeatureExtractor
from asrlab.nn.frontend import Frontend


def tone(rate, seconds=1.0, hertz=440):
    return 0.5 * np.sin(2 * np.pi * hertz * np.arange(int(rate * seconds)) / rate)


def noise(length, seed=0):
    return (0.1 * np.random.default_rng(seed).standard_normal(length)).astype(np.float32)


def extract(samples, rate=16000, **settings):
    return FeatureExtractor(FeatureConfig(**settings), rate).eval()(*pad_samples([samples]))[0][0]


@pytest.mark.parametrize(
    ("kind", "subtype", "rate", "channels", "tolerance"),
    [
        ("WAV", "PCM_16", 16000, 1, 1e-4),
        ("WAV", "PCM_24", 44100, 2, 1e-3),
        ("WAV", "FLOAT", 48000, 6, 1e-3),
        ("WAV", "PCM_U8", 22050, 1, 2e-2),
        ("WAV", "ULAW", 8000, 1, 2e-2),
        ("FLAC", "PCM_24", 96000, 2, 1e-3),
        ("NIST", "PCM_16", 8000, 1, 1e-3),
        ("OGG", "VORBIS", 44100, 2, 5e-2),
        ("MP3", "MPEG_LAYER_III", 44100, 1, 5e-2),
    ],
)
def test_every_format_gives_the_same_samples(tmp_path, kind, subtype, rate, channels, tolerance):
    path = tmp_path / "é clip.raw"  # the content decides, not the name
    soundfile.write(path, np.tile(tone(rate)[:, None], channels), rate, subtype, format=kind)
    samples = load_audio(path, 16000)
    assert samples.dtype == np.float32
    assert len(samples) == 16000
    np.testing.assert_allclose(samples[800:-800], tone(16000)[800:-800], atol=tolerance)


def test_channels_are_averaged_unless_one_is_named(tmp_path):
    pair = np.stack([noise(16000, 1), noise(16000, 2)], axis=1)
    soundfile.write(path := tmp_path / "a.wav", pair, 16000, "FLOAT")
    np.testing.assert_allclose(load_audio(path, 16000), pair.mean(axis=1), atol=1e-7)
    np.testing.assert_array_equal(load_audio(path, 16000, 0.25, 0.5, 1), pair[4000:12000, 1])
    assert len(load_audio(path, 16000, 0.75, 9)) == 4000
    with pytest.raises(AsrlabError, match="no channel 2"):
        load_audio(path, 16000, channel=2)


def test_a_wrong_length_in_the_header_is_not_trusted(tmp_path):
    soundfile.write(path := tmp_path / "a.wav", tone(16000), 16000)
    path.write_bytes(path.read_bytes()[:-16000])
    assert len(load_audio(path, 16000)) == 8000


@pytest.mark.parametrize(
    ("content", "cause"), [(None, "no such file"), (b"", "is empty"), (b"text" * 99, "as audio")]
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "a.wav").write_bytes(content)
    with pytest.raises(AsrlabError, match=rf"a\.wav: .*{cause}"):
        load_audio(tmp_path / "a.wav", 16000)


def test_arrays_are_read_like_files():
    clean = tone(16000)
    forms = [
        (clean * 2**15).astype(np.int16),
        (clean * 2**31).astype(np.int32),
        np.stack([clean, clean]),
        np.stack([clean, clean], axis=1),
        clean.tolist(),
    ]
    for form in forms:
        np.testing.assert_allclose(from_array(form), clean, atol=1e-4)
    for bad in (np.full(99, np.nan), np.zeros((2, 3, 99)), np.array(["a"]), [[0.0], [0.0, 1.0]]):
        with pytest.raises(AsrlabError):
            from_array(bad)


@pytest.mark.parametrize(("rate", "mels"), [(16000, 40), (16000, 80), (8000, 23), (22050, 64)])
def test_fbank_matches_kaldi(rate, mels):
    samples = noise(rate + 123)
    wanted = kaldi.fbank(
        torch.tensor(samples[None]) * 32768, num_mel_bins=mels, sample_frequency=rate
    )
    torch.testing.assert_close(extract(samples, rate, mels=mels), wanted, atol=2e-3, rtol=0)


@pytest.mark.parametrize(("rate", "mels"), [(16000, 80), (16000, 64), (8000, 40), (22050, 80)])
@pytest.mark.parametrize("length", [111, 239, 240, 401, 4079, 4080])
def test_sherpa_features_match_the_library_that_sherpa_onnx_uses(rate, mels, length):
    options = kaldi_native_fbank.FbankOptions()
    options.frame_opts.samp_freq = rate
    options.frame_opts.dither = 0
    options.frame_opts.snip_edges = False
    options.mel_opts.num_bins = mels
    options.mel_opts.high_freq = -400
    samples = noise(length)
    samples[1000:2000] = 0  # digital silence, which meets the floor of the energies
    oracle = kaldi_native_fbank.OnlineFbank(options)
    oracle.accept_waveform(rate, samples.tolist())
    oracle.input_finished()
    expected = [oracle.get_frame(index) for index in range(oracle.num_frames_ready)]
    found = extract(samples, rate, kind="sherpa", mels=mels, window_ms=20, hop_ms=8)
    np.testing.assert_allclose(found, np.array(expected), atol=5e-3)


def test_mfcc_matches_kaldi_and_deltas_match_torchaudio():
    samples = noise(9000)
    cepstra = kaldi.mfcc(torch.tensor(samples[None]) * 32768, num_mel_bins=23)
    first = torchaudio.functional.compute_deltas(cepstra.T)
    wanted = torch.cat([cepstra, first.T, torchaudio.functional.compute_deltas(first).T], dim=1)
    found = extract(samples, kind="mfcc", mels=23, deltas=2)
    torch.testing.assert_close(found, wanted, atol=5e-3, rtol=0)


def test_mel_matches_torchaudio():
    samples = noise(9000)
    transform = torchaudio.transforms.MelSpectrogram(
        n_fft=512,
        win_length=320,
        hop_length=160,
        n_mels=64,
        norm="slaney",
        mel_scale="slaney",
        pad_mode="constant",
        wkwargs={"periodic": False},
    )
    wanted = (transform(torchaudio.functional.preemphasis(torch.tensor(samples))) + 2**-24).log().T
    found = extract(samples, kind="mel", mels=64, window_ms=20)
    torch.testing.assert_close(found, wanted, atol=2e-3, rtol=0)


def test_spectrogram_is_a_power_density():
    found = extract(tone(16000, hertz=1000).astype(np.float32), kind="spectrogram", window_ms=20)
    assert found.shape == (99, 161)
    assert (found.argmax(dim=1) == 1000 // 50).all()
    torch.testing.assert_close(found.exp().sum(dim=1) * 50, torch.full((99,), 0.5**2 / 2))


@pytest.mark.parametrize("kind", ["fbank", "sherpa", "mel", "spectrogram", "mfcc"])
@pytest.mark.parametrize("mode", ["global", "utterance", "utterance_mean"])
def test_a_clip_has_the_same_features_alone_and_in_a_batch(kind, mode):
    config = FeatureConfig(kind=kind, normalize=mode, deltas=1)
    size = config.dimension(16000)
    frontend = Frontend(config, 16000, Normalizer(np.full(size, 2.0), np.full(size, 3.0))).eval()
    clips = [noise(length, length) for length in (0, 50, 3001, 8000)]
    together, counts = frontend(*pad_samples(clips))
    assert together.shape[2] == size
    for clip, row, count in zip(clips, together, counts, strict=True):
        torch.testing.assert_close(
            row[:count], frontend(*pad_samples([clip]))[0][0], atol=1e-3, rtol=0
        )
        assert not row[count:].any()


def test_utterance_normalisation():
    features, _ = Frontend(FeatureConfig(normalize="utterance"), 16000, None)(
        *pad_samples([noise(9000)])
    )
    torch.testing.assert_close(features[0].mean(dim=0), torch.zeros(40), atol=1e-4, rtol=0)
    torch.testing.assert_close(features[0].std(dim=0), torch.ones(40), atol=1e-3, rtol=0)


def test_dither_is_for_training_only():
    extractor, silence = FeatureExtractor(FeatureConfig(dither=1), 16000), pad_samples([noise(0)])
    assert not torch.equal(extractor(*silence)[0], extractor(*silence)[0])
    extractor.eval()
    assert torch.equal(extractor(*silence)[0], extractor(*silence)[0])
    assert extractor(*silence)[0].isfinite().all()


def test_normalizer_matches_numpy_far_from_zero_and_floors_constant_bins():
    draw = np.random.default_rng(0)
    clips = [draw.normal(1e4, [0.1, 5, 0], (n, 3)).astype(np.float32) for n in (1, 700, 33)]
    found, frames = Normalizer.estimate(iter(clips)), np.concatenate(clips).astype(np.float64)
    np.testing.assert_allclose(found.mean, frames.mean(axis=0), rtol=1e-12)
    np.testing.assert_allclose(found.std, [*frames.std(axis=0)[:2], STD_FLOOR], rtol=1e-9)


def test_normalizer_refuses_other_features_and_pickles(tmp_path):
    path = tmp_path / "mean_std.npz"
    Normalizer(np.zeros(40), np.ones(40)).save(path, FeatureConfig(), 16000)
    assert Normalizer.load(path, FeatureConfig(dither=1), 16000).std.sum() == 40
    with pytest.raises(AsrlabError, match="hop_ms"):
        Normalizer.load(path, FeatureConfig(hop_ms=20), 16000)
    np.savez(path, format_version=1, features="{}", mean=np.array([{}]), std=np.ones(1))
    with pytest.raises(AsrlabError, match="not a readable normalizer"):
        Normalizer.load(path, FeatureConfig(), 16000)


def test_a_decoder_that_is_past_the_stated_end_gives_no_more(tmp_path, monkeypatch):
    from asrlab.audio.libsndfile import _Part

    soundfile.write(tmp_path / "a.mp3", np.zeros(16000), 16000)
    with _Part(tmp_path / "a.mp3") as part:
        monkeypatch.setattr(_Part, "tell", lambda self: self.frames + 576)
        assert part.read_up_to(1000, "int16").shape == (0, 1)


def test_a_seek_that_lands_late_is_refused(tmp_path, monkeypatch):
    from asrlab.audio.libsndfile import _Part

    soundfile.write(tmp_path / "a.mp3", np.zeros(16000), 16000)
    monkeypatch.setattr(_Part, "seek", lambda self, count, *_: count + 576)
    with pytest.raises(AsrlabError, match="a seek lands too late"):
        load_audio(tmp_path / "a.mp3", 16000, offset=0.5, duration=0.2)


@pytest.mark.parametrize("rate", [1, 999, 1_000_001])
def test_an_impossible_sample_rate_is_refused_before_resampling(rate, tmp_path):
    path = tmp_path / "odd.wav"
    soundfile.write(path, noise(100), rate)
    with pytest.raises(AsrlabError, match=rf"odd\.wav: the sample rate must be .* not {rate}$"):
        load_audio(path, 16000)
