"""The memory-mapped form of a language model: the arrays of its `NgramTable`, in one file.

It lies beside an ARPA file and holds what parsing that would give. After the header come `first`,
`label`, `log_prob`, `backoff` and `suffix`, little-endian, and then the words as lines of UTF-8.

Compiled searches do not check their indices, so a checksum of the whole file is verified first.
"""

import mmap
import os
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from asrlab.core.errors import AsrlabError, check_version
from asrlab.core.files import atomic, digest_bytes
from asrlab.lm.model import LN_10, LanguageModel, NgramTable, Trie
from asrlab.lm.sorted_model import SortedModel

FORMAT_VERSION = 1

_MAGIC = b"asrlab-ngram"
_HEADER = struct.Struct("<12sI32s32sQQ")  # the fields of `_Header`
_CHECKSUM_START = 16  # bytes; the checksum covers all that follows it
_CHECKSUM_END = 48
_COLUMN_TYPES = ("<i4", "<i4", "<f4", "<f4", "<i4")
_VALUE_BYTES = 4
_PAGE_BYTES = 4096
_BLOCK_BYTES = 1 << 18  # read at once, which fits a core's cache
_NODES_PER_BLOCK = 1 << 20  # converted and written at once
_ARPA_SAMPLE_BYTES = 1 << 20


class _Header(NamedTuple):
    magic: bytes
    version: int
    checksum: bytes
    arpa_fingerprint: bytes
    nodes: int
    word_bytes: int

    @property
    def file_bytes(self) -> int:
        """The size of the whole file. `first` has one value more than there are nodes."""
        values = len(_COLUMN_TYPES) * self.nodes + 1
        return _HEADER.size + values * _VALUE_BYTES + self.word_bytes


def write_mapped(path: Path, model: LanguageModel | SortedModel, arpa_path: Path) -> None:
    """Write the memory-mapped form of `model`, whose ARPA file is at `arpa_path` already."""
    blocks: Iterable[NDArray[Any]]
    if isinstance(model, LanguageModel):
        table = model.table
        nodes = len(table.suffix)
        blocks = [*table.trie, table.log_prob, table.backoff, table.suffix]
    else:
        nodes = 1 + sum(model.counts)
        blocks = _table_blocks(model)
    words = "\n".join(model.words).encode()
    header = _Header(_MAGIC, FORMAT_VERSION, b"", _fingerprint(arpa_path), nodes, len(words))
    with atomic(path) as partial, partial.open("w+b") as file:
        file.write(_HEADER.pack(*header))
        for block in blocks:
            file.write(np.ascontiguousarray(block, block.dtype.newbyteorder("<")).data)
        file.write(words)
        checksum = _checksum(file)
        file.seek(_CHECKSUM_START)
        file.write(checksum)


def read_mapped(path: Path, arpa_path: Path) -> LanguageModel | None:
    """Map a model into memory. Return None if it was made from another file than `arpa_path`."""
    try:
        with path.open("rb") as file:
            header = _read_header(file, path)
            if header.arpa_fingerprint != _fingerprint(arpa_path):
                return None
            # A private mapping gives writable arrays, the type that searches are compiled for.
            content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    except OSError as error:
        raise AsrlabError(f"{error.filename or path}: cannot be read ({error.strerror})") from None
    columns = []
    offset = _HEADER.size
    for index, dtype in enumerate(_COLUMN_TYPES):
        size = header.nodes + (index == 0)
        columns.append(np.frombuffer(content, dtype, size, offset))
        offset += size * _VALUE_BYTES
    first, label, log_prob, backoff, suffix = columns
    words = content[offset:].decode().split("\n")
    return LanguageModel(words, NgramTable(Trie(first, label), log_prob, backoff, suffix))


def _read_header(file: BinaryIO, path: Path) -> _Header:
    """Return a file's header, after checking the file's size and checksum against it."""
    remedy = "Copy it again, or delete it to have the ARPA file read in its place."
    start = file.read(_HEADER.size)
    if len(start) < _HEADER.size or not start.startswith(_MAGIC):
        raise AsrlabError(f"{path}: is cut short, or is not a language model of asrlab. {remedy}")
    header = _Header(*_HEADER.unpack(start))
    check_version(header.version, FORMAT_VERSION, path)
    size = os.fstat(file.fileno()).st_size
    if size != header.file_bytes:
        raise AsrlabError(
            f"{path}: is cut short or damaged; it has {size:,} bytes, and should have "
            f"{header.file_bytes:,}. {remedy}"
        )
    if _checksum(file) != header.checksum:
        raise AsrlabError(f"{path}: is damaged; its checksum is wrong. {remedy}")
    return header


def _checksum(file: BinaryIO) -> bytes:
    """Digest the 64-bit sum of each 4 kB of a file. That runs at the speed of memory."""
    file.seek(_CHECKSUM_END)
    sums = []
    while block := file.read(_BLOCK_BYTES):
        whole_pages = block + bytes(-len(block) % _PAGE_BYTES)
        pages = np.frombuffer(whole_pages, "<u8").reshape(-1, _PAGE_BYTES // 8)
        sums.append(pages.sum(axis=1).astype("<u8").tobytes())
    return digest_bytes(*sums).encode()


def _fingerprint(arpa_path: Path) -> bytes:
    """Digest an ARPA file's size and its first and last megabyte, to notice if it is replaced."""
    with arpa_path.open("rb") as file:
        start = file.read(_ARPA_SAMPLE_BYTES)
        size = file.seek(0, os.SEEK_END)
        file.seek(max(0, size - _ARPA_SAMPLE_BYTES))
        return digest_bytes(str(size).encode(), start, file.read()).encode()


def _table_blocks(model: SortedModel) -> Iterator[NDArray[Any]]:
    """Yield the arrays of `build_language_model`'s table in pieces, never holding a whole one."""
    # The node of the first n-gram of each order, from order 0, the root, to one above the top.
    first_nodes = np.cumsum([0, 1, *model.counts], dtype=np.int32)
    for level, ngrams in enumerate(model.orders):
        for parents in _blocks(first_nodes[level + 1] - first_nodes[level]):
            yield first_nodes[level + 1] + _first_children(ngrams.context, parents)
    for parents in _blocks(model.counts[-1] + 1):  # the top order has no children
        yield np.full(parents.stop - parents.start, first_nodes[-1], np.int32)

    yield np.array([-1], np.int32)  # each further array starts with the root's value
    for ngrams in model.orders:
        yield ngrams.word
    for columns in zip(*model.scores, strict=True):  # the log-probabilities, then the back-offs
        yield np.zeros(1, np.float32)
        for column in columns:
            for block in _blocks(len(column)):
                yield column[block] * LN_10
    yield np.zeros(1, np.int32)
    for level, ngrams in enumerate(model.orders):
        for block in _blocks(len(ngrams.suffix)):
            yield first_nodes[level] + ngrams.suffix[block]


def _first_children(contexts: NDArray[np.int32], parents: slice) -> NDArray[np.int32]:
    """Return where each of `parents` starts, or would start, in the sorted `contexts`."""
    low, high = contexts.searchsorted(np.array([parents.start, parents.stop], np.int32))
    size = parents.stop - parents.start
    child_counts = np.bincount(contexts[low:high] - parents.start, minlength=size)
    return np.asarray(low + np.cumsum(child_counts) - child_counts, np.int32)


def _blocks(size: int) -> Iterator[slice]:
    """Yield slices that cover `size` nodes."""
    for start in range(0, size, _NODES_PER_BLOCK):
        yield slice(start, min(start + _NODES_PER_BLOCK, size))
