"""Encoding one utterance while it arrives, with the same result as the chunk-masked whole."""

import numpy as np
import torch
from torch import Tensor

from asrlab.audio.loading import Samples
from asrlab.nn.cache import Cache
from asrlab.nn.encoded import Encoded
from asrlab.runtime.acoustic import AcousticModel


class ChunkEncoder:
    def __init__(self, acoustic: AcousticModel, chunk: int) -> None:
        self.samples: Samples = np.zeros(0, np.float32)
        self.frame_count = 0
        self._acoustic = acoustic
        self._chunk = chunk
        self._cache = Cache()
        self._frames: list[Tensor] = []

    @torch.inference_mode()
    def add(self, samples: Samples, final: bool = False) -> bool:
        """Whether these samples gave new frames."""
        self.samples = np.concatenate([self.samples, samples])
        self._cache.final = final
        packet = torch.tensor(samples, dtype=torch.float32, device=self._acoustic.model.device)
        frames = self._acoustic.encoder.encode_chunk(packet.unsqueeze(0), self._cache, self._chunk)
        self._frames.append(frames)
        self.frame_count += frames.shape[1]
        return frames.shape[1] > 0

    @torch.inference_mode()
    def encoded(self, frames: int | None = None) -> Encoded:
        """The first `frames`, or all so far."""
        self._frames = [torch.cat(self._frames, dim=1)]
        return self._acoustic.encoder.read_stream(self._frames[0][:, :frames])

    def finish(self, samples: Samples) -> Encoded:
        if len(self.samples) + len(samples) < 4 * self._acoustic.frame_samples:
            # Each family has its own way to pad a clip that is shorter than its kernel.
            self.samples = np.concatenate([self.samples, samples])
            return self._acoustic.encode([self.samples], self._chunk).clip(0)
        self.add(samples, final=True)
        return self.encoded()
