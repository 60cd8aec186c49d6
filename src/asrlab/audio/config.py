"""Settings of the front end and of augmentation, kept free of torch."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from asrlab.core.config import Settings, option

MIN_BINS = 7  # two unpadded 3x3 stride-2 convolutions need this many


class FeatureConfig(Settings):
    kind: Literal["fbank", "mel", "spectrogram", "mfcc"] = option(
        "fbank", "fbank (Kaldi), mel (NeMo), spectrogram, mfcc"
    )
    mels: int = option(40, ge=MIN_BINS, le=512)
    window_ms: float = option(25.0, ge=5, le=200)
    hop_ms: float = option(10.0, ge=1, le=100)
    cepstra: int = option(13, "mfcc only", ge=MIN_BINS)
    deltas: int = option(0, "orders of time derivatives to append", ge=0, le=2)
    dither: float = option(0.0, "in training only; in steps of a 16-bit sample", ge=0)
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
        base = {"spectrogram": spectrum, "mfcc": self.cepstra}.get(self.kind, self.mels)
        return base * (1 + self.deltas)


class AugmentConfig(Settings):
    speeds: list[Annotated[float, Field(ge=0.5, le=2)]] = option(
        [0.9, 0.95, 1.0, 1.05, 1.1], "one is drawn per clip and epoch", min_length=1
    )
    gain_db: float = option(6.0, "volume changes by up to this much, either way", ge=0, le=40)
    freq_masks: int = option(2, "SpecAugment", ge=0)
    freq_mask_bins: int = option(6, "widest frequency mask", ge=0)
    time_masks: int = option(2, ge=0)
    time_mask_frames: int = option(15, "longest time mask", ge=0)
    time_mask_share: float = option(0.1, "and at most this share of the clip", ge=0, le=1)
