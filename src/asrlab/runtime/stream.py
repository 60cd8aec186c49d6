"""Live transcription: partial results as audio arrives, and a final one at each endpoint."""

from itertools import pairwise
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike

from asrlab.audio.levels import Mixer
from asrlab.audio.loading import CHANNELS_CANCEL, Resampler, Samples, from_array
from asrlab.audio.pauses import is_silent, sound_end, sound_start
from asrlab.audio.voice import Certainty, VoiceDetector
from asrlab.core.console import log
from asrlab.core.errors import AsrlabError
from asrlab.runtime.engine import Engine
from asrlab.runtime.recordings import Blocks
from asrlab.runtime.transcript import Transcript, join, shift
from asrlab.runtime.utterance import Utterance
from asrlab.search.base import stream_chunk
from asrlab.search.config import MAX_CHUNK

ENDPOINT_SECONDS = 1.0
_MIN_ENDPOINT_SECONDS = 0.1
_MAX_ENDPOINT_SECONDS = 60
_LEAD_SECONDS = 1.0  # of audio without a token that is kept before an utterance's first token
_LEVEL_CONTEXT_SECONDS = 2  # of audio before a pause, against which the pause's level is measured
_VOICE_LAG_SECONDS = 0.3  # by which the voice detector may miss the start of a word
_VOICE_TAIL_SECONDS = 0.15  # and the end of one
_MIXER_SECONDS = 0.25  # of audio, before which channels are never taken to cancel
_PCM_TYPE = np.dtype("<i2")


class Stream:
    """One live transcription, made by `Recognizer.stream`. `feed` and `finish` are public.

    Audio is passed on in steps of the stream's own, so packet sizes change no result. Each
    utterance starts the encoder afresh, as clips did in training, and has a maximum length, which
    keeps memory constant.
    """

    def __init__(
        self, engine: Engine, sample_rate: int, chunk: int | None, endpoint_seconds: float | None
    ) -> None:
        acoustic = engine.acoustic
        config = acoustic.config
        default_chunk = stream_chunk(config.model, acoustic.family, config.features)
        _check_arguments(chunk, endpoint_seconds)
        self._engine = engine
        self._acoustic = acoustic
        self._chunk = chunk or default_chunk
        # 0 if pauses end no utterance.
        self._pause_frames = self._to_frames(endpoint_seconds) if endpoint_seconds else 0
        self._max_frames = self._to_frames(2 * config.piece_seconds)
        self._resampler = Resampler(sample_rate, acoustic.rate)
        self._mixer = Mixer(min_samples=round(_MIXER_SECONDS * sample_rate))
        self._odd_byte = b""  # the first half of a sample that a packet of bytes ended in
        self._pending: Samples = np.zeros(0, np.float32)  # not yet given to the utterance
        self._utterance_start = 0  # the index in the stream of the utterance's first sample
        self._in_silence = False  # between utterances, until there is sound again
        self._voice = VoiceDetector(acoustic.rate) if config.vad else None
        self._window_samples = acoustic.rate // 2  # the least that tells steady noise from speech
        lag_samples = round(_VOICE_LAG_SECONDS * acoustic.rate) if self._voice else 0
        self._ahead_samples = self._window_samples + lag_samples  # that a test for silence reads
        self._finished = False
        self._start_utterance()

    def feed(self, packet: ArrayLike | bytes) -> list[Transcript]:
        """Take samples or (time, channels), or bytes of 16-bit mono PCM. Returns new results."""
        self.accept(packet)
        return self.advance()

    def accept(self, packet: ArrayLike | bytes) -> bool:
        """Store a packet, as the first half of `feed`. Returns whether `advance` has work."""
        self._require_open()
        if isinstance(packet, bytes | bytearray | memoryview):
            data = self._odd_byte + bytes(packet)
            packet = np.frombuffer(data, _PCM_TYPE, len(data) // _PCM_TYPE.itemsize)
            self._odd_byte = data[packet.nbytes :]
        had_cancelled = self._mixer.has_cancelled
        samples = from_array(packet, time_first=True, mixer=self._mixer)
        if self._mixer.has_cancelled and not had_cancelled:
            log.warning("the stream %s", CHANNELS_CANCEL.text)
        self._pending = np.concatenate([self._pending, self._resampler.convert(samples)])
        needed = self._ahead_samples if self._in_silence else self._step_samples
        return len(self._pending) >= needed

    def finish(self) -> list[Transcript]:
        """End the stream. Returns the remaining results; the last is final, and may be empty."""
        self._require_open()
        self._finished = True
        self._pending = np.concatenate([self._pending, self._resampler.flush()])
        results = self.advance()
        final = self._utterance.finish(self._pending)
        return [*results, self._in_stream_time(final)]

    def _require_open(self) -> None:
        if self._finished:
            raise AsrlabError("this stream has finished; start another with Recognizer.stream()")

    def _start_utterance(self) -> None:
        self._utterance = Utterance(self._engine, self._chunk)
        # Audio goes in frame by frame until the encoder first gives output, and by chunks after.
        self._step_samples = self._acoustic.frame_samples
        self._tested_samples = 0  # of the utterance, which have been tested for a pause

    def advance(self) -> list[Transcript]:
        """Pass on as many whole steps as the stored audio makes. Returns the new results."""
        results: list[Transcript] = []
        while True:
            self._skip_silence()
            if self._in_silence or len(self._pending) < self._step_samples:
                return results
            step = self._pending[: self._step_samples]
            self._pending = self._pending[self._step_samples :]
            if self._utterance.add(step):
                self._step_samples = self._chunk * self._acoustic.frame_samples
                results += self._results_after_chunk()
            else:
                self._step_samples = self._acoustic.frame_samples

    def _skip_silence(self) -> None:
        """Drop pending silence and noise between utterances, where a model might invent words."""
        rate = self._acoustic.rate
        while self._in_silence and len(self._pending) >= self._ahead_samples:
            window = self._pending[: self._window_samples]
            self._detect_voice(self._pending[: self._ahead_samples])
            self._in_silence = not self._utterance.has_voice or is_silent(window, rate)
            skipped = rate // 10 if self._in_silence else sound_start(window, rate)
            self._pending = self._pending[skipped:]
            self._utterance_start += skipped

    def _detect_voice(self, samples: Samples) -> None:
        """Give the detector what it has not had of `samples`, which begin with the utterance."""
        voice = self._voice
        if not voice:
            return
        voice.add(samples[voice.samples - self._utterance_start :])
        # Speech that seems to end just before the utterance may reach into it.
        earliest = max(0, self._utterance_start - _VOICE_TAIL_SECONDS * self._acoustic.rate)
        self._utterance.has_voice = voice.speech_end > earliest
        self._utterance.has_certain_voice = voice.speech_ends[Certainty.CERTAIN] > earliest

    def _results_after_chunk(self) -> list[Transcript]:
        """Return the final result if the utterance has ended, and else any new partial one."""
        self._detect_voice(self._utterance.encoder.samples)
        endpoint = self._silence_endpoint() or self._token_endpoint() or self._voice_endpoint()
        if endpoint:
            self._in_silence = self._pause_frames > 0
            return self._end_utterance(endpoint)
        partial = self._utterance.new_partial()
        if partial is None:
            return []
        return [self._in_stream_time(partial)]

    def _silence_endpoint(self) -> int | None:
        """Return the utterance's length in frames if its waveform ends in a long enough pause."""
        if not self._pause_frames:
            return None
        encoder = self._utterance.encoder
        rate = self._acoustic.rate
        frame_samples = self._acoustic.frame_samples
        pause_samples = self._pause_frames * frame_samples
        # A pause that began any earlier would have been found after the previous chunk.
        first = max(0, self._tested_samples - pause_samples - _LEVEL_CONTEXT_SECONDS * rate)
        self._tested_samples = len(encoder.samples)
        end = sound_end(encoder.samples[first:], rate, pause_samples)
        if end is None:
            return None
        return max(1, min((first + end) // frame_samples, encoder.frame_count))

    def _token_endpoint(self) -> int | None:
        """Return the utterance's length in frames if no token has come for long, or it is full."""
        token_frames = self._utterance.token_frames()
        frame_count = self._utterance.encoder.frame_count
        pause = self._pause_frames
        lead = self._to_frames(_LEAD_SECONDS)
        if pause and token_frames and frame_count - token_frames[-1] > pause:
            return token_frames[-1] + pause // 2
        if pause and not token_frames and frame_count >= 3 * lead:
            return frame_count - lead
        if frame_count < self._max_frames:
            return None
        return _middle_of_widest_gap(token_frames, frame_count // 2, frame_count)

    def _voice_endpoint(self) -> int | None:
        """Return the utterance's length in frames if the detector has found no speech for long."""
        if not self._voice or not self._pause_frames:
            return None
        encoder = self._utterance.encoder
        speech_samples = max(0, self._voice.speech_end - self._utterance_start)
        speech_frames: int = speech_samples // self._acoustic.frame_samples
        lag_frames = self._to_frames(_VOICE_LAG_SECONDS)
        if encoder.frame_count - speech_frames <= self._pause_frames + lag_frames:
            return None
        return speech_frames + min(lag_frames, self._pause_frames)

    def _end_utterance(self, frame_count: int) -> list[Transcript]:
        """Cut the utterance after `frame_count` frames. The audio after that starts the next one.

        Returns its final result, unless that is empty and has no partial result to take back.
        """
        utterance = self._utterance
        final = self._in_stream_time(utterance.cut(frame_count))
        sample_count = frame_count * self._acoustic.frame_samples
        self._pending = np.concatenate([utterance.encoder.samples[sample_count:], self._pending])
        self._utterance_start += sample_count
        self._start_utterance()
        if self._voice and utterance.has_certain_voice:
            self._voice.forget()
        return [final] if final or utterance.partial_text else []

    def _in_stream_time(self, transcript: Transcript) -> Transcript:
        """Shift a transcript's times from the start of the utterance to that of the stream."""
        return shift(transcript, self._utterance_start / self._acoustic.rate)

    def _to_frames(self, seconds: float) -> int:
        return max(2, round(seconds / self._acoustic.frame_seconds))


def _check_arguments(chunk: int | None, endpoint_seconds: float | None) -> None:
    if chunk is not None and not (isinstance(chunk, Integral) and 1 <= chunk <= MAX_CHUNK):
        raise AsrlabError(f"chunk must be 1 to {MAX_CHUNK} whole frames, not {chunk}")
    if endpoint_seconds is None:
        return
    if not _MIN_ENDPOINT_SECONDS <= endpoint_seconds <= _MAX_ENDPOINT_SECONDS:
        raise AsrlabError(
            f"endpoint_seconds must be {_MIN_ENDPOINT_SECONDS} to {_MAX_ENDPOINT_SECONDS}, "
            f"not {endpoint_seconds}"
        )


def _middle_of_widest_gap(token_frames: list[int], start: int, end: int) -> int:
    """Return the frame in the middle of the longest stretch of `start:end` that has no token."""
    edges = [start, *(frame for frame in token_frames if frame > start), end]
    gap_start, gap_end = max(pairwise(edges), key=lambda gap: gap[1] - gap[0])
    return (gap_start + gap_end) // 2


def stream_recording(stream: Stream, blocks: Blocks, nbest: int = 1) -> Transcript:
    """Feed a whole recording to `stream`, and return its final results joined as one."""
    finals = [result for block in blocks for result in stream.feed(block) if result.final]
    finals += [result for result in stream.finish() if result.final]
    return join(finals, finals[-1].end, nbest)
