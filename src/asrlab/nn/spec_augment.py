"""SpecAugment (time warping and masking) and SpecSub (substitution) on a batch of features.

Each clip's random draws depend only on its own seed, so it is augmented alike in any batch.
torchaudio's masking draws from torch's global generator, and does not know each clip's length.
"""

import random
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from asrlab.audio.augment import happens
from asrlab.audio.config import AugmentConfig
from asrlab.nn.devices import send

# Added to a clip's seed, to give each kind of change a random stream of its own.
_MASK_STREAM = 1
_WARP_STREAM = 2
_SUBSTITUTION_STREAM = 3


def spec_augment(
    features: Tensor,
    lengths: Tensor,
    config: AugmentConfig,
    seeds: list[int],
    mask_seeds: Sequence[int] | None = None,
) -> Tensor:
    """Return normalised features (batch, frames, bins) after time warping, SpecSub and masking.

    `lengths` (batch,) counts frames, and `seeds` has one seed for each clip. A clip is augmented
    with the probability `config.chances.spectrum`, and otherwise comes back as it was. The draws
    depend on the lengths, so give those on the CPU, or the host has to wait for them.
    `mask_seeds` take the place of `seeds` for the masks alone.
    """
    augmented = features
    if config.time_warp_frames or config.substitutions:
        move = _move_frames if features.is_cpu else _move_frames_at_once
        augmented = move(features, lengths.tolist(), config, seeds)
    device_lengths = send(lengths.cpu(), features.device)
    augmented = _mask(augmented, device_lengths, config, list(mask_seeds or seeds))
    chosen = [happens(config, "spectrum", seed) for seed in seeds]
    if all(chosen):
        return augmented
    is_chosen = send(torch.tensor(chosen), features.device).view(-1, 1, 1)
    return torch.where(is_chosen, augmented, features)


def _move_frames(
    features: Tensor, lengths: list[int], config: AugmentConfig, seeds: list[int]
) -> Tensor:
    """Return `features` (batch, frames, bins) after time warping and SpecSub, clip by clip."""
    moved = features.clone()
    for padded_clip, length, seed in zip(moved, lengths, seeds, strict=True):
        clip = padded_clip[:length]
        _warp_time(clip, config.time_warp_frames, random.Random(seed + _WARP_STREAM))
        _substitute(clip, config, random.Random(seed + _SUBSTITUTION_STREAM))
    return moved


def _move_frames_at_once(
    features: Tensor, lengths: list[int], config: AugmentConfig, seeds: list[int]
) -> Tensor:
    """Compute `_move_frames` in a few operations on a GPU, however many clips there are.

    The host moves the frames' indices in place of the frames. That tells, for each new frame, the
    fractional index of the old one, at which the device then interpolates.
    """
    rows, frames, _ = features.shape
    indices = torch.arange(frames, dtype=torch.float64).repeat(rows, 1).unsqueeze(2)
    sources = send(_move_frames(indices, lengths, config, seeds), features.device)
    earlier = features.gather(1, sources.floor().long().expand_as(features))
    later_index = sources.ceil().long().clamp(max=frames - 1)
    later = features.gather(1, later_index.expand_as(features))
    return earlier.lerp(later, sources.frac().to(features.dtype))


def _warp_time(clip: Tensor, max_shift: int, rng: random.Random) -> None:
    """Move a random frame of `clip` (frames, bins) by up to `max_shift` frames, in place.

    The frames on one side of it are stretched, and those on the other are squeezed.
    """
    if not max_shift or len(clip) <= 2 * max_shift + 2:
        return
    anchor = rng.randint(max_shift + 1, len(clip) - max_shift - 1)
    moved_anchor = anchor + rng.randint(-max_shift, max_shift)
    left = _resize(clip[:anchor], moved_anchor)
    right = _resize(clip[anchor:], len(clip) - moved_anchor)
    clip.copy_(torch.cat([left, right]))


def _resize(frames: Tensor, count: int) -> Tensor:
    """Interpolate (frames, bins) linearly along time, to (count, bins)."""
    resized: Tensor = F.interpolate(frames.T.unsqueeze(0), count, mode="linear")
    return resized[0].T


def _substitute(clip: Tensor, config: AugmentConfig, rng: random.Random) -> None:
    """Apply SpecSub in place: overwrite random spans of `clip` (frames, bins) with earlier ones."""
    original = clip.clone()
    for _ in range(config.substitutions):
        start = rng.randrange(len(clip))
        size = min(rng.randint(1, config.substitution_frames), len(clip) - start)
        source = rng.randint(0, start)
        clip[start : start + size] = original[source : source + size]


def _mask(features: Tensor, lengths: Tensor, config: AugmentConfig, seeds: list[int]) -> Tensor:
    """Return `features` (batch, frames, bins) with random frequency bands and time spans zeroed."""
    _, frames, bins = features.shape
    draws = send(_draw_masks(seeds, config.freq_masks + config.time_masks), features.device)
    freq_draws = draws[:, : config.freq_masks]
    time_draws = draws[:, config.freq_masks :]
    if config.time_masks_per_frame:  # a short clip gets fewer masks: the others have width 0
        mask_numbers = torch.arange(1, config.time_masks + 1, device=features.device)
        allowed_masks = lengths.unsqueeze(1) * config.time_masks_per_frame
        time_draws[..., 0] *= mask_numbers <= allowed_masks

    bin_counts = torch.full_like(lengths, bins)
    max_bins = bin_counts.clamp(max=config.freq_mask_bins)
    max_frames = (lengths * config.time_mask_share).long().clamp(max=config.time_mask_frames)
    masked_bins = _covered(freq_draws, max_bins, bin_counts, bins)
    masked_frames = _covered(time_draws, max_frames, lengths, frames)
    return features.masked_fill(masked_bins.unsqueeze(1) | masked_frames.unsqueeze(2), 0)


def _draw_masks(seeds: list[int], masks: int) -> Tensor:
    """Return (clips, masks, 2) uniform draws from 0 to 1: for each mask's width, and its start."""
    rows = []
    for seed in seeds:
        rng = random.Random(seed + _MASK_STREAM)
        rows.append([rng.random() for _ in range(2 * masks)])
    return torch.tensor(rows).view(len(seeds), masks, 2)


def _covered(draws: Tensor, max_widths: Tensor, lengths: Tensor, size: int) -> Tensor:
    """Place masks along an axis of `size` frames or bins. Returns (batch, size), true under any.

    `draws` is (batch, masks, 2), from `_draw_masks`. A clip's masks are at most `max_widths`
    (batch,) wide, and lie within its first `lengths` (batch,) positions.
    """
    widths = (draws[..., 0] * (max_widths.unsqueeze(1) + 1)).long()
    starts = (draws[..., 1] * (lengths.unsqueeze(1) - widths + 1)).long()
    offsets = torch.arange(size, device=draws.device) - starts.unsqueeze(2)
    is_inside = (offsets >= 0) & (offsets < widths.unsqueeze(2))  # (batch, masks, size)
    return is_inside.any(dim=1)
