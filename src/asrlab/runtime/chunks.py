"""Encoding one utterance while it arrives, with the same result as the chunk-masked whole."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from asrlab.audio.loading import Samples
from asrlab.runtime.acoustic import AcousticModel, ChunkOutput, HeadStream
from asrlab.search.interface.network import ArrayClip, CtcScores, EncodedClip, Floats

_SHORT_CLIP_FRAMES = 4  # a clip under this long may be shorter than the subsampling's kernel

# The window of `_WindowedHeads`, in encoder frames.
WINDOW_HISTORY = 100  # settled frames that are read again, as left context
WINDOW_LOOK_AHEAD = 50  # the fewest frames that must follow a frame before it is settled


class GrowingArray:
    """An array that grows along its first axis, at a cost in proportion to what is added."""

    def __init__(self) -> None:
        self._buffer: NDArray[Any] = np.zeros(0, np.float32)
        self._length = 0

    def __len__(self) -> int:
        return self._length

    @property
    def values(self) -> NDArray[Any]:
        """A view of all rows so far."""
        return self._buffer[: self._length]

    def append(self, rows: NDArray[Any]) -> None:
        """Add rows. The first that are added set the type and the shape of a row."""
        end = self._length + len(rows)
        if not self._length:
            self._buffer = np.array(rows)
        elif end > len(self._buffer):
            spare = np.empty((self._length, *rows.shape[1:]), self._buffer.dtype)
            self._buffer = np.concatenate([self.values, rows, spare])
        else:
            self._buffer[self._length : end] = rows
        self._length = end


class ChunkEncoder:
    """Runs the encoder and the output heads on one utterance, as its samples come."""

    def __init__(self, acoustic: AcousticModel, chunk: int) -> None:
        self._acoustic = acoustic
        self._chunk = chunk
        self._encoder = acoustic.backend.start_stream(chunk)
        self._heads = _start_heads(acoustic)
        self._samples = GrowingArray()
        self._hidden = GrowingArray()

    @property
    def samples(self) -> Samples:
        """The utterance's waveform so far."""
        return self._samples.values

    @property
    def frame_count(self) -> int:
        return len(self._hidden)

    @property
    def is_exact(self) -> bool:
        """Whether the settled output of `add` equals that of `encoded`, or only approximates it."""
        return not isinstance(self._heads, _WindowedHeads)

    def add(self, samples: Samples) -> ChunkOutput | None:
        """Take the next samples. Returns what they add, or None if they complete no frame."""
        self._samples.append(samples)
        hidden = self._encoder.encode(samples, final=False)
        if not len(hidden):
            return None
        self._hidden.append(hidden)
        return self._heads.read(hidden)

    def encoded(self, frame_count: int | None = None) -> EncodedClip:
        """Return the first `frame_count` frames, or all so far, as a whole utterance."""
        return self._acoustic.backend.read_stream(self._hidden.values[:frame_count])

    def finish(self, samples: Samples) -> EncodedClip:
        """Take the last samples, and return the whole utterance."""
        self._samples.append(samples)
        if len(self._samples) < _SHORT_CLIP_FRAMES * self._acoustic.frame_samples:
            # Each family has its own way to pad such a clip, which only the offline pass knows.
            return self._acoustic.encode([self.samples], self._chunk)[0]
        self._hidden.append(self._encoder.encode(samples, final=True))
        return self.encoded()


def _start_heads(acoustic: AcousticModel) -> HeadStream:
    """Choose the way to run a model's heads with bounded work per chunk."""
    if acoustic.family.reads_frame_by_frame():
        return _FrameHeads(acoustic)
    if acoustic.family.heads_see_whole_clip():
        return _WindowedHeads(acoustic)
    return acoustic.backend.start_heads() or _WindowedHeads(acoustic)


def _read_part(acoustic: AcousticModel, hidden: Floats, first_frame: int) -> ArrayClip:
    """Run the heads on hidden frames that begin at `first_frame` of the utterance."""
    clip = acoustic.backend.read_stream(hidden)
    heads = {}
    for head in acoustic.ctc_heads:
        log_probs, frames = clip.ctc_scores(head)
        heads[head] = CtcScores(log_probs, frames + first_frame)
    return ArrayClip(clip.frames, heads)


class _FrameHeads:
    """Heads that treat each frame alone, so that a chunk needs only its own frames."""

    def __init__(self, acoustic: AcousticModel) -> None:
        self._acoustic = acoustic
        self._frame_count = 0

    def read(self, hidden: Floats) -> ChunkOutput:
        settled = _read_part(self._acoustic, hidden, self._frame_count)
        self._frame_count += len(hidden)
        return ChunkOutput(settled)


class _WindowedHeads:
    """Heads that read other frames and have no cache, run on a sliding window of bounded length.

    Once an utterance outgrows the window, the result only approximates a pass over all of it.
    """

    def __init__(self, acoustic: AcousticModel) -> None:
        self._acoustic = acoustic
        self._window: Floats | None = None  # (time, width) hidden frames
        # These two are frame indices in the utterance.
        self._window_start = 0
        self._settled_end = 0

    def read(self, hidden: Floats) -> ChunkOutput:
        window = hidden if self._window is None else np.concatenate([self._window, hidden])
        clip = _read_part(self._acoustic, window, self._window_start)
        end = self._window_start + len(window)
        settled_start = self._settled_end
        if end - settled_start >= 2 * WINDOW_LOOK_AHEAD:
            self._settled_end = end - WINDOW_LOOK_AHEAD
        settled = self._between(clip, settled_start, self._settled_end)
        provisional = self._between(clip, self._settled_end, end)
        next_start = max(0, self._settled_end - WINDOW_HISTORY)
        self._window = window[next_start - self._window_start :]
        self._window_start = next_start
        return ChunkOutput(settled, provisional)

    def _between(self, clip: ArrayClip, start: int, end: int) -> ArrayClip:
        """Return the part of the window's output `clip` from the utterance's frames `start:end`."""
        heads = {}
        for head, scores in clip.heads.items():
            first_step, end_step = scores.frames.searchsorted([start, end])
            heads[head] = scores.part(slice(first_step, end_step))
        return ArrayClip(clip.frames[start - self._window_start : end - self._window_start], heads)
