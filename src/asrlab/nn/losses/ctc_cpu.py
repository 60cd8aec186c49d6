"""CTC's forward-backward algorithm on a CPU, in probabilities that are rescaled at each frame.

PyTorch's works in logarithms, and spends nearly all its time in `exp` and `log`. This one only adds
and multiplies, but has less range. It notices when that could matter, and then gives no result.

A target of n tokens has 2n + 1 states: blanks at the even indices, and its tokens between them.
"""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from asrlab.core.compiled import compiled, inlined

Table = NDArray[np.float64]

# A state this far below its frame's total counts as zero, which keeps slow denormal numbers out.
_NEGLIGIBLE = 1e-280
# What is lost that way cannot matter while the rescaled paths through each frame sum to this much.
_LEAST_TRUSTED = 1e-250
_LEAST_OCCUPANCY = 1e-20  # a smaller one adds nothing to a gradient in float32
_MARGIN = 2  # columns of zeros around a row of states, for the longest move of a path


def ctc_total(
    log_probs: Tensor, lengths: Tensor, ids: Tensor, id_counts: Tensor, blank_id: int
) -> Tensor | None:
    """Return the sum of the clips' CTC losses, or None if a clip needs the range of logarithms.

    `log_probs` is (batch, time, units) in float32, and `ids` (batch, longest) has the targets. A
    clip with too few frames for its target counts as zero.
    """
    scores = log_probs.detach().contiguous().numpy()
    gradient = np.zeros_like(scores)
    total = 0.0
    for clip, (frames, count) in enumerate(zip(lengths.tolist(), id_counts.tolist(), strict=True)):
        tokens = ids[clip, :count].numpy()
        if frames == 0 or frames < count + np.count_nonzero(tokens[1:] == tokens[:-1]):
            continue
        labels = np.full(2 * count + 1, blank_id)
        labels[1::2] = tokens
        units, columns = np.unique(labels, return_inverse=True)
        probabilities = np.exp(scores[clip, :frames][:, units], dtype=np.float64)
        total += _clip_loss(probabilities.take(columns, axis=1), labels, gradient[clip])
        if not math.isfinite(total):
            return None
    loss: Tensor = _KnownGradient.apply(log_probs, total, torch.from_numpy(gradient))
    return loss


class _KnownGradient(torch.autograd.Function):
    """A scalar `loss` of `log_probs`, whose `gradient` is computed already."""

    @staticmethod
    def forward(context: Any, log_probs: Tensor, loss: float, gradient: Tensor) -> Tensor:
        context.save_for_backward(gradient)
        return log_probs.new_tensor(loss)

    @staticmethod
    def backward(context: Any, loss_grad: Tensor) -> tuple[Tensor, None, None]:
        (gradient,) = context.saved_tensors
        return gradient * loss_grad, None, None


@inlined
def _rescale(row: Table) -> float:
    """Divide `row` by its sum, and return that. A row that is too small gives NaN."""
    total = 0.0
    for state in range(len(row)):
        total += row[state]
    if not total > _NEGLIGIBLE / _LEAST_TRUSTED:
        return math.nan
    scale = 1 / total
    for state in range(len(row)):
        value = row[state] * scale
        row[state] = value if value > _NEGLIGIBLE else 0.0
    return total


@compiled
def _clip_loss(emissions: Table, labels: NDArray[np.int64], gradient: NDArray[np.float32]) -> float:
    """Return one clip's loss, or NaN, and subtract each unit's occupancy from `gradient`.

    `labels` (states,) has each state's unit, and `emissions` (frames, states) that unit's
    probability. `gradient` is (frames, units).
    """
    frames, states = emissions.shape
    # 1 where a path may come from two states back, which skips a blank between unequal tokens.
    may_skip = np.zeros(states + _MARGIN)
    for state in range(3, states, 2):
        may_skip[state] = labels[state] != labels[state - 2]

    alphas = np.zeros((frames + 1, _MARGIN + states))  # row 0 is before the first frame
    alphas[0, _MARGIN] = 1.0
    log_likelihood = 0.0
    for frame in range(frames):
        before = alphas[frame]
        alpha = alphas[frame + 1, _MARGIN:]
        for state in range(states):
            arriving = before[state + 2] + before[state + 1] + may_skip[state] * before[state]
            alpha[state] = arriving * emissions[frame, state]
        log_likelihood += math.log(_rescale(alpha))
    log_likelihood += np.log(alphas[frames, -2:].sum())
    if not _subtract_occupancies(alphas[1:], emissions, may_skip, labels, gradient):
        return math.nan
    return float(-log_likelihood)


@compiled
def _subtract_occupancies(
    alphas: Table,
    emissions: Table,
    may_skip: Table,
    labels: NDArray[np.int64],
    gradient: NDArray[np.float32],
) -> bool:
    """Run the backward pass over the padded `alphas`. Returns whether the range sufficed."""
    frames, states = emissions.shape
    after = np.zeros(states + _MARGIN)  # the next frame's betas, times its emissions
    after[states - 1] = 1.0
    beta = np.empty(states)
    for frame in range(frames - 1, -1, -1):
        for state in range(states):
            beta[state] = after[state] + after[state + 1] + may_skip[state + 2] * after[state + 2]
        if math.isnan(_rescale(beta)):
            return False
        alpha = alphas[frame, _MARGIN:]
        through_frame = 0.0
        for state in range(states):
            through_frame += alpha[state] * beta[state]
            after[state] = beta[state] * emissions[frame, state]
        if not through_frame > _LEAST_TRUSTED:
            return False
        scale = 1 / through_frame
        for state in range(states):
            occupancy = alpha[state] * beta[state] * scale
            if occupancy > _LEAST_OCCUPANCY:
                gradient[frame, labels[state]] -= occupancy
    return True
