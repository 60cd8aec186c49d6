"""The exported graphs of one stream, with the caches that pass from each call to the next."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asrlab.audio.loading import Samples
from asrlab.runtime.acoustic import ChunkOutput
from asrlab.runtime.onnx_config import CacheShapes
from asrlab.runtime.onnx_session import Arrays, Session
from asrlab.search.interface.network import ArrayClip, CtcScores, Floats


class CachedSession:
    """A graph whose outputs `next_cache_*` are its inputs `cache_*` in the following call."""

    def __init__(self, session: Session, shapes: CacheShapes) -> None:
        self._session = session
        # A scalar cache is a count, and any other holds frames.
        self._caches = {
            name: np.zeros(shape, np.float32 if shape else np.int64)
            for name, shape in shapes.items()
        }

    def __call__(self, **inputs: NDArray[Any]) -> Arrays:
        outputs = self._session(**inputs, **self._caches)
        self._caches = {name: outputs[f"next_{name}"] for name in self._caches}
        return outputs


class OnnxEncoderStream:
    """An `EncoderStream` on `stream.onnx`, with chunks of `chunk` frames."""

    def __init__(self, graph: CachedSession, chunk: int) -> None:
        self._graph = graph
        self._chunk = np.array(chunk, np.int64)

    def encode(self, samples: Samples, final: bool) -> Floats:
        """Return the (time, width) hidden frames that these next samples complete."""
        batch = np.asarray(samples, np.float32)[np.newaxis]
        outputs = self._graph(samples=batch, final=np.array(final), chunk=self._chunk)
        hidden: Floats = outputs["hidden"][0]
        return hidden


class OnnxHeadStream:
    """A `HeadStream` on `read_chunk.onnx`, for a model with these CTC `heads`."""

    def __init__(self, graph: CachedSession, heads: Sequence[str]) -> None:
        self._graph = graph
        self._settled_steps = dict.fromkeys(heads, 0)  # so far, by head

    def read(self, hidden: Floats) -> ChunkOutput:
        """Run the heads on the next (time, width) hidden frames."""
        outputs = self._graph(hidden=hidden[np.newaxis])
        settled = {}
        provisional = {}
        for head in self._settled_steps:
            settled[head] = _ctc_scores(outputs, head, self._settled_steps[head])
            self._settled_steps[head] += len(settled[head].log_probs)
            provisional[head] = _ctc_scores(
                outputs, f"provisional_{head}", self._settled_steps[head]
            )
        frames = outputs["frames"][0]
        return ChunkOutput(ArrayClip(frames, settled), ArrayClip(frames[:0], provisional))


def _ctc_scores(outputs: Arrays, prefix: str, first_step: int) -> CtcScores:
    """Return the CTC scores in the outputs whose names begin with `prefix`.

    Unless the graph gives each step's source frame, the steps are the frames from `first_step` on.
    """
    log_probs = outputs[f"{prefix}_log_probs"][0]
    if f"{prefix}_sources" in outputs:
        return CtcScores(log_probs, outputs[f"{prefix}_sources"][0])
    return CtcScores(log_probs, first_step + np.arange(len(log_probs)))
