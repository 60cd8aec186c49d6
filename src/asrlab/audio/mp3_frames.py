"""The frames of an MP3 file, which tell its real length and give a short cut to a late clip.

To seek, libsndfile walks over every frame from the file's start, so the clips of one recording
would take quadratic time. Given the file without most of the earlier frames, it decodes the same
bits. PyAV lists the frames once; on a host without it, libsndfile is left to itself.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from asrlab.audio.files import ByteRanges
from asrlab.audio.shards import open_file
from asrlab.audio.versions import FileVersion
from asrlab.core.errors import AsrlabError

MIN_SECONDS = 120  # an earlier clip is found quickly enough
_STEP_FRAMES = 256  # a cut leaves at least this many before the clip, to fill the bit reservoir
_FILES_REMEMBERED = 1 << 12


class Cut(NamedTuple):
    """Whole frames near a file's start that can be left out."""

    content: range  # their bytes
    samples: int


def find_cut(version: FileVersion, start: int, end: int) -> Cut | None:
    """Return the frames to leave out for a clip from sample `start` to `end`, if there are any."""
    offsets, step_samples = _list_frames(version)
    last = start // step_samples - 1
    if last <= 1 or end // step_samples + 2 >= len(offsets):  # near the file's start or end
        return None
    return Cut(range(offsets[1], offsets[last]), (last - 1) * step_samples)


@lru_cache(_FILES_REMEMBERED)
def _list_frames(version: FileVersion) -> tuple[list[int], int]:
    """Return the byte offset of every `_STEP_FRAMES`th frame, and the samples from one to the next.

    The list ends at the first irregularity, after which two decoders may count differently.
    """
    offsets = []
    frame_samples = 0
    end = 0
    for number, (packet, samples) in enumerate(_read_frames(version)):
        is_regular = packet.pos == end and samples == frame_samples
        if (number and not is_regular) or not _starts_with_header(bytes(packet)):
            break
        if number % _STEP_FRAMES == 0:
            offsets.append(packet.pos)
        frame_samples = samples
        end = packet.pos + packet.size
    return offsets, max(1, frame_samples * _STEP_FRAMES)


@lru_cache(_FILES_REMEMBERED)
def count_samples(version: FileVersion) -> int:
    """Return the number of samples in a file's frames, or 0 if they cannot be listed."""
    return sum(samples for _, samples in _read_frames(version))


def _read_frames(version: FileVersion) -> Iterator[tuple[Any, int]]:
    """Yield each frame as a packet, with its number of samples."""
    try:
        from asrlab.audio.ffmpeg_track import Track
    except ImportError:
        return
    with open_file(version.path) as file:
        try:
            track = Track(ByteRanges(file, range(version.size)), "mp3")
        except AsrlabError:
            return
        for packet in track.packets():
            yield packet, round((packet.duration or 0) * track.tick_seconds * track.rate)


def _starts_with_header(frame: bytes) -> bool:
    """Say whether a packet starts with the sync word. FFmpeg puts junk at the start of a packet."""
    return frame[:2] >= b"\xff\xe0"
