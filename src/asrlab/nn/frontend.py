"""From samples to what a model reads: the same module in training and in inference."""

from pathlib import Path
from typing import Self

import torch
from torch import Tensor, nn

from asrlab.audio.config import FeatureConfig
from asrlab.audio.normalizer import Normalizer
from asrlab.nn.features import FeatureExtractor, zero_padding


class Frontend(nn.Module):
    """Normalised features (batch, frames, dimension), zero where padded, and their lengths.

    Without a normalizer it gives the features that one is estimated from.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, config: FeatureConfig, rate: int, normalizer: Normalizer | None) -> None:
        super().__init__()
        self.extractor = FeatureExtractor(config, rate)
        self.rate = rate
        self.mode = config.normalize
        self.gives_samples = config.kind == "waveform"  # which a model scales for itself
        mean, std = (normalizer.mean, normalizer.std) if normalizer else (0.0, 1.0)
        self.register_buffer("mean", torch.tensor(mean, dtype=torch.float32), persistent=False)
        self.register_buffer("std", torch.tensor(std, dtype=torch.float32), persistent=False)

    @classmethod
    def load(cls, normalizer: Path, config: FeatureConfig, rate: int) -> Self:
        needed = config.kind != "waveform"
        return cls(config, rate, Normalizer.load(normalizer, config, rate) if needed else None)

    @torch.no_grad()
    def forward(self, samples: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        features, counts = self.extractor(samples, lengths)
        if self.gives_samples:
            return features, counts
        frames = counts.view(-1, 1, 1)
        if self.mode != "global":
            features = zero_padding(features - features.sum(1, keepdim=True) / frames, counts)
        if self.mode == "utterance":
            variance = features.square().sum(1, keepdim=True) / (frames - 1).clamp(min=1)
            return features / (variance.sqrt() + 1e-5), counts
        return zero_padding((features - self.mean) / self.std, counts), counts
