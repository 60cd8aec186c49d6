"""A short cut to a late clip of a long MP3 file.

To seek, libsndfile walks over every frame from the file's start, so the clips of one recording
would take quadratic time. Given the file without most of the earlier frames, it decodes the same
bits. PyAV lists the frames once; without it there is no short cut.
"""

from functools import lru_cache
from typing import NamedTuple

from asrlab.audio.files import ByteRanges, FileVersion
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
    try:
        from asrlab.audio.ffmpeg_track import Track
    except ImportError:
        return [], 1
    offsets = []
    with open(version.path, "rb", buffering=0) as file:
        try:
            track = Track(ByteRanges(file, range(version.size)), "mp3")
        except AsrlabError:
            return [], 1
        frame_ticks = 0
        end = 0
        for number, packet in enumerate(track.packets()):
            is_regular = packet.pos == end and packet.duration == frame_ticks
            if (number and not is_regular) or not _starts_with_header(bytes(packet)):
                break
            if number % _STEP_FRAMES == 0:
                offsets.append(packet.pos)
            frame_ticks = packet.duration
            end = packet.pos + packet.size
    frame_samples = round(frame_ticks * track.tick_seconds * track.rate)
    return offsets, max(1, frame_samples * _STEP_FRAMES)


def _starts_with_header(frame: bytes) -> bool:
    """Say whether a packet starts with the sync word. FFmpeg puts junk at the start of a packet."""
    return frame[:2] >= b"\xff\xe0"
