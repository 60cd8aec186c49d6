"""Lhotse's manifests: cuts, or supervisions with their recordings."""

import posixpath
from collections.abc import Iterator
from typing import Any

from asrlab.core.errors import AsrlabError
from asrlab.corpora.layouts.folder import Folder
from asrlab.corpora.layouts.jsonl import Record, read_records
from asrlab.corpora.layouts.rows import bad_row, make_utterance
from asrlab.data.manifest import Rejected, Utterance


def is_lhotse(record: Record) -> bool:
    is_supervision = {"recording_id", "start"} <= record.keys() and "audio_filepath" not in record
    return is_supervision or "supervisions" in record


def read_lhotse(folder: Folder, listing: str) -> Iterator[Utterance | Rejected]:
    recordings: dict[Any, Record] | None = None
    for where, record in read_records(folder.open(listing), listing):
        if isinstance(record, Rejected):
            yield record
            continue
        if "recording_id" in record:
            recordings = _read_recordings(folder, listing) if recordings is None else recordings
            own = recordings.get(str(record["recording_id"]))
            record = {"start": 0, "supervisions": [record], "recording": own}
        supervisions = record.get("supervisions")
        if not isinstance(supervisions, list) or not supervisions:
            yield bad_row(where, "the cut has no supervisions; mixed cuts are not read", listing)
            continue
        for supervision in supervisions:
            try:
                yield _utterance(folder, listing, record, supervision)
            except AsrlabError as error:
                yield bad_row(where, error, listing)
            except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
                yield bad_row(where, f"not as Lhotse writes it ({error!r})", listing)


def _read_recordings(folder: Folder, listing: str) -> dict[Any, Record]:
    base, name = posixpath.split(listing)
    other = posixpath.join(base, name.replace("supervisions", "recordings"))
    if other == listing or not folder.open(other).is_file():
        raise AsrlabError(f"{listing}: its recordings must be beside it, under the matching name")
    records = (record for _, record in read_records(folder.open(other), other))
    return {str(record.get("id")): record for record in records if isinstance(record, dict)}


def _utterance(folder: Folder, listing: str, cut: Record, supervision: Record) -> Utterance:
    if not (recording := cut.get("recording")):
        raise AsrlabError("its recording is not listed")
    if recording.get("transforms"):
        raise AsrlabError("its recording is transformed; list the original, and use `augment`")
    channels = supervision.get("channel", 0)
    channels = channels if isinstance(channels, list) else [channels]
    source = next((s for s in recording["sources"] if {*channels} <= {*s["channels"]}), None)
    if source is None or source["type"] not in ("file", "command"):
        raise AsrlabError(f"no one file or command holds its channel {channels}")
    is_file, one_of_many = source["type"] == "file", len(channels) == 1 < len(source["channels"])
    file = folder.find(source["source"], listing) if is_file else folder.run(source["source"])
    cells = {field: supervision.get(field) for field in ("id", "text", "speaker", "duration")}
    cells["start"] = cut["start"] + supervision["start"]
    cells["channel"] = source["channels"].index(channels[0]) if one_of_many else None
    return make_utterance(file, listing, cells)
