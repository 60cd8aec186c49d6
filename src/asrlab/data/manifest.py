"""The record that every corpus becomes, and its JSON-lines file."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, fields
from pathlib import Path

from asrlab.core.errors import AsrlabError, check_version
from asrlab.core.files import read_jsonl, write_jsonl

FORMAT_VERSION = 1
MAX_CLIP_SECONDS = 300  # a clip is encoded whole, and attention grows with its square

SPLITS = ("train", "dev", "test")


@dataclass(frozen=True, slots=True)
class Utterance:
    """An importer gives `duration` only with an `offset`, where infinity means to the end."""

    id: str
    audio_filepath: str  # relative to the corpus, with forward slashes
    text: str
    speaker: str  # empty if unknown
    split: str | None = None  # from an importer the corpus's own subset, and later the set
    duration: float = 0.0  # seconds
    audio_digest: str = ""
    offset: float | None = None  # seconds into the file; None means that the clip is the whole file
    channel: int | None = None

    @property
    def extent(self) -> tuple[float, float | None, int | None]:
        """The offset, duration and channel to ask the audio loader for."""
        return self.offset or 0.0, None if self.offset is None else self.duration, self.channel


@dataclass(frozen=True, slots=True)
class Rejected:
    id: str
    reason: str
    audio_filepath: str | None = None
    split: str | None = None
    spare: bool = False  # left out by a rule or a setting, not for a fault


_STORED = [field.name for field in fields(Utterance) if field.name != "split"]


def write_manifest(path: Path, utterances: Iterable[Utterance]) -> None:
    rows = ({name: getattr(u, name) for name in _STORED} for u in utterances)
    version = {"format_version": FORMAT_VERSION}
    write_jsonl(path, ({k: v for k, v in row.items() if v is not None} | version for row in rows))


def write_rejected(path: Path, rejected: Iterable[Rejected]) -> None:
    write_jsonl(path, map(asdict, rejected))


def read_manifest(path: Path) -> list[Utterance]:
    utterances = []
    for number, row in read_jsonl(path):
        where = f"{path}, line {number}"
        check_version(row.get("format_version", 1), FORMAT_VERSION, where)
        for name in ("id", "audio_filepath", "text", "speaker", "duration"):
            if name not in row:
                raise AsrlabError(f"{where}: has no `{name}`")
        utterances.append(Utterance(**{name: row[name] for name in _STORED if name in row}))
    return utterances


def hours(utterances: Iterable[Utterance]) -> float:
    return sum(utterance.duration for utterance in utterances) / 3600


def count_speakers(utterances: Iterable[Utterance]) -> int:
    """Of those that are known."""
    return len({utterance.speaker for utterance in utterances} - {""})


def corpus_root(path: Path) -> Path:
    """What `audio_filepath` is relative to, for a corpus's folder or its one list."""
    return path.parent if path.is_file() else path


def corpus_list(path: Path) -> str:
    """The name of that one list; empty for a folder."""
    return path.name if path.is_file() else ""
