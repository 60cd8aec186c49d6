"""The front end: waveforms to normalised features. Training and inference use the same module."""

from pathlib import Path
from typing import Self

import torch
from torch import Tensor, nn

from asrlab.audio.config import FeatureConfig
from asrlab.audio.normalizer import Normalizer
from asrlab.nn.features import FeatureExtractor
from asrlab.nn.masks import zero_padding

_STD_OFFSET = 1e-5  # added to a clip's standard deviation, which may be 0


class Frontend(nn.Module):
    """Feature extraction at `rate` Hz, then cepstral mean and variance normalisation (CMVN).

    `config.normalize` says whose statistics CMVN uses: the corpus's (`global`), the clip's
    (`utterance`), or the clip's mean and the corpus's deviation (`utterance_mean`). Without a
    `normalizer` the corpus's are 0 and 1, which gives the features that one is estimated from.
    """

    mean: Tensor  # the corpus's, (dimension,) or a scalar
    std: Tensor  # likewise

    def __init__(self, config: FeatureConfig, rate: int, normalizer: Normalizer | None) -> None:
        super().__init__()
        self.extractor = FeatureExtractor(config, rate)
        self.rate = rate
        self.mode = config.normalize
        self.gives_samples = config.kind == "waveform"  # raw samples, which a model scales itself
        mean = normalizer.mean if normalizer else 0.0
        std = normalizer.std if normalizer else 1.0
        self.register_buffer("mean", torch.tensor(mean, dtype=torch.float32), persistent=False)
        self.register_buffer("std", torch.tensor(std, dtype=torch.float32), persistent=False)

    @classmethod
    def load(cls, normalizer: Path, config: FeatureConfig, rate: int) -> Self:
        """Build a front end with the CMVN statistics in a file. Some kinds need no such file."""
        if not config.needs_statistics:
            return cls(config, rate, None)
        return cls(config, rate, Normalizer.load(normalizer, config, rate))

    @torch.no_grad()
    def forward(self, samples: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Return features (batch, frames, dimension), zero where padded, and frame counts (batch,).

        `samples` is (batch, time) with full scale 1, and `lengths` (batch,) counts samples.
        """
        features, counts = self.extractor(samples, lengths)
        return self.normalize(features, counts), counts

    def normalize(self, features: Tensor, counts: Tensor) -> Tensor:
        """Apply CMVN to zero-padded (batch, frames, dimension), of clips with `counts` frames."""
        if not self.extractor.config.needs_statistics:
            return features
        frames = counts.view(-1, 1, 1)
        if self.mode != "global":
            clip_mean = features.sum(1, keepdim=True) / frames
            features = zero_padding(features - clip_mean, counts)
        if self.mode == "utterance":
            clip_variance = features.square().sum(1, keepdim=True) / (frames - 1).clamp(min=1)
            return features / (clip_variance.sqrt() + _STD_OFFSET)
        normalised = (features - self.mean) / self.std
        return zero_padding(normalised, counts)
