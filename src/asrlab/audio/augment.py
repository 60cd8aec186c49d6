"""Augmentation of training clips. Each draw depends only on the seed that a clip is given."""

import random

import torch
from torch import Tensor

from asrlab.audio.config import AugmentConfig
from asrlab.audio.loading import Samples, resample


def draw_speed(config: AugmentConfig, seed: int) -> float:
    """Known before the clip is read, so that batches are planned on the lengths they will have."""
    return config.speeds[seed % len(config.speeds)]


def perturb(samples: Samples, rate: int, config: AugmentConfig, seed: int) -> Samples:
    """Change speed (tempo and pitch together) and volume."""
    gain_db = random.Random(seed).uniform(-config.gain_db, config.gain_db)
    return resample(samples, rate * draw_speed(config, seed), rate) * 10 ** (gain_db / 20)


def spec_augment(
    features: Tensor, lengths: Tensor, config: AugmentConfig, seeds: list[int]
) -> Tensor:
    """Zero random bands and spans of normalised features (batch, frames, bins)."""
    _, frames, bins = features.shape
    count = config.freq_masks + config.time_masks
    streams = [random.Random(seed + 1) for seed in seeds]
    draws = torch.tensor([[s.random() for _ in range(2 * count)] for s in streams])
    draws = draws.view(len(seeds), count, 2).to(features.device)
    all_bins = torch.full_like(lengths, bins)
    widest = all_bins.clamp(max=config.freq_mask_bins)
    longest = (lengths * config.time_mask_share).long().clamp(max=config.time_mask_frames)
    bands = _covered(draws[:, : config.freq_masks], widest, all_bins, bins)
    spans = _covered(draws[:, config.freq_masks :], longest, lengths, frames)
    return features.masked_fill(bands.unsqueeze(1) | spans.unsqueeze(2), 0)


def _covered(draws: Tensor, longest: Tensor, extent: Tensor, size: int) -> Tensor:
    """(batch, size): true under any mask. `draws` (batch, masks, 2) choose width and start."""
    width = (draws[..., 0] * (longest[:, None] + 1)).long()
    start = (draws[..., 1] * (extent[:, None] - width + 1)).long()
    offset = torch.arange(size, device=draws.device) - start.unsqueeze(2)
    return ((offset >= 0) & (offset < width.unsqueeze(2))).any(dim=1)
