"""The floating-point formats in which a GPU decodes. A CPU always computes in float32.

    features                          float32, since a mel filter sums powers of very different size
    encoder                           16 bits, under autocast
    output layers, decoder, joiner    float32 with TF32 products, so log-probabilities stay exact

A search's calls of the network are small, and cost their launches more than their arithmetic. In
16 bits they would only add casts, and round a logit of 20 to an eighth.
"""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor, nn

from asrlab.core.errors import AsrlabError
from asrlab.nn.encoded import Encoded
from asrlab.nn.encoders.base import AcousticEncoder

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
# torch's TF32 settings belong to the process, so one thread at a time may change and restore them.
_TF32_LOCK = threading.RLock()


@dataclass(frozen=True)
class InferencePrecision:
    """The contexts in which each part of a model runs. By default they change no arithmetic."""

    on_gpu: bool = False
    dtype: torch.dtype = torch.float32  # of the encoder; float32 also rules TF32 out

    @classmethod
    def choose(cls, name: str, device: torch.device) -> Self:
        """Return the precision that a value of `decoding.precision` means on `device`.

        `auto` never means fp16, whose narrow range a model that trained in bf16 may exceed.
        """
        if device.type != "cuda":
            return cls()
        has_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
        if name == "auto":
            name = "bf16" if has_bf16 else "fp32"
        if name == "bf16" and not has_bf16:
            raise AsrlabError("precision: this GPU has no bf16; use auto, fp16 or fp32")
        return cls(on_gpu=True, dtype=_DTYPES[name])

    @property
    def is_reduced(self) -> bool:
        """Whether the encoder runs in 16 bits, and the layers after it with TF32."""
        return self.dtype != torch.float32

    def cast_weights(self, model: nn.Module) -> None:
        """Store the products' weights of any `AcousticEncoder` in 16 bits, for inference only.

        Autocast would cast them again for every batch. Norms stay in float32, and so do all other
        layers, which the heads may share.
        """
        if not self.is_reduced:
            return
        encoders = [part for part in model.modules() if isinstance(part, AcousticEncoder)]
        for encoder in encoders:
            for layer in encoder.modules():
                if isinstance(layer, nn.Linear | nn.Conv1d | nn.Conv2d):
                    layer.to(self.dtype)

    def features(self) -> AbstractContextManager[Any]:
        """Return the context of the front end, which has no TF32 even if the caller allows it."""
        return _tf32(allowed=False) if self.on_gpu else nullcontext()

    def encoder(self) -> AbstractContextManager[Any]:
        """Return the context of the encoder. Pass its output through `in_float32`."""
        return self._autocast() if self.on_gpu else nullcontext()

    def heads(self) -> AbstractContextManager[Any]:
        """Return the context of all layers after the encoder. It includes inference mode."""
        return self._gpu_heads() if self.on_gpu else torch.inference_mode()

    def check_range(self, frames: Tensor) -> None:
        """Refuse encoder frames that have overflowed fp16, in which a search would find no text.

        This waits for the GPU. bf16 has the range of float32, and needs no check.
        """
        if self.dtype == torch.float16 and not frames.isfinite().all():
            raise AsrlabError("precision: this model's encoder overflows in fp16; use bf16 or fp32")

    def in_float32(self, encoded: Encoded) -> Encoded:
        """Return the encoder's output with the frames of every head in float32."""
        if not self.is_reduced:
            return encoded
        heads = {name: self.in_float32(head) for name, head in encoded.heads.items()}
        return replace(encoded, frames=encoded.frames.float(), middle=None, heads=heads)

    @contextmanager
    def _autocast(self) -> Iterator[None]:
        autocast = torch.autocast("cuda", self.dtype) if self.is_reduced else nullcontext()
        with _tf32(allowed=self.is_reduced), autocast:
            yield

    @contextmanager
    def _gpu_heads(self) -> Iterator[None]:
        with _tf32(allowed=self.is_reduced), torch.inference_mode():
            yield


@contextmanager
def _tf32(allowed: bool) -> Iterator[None]:
    """Allow or forbid TF32 in products, convolutions and RNNs, and then restore the settings."""
    cudnn: Any = torch.backends.cudnn
    libraries = [torch.backends.cuda.matmul, cudnn.conv, cudnn.rnn]
    wanted = "tf32" if allowed else "ieee"
    with _TF32_LOCK:
        changed = [library for library in libraries if library.fp32_precision != wanted]
        settings = [library.fp32_precision for library in changed]
        try:
            for library in changed:
                library.fp32_precision = wanted
            yield
        finally:
            for library, setting in zip(changed, settings, strict=True):
                # A value that was inherited from `torch.backends` should go on following it.
                library.fp32_precision = "none"
                if library.fp32_precision != setting:
                    library.fp32_precision = setting
