"""What the first bytes of a recording say, and whether the rest of the file bears that out.

libsndfile believes a header's length without a word. These checks find the files for which that is
wrong, at the cost of a few small reads.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import BinaryIO, Literal, NamedTuple

from asrlab.audio.shards import map_file, open_file
from asrlab.audio.versions import FileVersion

HEAD_BYTES = 4096  # that the checks expect of a file's start

# How the containers begin that have a signature. MP3, AAC and MPEG-TS need not have one.
SIGNATURE = re.compile(
    rb"(RIFF|RIFX|RF64|BW64)....(WAVE|AVI )|riff\x2e\x91|FORM....AIF|fLaC|OggS|ID3[\x02-\x04]"
    rb"|NIST_1A|\.snd|caff|#!AMR|wvpk|FLV\x01|\.RMF|....(ftyp|styp|moov|mdat|wide)"
    rb"|\x1a\x45\xdf\xa3|\x30\x26\xb2\x75\x8e\x66|\x00\x00\x01\xba",  # Matroska, ASF and MPEG-PS
    re.DOTALL,
)

_FIRST_CHUNK = 12  # bytes into a WAV or AIFF file
_CHUNK_HEADER_BYTES = 8  # a name and a size
_CHUNK_NAME = re.compile(rb"[\x20-\x7e]{4}")
_MAX_CHUNKS = 1000  # before the samples
_TAG = re.compile(rb"\0?(ID3|TAG|APETAGEX|LYRICSBEGIN|LIST|id3 )")
_NEGLIGIBLE_BYTES = 1024  # 32 ms of 16-bit audio at 16 kHz
_PADDING_BYTES = 1 << 16  # so many zeros after the samples are not taken for more of them
# What programs give as the size when they write to a pipe: just under 2 GiB or 4 GiB.
_UNKNOWN_SIZES = (range(0x7F00_0000, 0x8000_0100), range(0xFFFF_0000, 1 << 32))

_FLAC_START = re.compile(rb"fLaC[\x00\x80]\x00\x00\x22")  # with the header of its STREAMINFO
_FLAC_SYNC = re.compile(rb"\xff\xf8")
_FLAC_INFO_BYTES = 26
_FLAC_TAG_BYTES = 512  # that may follow the last frame
_FILES_REMEMBERED = 1 << 12


class DataChunk(NamedTuple):
    """Where the samples of a WAV or AIFF file start, and their size in bytes."""

    start: int
    declared: int  # by the header
    found: int  # in the file


def measure_data_chunk(file: BinaryIO, head: bytes, size: int) -> DataChunk | None:
    """Return the sizes of a WAV or AIFF file's samples if they differ, and otherwise None.

    The file has more than is declared if a recorder was stopped by force, or if the size has
    wrapped at 4 GiB. It has less if it was cut.
    """
    order: Literal["little", "big"]
    if head.startswith(b"RIFF") and head[8:12] == b"WAVE":
        order, data_name = "little", b"data"
    elif head.startswith(b"FORM") and head[8:11] == b"AIF":
        order, data_name = "big", b"SSND"
    else:
        return None
    end = _FIRST_CHUNK
    for _ in range(_MAX_CHUNKS):
        start = end + _CHUNK_HEADER_BYTES
        header = head[end:start] if start <= len(head) else _read_at(file, end, _CHUNK_HEADER_BYTES)
        if len(header) < _CHUNK_HEADER_BYTES:
            return None
        declared = int.from_bytes(header[4:], order)
        end = start + declared + declared % 2  # chunks are padded to an even length
        if header.startswith(data_name):
            break
    else:
        return None
    if abs(size - end) <= _NEGLIGIBLE_BYTES:
        return None
    if size < end and any(declared in sizes for sizes in _UNKNOWN_SIZES):
        return None
    if size > end and not _are_samples(file, start + declared, size, order):
        return None
    return DataChunk(start, declared, size - start)


def without_sizes(data: DataChunk) -> list[range | bytes]:
    """Return a WAV file's bytes with the sizes by which libsndfile knows an unfinished file.

    libsndfile then takes all the rest of the file for samples, also beyond 4 GiB.
    """
    riff_size = (8).to_bytes(4, "little")
    data_size = bytes(4)
    samples = range(data.start, data.start + data.found)
    return [range(4), riff_size, range(8, data.start - 4), data_size, samples]


def _are_samples(file: BinaryIO, start: int, size: int, order: Literal["little", "big"]) -> bool:
    """Say whether the bytes from `start` on are samples, and not a chunk, a tag or padding."""
    content = _read_at(file, start, _PADDING_BYTES)
    if _TAG.match(content):
        return False
    for padding in (0, 1):
        header = content[padding : padding + _CHUNK_HEADER_BYTES]
        fits = start + int.from_bytes(header[4:], order) <= size
        if _CHUNK_NAME.match(header) and fits:
            return False
    if content.strip(b"\0"):
        return True
    if size - start <= _PADDING_BYTES:
        return False
    # The recording may be silent just here, so look at places throughout the rest.
    places = range(start, size, max(_NEGLIGIBLE_BYTES, (size - start) // 256))
    places_and_end = [*places, size - _NEGLIGIBLE_BYTES]
    return any(_read_at(file, place, _NEGLIGIBLE_BYTES).strip(b"\0") for place in places_and_end)


def find_wav_streams(file: BinaryIO, head: bytes, size: int) -> list[range]:
    """Return the bytes of each WAV file in several that were joined with `cat`, or else []."""
    streams = []
    start = 0
    while head.startswith(b"RIFF") and head[8:12] == b"WAVE":
        end = start + _CHUNK_HEADER_BYTES + int.from_bytes(head[4:8], "little")
        streams.append(range(start, min(end, size)))
        start = end
        head = _read_at(file, start, _FIRST_CHUNK) if start < size else b""
    return streams if len(streams) > 1 else []


@lru_cache(_FILES_REMEMBERED)
def find_flac_streams(version: FileVersion) -> Sequence[range]:
    """Return the bytes of each FLAC stream in a file. Files joined with `cat` have several."""
    with open_file(version.path) as file, map_file(file) as content:
        edges = [match.start() for match in _FLAC_START.finditer(content)]
    return list(map(range, edges, [*edges[1:], version.size]))


def has_true_flac_length(file: BinaryIO, version: FileVersion) -> bool:
    """Say whether a FLAC file, or else each that it was joined from, is as long as it states."""
    if _flac_ends_as_declared(file, range(version.size)):
        return True
    return all(_flac_ends_as_declared(file, stream) for stream in find_flac_streams(version))


def _flac_ends_as_declared(file: BinaryIO, stream: range) -> bool:
    """Say whether a FLAC stream ends with the frame that its header's length implies (RFC 9639)."""
    info = _read_at(file, stream.start, _FLAC_INFO_BYTES)
    samples = int.from_bytes(info[21:26]) & ((1 << 36) - 1)
    block = int.from_bytes(info[10:12])
    if not samples or not block:  # written to a pipe, or never closed
        return False
    last_frame = (samples - 1) // block
    if info[8:10] != info[10:12] or last_frame > 0x10FFFF:
        return True  # its frames are not numbered in a way that is checked here
    number = chr(last_frame).encode("utf-8", "surrogatepass")  # FLAC borrows this code
    channels = (info[20] >> 1 & 7) + 1
    largest_frame = int.from_bytes(info[15:18]) or 4 * block * channels
    tail = stream[-largest_frame - _FLAC_TAG_BYTES :]
    # After the sync code come two bytes of settings, and then the frame's number.
    content = _read_at(file, tail.start, len(tail))
    return any(content.startswith(number, sync.end() + 2) for sync in _FLAC_SYNC.finditer(content))


def _read_at(file: BinaryIO, offset: int, count: int) -> bytes:
    file.seek(offset)
    return file.read(count)
