"""Batched spectral features in torch, on whichever device holds the samples."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from asrlab.audio.config import FeatureConfig
from asrlab.nn.tracing import as_size, full_length, pad_time

INT16_SCALE = 32768.0
_PREEMPHASIS = 0.97


class FeatureExtractor(nn.Module):
    """Samples (batch, time) in full scale 1 to features (batch, frames, dimension).

    A clip's features do not depend on what it is batched with, and padding frames are zero.
    Every clip gives at least one frame. Dither is added in training mode only.
    """

    window: Tensor
    filters: Tensor
    paired: Tensor
    wide_window: Tensor
    cosines: Tensor

    def __init__(self, config: FeatureConfig, rate: int) -> None:
        super().__init__()
        self.config = config
        self.rate = rate
        self.size = config.window_samples(rate)
        self.hop = config.hop_samples(rate)
        self.fft = self.size if config.kind == "spectrogram" else 1 << (self.size - 1).bit_length()
        window = torch.hann_window(self.size, periodic=False)
        kaldi = config.kind in ("fbank", "mfcc")
        filters = (_kaldi_filters if kaldi else _slaney_filters)(config.mels, self.fft, rate)
        self.register_buffer("window", window**0.85 if kaldi else window, persistent=False)
        self.register_buffer("filters", filters.float(), persistent=False)
        # For real and imaginary parts side by side, so that the product also adds those up.
        self.register_buffer("paired", self.filters.repeat_interleave(2, dim=0), persistent=False)
        self._bands = []  # a filter is zero in most bins, so a few at a time take only their own
        for first in range(0, config.mels, 16):
            used = self.paired[:, first : first + 16].any(dim=1).nonzero().flatten().tolist() or [0]
            self._bands.append((slice(used[0], used[-1] + 1), slice(first, first + 16)))
        scaled = F.pad(self.window * INT16_SCALE, (0, self.fft - self.size))
        self.register_buffer("wide_window", scaled, persistent=False)
        self.register_buffer(
            "cosines", _liftered_dct(config.mels, config.cepstra), persistent=False
        )

    def frame_counts(self, samples: Tensor) -> Tensor:
        if self.config.kind == "waveform":
            return (samples // self.hop).clamp(min=1)
        if self.config.kind == "mel":
            return samples // self.hop + 1
        return (samples - self.size).clamp(min=0) // self.hop + 1

    def context_frames(self) -> int:
        """How many frames at either end of a clip would change if it were longer."""
        centred = self.size // self.hop + 1 if self.config.kind == "mel" else 0
        return centred + 2 * self.config.deltas

    def forward(self, samples: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        longest = as_size(self.frame_counts(full_length(samples, "cpu"))[0])
        samples = pad_time(samples, self.size)
        if self.training and self.config.dither:
            samples = samples + torch.randn_like(samples) * (self.config.dither / INT16_SCALE)
        if self.config.kind == "waveform":  # rows of samples, a hop each
            features = F.pad(samples, (0, self.hop)).unfold(1, self.hop, self.hop)
        elif self.config.kind == "mel":
            features = self._nemo_mel(samples, lengths)
        elif self.config.kind == "spectrogram":
            features = self._power_density(samples)
        else:
            features = self._kaldi_fbank(samples)
            if self.config.kind == "mfcc":
                features = features @ self.cosines
        counts = self.frame_counts(lengths)
        orders = [features[:, :longest]]
        for _ in range(self.config.deltas):
            orders.append(_deltas(orders[-1], counts))
        return zero_padding(torch.cat(orders, dim=2) if orders[1:] else orders[0], counts), counts

    def _power(self, frames: Tensor) -> Tensor:
        return _squared_parts(torch.fft.rfft(frames * self.window, n=self.fft)).sum(dim=-1)

    def _kaldi_fbank(self, samples: Tensor) -> Tensor:
        """Kaldi centres each frame and then emphasises it. Emphasising the signal once is the same
        but for a frame's first sample, where the window is zero."""
        offsets = samples.unfold(1, self.size, self.hop).mean(dim=2, keepdim=True)
        padded = F.pad(samples, (1, self.fft - self.size))
        frames = padded[:, 1:].sub(padded[:, :-1], alpha=_PREEMPHASIS).unfold(1, self.fft, self.hop)
        frames = frames.sub(offsets, alpha=1 - _PREEMPHASIS).mul_(self.wide_window)
        parts = _squared_parts(torch.fft.rfft(frames)).flatten(2)
        bands = [parts[..., bins] @ self.paired[bins, mels] for bins, mels in self._bands]
        energies = torch.cat(bands, dim=2)
        return energies.clamp_(min=torch.finfo(torch.float32).eps).log_()

    def _nemo_mel(self, samples: Tensor, lengths: Tensor) -> Tensor:
        samples = samples - _PREEMPHASIS * F.pad(samples[:, :-1], (1, 0))
        samples = zero_padding(samples.unsqueeze(2), lengths).squeeze(2)
        # Centred on zeros: a reflection would differ between a clip alone and a padded one.
        centred = F.pad(samples, ((self.size + 1) // 2, self.size // 2))
        return (self._power(centred.unfold(1, self.size, self.hop)) @ self.filters + 2**-24).log()

    def _power_density(self, samples: Tensor) -> Tensor:
        power = self._power(samples.unfold(1, self.size, self.hop))
        bins = torch.arange(power.shape[2], device=power.device)
        mirrored = (bins > 0) & (2 * bins < self.fft)  # all but DC and Nyquist count twice
        power = power * (1 + mirrored.float())
        return (power / (self.window.square().sum() * self.rate) + 1e-14).log()


def _squared_parts(spectrum: Tensor) -> Tensor:
    parts = torch.view_as_real(spectrum)
    return parts.mul_(parts)


def zero_padding(values: Tensor, lengths: Tensor) -> Tensor:
    """Zero what lies past each clip's length in (batch, time, dimension)."""
    steps = torch.arange(values.shape[1], device=values.device)
    return values * (steps < lengths.unsqueeze(1)).unsqueeze(2)


def _deltas(features: Tensor, counts: Tensor) -> Tensor:
    """Regression over two frames either side, repeating each clip's own first and last frame."""
    steps = torch.arange(features.shape[1], device=features.device)
    total = torch.zeros_like(features)
    for shift in (-2, -1, 1, 2):
        index = (steps + shift).clamp(min=0).minimum(counts.unsqueeze(1) - 1)
        total = total + shift * features.gather(1, index.unsqueeze(2).expand_as(features))
    return total / 10


def _triangles(positions: Tensor, corners: Tensor) -> Tensor:
    """(positions, filters): filter i rises from corner i to i+1 and falls to i+2."""
    rising = (positions[:, None] - corners[:-2]) / (corners[1:-1] - corners[:-2])
    falling = (corners[2:] - positions[:, None]) / (corners[2:] - corners[1:-1])
    return rising.minimum(falling).clamp(min=0)


def _kaldi_filters(count: int, fft: int, rate: int) -> Tensor:
    def mel(hertz: Tensor) -> Tensor:
        return 1127 * torch.log1p(hertz / 700)

    low, high = mel(torch.tensor([20.0, rate / 2], dtype=torch.float64))
    corners = torch.linspace(low, high, count + 2, dtype=torch.float64)
    return _triangles(mel(torch.fft.rfftfreq(fft, 1 / rate, dtype=torch.float64)), corners)


def _slaney_filters(count: int, fft: int, rate: int) -> Tensor:
    """Linear below 1 kHz (15 mels), logarithmic above; each filter has unit area."""
    step = math.log(6.4) / 27
    mels = torch.linspace(0, 15 + math.log(rate / 2000) / step, count + 2, dtype=torch.float64)
    corners = torch.where(mels < 15, mels * 200 / 3, 1000 * torch.exp(step * (mels - 15)))
    hertz = torch.fft.rfftfreq(fft, 1 / rate, dtype=torch.float64)
    return _triangles(hertz, corners) * 2 / (corners[2:] - corners[:-2])


def _liftered_dct(mels: int, cepstra: int) -> Tensor:
    """(mels, cepstra): the orthonormal DCT-II followed by Kaldi's lifter of 22."""
    order = torch.arange(cepstra, dtype=torch.float64)
    cosines = torch.cos(math.pi / mels * (torch.arange(mels)[:, None] + 0.5).double() * order)
    cosines *= math.sqrt(2 / mels)
    cosines[:, 0] /= math.sqrt(2)
    return (cosines * (1 + 11 * torch.sin(math.pi * order / 22))).float()
