"""The `lhotse` layout: a manifest of cuts, or one of supervisions beside one of recordings.

A supervision is a transcribed segment, and becomes one utterance. A cut is a stretch of a recording
with its supervisions, whose times count from the cut's start.
"""

import posixpath
from collections.abc import Iterator
from typing import Any

from asrlab.core.errors import AsrlabError
from asrlab.corpora.layouts.folder import CorpusFolder
from asrlab.corpora.layouts.jsonl import JsonObject, read_records
from asrlab.corpora.layouts.rows import make_utterance, reject_row
from asrlab.data.manifest import Rejected, Utterance

# What a record raises when a key is missing or a value has the wrong type.
_MALFORMED_RECORD_ERRORS = (KeyError, TypeError, ValueError, AttributeError, OverflowError)


def is_cut_or_supervision(record: JsonObject) -> bool:
    """Tell whether a JSON object is one of Lhotse's cuts or supervisions."""
    if "supervisions" in record:
        return True
    return "recording_id" in record and "start" in record and "audio_filepath" not in record


def is_recording(record: JsonObject) -> bool:
    """Tell whether a JSON object is one of Lhotse's recordings."""
    return "sources" in record


def read_lhotse(folder: CorpusFolder, list_file: str) -> Iterator[Utterance | Rejected]:
    """Yield an utterance for each supervision in a manifest of cuts or of supervisions."""
    recordings: dict[str, JsonObject] | None = None  # read when the first supervision needs them
    for where, record in read_records(folder, list_file):
        if isinstance(record, Rejected):
            yield record
        elif "recording_id" in record:
            if recordings is None:
                recordings = _read_recordings(folder, list_file)
            recording = recordings.get(str(record["recording_id"]))
            whole_recording_cut = {"start": 0, "supervisions": [record], "recording": recording}
            yield from _read_cut(folder, list_file, whole_recording_cut, where)
        else:
            yield from _read_cut(folder, list_file, record, where)


def _read_recordings(folder: CorpusFolder, supervisions_file: str) -> dict[str, JsonObject]:
    """Read, by id, the recordings that go with a manifest of supervisions."""
    directory, file_name = posixpath.split(supervisions_file)
    recordings_file = posixpath.join(directory, file_name.replace("supervisions", "recordings"))
    if recordings_file == supervisions_file or not folder.use(recordings_file).is_file():
        raise AsrlabError(
            f"{supervisions_file}: its recordings must be beside it, under the matching name"
        )
    recordings = {}
    for _, record in read_records(folder, recordings_file):
        if isinstance(record, dict):
            recordings[str(record.get("id"))] = record
    return recordings


def _read_cut(
    folder: CorpusFolder, list_file: str, cut: JsonObject, where: str
) -> Iterator[Utterance | Rejected]:
    """Yield an utterance or a rejection for each supervision of the cut at `where`."""
    supervisions = cut.get("supervisions")
    if not isinstance(supervisions, list) or not supervisions:
        yield reject_row(where, "the cut has no supervisions; mixed cuts are not read", list_file)
        return
    for supervision in supervisions:
        try:
            yield _read_supervision(folder, list_file, cut, supervision)
        except AsrlabError as error:
            yield reject_row(where, error, list_file)
        except _MALFORMED_RECORD_ERRORS as error:
            yield reject_row(where, f"not as Lhotse writes it ({error!r})", list_file)


def _read_supervision(
    folder: CorpusFolder, list_file: str, cut: JsonObject, supervision: JsonObject
) -> Utterance:
    """Build the utterance of one supervision, with its start counted from its file's start."""
    recording = cut.get("recording")
    if not recording:
        raise AsrlabError("its recording is not listed")
    if recording.get("transforms"):
        raise AsrlabError("its recording is transformed; list the original, and use `augment`")
    channels = supervision.get("channel", 0)
    if not isinstance(channels, list):
        channels = [channels]

    source = _source_with_channels(recording, channels)
    if source["type"] == "file":
        audio_file = folder.resolve(source["source"], list_file)
    else:
        audio_file = folder.run_command(source["source"])

    fields = {field: supervision.get(field) for field in ("id", "text", "speaker", "duration")}
    fields["start"] = cut["start"] + supervision["start"]
    if len(channels) == 1 and len(source["channels"]) > 1:
        # Lhotse numbers the channels across all files of a recording.
        fields["channel"] = source["channels"].index(channels[0])
    return make_utterance(audio_file, list_file, folder.adapt_row(fields))


def _source_with_channels(recording: JsonObject, channels: list[Any]) -> Any:
    """Return the first audio source that has all of `channels`. It must be a file or a command."""
    for source in recording["sources"]:
        if set(channels) <= set(source["channels"]):
            if source["type"] in ("file", "command"):
                return source
            break
    raise AsrlabError(f"no one file or command holds its channel {channels}")
