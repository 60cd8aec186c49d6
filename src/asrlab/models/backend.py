"""A front end and a model as one: samples in, encoder frames out. An export is a trace of this."""

from typing import Protocol, cast

import torch
from torch import Tensor, nn

from asrlab.models.base import AsrModel, Streaming
from asrlab.nn.cache import Cache
from asrlab.nn.encoded import Encoded
from asrlab.nn.frontend import Frontend
from asrlab.nn.tracing import at_least, full_length


class AudioEncoder(Protocol):
    """As `AsrModel.encode` and `Streaming`, but from (batch, time) samples in full scale 1."""

    @property
    def frame_samples(self) -> int:
        """The samples from one encoder frame to the next."""

    def encode(self, samples: Tensor, lengths: Tensor, chunk: int | None = None) -> Encoded: ...

    def encode_chunk(self, samples: Tensor, cache: Cache, chunk: int) -> Tensor: ...

    def read_stream(self, frames: Tensor) -> Encoded: ...


class TorchEncoder(nn.Module):
    def __init__(self, frontend: Frontend, model: AsrModel) -> None:
        super().__init__()
        self.frontend, self.model = frontend, model
        stride = round(10**6 / int(model.output_lengths(torch.tensor(10**6))))
        self.frame_samples = stride * frontend.extractor.hop

    def encode(self, samples: Tensor, lengths: Tensor, chunk: int | None = None) -> Encoded:
        features, counts = self.frontend(samples, lengths)
        return self.model.encode(features, counts, chunk)

    def encode_chunk(self, samples: Tensor, cache: Cache, chunk: int) -> Tensor:
        features = self._new_features(samples, cache)
        return cast(Streaming, self.model).encode_chunk(features, cache, chunk)

    def read_stream(self, frames: Tensor) -> Encoded:
        return self.model.read_stream(frames)

    def _new_features(self, samples: Tensor, cache: Cache) -> Tensor:
        """Those that more audio cannot change. The cache keeps the samples that the next need."""
        extractor, context = self.frontend.extractor, self.frontend.extractor.context_frames()
        samples = cache.append(self.frontend, samples)
        features: Tensor = self.frontend(samples, full_length(samples, samples.device))[0]
        given = cache.get((self.frontend, "given"), 0)
        settled = (features.shape[1] - context) * (samples.shape[1] >= extractor.size)
        end = given + at_least(settled - given, 0)
        dropped = at_least(end - context - 1, 0)
        cache.put(self.frontend, samples[:, dropped * extractor.hop :])
        cache.put((self.frontend, "given"), end - dropped)
        return features[:, given : end + cache.final * features.shape[1]]
