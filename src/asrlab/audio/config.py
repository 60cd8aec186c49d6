"""Settings of the front end and of augmentation, kept free of torch."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from asrlab.core.config import Settings, option

MIN_BINS = 7  # two unpadded 3x3 stride-2 convolutions need this many


class FeatureConfig(Settings):
    kind: Literal["fbank", "mel", "spectrogram", "mfcc", "waveform"] = option(
        "fbank", "fbank (Kaldi), mel (NeMo), spectrogram, mfcc, waveform"
    )
    mels: int = option(40, ge=MIN_BINS, le=512)
    window_ms: float = option(25.0, ge=5, le=200)
    hop_ms: float = option(10.0, ge=1, le=100)
    cepstra: int = option(13, "mfcc only", ge=MIN_BINS)
    deltas: int = option(0, "orders of time derivatives to append", ge=0, le=2)
    dither: float = option(
        0.0, "in training only; in steps of a 16-bit sample", ge=0, may_change_on_resume=True
    )
    normalize: Literal["global", "utterance", "utterance_mean"] = option(
        "global", "global, utterance, or utterance_mean (own mean, global std)"
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.kind == "mfcc" and self.cepstra > self.mels:
            raise ValueError(f"cepstra ({self.cepstra}) can be at most mels ({self.mels})")
        return self

    def window_samples(self, rate: int) -> int:
        return int(rate * self.window_ms / 1000)

    def hop_samples(self, rate: int) -> int:
        return int(rate * self.hop_ms / 1000)

    def dimension(self, rate: int) -> int:
        spectrum = self.window_samples(rate) // 2 + 1
        base = {
            "spectrogram": spectrum,
            "mfcc": self.cepstra,
            "waveform": self.hop_samples(rate),
        }.get(self.kind, self.mels)
        return base * (1 + self.deltas)


class NormalizerConfig(Settings):
    statistics_file: str | None = option(
        None, "use these instead of estimating them", tracked="file"
    )


Chance = Annotated[float, Field(ge=0, le=1)]
Range = Annotated[
    list[Annotated[float, Field(ge=-1000, le=1000)]], Field(min_length=2, max_length=2)
]


class Chances(Settings):
    speed: Chance = 1.0
    shift: Chance = 1.0
    impulse: Chance = 0.5
    noise: Chance = 0.5
    resample: Chance = 0.5
    level: Chance = 1.0
    gain: Chance = 1.0
    spectrum: Chance = option(1.0, "masks, warp and substitutions")


class AugmentConfig(Settings):
    speeds: list[Annotated[float, Field(ge=0.5, le=2)]] = option(
        [0.9, 0.95, 1.0, 1.05, 1.1], "one is drawn per clip and epoch", min_length=1
    )
    gain_db: float = option(6.0, "volume changes by up to this much, either way", ge=0, le=40)
    gain_centre_db: float = option(0.0, "from this", ge=-40, le=40)
    shift_ms: Range = option([0.0, 0.0], "least and most; positive is earlier")
    impulse_file: str | None = option(None, "a manifest of room responses", tracked="file")
    noise_file: str | None = option(None, "a manifest of noise recordings", tracked="file")
    noise_snr_db: Range = option([5.0, 20.0])
    resample_rates: list[Annotated[int, Field(ge=1000, le=192000)]] = option(
        [], "pass through one of these, such as 8000"
    )
    level_db: float | None = option(
        None, "online normalisation to this level; null: none", ge=-60, le=0
    )
    level_prior_db: float = option(-20.0, "what it assumes at the start", ge=-100, le=0)
    level_prior_samples: float = option(1600.0, "and with what weight", gt=0)
    freq_masks: int = option(2, "SpecAugment", ge=0)
    freq_mask_bins: int = option(6, "widest frequency mask", ge=0)
    time_masks: int = option(2, ge=0)
    time_masks_per_frame: float | None = option(
        None, "fewer for short clips; null: always all", gt=0
    )
    time_mask_frames: int = option(15, "longest time mask", ge=0)
    time_mask_share: float = option(
        0.1, "and at most this share of the clip", ge=0, le=1, may_change_on_resume=True
    )
    time_warp_frames: int = option(0, "a point moves by up to this", ge=0)
    substitutions: int = option(0, "spans overwritten with earlier frames", ge=0)
    substitution_frames: int = option(30, "longest such span", ge=1)
    join_share: Chance = option(0.0, "of clips that get another one appended")
    join_seconds: float = option(20.0, "if the two last no longer than this", gt=0, le=300)
    splice_share: Chance = option(0.0, "of clips that give way to words cut from others")
    splice_words: int = option(2, "most words in a row from one clip", ge=1)
    splice_same_speaker: Chance = option(0.5, "share of those clips that keep to one speaker")
    splice_balance: Chance = option(0.5, "0: words come as often as said; 1: all equally often")
    chances: Chances = option(Chances(), "that a clip gets each change that is set up above")
    paddle_file: str | None = option(
        None, "Paddle's augmentation JSON, in place of all but joining and splicing", tracked="file"
    )
