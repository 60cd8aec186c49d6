"""Labels: what a model made of audio without transcripts, before any are dropped."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

from asrlab.core.errors import check_version
from asrlab.core.files import read_jsonl
from asrlab.data.manifest import Utterance

FORMAT_VERSION = 1


@dataclass(frozen=True, slots=True)
class Label:
    """One clip of a recording with the model's text, or a recording that gave no clip."""

    id: str
    audio_filepath: str  # relative to its corpus
    speaker: str = ""
    offset: float | None = None  # seconds into the file; None: the clip is the whole file
    duration: float = 0.0  # seconds
    channel: int | None = None
    audio_digest: str = ""  # as in a manifest
    text: str = ""  # as the model wrote it
    confidence: float | None = None  # the mean over its words; None if the model gives none
    second_text: str | None = None  # from the clip played slower; None: it was not rechecked
    # The `audio_digest` of the recording that the clip was cut from, if that is short enough to be
    # a clip of another corpus.
    recording_digest: str | None = None
    fault: str | None = None  # why the recording could not be read

    def utterance(self) -> Utterance:
        """Return the clip, with the model's text as its transcript."""
        return Utterance(
            self.id,
            self.audio_filepath,
            self.text,
            self.speaker,
            "train",
            self.duration,
            self.audio_digest,
            self.offset,
            self.channel,
            model_labelled=True,
        )

    def record(self) -> dict[str, Any]:
        """Return the label as a line of its file, without the fields that are None."""
        values = {name: value for name, value in asdict(self).items() if value is not None}
        return values | {"format_version": FORMAT_VERSION}


def read_labels(path: Path) -> Iterator[Label]:
    """Yield the labels of a JSON Lines file, in order."""
    names = [field.name for field in fields(Label)]
    for line_number, record in read_jsonl(path):
        check_version(record.get("format_version"), FORMAT_VERSION, f"{path}, line {line_number}")
        yield Label(**{name: record[name] for name in names if name in record})
