"""Reading M4A, WebM, video and the other formats that libsndfile cannot, through FFmpeg.

A process remembers the marks of each file that it has decoded. A clip then costs its own length and
a few seconds, wherever in the recording it is. This module and those that it uses import PyAV, so
import it only for a file that needs it.
"""

import atexit
import os
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from asrlab.audio.ffmpeg_decoding import Mark, TrackDecoder, packet_key
from asrlab.audio.ffmpeg_track import Track
from asrlab.audio.files import (
    BLOCK_SAMPLES,
    DAMAGED,
    NEGLIGIBLE_SECONDS,
    ByteRanges,
    Flaw,
    Frames,
    cut_short,
)
from asrlab.audio.shards import open_file
from asrlab.audio.versions import FileVersion
from asrlab.core.errors import AsrlabError

_FILES_WITH_MARKS = 1 << 14  # an hour of audio has 360 marks, in about 150 KB
_MAX_IDLE_FILES = 8
_SEEK_MARGIN_SECONDS = 1  # the first packets after a seek may be incomplete


class _OpenFile(NamedTuple):
    file: BinaryIO
    track: Track

    def close(self) -> None:
        self.track.container.close()
        self.file.close()


# Files that a clip was read from stay open for the next clip, since opening reads a whole index or
# has to make one. A reader takes its file out of here, so no two threads share one. The key has the
# process's id, because a forked process shares its parent's file positions.
_idle_files: dict[tuple[int, FileVersion], _OpenFile] = {}


@atexit.register
def _close_idle_files(keep: int = 0) -> None:
    """Close all idle files but the `keep` that were used last."""
    for key in list(_idle_files)[::-1][keep:]:
        idle = _idle_files.pop(key, None)
        if idle:
            idle.close()


@lru_cache(_FILES_WITH_MARKS)
def _marks_of(version: FileVersion) -> dict[int, Mark]:
    """Return the marks that are known of a file, by run. Decoding adds to them."""
    return {}


def forget_marks() -> None:
    """Drop the marks of all files, for a process that reads each file once and never ends."""
    _marks_of.cache_clear()


class FfmpegRecording:
    """A `Recording` that FFmpeg decodes. `demuxer` names the format of a file with no header."""

    is_float = True

    def __init__(self, version: FileVersion, demuxer: str | None = None) -> None:
        self._version = version
        self._demuxer = demuxer
        self._stays_open = False
        idle = _idle_files.pop((os.getpid(), version), None)
        self._is_at_start = idle is None
        self._open = idle or self._open_file()
        track = self._open.track
        self.rate = track.rate
        self.channels = track.channels
        self.has_free_scale = track.codec.startswith("pcm_f")
        self.flaws: list[Flaw] = []
        if track.count > 1:
            self.flaws.append(Flaw(f"has {track.count} sound tracks; track {track.number} is read"))

    def read(self, start: int, count: int) -> Iterator[Frames]:
        self._stays_open = start > 0
        return _join(self._read_pieces(start, start + count))

    def close(self) -> None:
        key = (os.getpid(), self._version)
        if not self._stays_open or _idle_files.setdefault(key, self._open) is not self._open:
            self._open.close()
        _close_idle_files(keep=_MAX_IDLE_FILES)

    def _open_file(self) -> _OpenFile:
        file = open_file(self._version.path)
        try:
            content = ByteRanges(file, range(self._version.size))
            return _OpenFile(file, Track(content, self._demuxer))
        except BaseException:
            file.close()
            raise

    def _read_pieces(self, start: int, end: int) -> Iterator[Frames]:
        """Yield the samples from index `start` up to `end`, in the decoder's small pieces."""
        marks = _marks_of(self._version)
        runs = range(1, len(marks) + 1)
        mark = marks.get(bisect_right(runs, start, key=lambda run: marks[run].clock.position))
        packets = self._packets_from(mark) if mark else self._packets_from_start()
        decoder = TrackDecoder(self._open.track, marks)
        if mark:
            decoder.resume(mark, packets)
        for piece in decoder.decode(packets):
            piece_start = decoder.clock.position - len(piece)
            if decoder.clock.position >= start:
                yield piece[max(0, start - piece_start) : end - piece_start]
            if decoder.clock.position >= end:
                break
        else:
            self._check_end(decoder)
        if start <= decoder.last_damage < decoder.clock.position and DAMAGED not in self.flaws:
            self.flaws.append(DAMAGED)

    def _check_end(self, decoder: TrackDecoder) -> None:
        """Note if the track, which `decoder` has come to the end of, should have been longer."""
        decoder.require_sound()
        seconds = decoder.clock.position / self.rate
        declared = self._open.track.declared_seconds()
        if declared > seconds + NEGLIGIBLE_SECONDS:
            self.flaws.append(cut_short(declared, seconds, loses_speech=True))
        elif self._open.track.is_broken:
            text = f"is damaged, and cannot be read past {seconds:.1f} s"
            self.flaws.append(Flaw(text, loses_speech=True))

    def _packets_from_start(self) -> Iterator[Any]:
        if not self._is_at_start:  # seeking there would lose the note of the encoder's delay
            self._open.close()
            self._open = self._open_file()
        self._is_at_start = False
        return self._open.track.packets()

    def _packets_from(self, mark: Mark) -> Iterator[Any]:
        """Return the packets from the first of `mark` on."""
        track = self._open.track
        pts = mark.first_packet[0]
        margin = round(_SEEK_MARGIN_SECONDS / track.tick_seconds)
        self._is_at_start = False
        if pts is not None and track.seek(pts - margin):
            packets = track.packets()
            for packet in packets:
                if packet_key(packet) == mark.first_packet:
                    return chain([packet], packets)
                if packet.pts is not None and packet.pts > pts + margin:
                    break
        # Seeking has missed, as it does where time stamps start anew. Skipping is still quick.
        packets = self._packets_from_start()
        for packet in packets:
            if packet_key(packet) == mark.first_packet:
                return chain([packet], packets)
        raise AsrlabError("has changed while it was being read")


def _join(pieces: Iterable[Frames]) -> Iterator[Frames]:
    """Join pieces into blocks. A change in the number of channels, as on TV, ends a block."""
    block: list[Frames] = []
    samples = 0
    for piece in pieces:
        if block and (samples >= BLOCK_SAMPLES or piece.shape[1] != block[0].shape[1]):
            yield np.concatenate(block)
            block = []
            samples = 0
        block.append(piece)
        samples += len(piece)
    if block:
        yield np.concatenate(block)
