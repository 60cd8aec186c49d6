"""Padding waveforms of unequal length into one tensor."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from asrlab.audio.loading import Samples


def pad_samples(clips: Sequence[Samples]) -> tuple[Tensor, Tensor]:
    """Return the clips as zero-padded samples (batch, longest), and their lengths (batch,)."""
    # With numpy, since torch would start a second set of threads in the thread that reads ahead.
    samples = np.empty((len(clips), max(map(len, clips))), np.float32)
    for row, clip in zip(samples, clips, strict=True):
        row[: len(clip)] = clip
        row[len(clip) :] = 0
    return torch.from_numpy(samples), torch.tensor([len(clip) for clip in clips])
