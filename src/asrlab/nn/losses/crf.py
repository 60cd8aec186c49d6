"""The CTC-CRF loss (Xiang and Ou, 2019): lattice-free MMI on CTC's own topology.

A path's score is the product of its frames' probabilities and of an n-gram's probability for its
text. The loss is the log score of all paths, the denominator, less that of the transcript's paths.
The latter is CTC's own sum times the transcript's n-gram probability.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from asrlab.nn.crf_graph import MIN_LOG_PROB, DenominatorGraph, estimate_ngram
from asrlab.nn.devices import send
from asrlab.nn.kernels.guard import KernelGuard
from asrlab.nn.losses import crf_cpu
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
    normalizers = log_denominators(log_probs, lengths, graph) - graph.text_log_probs(*targets)
    fits = _frames_needed(targets) <= lengths
    return (1 + ctc_weight) * ctc + (normalizers * fits).mean()


def _frames_needed(targets: Tokens) -> Tensor:
    """Return `frames_needed` (batch,) for padded targets, on their device."""
    is_repeat = targets.ids[:, 1:] == targets.ids[:, :-1]
    is_real = valid_mask(targets.lengths, targets.ids.shape[1])[:, 1:]
    return targets.lengths + (is_repeat & is_real).sum(dim=1)


def log_denominators(log_probs: Tensor, lengths: Tensor, graph: DenominatorGraph) -> Tensor:
    """Return the log score (batch,) of all paths through `log_probs` (batch, time, units)."""
    if log_probs.is_cpu:
        totals: Tensor = _Denominator.apply(log_probs, lengths, graph, _compiled_forward_backward)
        return totals
    if _GUARD.allows(log_probs.device):
        return _kernel_denominators(log_probs, lengths, graph)
    return _plain_denominators(log_probs, lengths, graph)


def _kernel_denominators(log_probs: Tensor, lengths: Tensor, graph: DenominatorGraph) -> Tensor:
    """Return `log_denominators` by the Triton kernels, which do not wait for the device."""
    from asrlab.nn.kernels.crf import forward_backward

    totals: Tensor = _Denominator.apply(log_probs, lengths, graph, forward_backward)
    return totals


def _plain_denominators(log_probs: Tensor, lengths: Tensor, graph: DenominatorGraph) -> Tensor:
    """Return `log_denominators` by tensor operations for each frame, with autograd's gradient."""
    batch, size, units = log_probs.shape
    histories = torch.arange(len(graph.ends), device=log_probs.device)
    contexts = len(histories) // units
    is_last_token = histories.unsqueeze(1) % units == histories[:units]
    blank_arcs = graph.arcs + is_last_token * graph.repeats.unsqueeze(1)
    # (contexts, state and oldest token, next token)
    arcs = torch.stack([graph.arcs, blank_arcs]).view(2 * units, contexts, units).transpose(0, 1)
    probs = log_probs.float().clamp(min=MIN_LOG_PROB).exp()
    blanks = (histories == graph.start).float().expand(batch, -1)
    tokens = torch.zeros_like(blanks)
    scales = []
    with torch.autocast(log_probs.device.type, enabled=False):
        for emitted, is_real in zip(probs.unbind(1), valid_mask(lengths, size).T, strict=True):
            states = torch.cat([tokens, blanks], dim=1).view(batch, 2 * units, contexts)
            entering = states.permute(2, 0, 1).bmm(arcs).transpose(0, 1)
            new_tokens = ((tokens.view_as(entering) + entering) * emitted.unsqueeze(1)).flatten(1)
            new_blanks = (tokens + blanks) * emitted[:, graph.blank_id, None]
            scale = (new_tokens + new_blanks).sum(dim=1, keepdim=True)
            tokens = torch.where(is_real.unsqueeze(1), new_tokens / scale, tokens)
            blanks = torch.where(is_real.unsqueeze(1), new_blanks / scale, blanks)
            scales.append(torch.where(is_real, scale.squeeze(1), 1.0))
    scales.append(((tokens + blanks) * graph.ends).sum(dim=1))
    return torch.stack(scales).log().sum(dim=0)


def _example(device: torch.device) -> tuple[list[Tensor], list[Tensor]]:
    """Return denominators and their gradient by the kernels on `device`, and by the plain form.

    There are more histories than one warp has threads.
    """
    generator = torch.Generator().manual_seed(0)
    log_probs = torch.randn(2, 4, 7, generator=generator).log_softmax(dim=2)
    lengths = torch.tensor([4, 1])
    ngram = estimate_ngram([[1, 2, 2, 3, 6], [5, 1, 2]], units=7, order=3, blank_id=0)
    results = []
    for compute, place in [(_kernel_denominators, device), (_plain_denominators, lengths.device)]:
        graph = DenominatorGraph.from_ngram(ngram, order=3, blank_id=0, device=place)
        inputs = log_probs.detach().to(place).requires_grad_()
        totals = compute(inputs, lengths.to(place), graph)
        results.append([totals, *torch.autograd.grad(totals.sum(), inputs)])
    return results[0], results[1]


_GUARD = KernelGuard("CTC-CRF", _example)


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


@lru_cache(maxsize=1)
def _cell_graph(graph: DenominatorGraph) -> crf_cpu.CellGraph:
    """Return the CPU's form of a graph. A run has one graph, so this is built once."""
    return crf_cpu.CellGraph.of(graph)


def _compiled_forward_backward(
    graph: DenominatorGraph, probs: Tensor, lengths: Tensor, needs_gradient: bool
) -> tuple[Tensor, Tensor]:
    """The `ForwardBackward` of a CPU."""
    cells = _cell_graph(graph)
    totals = torch.zeros(len(probs))
    occupancy = torch.zeros_like(probs)

    def run_clip(clip: int, frames: int) -> None:
        shares = occupancy[clip, :frames].numpy() if needs_gradient else None
        totals[clip] = crf_cpu.forward_backward(cells, probs[clip, :frames].numpy(), shares)

    _for_each_clip(run_clip, lengths)
    return totals, occupancy


def viterbi_path(log_probs: Tensor, lengths: Tensor, graph: DenominatorGraph) -> Tensor:
    """Return the unit (batch, time) at each frame of each clip's best path, and blanks on padding.

    The search runs on the CPU, so it waits for a GPU.
    """
    cells = _cell_graph(graph)
    probs = _probs(log_probs).nan_to_num(1.0).cpu().numpy()  # a diverged model has a path too
    paths = np.full(probs.shape[:2], graph.blank_id)

    def run_clip(clip: int, frames: int) -> None:
        paths[clip, :frames] = crf_cpu.viterbi(cells, probs[clip, :frames])

    _for_each_clip(run_clip, lengths)
    return send(torch.from_numpy(paths), log_probs.device)


def _for_each_clip(run_clip: Callable[[int, int], None], lengths: Tensor) -> None:
    """Call `run_clip(clip, frames)` for each clip, in as many threads as torch computes with."""
    frame_counts = lengths.tolist()
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        list(pool.map(run_clip, range(len(frame_counts)), frame_counts))
