"""The CTC loss as two Triton kernels: the forward-backward recursion, and the gradient.

A target of U tokens has 2U + 1 states. The odd ones are its tokens, and the even ones the blanks
around them. PyTorch's CUDA loss adds the states of one token into the gradient with atomics, in an
order that varies, and reads the lengths on the host. These kernels do neither.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

from asrlab.nn.kernels.logspace import launch_sizes, log_add, shift_up

FRAMES_PER_PROGRAM = 32  # of the gradient kernel: one warp, with a thread for each frame
# Triton would otherwise compile anew whenever one of these is 1, or a multiple of 16.
_SIZES = ["max_frames", "max_tokens", "units", "blank"]


@triton.jit(do_not_specialize=_SIZES)
def recursion_kernel(
    log_probs: tl.tensor,  # (batch, max_frames, units)
    frame_counts: tl.tensor,  # (batch,)
    targets: tl.tensor,  # (batch, max_tokens)
    token_counts: tl.tensor,  # (batch,)
    scores: tl.tensor,  # out: (batch, 2, max_frames, 2 * max_tokens + 1)
    totals: tl.tensor,  # out: (batch,) log-probabilities of the targets
    max_frames: int,
    max_tokens: int,
    units: int,
    blank: int,
    BLOCK: tl.constexpr,
) -> None:
    """Run the recursion of one clip in one direction, with all states side by side.

    The backward recursion is the forward one on reversed frames and states. Only the forward
    scores include a state's own log-probability, so the two add up to all paths through it.
    """
    clip = tl.program_id(0).to(tl.int64)
    direction = tl.program_id(1)
    is_backward = direction == 1
    # A count beyond the padding must not lead outside the tensors.
    frame_count = tl.minimum(tl.load(frame_counts + clip), max_frames)
    state_count = 2 * tl.minimum(tl.load(token_counts + clip), max_tokens) + 1
    max_states = 2 * max_tokens + 1

    positions = tl.arange(0, BLOCK)  # the states in the order that this direction meets them
    is_real = positions < state_count
    is_token = is_real & (positions % 2 == 1)
    states = tl.where(is_backward, state_count - 1 - positions, positions)
    target = targets + clip * max_tokens
    labels = tl.load(target + states // 2, mask=is_token, other=blank)
    # A path may skip the blank between two tokens, unless they are equal.
    has_previous = is_token & (positions > 1)
    previous_tokens = states // 2 + tl.where(is_backward, 1, -1)
    previous_labels = tl.load(target + previous_tokens, mask=has_previous, other=blank)
    may_skip = has_previous & (labels != previous_labels)

    clip_log_probs = log_probs + clip * max_frames * units
    clip_scores = scores + (2 * clip + direction) * max_frames * max_states
    alpha = tl.where(positions == 0, 0.0, -float("inf"))  # before the first frame
    step = 0
    while step < frame_count:
        frame = tl.where(is_backward, frame_count - 1 - step, step)
        emitted = tl.load(clip_log_probs + frame * units + labels, is_real, other=-float("inf"))
        advancing = shift_up(alpha, positions, 1)
        skipping = tl.where(may_skip, shift_up(alpha, positions, 2), -float("inf"))
        entering = log_add(log_add(alpha, advancing), skipping)
        alpha = entering + emitted
        stored = tl.where(is_backward, entering, alpha)
        tl.store(clip_scores + frame * max_states + states, stored, mask=is_real)
        step += 1

    # A path ends in the last token, or in the blank after it.
    ending = log_add(alpha, shift_up(alpha, positions, 1))
    total = tl.sum(tl.where(positions == state_count - 1, ending, 0.0), 0)
    tl.store(totals + clip, total, mask=direction == 0)


@triton.jit(do_not_specialize=_SIZES)
def gradient_kernel(
    frame_counts: tl.tensor,
    targets: tl.tensor,
    token_counts: tl.tensor,
    scores: tl.tensor,  # these two are the recursion's results
    totals: tl.tensor,
    loss_gradients: tl.tensor,  # (batch,)
    gradients: tl.tensor,  # out: (batch, max_frames, units), and zero at first
    max_frames: int,
    max_tokens: int,
    units: int,
    blank: int,
    BLOCK: tl.constexpr,
) -> None:
    """Take each state's occupancy off the gradient of its label, for a block of one clip's frames.

    The states are taken one after another, so the order of each sum is fixed.
    """
    clip = tl.program_id(0).to(tl.int64)
    frames = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK).to(tl.int64)
    total = tl.load(totals + clip)
    weight = tl.load(loss_gradients + clip)
    token_count = tl.minimum(tl.load(token_counts + clip), max_tokens)
    max_states = 2 * max_tokens + 1
    frame_count = tl.minimum(tl.load(frame_counts + clip), max_frames)
    fits = total != -float("inf")  # a target that does not fit its clip has no gradient
    is_real = frames < tl.where(fits, frame_count, 0)
    total = tl.where(fits, total, 0.0)

    rows = gradients + (clip * max_frames + frames) * units
    alphas = scores + (2 * clip * max_frames + frames) * max_states
    betas = scores + ((2 * clip + 1) * max_frames + frames) * max_states
    blank_occupancy = _occupancy(alphas, betas, total, is_real)
    token = 0
    while token < token_count:
        state = 2 * token + 1
        entries = rows + tl.load(targets + clip * max_tokens + token)
        occupancy = _occupancy(alphas + state, betas + state, total, is_real)
        blank_occupancy += _occupancy(alphas + state + 1, betas + state + 1, total, is_real)
        tl.store(entries, tl.load(entries, mask=is_real) - weight * occupancy, mask=is_real)
        tl.debug_barrier()  # a later token with this label must read what was just stored
        token += 1
    entries = rows + blank
    tl.store(entries, tl.load(entries, mask=is_real) - weight * blank_occupancy, mask=is_real)


@triton.jit
def _occupancy(
    alphas: tl.tensor, betas: tl.tensor, total: tl.tensor, is_real: tl.tensor
) -> tl.tensor:
    """Return the probability that a path is in a state, given pointers to that state's scores."""
    alpha = tl.load(alphas, mask=is_real, other=-float("inf"))
    beta = tl.load(betas, mask=is_real, other=-float("inf"))
    return tl.exp(alpha + beta - total)


class _CtcLoss(torch.autograd.Function):
    """Launches the kernels. All tensors are contiguous, and float32 or int64."""

    @staticmethod
    def forward(
        context: Any,
        log_probs: Tensor,
        frame_counts: Tensor,
        targets: Tensor,
        token_counts: Tensor,
        blank: int,
    ) -> Tensor:
        batch, max_frames, units = log_probs.shape
        max_tokens = targets.shape[1]
        max_states = 2 * max_tokens + 1
        scores = log_probs.new_empty(batch, 2, max_frames, max_states)
        totals = log_probs.new_empty(batch)
        tensors = (frame_counts, targets, token_counts, scores, totals)
        context.sizes = (max_frames, max_tokens, units, blank)
        directions = 2 if context.needs_input_grad[0] else 1
        with torch.cuda.device(log_probs.device):  # Triton launches on the current device
            recursion_kernel[batch, directions](
                log_probs, *tensors, *context.sizes, **launch_sizes(max_states)
            )
        context.save_for_backward(*tensors)
        return torch.where(totals.isneginf(), 0.0, -totals)

    @staticmethod
    @once_differentiable
    def backward(context: Any, loss_gradients: Tensor) -> tuple[Tensor | None, ...]:
        batch = len(loss_gradients)
        max_frames, _, units, _ = context.sizes
        gradients = loss_gradients.new_zeros(batch, max_frames, units)
        with torch.cuda.device(gradients.device):
            gradient_kernel[batch, triton.cdiv(max_frames, FRAMES_PER_PROGRAM)](
                *context.saved_tensors,
                loss_gradients.contiguous(),
                gradients,
                *context.sizes,
                **launch_sizes(FRAMES_PER_PROGRAM),
            )
        return gradients, None, None, None, None


def ctc_losses(
    log_probs: Tensor, frame_counts: Tensor, targets: Tensor, token_counts: Tensor, blank: int
) -> Tensor:
    """Return the (batch,) negative log-likelihoods. A target that cannot fit counts as zero.

    `log_probs` is (batch, frames, units) and `targets` (batch, tokens). The gradient is that of
    the log-probabilities themselves; `F.ctc_loss` gives the same one after a log-softmax.
    """
    inputs = (log_probs.float(), frame_counts.long(), targets.long(), token_counts.long())
    losses: Tensor = _CtcLoss.apply(*(tensor.contiguous() for tensor in inputs), blank)
    return losses
