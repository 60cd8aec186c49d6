"""Acoustic features of a padded batch of waveforms: filter banks, MFCCs, spectrograms, deltas.

The mel and DCT matrices are torchaudio's. Framing and the spectrum are computed here, because
torchaudio's Kaldi functions take one clip at a time, and its spectrograms call `torch.stft`, whose
complex output has no ONNX form.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from asrlab.audio.config import FeatureConfig
from asrlab.nn.feature_matrices import kaldi_mel_filters, liftered_dct, slaney_mel_filters
from asrlab.nn.masks import zero_padding
from asrlab.nn.tracing import as_size, full_length, pad_time

INT16_SCALE = 32768.0  # Kaldi works on samples in the range of 16-bit integers
_PREEMPHASIS = 0.97
_POVEY_EXPONENT = 0.85  # Kaldi's "Povey" window is a Hann window to this power
_SHERPA_MARGIN_HZ = 400  # sherpa-onnx's last filter ends this far below the Nyquist frequency
_FILTERS_PER_GROUP = 16  # mel filters that one matrix product applies
_DELTA_SHIFTS = (-2, -1, 1, 2)  # the neighbouring frames that a delta is computed from

# What each toolkit uses to keep the logarithm of digital silence finite.
_KALDI_ENERGY_FLOOR = torch.finfo(torch.float32).eps
_NEMO_ENERGY_OFFSET = 2**-24
_DENSITY_OFFSET = 1e-14
_WHISPER_ENERGY_FLOOR = 1e-10
_WHISPER_LOWEST = -1.5  # the feature that this floor gives
_WHISPER_RANGE = 2.0  # no feature is further below the clip's highest: 80 dB


class FeatureExtractor(nn.Module):
    """Computes the features that `config.kind` names, from audio at `rate` Hz with full scale 1.

    A clip's features do not depend on what it is batched with, and padding frames are zero.
    Every clip gives at least one frame. Dither is added in training mode only.
    """

    # Constants, of which each kind of features has only those that it needs.
    window: Tensor  # (size,); for Kaldi's kinds (fft_size,), padded with zeros
    filters: Tensor  # (FFT bins, mels); for Kaldi's kinds each row comes twice
    dct: Tensor  # (mels, cepstra)

    def __init__(self, config: FeatureConfig, rate: int) -> None:
        super().__init__()
        self.config = config
        self.rate = rate
        self.size = config.window_samples(rate)  # samples in a frame's window
        self.hop = config.hop_samples(rate)  # samples from one frame to the next
        self.fft_size = self.size
        if config.kind not in ("spectrogram", "whisper_mel"):
            self.fft_size = 1 << (self.size - 1).bit_length()  # rounded up to a power of 2

        hann = torch.hann_window(self.size, periodic=config.kind == "whisper_mel")
        if config.kind in ("fbank", "mfcc"):
            self._add_kaldi_constants(hann, INT16_SCALE, margin_hz=0)
        elif config.kind == "sherpa":
            self._add_kaldi_constants(hann, 1.0, margin_hz=_SHERPA_MARGIN_HZ)
        elif config.kind != "waveform":
            self._add_constant("window", hann)
        if config.kind in ("mel", "whisper_mel"):
            self._add_constant("filters", slaney_mel_filters(config.mels, self.fft_size, rate))
        if config.kind == "mfcc":
            self._add_constant("dct", liftered_dct(config.mels, config.cepstra))

    def _add_kaldi_constants(self, hann: Tensor, full_scale: float, margin_hz: float) -> None:
        """Keep the window and the mel filters of a Kaldi filter bank."""
        # The window also scales the samples to `full_scale`, and zero-pads them for the FFT.
        window = hann**_POVEY_EXPONENT * full_scale
        self._add_constant("window", F.pad(window, (0, self.fft_size - self.size)))
        # With a row for a bin's real part and one for its imaginary part, the product that
        # applies the filters also adds up the two squares.
        filters = kaldi_mel_filters(self.config.mels, self.fft_size, self.rate, margin_hz)
        self._add_constant("filters", filters.repeat_interleave(2, dim=0))
        self._blocks = _nonzero_blocks(self.filters)

    def _add_constant(self, name: str, value: Tensor) -> None:
        """Keep a tensor that moves to the module's device, but is not saved with weights."""
        self.register_buffer(name, value, persistent=False)

    def frame_counts(self, samples: Tensor) -> Tensor:
        """Return the feature frames (batch,) of clips with these numbers of samples (batch,)."""
        if self.config.kind == "waveform":
            return (samples // self.hop).clamp(min=1)
        if self.config.kind == "sherpa":  # every hop of which the clip has at least half
            return ((samples + self.hop // 2) // self.hop).clamp(min=1)
        if self.config.kind == "mel":  # windows are centred, and may reach past the clip's ends
            return samples // self.hop + 1
        if self.config.kind == "whisper_mel":  # every centred window that reaches into the clip
            return (samples + self.size // 2 - 1) // self.hop + 1
        return (samples - self.size).clamp(min=0) // self.hop + 1

    def context_frames(self) -> int:
        """Return how many frames at either end of a clip would change if the clip were longer."""
        frames = max(_DELTA_SHIFTS) * self.config.deltas
        if self.config.kind == "mel":
            frames += self.size // self.hop + 1
        if self.config.kind == "sherpa":
            frames += self.size // self.hop
        return frames

    def forward(self, samples: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Return the features (batch, frames, dimension) and each clip's frame count (batch,).

        `samples` is (batch, time) and zero-padded, and `lengths` (batch,) counts samples.
        """
        padded_length = full_length(samples, "cpu")
        max_frames = as_size(self.frame_counts(padded_length)[0])
        samples = pad_time(samples, self.size)
        if self.training and self.config.dither:
            samples = samples + torch.randn_like(samples) * (self.config.dither / INT16_SCALE)
        features = self._static_features(samples, lengths)[:, :max_frames]
        counts = self.frame_counts(lengths)
        return self.with_deltas(features, counts), counts

    def with_deltas(self, features: Tensor, counts: Tensor) -> Tensor:
        """Append the configured deltas to static (batch, frames, bins), and zero the padding."""
        if self.config.deltas:
            derivatives = [features]
            for _ in range(self.config.deltas):
                derivatives.append(_deltas(derivatives[-1], counts))
            features = torch.cat(derivatives, dim=2)
        return zero_padding(features, counts)

    def _static_features(self, samples: Tensor, lengths: Tensor) -> Tensor:
        """Return the features without deltas, (batch, frames, bins), with any values as padding."""
        if self.config.kind == "waveform":  # a frame is one hop of raw samples
            return F.pad(samples, (0, self.hop)).unfold(1, self.hop, self.hop)
        if self.config.kind == "mel":
            return self._nemo_log_mel(samples, lengths)
        if self.config.kind == "whisper_mel":
            return self._whisper_log_mel(samples)
        if self.config.kind == "spectrogram":
            return self._log_power_density(samples)
        if self.config.kind == "sherpa":
            samples = self._mirror_edges(samples, lengths)
        log_mel = self._kaldi_log_mel(samples)
        if self.config.kind == "mfcc":
            return log_mel @ self.dct
        return log_mel

    def _mirror_edges(self, samples: Tensor, lengths: Tensor) -> Tensor:
        """Extend each clip of (batch, time) with its mirror images, as `snip_edges=false` does.

        Kaldi then centres each window on its hop, so the first one starts before the clip.
        """
        lead = self.size // 2 - self.hop // 2
        ends = lengths.unsqueeze(1)
        after_end = ends + torch.arange(self.size, device=samples.device)
        start = _mirrored(samples, ends, torch.arange(lead, device=samples.device)).flip(1)
        extended = torch.cat([start, F.pad(samples, (0, self.size))], dim=1)
        return extended.scatter(1, lead + after_end, _mirrored(samples, ends, after_end))

    def _kaldi_log_mel(self, samples: Tensor) -> Tensor:
        """Return Kaldi's log mel filter bank energies, (batch, frames, mels).

        Kaldi removes each frame's DC offset and then pre-emphasises the frame. It is faster to
        pre-emphasise the signal once, and then remove what that leaves of each offset. The two
        differ only in a frame's first sample, where the window is zero.
        """
        dc_offsets = samples.unfold(1, self.size, self.hop).mean(dim=2, keepdim=True)
        padded = F.pad(samples, (1, self.fft_size - self.size))
        emphasised = padded[:, 1:].sub(padded[:, :-1], alpha=_PREEMPHASIS)
        frames = emphasised.unfold(1, self.fft_size, self.hop)
        frames = frames.sub(dc_offsets, alpha=1 - _PREEMPHASIS)
        frames.mul_(self.window)
        squares = _squared_parts(torch.fft.rfft(frames)).flatten(2)  # (batch, frames, 2 x FFT bins)
        parts = [squares[..., rows] @ self.filters[rows, mels] for rows, mels in self._blocks]
        energies = torch.cat(parts, dim=2)
        return energies.clamp_(min=_KALDI_ENERGY_FLOOR).log_()

    def _nemo_log_mel(self, samples: Tensor, lengths: Tensor) -> Tensor:
        """Return NeMo's log mel spectrogram, (batch, frames, mels), whose windows are centred."""
        previous = F.pad(samples[:, :-1], (1, 0))
        emphasised = samples - _PREEMPHASIS * previous
        # Pre-emphasis carries a clip's last sample into its padding.
        emphasised = zero_padding(emphasised.unsqueeze(2), lengths).squeeze(2)
        # Pad with zeros: a reflection would differ between a clip alone and one in a batch.
        padded = F.pad(emphasised, ((self.size + 1) // 2, self.size // 2))
        energies = self._power_spectrum(padded) @ self.filters
        return (energies + _NEMO_ENERGY_OFFSET).log()

    def _whisper_log_mel(self, samples: Tensor) -> Tensor:
        """Return Whisper's scaled log mel spectrogram (batch, frames, mels) of clips in silence."""
        reflection = samples[:, 1 : self.size // 2 + 1].flip(1)
        padded = F.pad(torch.cat([reflection, samples], dim=1), (0, self.size))
        energies = self._power_spectrum(padded) @ self.filters
        log_mel = energies.clamp(min=_WHISPER_ENERGY_FLOOR).log10() / 4 + 1
        return log_mel.maximum(log_mel.amax(dim=(1, 2), keepdim=True) - _WHISPER_RANGE)

    def _log_power_density(self, samples: Tensor) -> Tensor:
        """Return the log of the one-sided power spectral density, (batch, frames, FFT bins)."""
        power = self._power_spectrum(samples)
        bins = torch.arange(power.shape[2], device=power.device)
        # Each bin but DC and Nyquist also stands for its negative frequency, so it counts twice.
        is_mirrored = (bins > 0) & (2 * bins < self.fft_size)
        power = power * (1 + is_mirrored.float())
        density = power / (self.window.square().sum() * self.rate)
        return (density + _DENSITY_OFFSET).log()

    def _power_spectrum(self, samples: Tensor) -> Tensor:
        """Cut (batch, time) into windowed frames, and return |FFT|^2 as (batch, frames, bins)."""
        frames = samples.unfold(1, self.size, self.hop) * self.window
        spectrum = torch.fft.rfft(frames, n=self.fft_size)
        return _squared_parts(spectrum).sum(dim=-1)


def whisper_silence(features: Tensor, is_real: Tensor) -> Tensor:
    """Return the value (batch, 1, 1) that `whisper_mel` features have in silence after each clip.

    `features` is (batch, frames, mels), and `is_real` (batch, frames, 1) is false on padding.
    """
    highest = features.masked_fill(~is_real, _WHISPER_LOWEST).amax(dim=(1, 2), keepdim=True)
    return (highest - _WHISPER_RANGE).clamp(min=_WHISPER_LOWEST)


def _mirrored(samples: Tensor, ends: Tensor, positions: Tensor) -> Tensor:
    """Return the samples at `positions` of clips that go on backwards, forwards, and so on.

    `samples` is (batch, time), and `ends` (batch, 1) holds the clips' lengths.
    """
    period = 2 * ends.clamp(min=1)
    phase = positions % period
    return samples.gather(1, phase.minimum(period - 1 - phase))


def _nonzero_blocks(filters: Tensor) -> list[tuple[slice, slice]]:
    """Cover the nonzero part of a (rows, mels) filter bank with blocks, as (rows, mels) slices.

    A mel filter is zero in most FFT bins, so a product with each block saves most of the work.
    """
    blocks = []
    for first_mel in range(0, filters.shape[1], _FILTERS_PER_GROUP):
        mels = slice(first_mel, first_mel + _FILTERS_PER_GROUP)
        used_rows = filters[:, mels].any(dim=1).nonzero().flatten().tolist()
        if not used_rows:  # these filters are so narrow that they all fall between two bins
            used_rows = [0]
        blocks.append((slice(used_rows[0], used_rows[-1] + 1), mels))
    return blocks


def _squared_parts(spectrum: Tensor) -> Tensor:
    """Square the real and imaginary parts of a complex tensor in place, giving (..., 2)."""
    parts = torch.view_as_real(spectrum)
    return parts.mul_(parts)


def _deltas(features: Tensor, counts: Tensor) -> Tensor:
    """Return the time derivative of (batch, frames, bins), for clips of `counts` frames.

    It is the slope of a regression over five frames. At its ends, a clip's own first and last
    frames are repeated, so the result does not depend on the batch's padding.

    torchaudio's `compute_deltas` gives the same for one clip, but cannot be exported to ONNX: it
    sizes a convolution kernel from its input.
    """
    steps = torch.arange(features.shape[1], device=features.device)
    last_steps = counts.unsqueeze(1) - 1
    total = torch.zeros_like(features)
    for shift in _DELTA_SHIFTS:
        index = (steps + shift).clamp(min=0).minimum(last_steps)
        neighbours = features.gather(1, index.unsqueeze(2).expand_as(features))
        total = total + shift * neighbours
    return total / sum(shift**2 for shift in _DELTA_SHIFTS)
