"""Lhotse Shar: the cuts in `cuts.N.jsonl.gz`, and the audio of each in `recording.N.tar`.

A cut's audio is a file of its own, named after the cut. It has only the cut's span and channels,
whatever recording the cut came from.
"""

import posixpath
from collections.abc import Iterator
from typing import Any

from asrlab.audio.shards import Location
from asrlab.core.errors import AsrlabError
from asrlab.corpora.layouts.folder import CorpusFolder
from asrlab.corpora.layouts.jsonl import JsonObject, read_records
from asrlab.corpora.layouts.shards.clips import make_clip, reject_shard
from asrlab.corpora.layouts.shards.finding import Shard
from asrlab.corpora.layouts.shards.members import list_members
from asrlab.data.manifest import Rejected, Utterance

_ROUNDING_SECONDS = 1e-3  # a supervision that is this near to both ends of its cut is the whole cut
_MAX_OVERRUN_SECONDS = 0.05  # that a supervision may end after its cut
_NOT_AUDIO = (".json", ".nodata", ".nometa")
_MALFORMED_CUT_ERRORS = (KeyError, TypeError, ValueError, AttributeError, OverflowError)


def read_shar(folder: CorpusFolder, shard: Shard, cuts_file: str) -> Iterator[Utterance | Rejected]:
    """Yield an utterance for each supervision of a shard's cuts, and then any damage to it."""
    damage: list[str] = []
    audio_of_cut = {}
    for member in list_members(folder.use(shard.name), lambda name: False, damage):
        if not member.name.endswith(_NOT_AUDIO):  # `KEY.original` is audio too
            cut_id = posixpath.splitext(member.name)[0]
            file_name = posixpath.basename(member.name)
            audio_of_cut[cut_id] = Location(shard.name, member.offset, file_name, member.size).path

    cut_ids = set()
    lost_cuts = 0
    try:
        for where, cut in read_records(folder, cuts_file):
            if isinstance(cut, Rejected):
                yield Rejected(where, cut.reason, split=shard.subset)
                continue
            cut_id = posixpath.normpath(str(cut.get("id"))).lstrip("/")
            if cut_id in cut_ids:
                yield Rejected(where, "another cut has the same id", split=shard.subset)
            elif cut_id in audio_of_cut:
                yield from _read_cut(folder, shard, audio_of_cut[cut_id], cut, where)
            elif damage:
                lost_cuts += 1
            else:
                yield Rejected(where, f"{shard.name} has no audio for it", split=shard.subset)
            cut_ids.add(cut_id)
    except AsrlabError as error:
        damage.append(folder.error_text(error))

    lost_cuts += len(audio_of_cut.keys() - cut_ids)
    if damage or lost_cuts:
        cause = "; ".join(damage[:2]) or f"has audio that {cuts_file} does not list"
        yield reject_shard(shard, f"{cause}; cuts lost: {lost_cuts:,}")


def _read_cut(
    folder: CorpusFolder, shard: Shard, audio_file: str, cut: JsonObject, where: str
) -> Iterator[Utterance | Rejected]:
    """Yield an utterance or a rejection for each supervision of the cut at `where`."""
    try:
        all_fields = [_supervision_fields(cut, each) for each in cut.get("supervisions") or ()]
    except _MALFORMED_CUT_ERRORS as error:
        yield Rejected(where, f"not as Lhotse writes it ({error!r})", split=shard.subset)
        return
    if not all_fields:
        yield make_clip(folder, shard, audio_file, {"id": cut.get("id")})
    for fields in all_fields:
        if "fault" in fields:
            yield Rejected(str(fields["id"]), fields["fault"], audio_file, shard.subset, spare=True)
        else:
            yield make_clip(folder, shard, audio_file, fields)


def _supervision_fields(cut: JsonObject, supervision: JsonObject) -> dict[str, Any]:
    """Return a supervision's fields, with its start and channel counted within the cut's audio."""
    fields = {field: supervision.get(field) for field in ("text", "speaker")}
    fields["id"] = supervision["id"]
    start = supervision["start"]
    end = start + supervision["duration"]
    if start < -_ROUNDING_SECONDS or end > cut["duration"] + _MAX_OVERRUN_SECONDS:
        fields["fault"] = "its supervision reaches outside the cut, so words may be missing"
    elif start > _ROUNDING_SECONDS or end < cut["duration"] - _ROUNDING_SECONDS:
        fields |= {"start": max(0, start), "end": end}
    channels = _as_list(supervision.get("channel", 0))
    cut_channels = _as_list(cut.get("channel", 0))
    if len(channels) == 1 and len(cut_channels) > 1:
        fields["channel"] = cut_channels.index(channels[0])
    return fields


def _as_list(channels: Any) -> list[Any]:
    return channels if isinstance(channels, list) else [channels]
