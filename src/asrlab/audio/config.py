"""The `features`, `normalizer` and `augment` sections of `params.yaml`."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from asrlab.core.config import Settings, option
from asrlab.core.limits import MAX_REPEATS

MIN_BINS = 7  # two unpadded 3x3 stride-2 convolutions need this many
_SHERPA_WINDOW_MS = 25.0  # sherpa-onnx has no setting for these two
_SHERPA_HOP_MS = 10.0

FeatureKind = Literal["fbank", "sherpa", "mel", "spectrogram", "mfcc", "waveform", "whisper_mel"]


class FeatureConfig(Settings):
    """How a waveform becomes feature frames. Each `rate` below is a sample rate in Hz."""

    kind: FeatureKind = option(
        "fbank", "fbank (Kaldi), sherpa, mel (NeMo), spectrogram, mfcc, waveform, whisper_mel"
    )
    mels: int = option(40, "number of mel filters", ge=MIN_BINS, le=512)
    window_ms: float = option(
        25.0, "length of the analysis window; sherpa: always 25", ge=5, le=200
    )
    hop_ms: float = option(10.0, "time from one frame to the next; sherpa: always 10", ge=1, le=100)
    cepstra: int = option(13, "cepstral coefficients kept when kind is mfcc", ge=MIN_BINS)
    deltas: int = option(0, "append time derivatives: 1 for deltas, 2 for delta-deltas", ge=0, le=2)
    dither: float = option(
        0.0,
        "std of noise added in training, in steps of a 16-bit sample",
        ge=0,
        may_change_on_resume=True,
    )
    normalize: Literal["global", "utterance", "utterance_mean"] = option(
        "global", "CMVN: global, utterance, utterance_mean (with the global std)"
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.kind == "mfcc" and self.cepstra > self.mels:
            raise ValueError(f"cepstra ({self.cepstra}) can be at most mels ({self.mels})")
        return self

    @property
    def needs_statistics(self) -> bool:
        """Whether CMVN applies. Raw samples and Whisper's features have a scale of their own."""
        return self.kind not in ("waveform", "whisper_mel")

    def window_samples(self, rate: int) -> int:
        window_ms = _SHERPA_WINDOW_MS if self.kind == "sherpa" else self.window_ms
        return int(rate * window_ms / 1000)

    def hop_samples(self, rate: int) -> int:
        hop_ms = _SHERPA_HOP_MS if self.kind == "sherpa" else self.hop_ms
        return int(rate * hop_ms / 1000)

    def dimension(self, rate: int) -> int:
        """Return the number of values in a feature frame, deltas included."""
        static_size = {
            "fbank": self.mels,
            "sherpa": self.mels,
            "mel": self.mels,
            "whisper_mel": self.mels,
            "spectrogram": self.window_samples(rate) // 2 + 1,
            "mfcc": self.cepstra,
            "waveform": self.hop_samples(rate),  # a frame is one hop of raw samples
        }
        return static_size[self.kind] * (1 + self.deltas)


class NormalizerConfig(Settings):
    """Where the statistics for cepstral mean and variance normalisation (CMVN) come from."""

    statistics_file: str | None = option(
        None, "CMVN statistics to import; null: estimate them on train", tracked="file"
    )
    sample_clips: int | None = option(
        None, "most clips to estimate them on; null: 10,000 from shards, else all", ge=1
    )


Probability = Annotated[float, Field(ge=0, le=1)]
Range = Annotated[  # [lowest, highest]
    list[Annotated[float, Field(ge=-1000, le=1000)]], Field(min_length=2, max_length=2)
]


class Chances(Settings):
    """The probability that a clip gets each kind of augmentation, where that kind is set up."""

    speed: Probability = option(1.0, "probability of speed perturbation")
    shift: Probability = option(1.0, "probability of a time shift")
    impulse: Probability = option(0.5, "probability of reverberation")
    noise: Probability = option(0.5, "probability of added noise")
    resample: Probability = option(0.5, "probability of passing through another sample rate")
    level: Probability = option(1.0, "probability of automatic gain control")
    gain: Probability = option(1.0, "probability of a random gain")
    spectrum: Probability = option(1.0, "probability of SpecAugment and SpecSub")


class AugmentConfig(Settings):
    """Augmentation of training clips: their waveforms, their features, joining and splicing."""

    speeds: list[Annotated[float, Field(ge=0.5, le=2)]] = option(
        [0.9, 0.95, 1.0, 1.05, 1.1], "speed factors; one is drawn per clip and epoch", min_length=1
    )
    gain_db: float = option(6.0, "random gain: most dB above or below gain_centre_db", ge=0, le=40)
    gain_centre_db: float = option(0.0, "middle of the range of the random gain", ge=-40, le=40)
    shift_ms: Range = option([0.0, 0.0], "range of the random time shift; positive is earlier")
    impulse_file: str | None = option(
        None, "manifest of room impulse responses; null: no reverberation", tracked="file"
    )
    noise_file: str | None = option(
        None, "manifest of noise recordings; null: no added noise", tracked="file"
    )
    noise_snr_db: Range = option([5.0, 20.0], "range of the signal-to-noise ratio of added noise")
    resample_rates: list[Annotated[int, Field(ge=1000, le=192000)]] = option(
        [], "sample rates to pass clips through, such as 8000 for telephones"
    )
    level_db: float | None = option(
        None, "target of automatic gain control, in dBFS; null: off", ge=-60, le=0
    )
    level_prior_db: float = option(
        -20.0, "level that gain control assumes at the start of a clip", ge=-100, le=0
    )
    level_prior_samples: float = option(1600.0, "weight of level_prior_db, in samples", gt=0)
    freq_masks: int = option(2, "SpecAugment: frequency masks per clip", ge=0, le=MAX_REPEATS)
    freq_mask_bins: int = option(6, "widest frequency mask", ge=0)
    time_masks: int = option(2, "SpecAugment: time masks per clip", ge=0, le=MAX_REPEATS)
    time_masks_per_frame: float | None = option(
        None, "cap on time masks, so short clips get fewer; null: no cap", gt=0
    )
    time_mask_frames: int = option(15, "longest time mask", ge=0)
    time_mask_share: float = option(
        0.1, "longest time mask, as a share of the clip", ge=0, le=1, may_change_on_resume=True
    )
    time_warp_frames: int = option(0, "SpecAugment: largest time warp; 0: off", ge=0)
    substitutions: int = option(
        0, "SpecSub: spans per clip overwritten with earlier frames", ge=0, le=MAX_REPEATS
    )
    substitution_frames: int = option(30, "longest span that SpecSub overwrites", ge=1)
    join_share: Probability = option(0.0, "share of clips that get another clip appended")
    join_seconds: float = option(20.0, "longest clip that joining may make", gt=0, le=300)
    cut_seconds: float | None = option(
        None, "cut clips between words into pieces about this long; null: whole clips", ge=1
    )
    splice_share: Probability = option(
        0.0, "share of clips replaced by ones spliced from words of other clips"
    )
    splice_words: int = option(2, "most consecutive words that splicing takes from one clip", ge=1)
    splice_same_speaker: Probability = option(
        0.5, "share of spliced clips whose words all come from one speaker"
    )
    splice_balance: Probability = option(
        0.5, "splicing draws words: 0, by their frequency; 1, all equally often"
    )
    chances: Chances = option(Chances(), "how often a clip gets each augmentation that is set up")
    paddle_file: str | None = option(
        None, "Paddle's augmentation JSON; replaces all but joining and splicing", tracked="file"
    )
