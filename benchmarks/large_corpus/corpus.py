"""Writing very short clips as WeNet tar shards, a million of them in half a minute."""

import io
import string
import tarfile
import wave
from functools import cache
from pathlib import Path

import numpy as np

RATE = 4000
SHARD_CLIPS = 5000
SCORED_CLIPS = 50  # in dev, and in test

_BLOCK = tarfile.BLOCKSIZE
_SAMPLE_COUNTS = range(1200, 2001, 40)  # 0.3 to 0.5 s
_KEY_DIGITS = 9
_CHECKSUM = slice(148, 154)  # in a tar header: the sum of its bytes, in octal


def write_corpus(root: Path, clips: int) -> None:
    """Write `clips` training clips, and small dev and test sets. A smaller corpus is a prefix."""
    _write_shard(root / "dev/shard.tar", 0, SCORED_CLIPS)
    _write_shard(root / "test/shard.tar", SCORED_CLIPS, SCORED_CLIPS)
    for first in range(0, clips, SHARD_CLIPS):
        path = root / f"train/shard-{first // SHARD_CLIPS:06}.tar"
        _write_shard(path, first + 2 * SCORED_CLIPS, min(SHARD_CLIPS, clips - first))


def _write_shard(path: Path, first: int, count: int) -> None:
    """Write clips of 8-bit noise, each with two words of two letters."""
    rng = np.random.default_rng(first)
    letters = rng.choice(list(string.ascii_lowercase), (count, 4)).tolist()
    sizes = rng.choice(_SAMPLE_COUNTS, count).tolist()
    noise = rng.integers(96, 160, (count, max(_SAMPLE_COUNTS)), np.uint8)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as tar:
        for row, size in enumerate(sizes):
            key = f"{first + row:0{_KEY_DIGITS}}".encode()
            tar.write(_member(key, ".txt", "{}{} {}{}".format(*letters[row]).encode()))
            tar.write(_member(key, ".wav", _wav_header(size) + noise[row, :size].tobytes()))
        tar.write(bytes(2 * _BLOCK))


def _member(key: bytes, ending: str, content: bytes) -> bytes:
    """Return a member of a tar. Patching one header is twenty times as fast as `tarfile`."""
    header = bytearray(_tar_header(ending, len(content)))
    checksum = int(header[_CHECKSUM], 8) - sum(header[:_KEY_DIGITS]) + sum(key)
    header[:_KEY_DIGITS] = key
    header[_CHECKSUM] = b"%06o" % checksum
    return bytes(header) + content + bytes(-len(content) % _BLOCK)


@cache
def _tar_header(ending: str, size: int) -> bytes:
    entry = tarfile.TarInfo("0" * _KEY_DIGITS + ending)
    entry.size = size
    return entry.tobuf(tarfile.USTAR_FORMAT)


@cache
def _wav_header(samples: int) -> bytes:
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((1, 1, RATE, samples, "NONE", ""))
        writer.writeframes(bytes(samples))
    return file.getvalue()[:-samples]
