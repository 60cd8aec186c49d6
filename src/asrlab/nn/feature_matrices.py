"""The constant matrices of spectral features, from torchaudio: mel filter banks and the DCT.

Each is computed in float64 and rounded to float32 once. In float32 throughout, a filter's weights
would be off by up to 1e-5, and stored models would get other features than they were trained on.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torchaudio.compliance.kaldi import get_mel_banks
from torchaudio.functional import create_dct, melscale_fbanks

_KALDI_LOW_HZ = 20.0  # where Kaldi's first filter starts
_KALDI_LIFTER = 22  # Kaldi's default `cepstral_lifter`


class _Float64Ranges(TorchFunctionMode):
    """Within this context, `torch.arange` and `torch.linspace` give float64.

    torchaudio's matrix functions take no dtype, but compute everything from such ranges. Unlike
    `torch.set_default_dtype`, a mode does not affect other threads.
    """

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = dict(kwargs or {})
        if func in (torch.arange, torch.linspace):
            kwargs["dtype"] = torch.float64
        return func(*args, **kwargs)


def kaldi_mel_filters(mels: int, fft_size: int, rate: int, margin_hz: float = 0) -> Tensor:
    """Return Kaldi's mel filter bank for audio at `rate` Hz, as (fft_size / 2 + 1, mels).

    The filters are triangles of height 1 on the mel scale, from 20 Hz to `margin_hz` below the
    Nyquist frequency.
    """
    high_hz = rate / 2 - margin_hz
    with _Float64Ranges():
        filters, _ = get_mel_banks(
            mels,
            fft_size,
            rate,
            low_freq=_KALDI_LOW_HZ,
            high_freq=high_hz,
            vtln_low=_KALDI_LOW_HZ,
            vtln_high=high_hz,
            vtln_warp_factor=1.0,  # no vocal tract length normalisation
        )
    with_nyquist_bin = F.pad(filters, (0, 1))  # Kaldi leaves that bin out; its weight is 0
    return with_nyquist_bin.T.float().contiguous()


def slaney_mel_filters(mels: int, fft_size: int, rate: int) -> Tensor:
    """Return librosa's and NeMo's mel filter bank at `rate` Hz, as (fft_size / 2 + 1, mels).

    Slaney's mel scale is linear below 1 kHz and logarithmic above. Each filter has unit area.
    """
    # torchaudio spreads the bins up to `sample_rate // 2`, which misplaces them at an odd rate such
    # as 11,025 Hz. Twice the rate with twice the bins has the right spacing at any rate.
    with _Float64Ranges():
        filters: Tensor = melscale_fbanks(
            n_freqs=fft_size + 1,
            f_min=0.0,
            f_max=rate / 2,
            n_mels=mels,
            sample_rate=2 * rate,
            norm="slaney",
            mel_scale="slaney",
        )
    return filters[: fft_size // 2 + 1].float()


def liftered_dct(mels: int, cepstra: int) -> Tensor:
    """Return the (mels, cepstra) matrix that turns log mel energies into Kaldi's MFCCs.

    It is the orthonormal DCT-II followed by a sine lifter, which scales up the higher cepstra.
    """
    with _Float64Ranges():
        dct: Tensor = create_dct(cepstra, mels, norm="ortho")
    orders = torch.arange(cepstra, dtype=torch.float64)
    lifter = 1 + _KALDI_LIFTER / 2 * torch.sin(math.pi * orders / _KALDI_LIFTER)
    return (dct * lifter).float().contiguous()
