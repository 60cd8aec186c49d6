"""The frame loss: each encoder frame learns the forced aligner's HMM state at its centre.

It tells the encoder at once where each phone is, which CTC takes many steps to find out.
"""

from collections.abc import Mapping

import torch.nn.functional as F
from torch import Tensor, nn

from asrlab.nn.encoded import Encoded
from asrlab.nn.layers import Output
from asrlab.nn.masks import valid_mask

NO_STATE = -1  # the target of padding, and of a clip that has no alignment
_WEIGHTS_PREFIX = "frame_loss."  # after the attribute of `AsrModel`


class FrameLoss(nn.Module):
    """An output layer of `classes` states on frames of `width`, which only training uses."""

    def __init__(self, width: int, classes: int, centres: slice, loss_weight: float) -> None:
        """`centres` is the model's `frame_centres`."""
        super().__init__()
        self.output = Output(width, classes)
        self.loss_weight = loss_weight
        self._centres = centres

    def forward(self, encoded: Encoded, states: Tensor) -> Tensor:
        """Return the unweighted loss per clip, for `states` (batch, feature frames)."""
        return frame_cross_entropy(self.output, encoded, states[:, self._centres])


def supervised_frames(encoded: Encoded) -> Tensor:
    """Return the frames (batch, time, width) of the encoder's middle block, or else of its last."""
    return encoded.frames if encoded.middle is None else encoded.middle


def frame_cross_entropy(layer: Output, encoded: Encoded, targets: Tensor) -> Tensor:
    """Return the cross-entropy of `layer` on `supervised_frames`, summed over each clip's frames.

    `targets` (batch, about as many frames) are states or `NO_STATE`. The result is a batch's mean.
    """
    frames = supervised_frames(encoded)
    size = frames.shape[1]
    targets = F.pad(targets, (0, size - targets.shape[1]), value=NO_STATE)  # or crops them
    targets = targets.masked_fill(~valid_mask(encoded.lengths, size), NO_STATE)
    log_probs = layer.log_probs(frames).flatten(0, 1)
    total = F.nll_loss(log_probs, targets.flatten(), ignore_index=NO_STATE, reduction="sum")
    return total / len(frames)


def without_frame_loss(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return the weights of a model in training, less those of its `FrameLoss`."""
    return {name: value for name, value in weights.items() if not name.startswith(_WEIGHTS_PREFIX)}
