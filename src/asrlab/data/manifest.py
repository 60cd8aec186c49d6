"""Manifests: the utterance record that every corpus is read into, and its JSON-lines file."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, fields
from operator import attrgetter
from pathlib import Path
from typing import Any

from asrlab.core.errors import AsrlabError, check_version
from asrlab.core.files import read_jsonl, write_jsonl

FORMAT_VERSION = 1
MAX_CLIP_SECONDS = 300  # a clip is encoded whole, and attention grows with its length squared

SPLITS = ("train", "dev", "test")

# In the project, which is a stage's working folder: a link to each corpus of the param `mix`.
MIX_LINKS = Path(".asrlab/mix")

_SECONDS_PER_HOUR = 3600


@dataclass(frozen=True, slots=True)
class Utterance:
    """One clip with its transcript: a whole audio file, or a segment of one.

    A corpus importer sets `split` to the corpus's name for the subset, such as `dev-clean`. It
    sets `duration` only for a segment, where infinity means "to the end of the file". Checking
    the corpus then measures `duration`, fills in `audio_digest`, and changes `split` to the set.
    """

    id: str
    audio_filepath: str  # relative to the corpus, with forward slashes
    text: str
    speaker: str  # empty if unknown
    split: str | None = None
    duration: float = 0.0  # seconds
    audio_digest: str = ""  # of the decoded samples and their rate; see `clips.audio_digest`
    offset: float | None = None  # seconds into the file; None: the clip is the whole file
    channel: int | None = None  # counted from 0; None: the mean of all channels
    written: str | None = None  # `text` with the corpus's case and punctuation, if it has any
    corpus: str | None = None  # its entry of the param `mix`, such as mix1; None: the main corpus
    model_labelled: bool | None = None  # True: a model wrote `text`

    def audio_path(self, root: Path) -> Path:
        """Return where the clip's audio is. `root` is the main corpus's folder."""
        if self.corpus:
            root = MIX_LINKS / self.corpus
        return root / self.audio_filepath

    @property
    def extent(self) -> tuple[float, float | None, int | None]:
        """The audio loader's arguments for this clip: offset (s), duration (s) and channel."""
        if self.offset is None:
            return 0.0, None, self.channel
        return self.offset, self.duration, self.channel


@dataclass(frozen=True, slots=True)
class Rejected:
    """A clip, or a row of a list, that is left out, with the reason to show to the user."""

    id: str  # the utterance id, or a place such as "train.csv, line 7"
    reason: str
    audio_filepath: str | None = None
    split: str | None = None
    # True: a rule or a setting left it out. False: it is faulty, and counts towards
    # `sets.max_rejected`.
    spare: bool = False


# These return the arguments that make the record again. `astuple` would take ten times as long.
utterance_values = attrgetter(*(field.name for field in fields(Utterance)))
rejected_values = attrgetter(*(field.name for field in fields(Rejected)))

# Each set has a manifest of its own, so `split` is not stored.
_STORED_FIELDS = [field.name for field in fields(Utterance) if field.name != "split"]
_REQUIRED_FIELDS = ("id", "audio_filepath", "text", "speaker", "duration")


def write_manifest(path: Path, utterances: Iterable[Utterance]) -> None:
    """Write one JSON line per utterance, leaving out the fields that are None."""
    write_jsonl(path, _manifest_records(utterances))


def _manifest_records(utterances: Iterable[Utterance]) -> Iterator[dict[str, Any]]:
    for utterance in utterances:
        record = {}
        for name in _STORED_FIELDS:
            value = getattr(utterance, name)
            if value is not None:
                record[name] = value
        record["format_version"] = FORMAT_VERSION
        yield record


def write_rejected(path: Path, rejected: Iterable[Rejected]) -> None:
    """Write one JSON line per rejected clip."""
    write_jsonl(path, map(asdict, rejected))


def read_manifest(path: Path) -> list[Utterance]:
    """Read a manifest's utterances, in order. Their `split` is None."""
    return list(iter_manifest(path))


def iter_manifest(path: Path) -> Iterator[Utterance]:
    """Yield the utterances of `read_manifest` one by one, for a set of any size."""
    for line_number, record in read_jsonl(path):
        yield parse_utterance(record, f"{path}, line {line_number}")


def parse_utterance(record: Mapping[str, Any], where: str) -> Utterance:
    """Return the utterance in one line of a manifest. `where` names that line in an error."""
    check_version(record.get("format_version", 1), FORMAT_VERSION, where)
    for name in _REQUIRED_FIELDS:
        if name not in record:
            raise AsrlabError(f"{where}: has no `{name}`")
    return Utterance(**{name: record[name] for name in _STORED_FIELDS if name in record})


class SetSize:
    """The size of a set whose clips pass by once."""

    def __init__(self) -> None:
        self.clips = 0
        self.longest_seconds = 0.0
        self.speakers: set[str] = set()  # the known ones
        self._seconds = 0.0

    @property
    def hours(self) -> float:
        return self._seconds / _SECONDS_PER_HOUR

    def add(self, utterance: Utterance) -> None:
        """Count one utterance."""
        self.clips += 1
        self._seconds += utterance.duration
        self.longest_seconds = max(self.longest_seconds, utterance.duration)
        if utterance.speaker:
            self.speakers.add(utterance.speaker)

    def counting(self, utterances: Iterable[Utterance]) -> Iterator[Utterance]:
        """Yield the utterances, and count each."""
        for utterance in utterances:
            self.add(utterance)
            yield utterance


def hours(utterances: Iterable[Utterance]) -> float:
    """Return the total duration of the utterances, in hours."""
    return sum(utterance.duration for utterance in utterances) / _SECONDS_PER_HOUR


def count_speakers(utterances: Iterable[Utterance]) -> int:
    """Count the distinct speakers, ignoring utterances whose speaker is unknown."""
    return len({utterance.speaker for utterance in utterances} - {""})


def corpus_root(path: Path) -> Path:
    """Return the folder that `audio_filepath` is relative to.

    `path` is the `corpus_dir` param, which names a folder or a single list file.
    """
    if path.is_file():
        return path.parent
    return path


def corpus_list(path: Path) -> str:
    """Return the file name if `corpus_dir` names a single list file, or "" for a folder."""
    if path.is_file():
        return path.name
    return ""
