"""Our losses beside `F.ctc_loss` and torchaudio's `rnnt_loss`: from logits to their gradient."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
import torchaudio
from torch import Tensor

from asrlab.nn.losses.ctc import Tokens, ctc_loss
from asrlab.nn.losses.transducer import rnnt_loss
from gpu.measuring import GPU, median_seconds, peak_megabytes, sized, start_afresh
from gpu.runner import Figure

_FRAMES_PER_TOKEN = 6
_TOLERANCE = 0.01  # between the two sides, relative to the norm; the peers sum in float32


class _Inputs(NamedTuple):
    """One batch for a loss."""

    logits: Tensor  # (batch, frames, units), or (batch, frames, tokens + 1, units)
    lengths: Tensor  # (batch,) in frames
    text: Tokens


Loss = Callable[[_Inputs], Tensor]  # the mean over the clips


def ctc_figures() -> Iterator[Figure]:
    """Compare CTC losses on 64 clips of 8 to 16 s, with 5,000 word pieces."""
    start_afresh()
    batches = [
        _random_inputs(sized(64, 2), frames, sized(5000, 5), has_token_axis=False)
        for frames in sized([203, 270, 337, 411], [12])
    ]
    yield from _compare("F.ctc_loss", _our_ctc, _torch_ctc, batches)


def transducer_figures() -> Iterator[Figure]:
    """Compare exact transducer losses on 16 clips of 8 to 16 s, with 500 word pieces."""
    start_afresh()
    batches = [
        _random_inputs(sized(16, 2), frames, sized(500, 5), has_token_axis=True)
        for frames in sized([203, 270, 337, 411], [12])
    ]
    yield from _compare("rnnt_loss", _our_transducer, _torchaudio_transducer, batches)


def _our_ctc(inputs: _Inputs) -> Tensor:
    return ctc_loss(inputs.logits.log_softmax(dim=2), inputs.lengths, inputs.text)


def _torch_ctc(inputs: _Inputs) -> Tensor:
    log_probs = inputs.logits.log_softmax(dim=2).transpose(0, 1)
    text = inputs.text
    total = F.ctc_loss(log_probs, text.ids, inputs.lengths, text.lengths, reduction="sum")
    return total / len(inputs.lengths)


def _our_transducer(inputs: _Inputs) -> Tensor:
    return rnnt_loss(inputs.logits, inputs.lengths, inputs.text).mean()


def _torchaudio_transducer(inputs: _Inputs) -> Tensor:
    text = inputs.text
    loss: Tensor = torchaudio.functional.rnnt_loss(
        inputs.logits, text.ids.int(), inputs.lengths.int(), text.lengths.int(), blank=0
    )
    return loss


def _random_inputs(clips: int, frames: int, units: int, has_token_axis: bool) -> _Inputs:
    """Return float32 logits and random texts for clips of 80% to 100% of `frames`."""
    lengths = torch.linspace(frames, 0.8 * frames, clips).long()
    token_counts = lengths // _FRAMES_PER_TOKEN
    tokens = frames // _FRAMES_PER_TOKEN
    ids = torch.randint(1, units, (clips, tokens))
    ids *= torch.arange(tokens) < token_counts.unsqueeze(1)
    shape = [clips, frames, units]
    if has_token_axis:
        shape.insert(2, tokens + 1)
    logits = torch.randn(shape, device=GPU, requires_grad=True)
    return _Inputs(logits, lengths.to(GPU), Tokens(ids.to(GPU), token_counts.to(GPU)))


def _with_gradient(loss: Loss, inputs: _Inputs) -> tuple[Tensor, Tensor]:
    value = loss(inputs)
    (gradient,) = torch.autograd.grad(value, inputs.logits)
    return value.detach(), gradient


def _run_all(loss: Loss, batches: Sequence[_Inputs]) -> None:
    for inputs in batches:
        _with_gradient(loss, inputs)


def _compare(peer: str, ours: Loss, theirs: Loss, batches: Sequence[_Inputs]) -> Iterator[Figure]:
    """Check that both sides give the same loss and gradient, and then time them."""
    results = zip(_with_gradient(ours, batches[0]), _with_gradient(theirs, batches[0]), strict=True)
    for our_result, their_result in results:
        difference = float((our_result - their_result).norm() / their_result.norm())
        if not difference < _TOLERANCE:
            raise RuntimeError(f"our loss or its gradient differs from {peer}'s by {difference}")
    works = [partial(_run_all, loss, batches) for loss in (ours, theirs)]
    our_seconds, their_seconds = median_seconds(works, rounds=10)
    for name, work, seconds in zip(
        ("ours", peer), works, (our_seconds, their_seconds), strict=True
    ):
        details = {"peak_memory_mb": peak_megabytes(work)}
        yield Figure(name, 1000 * seconds / len(batches), "ms a batch", details=details)
    yield Figure(f"our speed over that of {peer}", their_seconds / our_seconds, "times")
