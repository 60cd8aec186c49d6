"""Live transcription: partial results as audio arrives, and a final one at each pause."""

from itertools import pairwise
from numbers import Integral
from typing import cast

import numpy as np
import torch
from numpy.typing import ArrayLike

from asrlab.audio.loading import Resampler, Samples, from_array
from asrlab.audio.pauses import is_silent, sound_end, sound_start
from asrlab.core.errors import AsrlabError
from asrlab.models.base import Ctc
from asrlab.models.greedy import ctc_greedy, greedy
from asrlab.runtime.chunks import ChunkEncoder
from asrlab.runtime.engine import Engine
from asrlab.runtime.recordings import Blocks
from asrlab.runtime.transcript import Transcript, join, shift
from asrlab.search.base import stream_chunk
from asrlab.search.config import MAX_CHUNK

ENDPOINT_SECONDS = 1.0
_LEAD_SECONDS = 1.0  # of silence that is kept before an utterance's first token


class Stream:
    """Made by `Recognizer.stream`. Public: `feed` and `finish`.

    It works in steps of its own, so packet sizes change nothing. Each utterance starts the encoder
    afresh, as clips did in training, and has a longest length: that keeps memory constant.
    """

    def __init__(
        self, engine: Engine, sample_rate: int, chunk: int | None, endpoint_seconds: float | None
    ) -> None:
        self._engine = engine
        self._acoustic = acoustic = engine.acoustic
        config = acoustic.config
        usual = stream_chunk(config.model, acoustic.model.config, config.features)
        if chunk is not None and not (isinstance(chunk, Integral) and 1 <= chunk <= MAX_CHUNK):
            raise AsrlabError(f"chunk must be 1 to {MAX_CHUNK} whole frames, not {chunk}")
        if endpoint_seconds is not None and not 0.1 <= endpoint_seconds <= 60:
            raise AsrlabError(f"endpoint_seconds must be 0.1 to 60, not {endpoint_seconds}")
        self._chunk = chunk or usual
        self._pause = self._frames(endpoint_seconds) if endpoint_seconds else 0
        self._longest = self._frames(2 * config.piece_seconds)
        self._resampler = Resampler(sample_rate, acoustic.rate)
        self._odd_byte = b""
        self._unread: Samples = np.zeros(0, np.float32)
        self._first = 0  # the utterance's first sample in the stream
        self._waiting = False  # for sound, after a silence
        self._finished = False
        self._begin()

    def _frames(self, seconds: float) -> int:
        return max(2, round(seconds / self._acoustic.frame_seconds))

    def _begin(self) -> None:
        self._encoder = ChunkEncoder(self._acoustic, self._chunk)
        self._step = 1  # frames of audio to wait for
        self._shown = ""

    def feed(self, packet: ArrayLike | bytes) -> list[Transcript]:
        """Take samples or (time, channels), or bytes of 16-bit mono PCM. Returns new results."""
        self._require_open()
        if isinstance(packet, bytes | bytearray | memoryview):
            data = self._odd_byte + bytes(packet)
            packet = np.frombuffer(data, "<i2", len(data) // 2)
            self._odd_byte = data[packet.nbytes :]
        return self._advance(self._resampler.convert(from_array(packet, time_first=True)))

    def finish(self) -> list[Transcript]:
        """End the stream. Returns the remaining results; the last is final, and may be empty."""
        self._require_open()
        self._finished = True
        results = self._advance(self._resampler.flush())
        encoded = self._encoder.finish(self._unread)
        return [*results, self._place(self._engine.decode(encoded, [self._encoder.samples])[0])]

    def _require_open(self) -> None:
        if self._finished:
            raise AsrlabError("this stream has finished; start another with Recognizer.stream()")

    def _advance(self, samples: Samples) -> list[Transcript]:
        self._unread = np.concatenate([self._unread, samples])
        results = []
        while self._has_sound() and len(self._unread) >= self._step * self._acoustic.frame_samples:
            size = self._step * self._acoustic.frame_samples
            step, self._unread = self._unread[:size], self._unread[size:]
            # Frame by frame until the model answers; its next answer is then one chunk away.
            self._step = 1
            if self._encoder.add(step):
                self._step = self._chunk
                results += self._listen()
        return results

    def _has_sound(self) -> bool:
        """The model is spared long silences: one that never met them would make up words."""
        rate = self._acoustic.rate
        while self._waiting and len(window := self._unread[: rate // 2]) == rate // 2:
            self._waiting = is_silent(window, rate)
            skipped = rate // 10 if self._waiting else sound_start(window, rate)
            self._unread, self._first = self._unread[skipped:], self._first + skipped
        return not self._waiting

    @torch.inference_mode()
    def _listen(self) -> list[Transcript]:
        """Greedy search gives the partial result, and tells where the pauses are."""
        samples, size = self._encoder.samples, self._acoustic.frame_samples
        if (
            self._pause
            and (end := sound_end(samples, self._acoustic.rate, self._pause * size)) is not None
        ):
            self._waiting = True
            return self._end_utterance(max(1, min(end // size, self._encoder.frame_count)))
        model, encoded = self._acoustic.model, self._encoder.encoded()
        found = greedy(model, encoded)
        has_phones = "phone" in self._acoustic.vocabularies
        (heard,) = ctc_greedy(cast(Ctc, model), encoded, "phone") if has_phones else found
        if cut := self._find_cut(heard.frames or [], self._encoder.frame_count):
            self._waiting = self._pause > 0
            return self._end_utterance(cut)
        partial = self._engine.describe(encoded, found, samples)
        if partial == self._shown:
            return []
        partial.final, self._shown = False, partial.text
        return [self._place(partial)]

    def _find_cut(self, tokens: list[int], frames: int) -> int | None:
        """From the frame of each token: where the utterance ends, if it has."""
        lead = self._frames(_LEAD_SECONDS)
        if self._pause and tokens and frames - tokens[-1] > self._pause:
            return tokens[-1] + self._pause // 2
        if self._pause and not tokens and frames >= 3 * lead:
            return frames - lead
        if frames < self._longest:
            return None
        late = [frames // 2, *(frame for frame in tokens if frame > frames // 2), frames]
        return sum(max(pairwise(late), key=lambda gap: gap[1] - gap[0])) // 2

    def _end_utterance(self, frames: int) -> list[Transcript]:
        """The audio after the cut is heard again, as the start of the next utterance."""
        size = frames * self._acoustic.frame_samples
        own, rest = self._encoder.samples[:size], self._encoder.samples[size:]
        final = self._place(self._engine.decode(self._encoder.encoded(frames), [own])[0])
        results = [final] if final or self._shown else []
        self._unread = np.concatenate([rest, self._unread])
        self._first += size
        self._begin()
        return results

    def _place(self, transcript: Transcript) -> Transcript:
        return shift(transcript, self._first / self._acoustic.rate)


def stream_recording(stream: Stream, blocks: Blocks, nbest: int = 1) -> Transcript:
    """The final results of a whole recording, joined."""
    results = [found for block in blocks for found in stream.feed(block) if found.final]
    results += [found for found in stream.finish() if found.final]
    return join(results, results[-1].end, nbest)
