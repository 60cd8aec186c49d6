"""Speed perturbation, reverberation, noise and gain for a whole batch, on a GPU.

The samples are those of `audio/augment.py`, up to rounding. Every shape is known on the host, so
nothing here waits for the device. Waveforms are (batch, time) float32, and zero where padded.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torchaudio.functional import fftconvolve

from asrlab.audio.augment import POWER_FLOOR, change_speed
from asrlab.data.dataset import HostAudio
from asrlab.data.deferred_effects import Noises, Rooms, speed_as_fraction
from asrlab.nn.devices import send

_FILTER_REACH = 120  # how far soxr's filter reaches to each side, in samples at the lower rate
_MIN_BLOCK = 128  # input samples that one row of the resampling product stands for


class _SpeedFilter(NamedTuple):
    """A polyphase resampling filter, as matrices that turn a block of input into its output."""

    matrix: Tensor  # (margin + block + margin, output samples of a block)
    first_matrix: Tensor  # the same for a clip's first block, in which soxr's filter starts up
    block: int  # in input samples
    margin: int  # input samples on each side of a block that its output depends on


def finish_on_device(audio: HostAudio, rate: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Copy a batch at `rate` Hz to `device`, and apply the effects that the loader has deferred.

    Returns the samples (batch, longest) and their lengths (batch,).
    """
    samples = send(audio.samples, device)
    lengths = send(audio.lengths, device)
    effects = audio.deferred
    if effects is None:
        return samples, lengths
    if any(speed != 1 for speed in effects.speeds):
        samples = _change_speeds(samples, effects.speeds, rate, int(audio.lengths.max()))
        samples = _zero_padding(samples, lengths)
    if effects.rooms:
        samples = _reverberate(samples, lengths, effects.rooms)
    if effects.noises:
        samples = _add_noises(samples, lengths, effects.noises)
    gains = send(torch.tensor(effects.gains), device)
    return samples * gains[:, None], lengths


def _change_speeds(samples: Tensor, speeds: list[float], rate: int, width: int) -> Tensor:
    """Resample each row by its speed, to (batch, width). The filter rings on past a row's end."""
    changed = _fit_width(samples, width)
    for speed in sorted(set(speeds) - {1.0}):
        rows = [row for row, row_speed in enumerate(speeds) if row_speed == speed]
        index = send(torch.tensor(rows), samples.device)
        resampled = _resample(samples.index_select(0, index), rate, speed, width)
        changed.index_copy_(0, index, resampled)
    return changed


def _resample(samples: Tensor, rate: int, speed: float, width: int) -> Tensor:
    """Return the first `width` samples of each row at `speed`.

    This is a matrix product and not a convolution, for which cuDNN would plan at each new length.
    """
    dtype = torch.float32
    if torch.backends.cuda.matmul.fp32_precision == "tf32":  # which would add noise at -70 dB
        dtype = torch.float64
    matrix, first_matrix, block, margin = _speed_filter(rate, speed, samples.device)
    blocks = math.ceil(width / matrix.shape[1])
    padded = F.pad(samples, (margin, blocks * block + margin - samples.shape[1]))
    windows = padded.to(dtype).unfold(1, len(matrix), block).contiguous()
    resampled = windows @ matrix.to(dtype)
    resampled[:, 0] = windows[:, 0] @ first_matrix.to(dtype)
    return resampled.flatten(1)[:, :width].float()


@cache
def _speed_filter(rate: int, speed: float, device: torch.device) -> _SpeedFilter:
    """Measure the filter of `change_speed`, from its response to an impulse at each position.

    torchaudio's resampler has another filter, so a GPU would train on other audio than a CPU.
    """
    fraction = speed_as_fraction(speed)
    if fraction is None:
        raise ValueError(f"the filter of speed {speed} does not repeat within a block")
    period = fraction.numerator  # input samples after which the filter's phases repeat
    block = period * math.ceil(_MIN_BLOCK / period)
    margin = period * math.ceil(_FILTER_REACH * max(1, speed) / period)
    impulses = np.eye(margin + block + margin, dtype=np.float32)
    responses = np.stack([change_speed(impulse, rate, speed) for impulse in impulses])
    output_block = int(block / fraction)
    output_margin = int(margin / fraction)
    matrix = responses[:, output_margin : output_margin + output_block]
    # The first block starts where the impulses do, and its left margin holds only padding.
    first_matrix = np.pad(responses[: block + margin, :output_block], ((margin, 0), (0, 0)))
    matrices = send(torch.from_numpy(np.stack([matrix, first_matrix])), device)
    return _SpeedFilter(matrices[0], matrices[1], block, margin)


def _reverberate(samples: Tensor, lengths: Tensor, rooms: Rooms) -> Tensor:
    """Convolve some rows with their room impulse responses, keeping timing, length and power."""
    device = samples.device
    index, delays = send(torch.tensor([rooms.rows, rooms.delays]), device)
    dry = samples.index_select(0, index)
    lengths = lengths.index_select(0, index)
    convolved = _convolve(dry, send(rooms.responses, device))
    times = torch.arange(dry.shape[1], device=device)
    reverberant = _zero_padding(convolved.gather(1, delays[:, None] + times), lengths)
    gains = (_mean_power(dry, lengths) / _mean_power(reverberant, lengths)).sqrt()
    return samples.index_copy(0, index, reverberant * gains[:, None])


def _convolve(samples: Tensor, responses: Tensor) -> Tensor:
    """Return the full convolution of each row with its response, followed by zeros.

    cuFFT plans anew for each FFT size and number of rows, so both are padded to a power of two.
    """
    rows, width = samples.shape
    extra_rows = _next_power_of_two(rows) - rows
    full_width = width + responses.shape[1] - 1
    extra_width = _next_power_of_two(full_width) - full_width
    samples = F.pad(samples, (0, extra_width, 0, extra_rows))
    responses = F.pad(responses, (0, 0, 0, extra_rows))
    convolved: Tensor = fftconvolve(samples, responses)
    return convolved[:rows]


def _add_noises(samples: Tensor, lengths: Tensor, noises: Noises) -> Tensor:
    """Mix a noise into some rows. torchaudio's `add_noise` would give NaN for a silent noise."""
    device = samples.device
    index = send(torch.tensor(noises.rows), device)
    power_ratios = send(10 ** (torch.tensor(noises.snr_db) / 10), device)
    clean = samples.index_select(0, index)
    lengths = lengths.index_select(0, index)
    noise = _fit_width(send(noises.samples, device), samples.shape[1])
    gains = (_mean_power(clean, lengths) / _mean_power(noise, lengths) / power_ratios).sqrt()
    return samples.index_copy(0, index, clean + noise * gains[:, None])


def _mean_power(samples: Tensor, lengths: Tensor) -> Tensor:
    """Return the mean square of each row, as (batch,). It is never quite 0."""
    return samples.square().sum(dim=1) / lengths.clamp(min=1) + POWER_FLOOR


def _zero_padding(samples: Tensor, lengths: Tensor) -> Tensor:
    times = torch.arange(samples.shape[1], device=samples.device)
    return samples.masked_fill(times >= lengths[:, None], 0)


def _fit_width(samples: Tensor, width: int) -> Tensor:
    """Return a copy that is cut, or padded with zeros, to (batch, width)."""
    return F.pad(samples, (0, width - samples.shape[1]))


def _next_power_of_two(number: int) -> int:
    return 1 << (number - 1).bit_length()
