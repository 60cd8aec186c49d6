"""Augmenting a batch's features. Each clip's draws depend only on the seed that it is given."""

import random

import torch
import torch.nn.functional as F
from torch import Tensor

from asrlab.audio.augment import happens
from asrlab.audio.config import AugmentConfig
from asrlab.nn.devices import send


def spec_augment(
    features: Tensor, lengths: Tensor, config: AugmentConfig, seeds: list[int]
) -> Tensor:
    """Warp, substitute, then zero bands and spans of normalised features (batch, frames, bins)."""
    chosen = [happens(config, "spectrum", seed) for seed in seeds]
    changed = features
    if config.time_warp_frames or config.substitutions:
        changed = features.clone()
        for clip, length, seed in zip(changed, lengths.tolist(), seeds, strict=True):
            _warp(clip[:length], config.time_warp_frames, random.Random(seed + 2))
            _substitute(clip[:length], config, random.Random(seed + 3))
    changed = _mask(changed, lengths, config, seeds)
    if all(chosen):
        return changed
    return torch.where(
        send(torch.tensor(chosen), features.device).view(-1, 1, 1), changed, features
    )


def _warp(clip: Tensor, reach: int, draw: random.Random) -> None:
    """Move one point in time, stretching what is on one side and squeezing the other."""
    if not reach or len(clip) <= 2 * reach + 2:
        return
    point = draw.randint(reach + 1, len(clip) - reach - 1)
    moved = point + draw.randint(-reach, reach)
    sides = ((clip[:point], moved), (clip[point:], len(clip) - moved))
    parts = [F.interpolate(side.T[None], size, mode="linear")[0].T for side, size in sides]
    clip.copy_(torch.cat(parts))


def _substitute(clip: Tensor, config: AugmentConfig, draw: random.Random) -> None:
    original = clip.clone()
    for _ in range(config.substitutions):
        start = draw.randrange(len(clip))
        size = min(draw.randint(1, config.substitution_frames), len(clip) - start)
        source = draw.randint(0, start)
        clip[start : start + size] = original[source : source + size]


def _mask(features: Tensor, lengths: Tensor, config: AugmentConfig, seeds: list[int]) -> Tensor:
    _, frames, bins = features.shape
    count = config.freq_masks + config.time_masks
    streams = [random.Random(seed + 1) for seed in seeds]
    draws = torch.tensor([[s.random() for _ in range(2 * count)] for s in streams])
    draws = send(draws.view(len(seeds), count, 2), features.device)
    if config.time_masks_per_frame:
        numbers = torch.arange(1, config.time_masks + 1, device=features.device)
        draws[:, config.freq_masks :, 0] *= (
            numbers <= lengths[:, None] * config.time_masks_per_frame
        )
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
