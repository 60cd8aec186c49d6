"""The graphs that sherpa-onnx's offline CTC loaders call, and the inputs that it gives them.

It finds tensors by their position. The names are those of its own models.
"""

import math
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from asrlab.audio.loading import Samples
from asrlab.export.tracing import Graph, Input, Outputs
from asrlab.models.backend import TorchEncoder
from asrlab.nn.encoded import Encoded
from asrlab.nn.features import FeatureExtractor
from asrlab.nn.masks import valid_mask
from asrlab.nn.tracing import full_length
from asrlab.runtime.onnx_session import Arrays
from asrlab.search.interface.network import pad_arrays

_PADDING = math.log(1e-10)  # what sherpa-onnx pads a batch of features with
_VARIANCE_OFFSET = 1e-5  # in its scaling of raw samples


class Loader(Protocol):
    """One of the ways in which sherpa-onnx runs a CTC model."""

    name: str  # of the method of `OfflineRecognizer`
    arguments: dict[str, int]  # of that method, besides the two files
    model_type: str  # for the graph's metadata
    takes_batches: bool

    def inputs(self, clips: Sequence[Samples]) -> Arrays:
        """Return what sherpa-onnx gives the graph for these waveforms."""

    def graph(self, example: Sequence[Samples]) -> Graph:
        """Return the graph, which is to be traced on the `example` clips."""


class FilterBankLoader:
    """sherpa-onnx computes the filter bank. Deltas and CMVN are part of the graph."""

    name = "from_zipformer_ctc"
    model_type = "zipformer2_ctc"
    takes_batches = True

    def __init__(self, encoder: TorchEncoder, offsets: Tensor) -> None:
        self._encoder = encoder
        self._offsets = offsets  # (1, units), added to every step's scores
        frontend = encoder.frontend
        static = frontend.extractor.config.model_copy(update={"deltas": 0})
        self._filter_bank = FeatureExtractor(static, frontend.rate).eval()
        self.arguments = {"sample_rate": frontend.rate, "feature_dim": static.mels}

    def inputs(self, clips: Sequence[Samples]) -> Arrays:
        samples, lengths = pad_arrays(clips, np.float32)
        features, counts = self._filter_bank(torch.from_numpy(samples), torch.from_numpy(lengths))
        features[~valid_mask(counts, features.shape[1])] = _PADDING
        return {"x": features.numpy(), "x_lens": counts.numpy()}

    def graph(self, example: Sequence[Samples]) -> Graph:
        arrays = self.inputs(example)
        inputs = {
            "x": Input(torch.from_numpy(arrays["x"]), ("batch", "frames")),
            "x_lens": Input(torch.from_numpy(arrays["x_lens"]), ("batch",)),
        }
        return Graph(
            self._run, inputs, {"log_probs": ("batch", "steps"), "log_probs_len": ("batch",)}
        )

    def _run(self, x: Tensor, x_lens: Tensor) -> Outputs:
        frontend = self._encoder.frontend
        counts = x_lens.clamp(min=1)  # sherpa-onnx gives no frame for a clip of under half a hop
        features = frontend.normalize(frontend.extractor.with_deltas(x, counts), counts)
        encoded = self._encoder.model.encode(features, counts, None)
        log_probs = _text_log_probs(self._encoder.model, encoded) + self._offsets
        return {"log_probs": log_probs, "log_probs_len": encoded.of("text").lengths}


class WaveformLoader:
    """sherpa-onnx scales one clip's samples at 16 kHz to mean 0 and variance 1."""

    name = "from_omnilingual_asr_ctc"
    model_type = "omnilingual-asr"
    takes_batches = False

    def __init__(self, encoder: TorchEncoder, offsets: Tensor) -> None:
        self._encoder = encoder
        self._offsets = offsets  # (1, units), added to every step's scores
        self.arguments: dict[str, int] = {}

    def inputs(self, clips: Sequence[Samples]) -> Arrays:
        samples = torch.from_numpy(clips[0]).unsqueeze(0)
        return {"x": F.layer_norm(samples, samples.shape, eps=_VARIANCE_OFFSET).numpy()}

    def graph(self, example: Sequence[Samples]) -> Graph:
        samples = torch.from_numpy(self.inputs(example)["x"])
        inputs = {"x": Input(samples, (None, "samples"))}
        return Graph(self._run, inputs, {"log_probs": (None, "steps")})

    def _run(self, x: Tensor) -> Outputs:
        encoded = self._encoder.encode(x, full_length(x, x.device))
        return {"log_probs": _text_log_probs(self._encoder.model, encoded) + self._offsets}


def _text_log_probs(model: Any, encoded: Encoded) -> Tensor:
    """Return the text head's CTC scores, (batch, steps, units)."""
    log_probs: Tensor = model.ctc_log_probs(encoded, "text")
    return log_probs
