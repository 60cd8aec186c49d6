"""Reading and writing the ARPA format, whose numbers are base-10 logarithms."""

import re
from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asrlab.core.errors import AsrlabError
from asrlab.core.files import atomic, read_lines
from asrlab.text.vocab import UNKNOWN as UNKNOWN

START, END = "<s>", "</s>"
NEVER = -99.0  # the format's stand-in for the logarithm of 0

_COUNT = re.compile(r"ngram\s+(\d+)\s*=\s*(\d+)")
_WIDE_SPACE = re.compile(r"[^\S \t]")  # such as a no-break space, which may be part of a word
_ROWS_PER_WRITE = 100_000

Lines = Iterator[tuple[int, str]]


@dataclass(frozen=True)
class Ngrams:
    words: NDArray[np.int32]  # (n-grams, order)
    log_probs: NDArray[Any]
    backoffs: NDArray[Any]


@dataclass(frozen=True)
class Arpa:
    words: list[str]  # by id, which is the row among the 1-grams
    orders: list[Ngrams]


def write_arpa(path: Path, arpa: Arpa) -> None:
    with atomic(path) as partial, partial.open("w", encoding="utf-8", newline="\n") as file:
        file.write("\\data\\\n")
        file.writelines(f"ngram {n}={len(o.words)}\n" for n, o in enumerate(arpa.orders, 1))
        for order, ngrams in enumerate(arpa.orders, 1):
            file.write(f"\n\\{order}-grams:\n")
            columns = (ngrams.words, ngrams.log_probs, ngrams.backoffs)
            for first in range(0, len(ngrams.words), _ROWS_PER_WRITE):
                block = (column[first : first + _ROWS_PER_WRITE].tolist() for column in columns)
                for ids, log_prob, backoff in zip(*block, strict=True):
                    words = " ".join([arpa.words[i] for i in ids])
                    ending = f"\t{backoff:.7g}\n" if backoff else "\n"
                    file.write(f"{log_prob:.7g}\t{words}{ending}")
        file.write("\n\\end\\\n")


def read_arpa(path: Path, highest: int | None = None) -> Arpa:
    """Plain or gzipped. Text before `\\data\\` is a comment. Stops after order `highest`."""
    lines = read_lines(path)
    if not any(line == "\\data\\" for _, line in lines):
        raise AsrlabError(f"{path}: not an ARPA language model; it has no \\data\\ line")
    promised: list[int] = []
    number, line = _next(lines, path)
    while (match := _COUNT.fullmatch(line)) and int(match[1]) == len(promised) + 1:
        promised.append(int(match[2]))
        number, line = _next(lines, path)
    if not promised:
        raise AsrlabError(f"{path}, line {number}: expected `ngram 1=COUNT`")
    ids: dict[str, int] = {}
    orders = []
    for order, count in enumerate(promised, 1):
        if line != f"\\{order}-grams:":
            raise AsrlabError(f"{path}, line {number}: expected \\{order}-grams:")
        ngrams, (number, line) = _read_section(lines, order, ids, path)
        if len(ngrams.words) != count:
            raise AsrlabError(
                f"{path}: its header promises {count} {order}-grams, but it has {len(ngrams.words)}"
            )
        orders.append(ngrams)
        if order == highest:
            return Arpa(list(ids), orders)
    if line != "\\end\\":
        raise AsrlabError(f"{path}, line {number}: expected \\end\\")
    return Arpa(list(ids), orders)


def _next(lines: Lines, path: Path) -> tuple[int, str]:
    for found in lines:
        return found
    raise _cut_short(path)


def _cut_short(path: Path) -> AsrlabError:
    return AsrlabError(f"{path}: is cut short; it has no \\end\\ line. Copy or make it again.")


def _read_section(
    lines: Lines, order: int, ids: dict[str, int], path: Path
) -> tuple[Ngrams, tuple[int, str]]:
    """The n-grams of one order, and the line after them. The 1-grams fill `ids`."""
    words, log_probs, backoffs = array("i"), array("f"), array("f")
    find, end = ids.__getitem__, order + 1
    for number, line in lines:
        if line[0] == "\\":
            break
        plain = line.isascii() or not _WIDE_SPACE.search(line)
        fields = line.split() if plain else re.split("[ \t]+", line)
        try:
            if len(fields) - end not in (0, 1):
                raise ValueError
            log_probs.append(float(fields[0]))
            backoffs.append(float(fields[end]) if len(fields) > end else 0.0)
            if order == 1 and ids.setdefault(fields[1], len(ids)) != len(words):
                raise AsrlabError(f"{path}, line {number}: '{fields[1]}' is listed twice")
            words.extend(map(find, fields[1:end]))
        except (ValueError, KeyError) as error:
            _next(lines, path)  # a broken last line is a file that was cut short
            problem = f"expected a log-probability, {order} words and perhaps a back-off"
            if isinstance(error, KeyError):
                problem = f"{error} is not among the 1-grams"
            raise AsrlabError(f"{path}, line {number}: {problem}") from None
    else:
        raise _cut_short(path)
    scores, weights = (np.asarray(values).clip(min=NEVER) for values in (log_probs, backoffs))
    if not ((scores < 1e-3).all() and np.isfinite(weights).all()):
        raise AsrlabError(f"{path}: some {order}-grams have NaN, or a log-probability above 0")
    return Ngrams(np.asarray(words).reshape(-1, order), scores, weights), (number, line)
