"""The file of word times that the `align` stage writes."""

from collections.abc import Iterable
from pathlib import Path

from asrlab.core.errors import check_version
from asrlab.core.files import read_jsonl, write_jsonl

FORMAT_VERSION = 1

Times = list[tuple[float, float]]  # each word's start and end, in seconds from its clip's start


def write_word_times(path: Path, clips: Iterable[tuple[str, Times]]) -> None:
    rows = ({"id": key, "words": times, "format_version": FORMAT_VERSION} for key, times in clips)
    write_jsonl(path, rows)


def read_word_times(path: Path) -> dict[str, Times]:
    clips = {}
    for number, row in read_jsonl(path):
        check_version(row["format_version"], FORMAT_VERSION, f"{path}, line {number}")
        clips[row["id"]] = [(start, end) for start, end in row["words"]]
    return clips
