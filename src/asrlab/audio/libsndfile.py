"""Reading WAV, FLAC, MP3, Ogg and the other formats of libsndfile, to their real ends.

Manifests hold digests of these samples, so nothing here may change a bit of them.

libsndfile stops at the end of the first of several files that were joined with `cat`. Such a file
is read as several parts. FFmpeg would read on, but it keeps each part's encoder padding, which
shifts all later times.
"""

import io
import re
from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from typing import Any, BinaryIO

import numpy as np
import soundfile

from asrlab.audio import headers, mp3_frames
from asrlab.audio.files import (
    BLOCK_SAMPLES,
    NEGLIGIBLE_SECONDS,
    ByteRanges,
    Flaw,
    Frames,
    cut_short,
    scale_pcm,
)
from asrlab.audio.shards import map_file
from asrlab.audio.versions import FileVersion
from asrlab.core.errors import AsrlabError
from asrlab.core.system import IS_WINDOWS

_MP3_START = re.compile(rb"\xff[\xe2\xe3\xf2\xf3\xfa\xfb]|ID3[\x02-\x04]")
# The first frame of an MP3 file whose length is stated, and not guessed from its bit rate.
_MP3_INFO_FRAME = re.compile(rb"\xff[\xe2\xe3\xf2\xf3\xfa\xfb]..\0{9,32}(Xing|Info)", re.DOTALL)
_OGG_START = b"OggS\x00\x02"
_ID3V1_BYTES = 128
_MIN_MP3_BYTES = 2048
_FLAC_READ_AHEAD_BYTES = 1 << 14  # twice what libFLAC reads at a time
_UNKNOWN_LENGTH = 2**63 - 1
_MAX_HEADER_BYTES = 1 << 13
_MIN_OGG_BYTES = 1024


class _Part(soundfile.SoundFile):  # type: ignore[misc]
    """A `SoundFile` that spares FLAC the seek with which soundfile follows each read."""

    def seekable(self) -> bool:
        return self.format != "FLAC" and bool(super().seekable())

    def read_up_to(self, count: int, dtype: str) -> Any:
        """Return (samples, channels), and read no further than the stated length."""
        if self.format != "WAV":
            remaining = self.frames - self.tell()
            if remaining < 0:  # damage has led the decoder past the end
                return np.empty((0, self.channels), dtype)
            count = min(count, remaining)
        return self.read(count, dtype, always_2d=True)


class LibsndfileRecording:
    """A `Recording` that libsndfile decodes. Opening raises `LibsndfileError` if it cannot.

    `streams` are read in turn, in place of the file. They are the parts of a joined WAV file,
    or the file with its header mended.
    """

    def __init__(
        self, file: BinaryIO, version: FileVersion, streams: Sequence[ByteRanges] = ()
    ) -> None:
        self._file = file
        self._version = version
        self._parts = self._open_streams(streams) if streams else self._open_parts()
        self._part = next(self._parts)
        self.rate = int(self._part.samplerate)
        self.channels = int(self._part.channels)
        self.declared_samples = int(self._part.frames)
        subtype = self._part.subtype
        self._is_pcm16 = subtype == "PCM_16" and self._part.format == "WAV" and not streams
        self.is_float = bool(streams) or not subtype.startswith("PCM")
        self.has_free_scale = subtype in ("FLOAT", "DOUBLE")
        self.flaws: list[Flaw] = []

    def read(self, start: int, count: int) -> Iterator[Frames]:
        try:
            if self._part.format == "MP3" and start > mp3_frames.MIN_SECONDS * self.rate:
                block = self._read_late_clip(start, count)
                if block is not None:
                    yield block
                    return
            if start and self._part.format == "FLAC":
                self._separate_flac_streams()
            while self._part is not None:
                if self._part.samplerate != self.rate:
                    raise AsrlabError("its sample rate changes part of the way through")
                start -= _skip(self._part, start)
                while not start:
                    block = self._read_block(min(BLOCK_SAMPLES, count))
                    yield block
                    count -= len(block)
                    if not count:
                        return
                    if len(block) < BLOCK_SAMPLES:
                        break
                self._check_end()
                self._part = next(self._parts, None)
        except soundfile.LibsndfileError as error:
            raise AsrlabError(
                f"cannot be read as audio ({error.error_string.rstrip('.')}); it is damaged"
            ) from None

    def would_stop_early(self) -> bool:
        """Say whether libsndfile takes the file for empty, or guesses too short a length for it.

        It guesses from the first frame's bit rate if an MP3 file does not state its length.
        """
        if not self.declared_samples:
            return self._version.size > _MAX_HEADER_BYTES
        if self._part.format != "MP3" or self._states_mp3_length():
            return False
        unread = mp3_frames.count_samples(self._version) - self.declared_samples
        return unread > NEGLIGIBLE_SECONDS * self.rate

    def close(self) -> None:
        self._parts.close()

    def _read_block(self, count: int) -> Frames:
        if self._is_pcm16:  # NumPy scales to the same bits as libsndfile, and more quickly
            return scale_pcm(self._part.read_up_to(count, "int16"))
        block: Frames = self._part.read_up_to(count, "float32")
        return block

    def _separate_flac_streams(self) -> None:
        """Open each part of a joined FLAC file on its own, or a seek may land in another part."""
        streams = headers.find_flac_streams(self._version)
        if len(streams) > 1:
            self._parts.close()
            self._parts = self._open_streams([ByteRanges(self._file, part) for part in streams])
            self._part = next(self._parts)

    def _later_flac_streams(self) -> list[ByteRanges]:
        """Return the parts after a FLAC file's first, which has been read to its end."""
        if self._file.tell() == self._version.size:  # then only its last bytes can hold another
            self._file.seek(max(1, self._version.size - _FLAC_READ_AHEAD_BYTES))
            if self._file.read(_FLAC_READ_AHEAD_BYTES).rfind(b"fLaC") < 0:
                return []
        streams = headers.find_flac_streams(self._version)
        return [ByteRanges(self._file, part) for part in streams[1:]]

    def _check_end(self) -> None:
        """Note if the part that has been read to its end is shorter than it states."""
        kind = self._part.format
        if kind not in ("MP3", "FLAC"):
            return
        seconds = self._part.tell() / self.rate
        declared = self._part.frames / self.rate
        if declared <= seconds + NEGLIGIBLE_SECONDS or self._part.frames == _UNKNOWN_LENGTH:
            return
        if kind == "FLAC" or self._states_mp3_length():
            self.flaws.append(cut_short(declared, seconds, loses_speech=kind == "FLAC"))

    def _states_mp3_length(self) -> bool:
        with map_file(self._file) as content:
            return bool(_MP3_INFO_FRAME.search(content))

    def _read_late_clip(self, start: int, count: int) -> Frames | None:
        """Read a clip from an MP3 file's first part by a short cut; None if there is none."""
        if count > BLOCK_SAMPLES or start + count > self.declared_samples:
            return None
        cut = mp3_frames.find_cut(self._version, start, start + count)
        if cut is None:
            return None
        place = self._file.tell()  # which the part that is open relies on
        # The cut frames move to the end, or libsndfile would warn that the size is wrong.
        rest = range(cut.content.stop, self._version.size)
        ranges = (range(cut.content.start), rest, cut.content)
        block = None
        with (
            suppress(soundfile.LibsndfileError),
            soundfile.SoundFile(ByteRanges(self._file, *ranges)) as shortened,
        ):
            shortened.seek(start - cut.samples)
            block = shortened.read(count, "float32", always_2d=True)
        self._file.seek(place)
        return block if block is not None and len(block) == count else None

    def _open_streams(self, streams: Sequence[ByteRanges]) -> Generator[Any]:
        for stream in streams:
            with _Part(stream) as part:
                yield part

    def _whole_file(self) -> io.BytesIO | ByteRanges | int:
        """Return the file without its name, so that libsndfile goes by the content alone."""
        if isinstance(self._file, io.BytesIO):
            return self._file
        if IS_WINDOWS:  # the library's C runtime may have other file descriptors than Python's
            return ByteRanges(self._file, range(self._version.size))
        return self._file.fileno()

    def _open_parts(self) -> Generator[Any]:
        """Yield a `SoundFile` for each part. Read a part to its end before asking for the next."""
        self._file.seek(0)
        with _Part(self._whole_file(), closefd=False) as part:
            yield part
            kind = part.format
        if kind == "FLAC":
            yield from self._open_streams(self._later_flac_streams())
        start = 0
        while kind in ("MP3", "OGG") and (start := self._next_start(kind, start)) > 0:
            yield from self._open_streams(
                [ByteRanges(self._file, range(start, self._version.size))]
            )

    def _next_start(self, kind: str, previous: int) -> int:
        """Return the byte offset of the part after the one at `previous`, or -1 if there is none.

        `kind` is "OGG" or "MP3". An MP3 part starts where reading stopped, or after a tag there.
        """
        with map_file(self._file) as content:
            if kind == "OGG":
                return content.find(_OGG_START, previous + _MIN_OGG_BYTES)
            stop = max(self._file.tell(), previous + 1)
            if content[stop : stop + 3] == b"TAG":
                stop += _ID3V1_BYTES
            if len(content) - stop <= _MIN_MP3_BYTES:
                return -1
            if _MP3_START.match(content, stop):
                return stop
            after_other_tags = _MP3_INFO_FRAME.search(content, stop)
            return after_other_tags.start() if after_other_tags else -1


def _skip(part: Any, count: int) -> int:
    """Pass over up to `count` samples of a newly opened `SoundFile`, and return how many."""
    skipped = 0
    if 0 < count < part.frames:
        skipped = part.seek(count)
    if skipped > count:
        raise AsrlabError("cannot be read as audio (a seek lands too late); it is damaged")
    # Past this part's end, do not seek: only reading finds the byte at which the next part starts.
    while skipped != count:
        block = part.read_up_to(min(BLOCK_SAMPLES, count - skipped), "int16")
        if not len(block):
            break
        skipped += len(block)
    return skipped
