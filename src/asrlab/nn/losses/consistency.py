"""The consistency loss of CR-CTC (Yao et al., 2025), between two views of each clip."""

import torch.nn.functional as F
from torch import Tensor

from asrlab.nn.masks import valid_mask


def consistency_loss(log_probs: Tensor, lengths: Tensor) -> Tensor:
    """Return KL(other view || this view), summed over real frames, as a mean over the rows.

    `log_probs` is (2 x clips, time, units): one view of each clip, and then the other. The other
    view is a fixed target, so no gradient flows to it.
    """
    rows, frames, _ = log_probs.shape
    other_view = log_probs.detach().roll(rows // 2, dims=0)
    divergences = F.kl_div(log_probs, other_view, reduction="none", log_target=True).sum(dim=2)
    return divergences.masked_fill(~valid_mask(lengths, frames), 0).sum() / rows
