"""The CTC-CRF loss (Xiang and Ou, 2019): lattice-free MMI on CTC's own topology.

A path's score is the product of its frames' probabilities and of an n-gram's probability for its
text. The loss is the log score of all paths, the denominator, less that of the transcript's paths.
The latter is CTC's own sum times the transcript's n-gram probability.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from asrlab.nn.losses import crf_cpu
from asrlab.nn.losses.crf_graph import MIN_LOG_PROB, DenominatorGraph
from asrlab.nn.losses.ctc import Tokens, ctc_loss
from asrlab.nn.masks import valid_mask

# From the graph, probabilities (batch, time, units), frame counts (batch,) and whether a gradient
# is needed, to the log denominators (batch,) and the occupancies, which are 0 on padding.
ForwardBackward = Callable[[DenominatorGraph, Tensor, Tensor, bool], tuple[Tensor, Tensor]]


def ctc_crf_loss(
    log_probs: Tensor, lengths: Tensor, targets: Tokens, graph: DenominatorGraph, ctc_weight: float
) -> Tensor:
    """Return CTC-CRF plus `ctc_weight` times plain CTC, in nats per clip.

    `log_probs` is (batch, time, units), and `lengths` (batch,) counts frames. As in `ctc_loss`, a
    clip with too few frames for its target counts as zero.
    """
    ctc = ctc_loss(log_probs, lengths, targets, graph.blank_id)
    normalizers = log_denominators(log_probs, lengths, graph) - graph.text_log_probs(targets)
    fits = _frames_needed(targets) <= lengths
    return (1 + ctc_weight) * ctc + (normalizers * fits).mean()


def _frames_needed(targets: Tokens) -> Tensor:
    """Return `frames_needed` (batch,) for padded targets, on their device."""
    is_repeat = targets.ids[:, 1:] == targets.ids[:, :-1]
    is_real = valid_mask(targets.lengths, targets.ids.shape[1])[:, 1:]
    return targets.lengths + (is_repeat & is_real).sum(dim=1)


def log_denominators(log_probs: Tensor, lengths: Tensor, graph: DenominatorGraph) -> Tensor:
    """Return the log score (batch,) of all paths through `log_probs` (batch, time, units)."""
    totals: Tensor = _Denominator.apply(log_probs, lengths, graph, _compiled_forward_backward)
    return totals


class _Denominator(torch.autograd.Function):
    """Runs a `ForwardBackward`, and keeps its occupancies, which are the gradient."""

    @staticmethod
    def forward(
        context: Any,
        log_probs: Tensor,
        lengths: Tensor,
        graph: DenominatorGraph,
        forward_backward: ForwardBackward,
    ) -> Tensor:
        needs_gradient = context.needs_input_grad[0]
        totals, occupancy = forward_backward(graph, _probs(log_probs), lengths, needs_gradient)
        context.save_for_backward(occupancy)
        return totals

    @staticmethod
    @once_differentiable
    def backward(context: Any, gradients: Tensor) -> tuple[Tensor | None, ...]:
        (occupancy,) = context.saved_tensors
        return occupancy * gradients[:, None, None], None, None, None


def _probs(log_probs: Tensor) -> Tensor:
    """Return the contiguous float32 probabilities that the recursions read."""
    return log_probs.detach().float().clamp(min=MIN_LOG_PROB).exp().contiguous()


def _compiled_forward_backward(
    graph: DenominatorGraph, probs: Tensor, lengths: Tensor, needs_gradient: bool
) -> tuple[Tensor, Tensor]:
    """The `ForwardBackward` of a CPU."""
    arrays = crf_cpu.GraphArrays.of(graph)
    totals = torch.zeros(len(probs))
    occupancy = torch.zeros_like(probs)

    def run_clip(clip: int, frames: int) -> None:
        shares = occupancy[clip, : frames if needs_gradient else 0].numpy()
        totals[clip] = crf_cpu.forward_backward(arrays, probs[clip, :frames].numpy(), shares)

    _for_each_clip(run_clip, lengths)
    return totals, occupancy


def viterbi_path(log_probs: Tensor, lengths: Tensor, graph: DenominatorGraph) -> Tensor:
    """Return the unit (batch, time) at each frame of each clip's best path, and blanks on padding.

    The search runs on the CPU, where `graph` must be and the result is.
    """
    arrays = crf_cpu.GraphArrays.of(graph)
    probs = _probs(log_probs).nan_to_num(1.0).cpu().numpy()  # a diverged model has a path too
    paths = np.full(probs.shape[:2], graph.blank_id)

    def run_clip(clip: int, frames: int) -> None:
        crf_cpu.viterbi(arrays, probs[clip, :frames], paths[clip, :frames])

    _for_each_clip(run_clip, lengths)
    return torch.from_numpy(paths)


def _for_each_clip(run_clip: Callable[[int, int], None], lengths: Tensor) -> None:
    """Call `run_clip(clip, frames)` for each clip, in as many threads as torch computes with."""
    frame_counts = lengths.tolist()
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        list(pool.map(run_clip, range(len(frame_counts)), frame_counts))
