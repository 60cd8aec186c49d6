r"""Reading and writing back-off n-gram models in the ARPA format. Logarithms are to base 10.

A file has a `\data\` header with the count of each order, a section such as `\2-grams:` for each
order, and `\end\`. A line of a section is `LOG_PROB WORD... [BACKOFF]`.
"""

import re
from array import array
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asrlab.core.console import log
from asrlab.core.errors import AsrlabError
from asrlab.core.files import atomic, read_lines
from asrlab.core.progress import progress
from asrlab.text.vocab import UNKNOWN as UNKNOWN

START = "<s>"
END = "</s>"
LOG_ZERO = -99.0  # the format's stand-in for the logarithm of 0
NGRAMS_PER_BLOCK = 50_000  # written at once, or read between two reports of progress

_COUNT_LINE = re.compile(r"ngram\s+(\d+)\s*=\s*(\d+)")
_FIELD_SEPARATOR = re.compile("[ \t]+")
_OTHER_WHITE_SPACE = re.compile(r"[^\S \t]")  # such as a no-break space, which may be in a word
_LOG_PROB_TOLERANCE = 1e-3  # rounding can put a log-probability this far above 0

NumberedLine = tuple[int, str]


@dataclass(frozen=True)
class Ngrams:
    """The n-grams of one order."""

    words: NDArray[np.int32]  # (n-grams, order): word ids
    log_probs: NDArray[Any]  # (n-grams,): of the last word, given the others
    backoffs: NDArray[Any]  # (n-grams,): the log back-off weight of the n-gram as a context


@dataclass(frozen=True)
class Arpa:
    """The content of an ARPA file."""

    words: list[str]  # by id; a word's id is its position among the 1-grams
    orders: list[Ngrams]  # 1-grams first


def is_special(word: str) -> bool:
    """Return whether a word is a special token, such as `<s>` or `<unk>`."""
    return word.startswith("<") and word.endswith(">")


def write_arpa(path: Path, arpa: Arpa) -> None:
    """Write an ARPA file with seven significant digits. A back-off weight of 0 is left out."""
    counts = [len(ngrams.words) for ngrams in arpa.orders]
    write_arpa_blocks(path, arpa.words, counts, [_blocks(ngrams) for ngrams in arpa.orders])


def _blocks(ngrams: Ngrams) -> Iterator[Ngrams]:
    """Yield the n-grams a block at a time, in the types that `write_arpa_blocks` takes."""
    for start in range(0, len(ngrams.words), NGRAMS_PER_BLOCK):
        block = slice(start, start + NGRAMS_PER_BLOCK)
        yield Ngrams(
            np.ascontiguousarray(ngrams.words[block], np.int32),
            np.ascontiguousarray(ngrams.log_probs[block], np.float32),
            np.ascontiguousarray(ngrams.backoffs[block], np.float32),
        )


def write_arpa_blocks(
    path: Path, words: list[str], counts: list[int], sections: Iterable[Iterable[Ngrams]]
) -> None:
    """Write an ARPA file from blocks of n-grams with finite float32 scores.

    For each order, `counts` has the number of n-grams, and `sections` has the blocks.
    """
    from asrlab.lm.formatting import format_lines  # imports numba, which reading can spare

    encoded = [word.encode() for word in words]
    spellings = np.frombuffer(b"".join(encoded), np.uint8)
    first_byte = np.cumsum([0, *map(len, encoded)])
    written = 0
    with (
        atomic(path) as partial,
        partial.open("wb") as file,
        progress("writing the language model", sum(counts)) as report,
    ):
        file.write(b"\\data\\\n")
        for order, count in enumerate(counts, 1):
            file.write(f"ngram {order}={count}\n".encode())
        for order, blocks in enumerate(sections, 1):
            file.write(f"\n\\{order}-grams:\n".encode())
            for block in blocks:
                scores = (block.log_probs, block.backoffs)
                file.write(format_lines(block.words, *scores, spellings, first_byte).data)
                written += len(block.words)
                report(written)
        file.write(b"\n\\end\\\n")


def read_arpa(path: Path, highest: int | None = None) -> Arpa:
    """Read an ARPA file, plain or gzipped. With `highest`, stop after the n-grams of that order."""
    lines = read_lines(path)
    counts, (number, line) = _read_header(lines, path)
    word_ids: dict[str, int] = {}
    orders = []
    for order, count in enumerate(counts, 1):
        if line != f"\\{order}-grams:":
            raise AsrlabError(f"{path}, line {number}: expected \\{order}-grams:")
        with progress(f"reading the language model's {order}-grams", count) as report:
            ngrams, (number, line) = _read_section(lines, order, word_ids, path, report)
        if len(ngrams.words) != count:
            raise AsrlabError(
                f"{path}: its header promises {count} {order}-grams, but it has {len(ngrams.words)}"
            )
        orders.append(ngrams)
        if order == highest:
            return Arpa(list(word_ids), orders)
    if line != "\\end\\":
        raise AsrlabError(f"{path}, line {number}: expected \\end\\")
    return Arpa(list(word_ids), orders)


def _read_header(lines: Iterator[NumberedLine], path: Path) -> tuple[list[int], NumberedLine]:
    r"""Return the count of each order, and the line after them. Text before `\data\` is skipped."""
    if not any(line == "\\data\\" for _, line in lines):
        raise AsrlabError(f"{path}: not an ARPA language model; it has no \\data\\ line")
    counts: list[int] = []
    for number, line in lines:
        match = _COUNT_LINE.fullmatch(line)
        if match and int(match[1]) == len(counts) + 1:
            counts.append(int(match[2]))
        elif counts:
            return counts, (number, line)
        else:
            raise AsrlabError(f"{path}, line {number}: expected `ngram 1=COUNT`")
    raise _truncation_error(path)


def _read_section(
    lines: Iterator[NumberedLine],
    order: int,
    word_ids: dict[str, int],
    path: Path,
    report: Callable[[int], None],
) -> tuple[Ngrams, NumberedLine]:
    """Return the n-grams of one order, and the line after them. The 1-grams fill `word_ids`.

    This loop runs for millions of lines, so it calls no helper and appends to compact arrays.
    """
    words = array("i")
    log_probs = array("f")
    backoffs = array("f")
    id_of = word_ids.__getitem__
    backoff_field = order + 1
    for number, line in lines:
        if line[0] == "\\":
            return _checked_ngrams(words, log_probs, backoffs, order, path), (number, line)
        if line.isascii() or not _OTHER_WHITE_SPACE.search(line):
            fields = line.split()
        else:
            fields = _FIELD_SEPARATOR.split(line)
        try:
            if len(fields) == backoff_field:
                backoffs.append(0.0)
            elif len(fields) == backoff_field + 1:
                backoffs.append(float(fields[backoff_field]))
            else:
                raise ValueError
            log_probs.append(float(fields[0]))
            if order == 1:
                if fields[1] in word_ids:
                    raise AsrlabError(f"{path}, line {number}: '{fields[1]}' is listed twice")
                word_ids[fields[1]] = len(word_ids)
            words.extend(map(id_of, fields[1:backoff_field]))
        except (ValueError, KeyError) as error:
            if next(lines, None) is None:  # a broken last line means that the file was cut
                raise _truncation_error(path) from None
            problem = f"expected a log-probability, {order} words and perhaps a back-off"
            if isinstance(error, KeyError):
                problem = f"{error} is not among the 1-grams"
            raise AsrlabError(f"{path}, line {number}: {problem}") from None
        if number % NGRAMS_PER_BLOCK == 0:
            report(len(log_probs))
    raise _truncation_error(path)


def _checked_ngrams(
    words: "array[int]", log_probs: "array[float]", backoffs: "array[float]", order: int, path: Path
) -> Ngrams:
    """Turn the flat arrays of a section into `Ngrams`. NaN is refused.

    -inf becomes `LOG_ZERO`, and a stray log-probability above 0 becomes 0.
    """
    ngrams = Ngrams(
        np.asarray(words).reshape(-1, order),
        np.asarray(log_probs).clip(min=LOG_ZERO),
        np.asarray(backoffs).clip(min=LOG_ZERO),
    )
    if not (np.isfinite(ngrams.log_probs).all() and np.isfinite(ngrams.backoffs).all()):
        raise AsrlabError(f"{path}: some {order}-grams have a score of NaN or +inf")
    is_positive = ngrams.log_probs >= _LOG_PROB_TOLERANCE
    positive_count = int(is_positive.sum())
    if positive_count > max(1, len(is_positive) // 2):
        raise AsrlabError(
            f"{path}: most {order}-grams have a score above 0, so those are not log-probabilities"
        )
    if positive_count:
        _warn_of_positive(path, order, positive_count, float(ngrams.log_probs.max()))
        ngrams.log_probs[is_positive] = 0
    return ngrams


@lru_cache  # a command may read the 1-grams first, and then the whole file
def _warn_of_positive(path: Path, order: int, count: int, highest: float) -> None:
    log.warning(
        "%s: a log-probability above 0 is taken as 0, in %d of the %d-grams (up to %g)",
        path,
        count,
        order,
        highest,
    )


def _truncation_error(path: Path) -> AsrlabError:
    return AsrlabError(f"{path}: is cut short; it has no \\end\\ line. Copy or make it again.")
