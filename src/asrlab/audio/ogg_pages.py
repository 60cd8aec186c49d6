"""Checking the pages of an Ogg file (RFC 3533) for faults that libsndfile handles badly.

It passes over a missing page in silence, which shifts all later times. It gives up on an Opus page
that holds more samples than its granule position allows, and FFmpeg writes such pages when the time
stamps of its source jitter.
"""

import mmap
import struct
import zlib
from dataclasses import dataclass
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

from asrlab.audio.shards import map_file, open_file
from asrlab.audio.versions import FileVersion

SIGNATURE = b"OggS"

# The signature and version, flags, granule position, stream, page number, CRC and segment count.
_HEADER = struct.Struct("<5sBqIIIB")
_CRC_BYTES = slice(22, 26)
_FIRST_PAGE = 2  # flags
_LAST_PAGE = 4
_FULL_SEGMENT = 255  # bytes; a shorter segment ends its packet
_REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))
_OPUS_HEADER_PACKETS = 2
# The samples at 48 kHz of one Opus frame, by the top five bits of its packet (RFC 6716, 3.1).
_OPUS_FRAME_SAMPLES = (480, 960, 1920, 2880) * 3 + (480, 960) * 2 + (120, 240, 480, 960) * 4
_FILES_REMEMBERED = 1 << 12


class Fault(Enum):
    """What is wrong with the pages of an Ogg file."""

    CUT = auto()  # the file ends within a page
    HOLE = auto()  # a page is missing or damaged, and others follow
    OVERFULL = auto()  # an Opus page has more samples than its granule position allows


class _Page(NamedTuple):
    flags: int
    granule: int  # for Opus, the samples at 48 kHz up to the last packet that ends here
    serial: int  # of its stream
    number: int
    segments: bytes  # the size of each
    body: bytes
    end: int  # the offset in the file of the byte after it


@dataclass
class _Stream:
    """How far one of a file's streams has come."""

    is_opus: bool
    page_number: int = 0
    granule: int = 0
    packets: int = 0  # that have ended
    packet_start: bytes = b""  # the first two bytes of a packet that has not

    def count_opus_samples(self, page: _Page) -> int:
        """Return the samples of the packets that end in `page`, which is the stream's next."""
        samples = 0
        offset = 0
        for size in page.segments:
            self.packet_start = self.packet_start or page.body[offset : offset + min(size, 2)]
            offset += size
            if size < _FULL_SEGMENT:
                if self.packets >= _OPUS_HEADER_PACKETS and self.packet_start:
                    samples += _opus_samples(self.packet_start)
                self.packets += 1
                self.packet_start = b""
        return samples


@lru_cache(_FILES_REMEMBERED)
def find_faults(version: FileVersion) -> frozenset[Fault]:
    """Return the faults of an Ogg file, as far as its first hole."""
    with open_file(version.path) as file, map_file(file) as content:
        return frozenset(_walk_pages(content))


def _walk_pages(content: bytes | mmap.mmap) -> set[Fault]:
    faults: set[Fault] = set()
    streams: dict[int, _Stream] = {}
    offset = 0
    has_ended = False
    while page := _read_page(content, offset):
        if page.flags & _FIRST_PAGE or page.serial not in streams:
            streams[page.serial] = _Stream(is_opus=page.body.startswith(b"OpusHead"))
        stream = streams[page.serial]
        # A recording of a broadcast rightly jumps from the headers to where the listener came in.
        if stream.granule and page.number != stream.page_number + 1:
            return faults | {Fault.HOLE}
        has_ended = bool(page.flags & _LAST_PAGE)
        samples = stream.count_opus_samples(page) if stream.is_opus else 0
        if samples and not has_ended and page.granule < stream.granule + samples:
            faults.add(Fault.OVERFULL)
        stream.page_number = page.number
        stream.granule = max(stream.granule, page.granule)
        offset = page.end
    if offset < len(content) and not has_ended:  # what follows a last page is a tag or padding
        has_later_page = content.find(SIGNATURE, offset + 1) >= 0
        faults.add(Fault.HOLE if has_later_page else Fault.CUT)
    return faults


def _read_page(content: bytes | mmap.mmap, offset: int) -> _Page | None:
    """Return the page at a byte offset, or None if no whole, undamaged page starts there."""
    table_start = offset + _HEADER.size
    if table_start > len(content):
        return None
    signature, flags, granule, serial, number, _, count = _HEADER.unpack_from(content, offset)
    segments = content[table_start : table_start + count]
    body_start = table_start + count
    end = body_start + sum(segments)
    if not signature.startswith(SIGNATURE) or not _has_true_crc(content[offset:end]):
        return None
    return _Page(flags, granule, serial, number, segments, content[body_start:end], end)


def _has_true_crc(page: bytes) -> bool:
    """Check a page's CRC-32. Ogg's has zlib's polynomial, with reversed bits and no inversion."""
    mirrored = bytearray(page.translate(_REVERSED_BITS))
    stated = int.from_bytes(mirrored[_CRC_BYTES], "big")
    mirrored[_CRC_BYTES] = bytes(4)
    return zlib.crc32(mirrored, 0xFFFF_FFFF) ^ 0xFFFF_FFFF == stated


def _opus_samples(packet_start: bytes) -> int:
    """Return the samples at 48 kHz of an Opus packet, from its first two bytes."""
    frame_count = (1, 2, 2, packet_start[-1] & 0x3F)[packet_start[0] & 3]
    return frame_count * _OPUS_FRAME_SAMPLES[packet_start[0] >> 3]
