"""Augmentation of samples and features, and the files that set it up."""

import json

import numpy as np
import pytest
import soundfile
import torch

from asrlab import AsrlabError
from asrlab.audio.augment import Augmentation, perturb
from asrlab.audio.config import AugmentConfig, Chances
from asrlab.data.augmentation import files_behind, load_augmentation
from asrlab.nn.spec_augment import spec_augment

ALWAYS = Chances(**dict.fromkeys(Chances.model_fields, 1.0))


def tone(hertz, seconds=1):
    """Return a sine wave at 16 kHz, at a quarter of full scale."""
    return np.sin(2 * np.pi * hertz * np.arange(16000 * seconds) / 16000).astype(np.float32) / 4


def decibels(samples):
    return 10 * np.log10(np.mean(np.square(samples)))


@pytest.fixture
def apply(tmp_path):
    """A function that augments samples with only the given settings, each with probability 1.

    The settings can name `noise.jsonl` (white noise) and `room.jsonl` (one echo, 400 samples late).
    """
    soundfile.write(tmp_path / "noise.wav", np.random.default_rng(0).normal(0, 0.1, 4000), 8000)
    soundfile.write(tmp_path / "room.wav", np.bincount([50, 50, 450]) / 4, 16000)
    for name in ("noise", "room"):
        (tmp_path / f"{name}.jsonl").write_text(json.dumps({"audio_filepath": f"{name}.wav"}))

    def run(samples, seed=0, **settings):
        config = AugmentConfig(**{"speeds": [1.0], "gain_db": 0, "chances": ALWAYS} | settings)
        changed = perturb(samples, 16000, load_augmentation(config, tmp_path.joinpath), seed)
        assert changed.dtype == np.float32
        return changed

    return run


def test_each_waveform_augmentation_has_its_exact_effect(apply):
    clip = tone(440)
    assert np.array_equal(apply(clip), clip)
    assert decibels(apply(clip, gain_centre_db=-6)) == pytest.approx(decibels(clip) - 6, abs=1e-3)
    assert np.array_equal(apply(clip, shift_ms=[10, 10]), np.pad(clip[160:], (0, 160)))
    assert np.array_equal(apply(clip, shift_ms=[-10, -10]), np.pad(clip[:-160], (160, 0)))
    noise = apply(clip, noise_file="noise.jsonl", noise_snr_db=[7, 7]) - clip
    assert decibels(clip) - decibels(noise) == pytest.approx(7, abs=0.01)
    wanted = clip + np.pad(clip[:-400], (400, 0)) / 2
    wanted *= 10 ** ((decibels(clip) - decibels(wanted)) / 20)
    np.testing.assert_allclose(apply(clip, impulse_file="room.jsonl"), wanted, atol=1e-4)
    narrow = apply(clip + tone(6000), resample_rates=[8000])
    np.testing.assert_allclose(narrow[500:-500], clip[500:-500], atol=1e-3)
    levelled = apply(clip, level_db=-30, level_prior_samples=10)
    assert decibels(levelled[8000:]) == pytest.approx(-30, abs=0.05)
    assert np.array_equal(apply(clip[:4000], level_db=-30, level_prior_samples=10), levelled[:4000])


def test_draws_follow_the_seed_and_the_chances(apply):
    settings = {"noise_file": "noise.jsonl", "chances": Chances(noise=0.3)}
    clip = tone(440)[:99]
    first = [apply(clip, seed, **settings) for seed in range(200)]
    second = [apply(clip, seed, **settings) for seed in range(200)]
    assert np.array_equal(first, second)
    noisy_count = sum(not np.array_equal(augmented, clip) for augmented in first)
    assert noisy_count == pytest.approx(60, abs=20)


def test_a_clip_is_warped_and_substituted_the_same_in_any_batch():
    ramp = torch.arange(1.0, 201).view(1, -1, 1).expand(50, -1, 8).clone()
    ramp[:, 150:] = 0
    lengths = torch.full((50,), 150)
    seeds = list(range(0, 500, 10))
    config = AugmentConfig(freq_masks=0, time_masks=0, time_warp_frames=5)
    warped = spec_augment(ramp, lengths, config, seeds)
    assert 4 < (warped - ramp).abs().max() <= 5.1
    assert (warped[:, :150].diff(dim=1) >= 0).all()
    config = AugmentConfig(freq_masks=0, time_masks=0, substitutions=3, substitution_frames=10)
    changed = spec_augment(ramp, lengths, config, seeds)
    assert (changed <= ramp).all()
    assert 20 < (changed != ramp)[..., 0].sum(dim=1).max() <= 30
    assert not warped[:, 150:].any()
    assert torch.equal(spec_augment(ramp[7:8, :150], lengths[:1], config, [70]), changed[7:8, :150])


def paddle(tmp_path, entries):
    """Load the augmentation that a PaddleSpeech file with these entries describes."""
    (tmp_path / "a.json").write_text(json.dumps(entries))
    return load_augmentation(AugmentConfig(paddle_file="a.json"), tmp_path.joinpath)


def test_a_paddle_file_takes_the_place_of_the_params(apply, tmp_path):
    assert np.array_equal(perturb(tone(440), 16000, paddle(tmp_path, {}), 1), tone(440))
    params = {
        "volume": {"min_gain_dBFS": -10, "max_gain_dBFS": 4},
        "shift": {"min_shift_ms": -5, "max_shift_ms": 5},
        "speed": {"min_speed_rate": 0.9, "max_speed_rate": 1.1, "num_rates": 3},
        "resample": {"new_sample_rate": 8000},
        "bayesian_normal": {"target_db": -20, "prior_db": -25, "prior_samples": 100},
        "noise": {"min_snr_dB": 3, "max_snr_dB": 9, "noise_manifest_path": "noise.jsonl"},
        "impulse": {"impulse_manifest_path": "room.jsonl"},
        "specaug": {
            "F": 10,
            "T": 50,
            "n_freq_masks": 1,
            "n_time_masks": 2,
            "p": 1.0,
            "W": 5,
            "adaptive_number_ratio": 0.04,
            "adaptive_size_ratio": 0.05,
            "max_n_time_masks": 20,
        },
    }
    found = paddle(tmp_path, [{"type": k, "params": v, "prob": 0.4} for k, v in params.items()])
    assert found.config == AugmentConfig(
        speeds=[0.9, 1.0, 1.1],
        gain_db=7,
        gain_centre_db=-3,
        shift_ms=[-5, 5],
        resample_rates=[8000],
        level_db=-20,
        level_prior_db=-25,
        level_prior_samples=100,
        noise_snr_db=[3, 9],
        noise_file="noise.jsonl",
        impulse_file="room.jsonl",
        freq_masks=1,
        freq_mask_bins=10,
        time_masks=20,
        time_masks_per_frame=0.04,
        time_mask_frames=10**6,
        time_mask_share=0.05,
        time_warp_frames=5,
        chances=Chances(**dict.fromkeys(Chances.model_fields, 0.4)),
    )
    tracked = files_behind(AugmentConfig(paddle_file="a.json"), tmp_path.joinpath)
    assert {f.name for f in tracked} == {"noise.jsonl", "noise.wav", "room.jsonl", "room.wav"}


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ([{"type": "sped", "params": {}}], "did you mean 'speed'"),
        ([{"type": "shift", "params": {}}], "entry 1 has no 'min_shift_ms'"),
        ([3], "entry 1 is not valid"),
        (
            [{"type": "resample", "params": {"new_sample_rate": 8000}, "prob": 2}],
            "chances.resample",
        ),
    ],
)
def test_a_bad_paddle_file_is_explained(tmp_path, entries, message):
    with pytest.raises(AsrlabError, match=f"a.json: .*{message}"):
        paddle(tmp_path, entries)


def test_speed_changes_length_and_pitch():
    faster = perturb(tone(440), 16000, Augmentation(AugmentConfig(speeds=[1.25])), 0)
    assert len(faster) == 12800
    assert np.abs(np.fft.rfft(faster)).argmax() * 16000 / 12800 == 550


def test_spec_augment_keeps_to_its_limits():
    config = AugmentConfig(freq_masks=1, freq_mask_bins=6, time_masks=1, time_mask_frames=15)
    lengths = torch.tensor([300, 50] * 100)
    masked = spec_augment(torch.ones(200, 300, 40), lengths, config, list(range(200))) == 0
    bands = masked.all(dim=1).sum(dim=1)
    spans = masked.all(dim=2)
    assert set(bands.tolist()) == set(range(7))
    assert spans[::2].sum(dim=1).max() == 15
    assert spans[1::2].sum(dim=1).max() == 5  # a tenth of the clip
    assert not spans[1::2, 50:].any()
