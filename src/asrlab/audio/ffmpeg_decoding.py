"""Decoding a sound track so that any stretch of it can be decoded again, to the same bits.

A lossy decoder's output depends on all that it has seen, and time stamps are too coarse to count
samples by. So a track is decoded in runs of about ten seconds. Each run has a new decoder, which
first warms up on the second before it. A `Mark` records where a run starts, and decoding from a
mark gives exactly what decoding from the start does.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, NamedTuple

import av
import numpy as np

from asrlab.audio.ffmpeg_track import Track
from asrlab.audio.files import BLOCK_SAMPLES, Frames, scale_pcm
from asrlab.core.errors import AsrlabError

_RUN_SECONDS = 10
_WARM_UP_SECONDS = 1
_MIN_WARM_UP_PACKETS = 4
_MAX_WARM_UP_PACKETS = 512
_MIN_GAP_SECONDS = 0.2  # a smaller lead of the time stamps is jitter, or an encoder's delay
_MAX_SILENCE_SECONDS = 3600  # that the gaps of one track are filled with
_MAX_FRAMES_AT_OTHER_RATE = 8  # in a row; fewer are taken for damage

PacketKey = tuple[int | None, int | None, int]  # its time stamp, byte offset and size


@dataclass
class Clock:
    """How far decoding has come."""

    origin_seconds: float  # the time stamp of sample 0
    position: int = 0  # the index of the next sample
    silence: int = 0  # samples that have been put into gaps


class Mark(NamedTuple):
    """The start of a run."""

    run: int  # counted from 0; the first run has no mark
    first_packet: PacketKey  # of the warm-up
    warm_up_packets: int
    clock: Clock  # after the warm-up


def packet_key(packet: Any) -> PacketKey:
    """Return what tells a packet from the others of its track."""
    return packet.pts, packet.pos, packet.size


class TrackDecoder:
    """Decodes a track's packets, and adds the mark of each run that it starts to `marks`."""

    def __init__(self, track: Track, marks: dict[int, Mark] | None) -> None:
        self.clock = Clock(track.start_seconds)
        self.last_damage = -1  # the position of the latest packet that could not be decoded
        self._track = track
        self._marks = marks
        self._decoder = track.new_decoder()
        self._run = 0
        self._run_start = 0  # a position
        self._recent: deque[tuple[int, Any]] = deque(maxlen=_MAX_WARM_UP_PACKETS)  # with positions
        self._frames_at_other_rate = 0

    def resume(self, mark: Mark, packets: Iterator[Any]) -> None:
        """Go to `mark`, and warm up on the first of `packets`, which start with the mark's."""
        self.clock = replace(mark.clock)
        self._start_run(mark.run, islice(packets, mark.warm_up_packets))

    def decode(self, packets: Iterable[Any]) -> Iterator[Frames]:
        """Yield the samples of `packets`, which end with the track, in pieces of a few ms.

        `clock.position` is the end of the piece last yielded. Gaps in the time stamps become
        silence, so that times agree with a player's and with subtitles.
        """
        for packet in packets:
            if self.clock.position - self._run_start >= _RUN_SECONDS * self._track.rate:
                self._start_next_run()
            yield from self._fill_gap(packet)
            self._recent.append((self.clock.position, packet))
            yield from self._decode_packet(packet)
        yield from self._decode_packet(None)

    def require_sound(self) -> None:
        """Refuse a track that has been decoded to its end without giving a sample."""
        if self.clock.position == self.clock.silence:
            raise AsrlabError("cannot be read as audio: none of its sound can be decoded")

    def _start_next_run(self) -> None:
        earliest = self.clock.position - _WARM_UP_SECONDS * self._track.rate
        while len(self._recent) > _MIN_WARM_UP_PACKETS and self._recent[1][0] <= earliest:
            self._recent.popleft()
        warm_up = [packet for _, packet in self._recent]
        mark = Mark(self._run + 1, packet_key(warm_up[0]), len(warm_up), replace(self.clock))
        if self._marks is not None:
            self._marks.setdefault(mark.run, mark)
        self._start_run(mark.run, warm_up)

    def _start_run(self, run: int, warm_up: Iterable[Any]) -> None:
        self._run = run
        self._run_start = self.clock.position
        self._recent.clear()
        self._decoder = self._track.new_decoder()
        for packet in warm_up:
            try:
                self._decoder.decode(packet)
            except av.FFmpegError:  # it may need a packet from before the warm-up
                continue

    def _fill_gap(self, packet: Any) -> Iterator[Frames]:
        """Yield the silence that is due before `packet`."""
        if packet.pts is None:
            return
        clock = self.clock
        rate = self._track.rate
        seconds = packet.pts * self._track.tick_seconds - clock.origin_seconds
        gap = round(seconds * rate) - clock.position
        if gap < _MIN_GAP_SECONDS * rate:
            return
        if clock.silence + gap > _MAX_SILENCE_SECONDS * rate:  # the time stamps start anew
            clock.origin_seconds += gap / rate
            return
        clock.silence += gap
        for done in range(0, gap, BLOCK_SAMPLES):
            length = min(BLOCK_SAMPLES, gap - done)
            clock.position += length
            yield np.zeros((length, self._track.channels), np.float32)

    def _decode_packet(self, packet: Any) -> Iterator[Frames]:
        """Yield a packet's samples, or for None those that the decoder has held back."""
        try:
            frames = self._decoder.decode(packet)
        except av.FFmpegError:
            self.last_damage = self.clock.position
            return
        for frame in frames:
            if frame.sample_rate != self._track.rate:
                self.last_damage = self.clock.position
                self._frames_at_other_rate += 1
                if self._frames_at_other_rate > _MAX_FRAMES_AT_OTHER_RATE:
                    raise AsrlabError("its sample rate changes part of the way through")
            elif frame.samples:
                self._frames_at_other_rate = 0
                self.clock.position += frame.samples
                yield _to_array(frame)


def _to_array(frame: Any) -> Frames:
    try:
        samples = scale_pcm(frame.to_ndarray())
    except ValueError:
        raise AsrlabError(f"has samples of a type that is not read ({frame.format.name})") from None
    if frame.format.is_planar:
        return samples.T
    return samples.reshape(frame.samples, -1)
