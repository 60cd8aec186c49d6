"""Turning one row of any list into an utterance: its times, channel, id and subset.

A row's *fields* are its values under the names `path`, `text`, `id`, `speaker`, `start`, `end`,
`duration`, `channel` and `split`, whatever the list calls them.
"""

import math
import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

from asrlab.core.errors import AsrlabError
from asrlab.corpora.layouts.columns import TIME_FIELDS, is_in_milliseconds
from asrlab.corpora.layouts.folder import strip_audio_extension
from asrlab.corpora.layouts.leftovers import is_error_value, remove_leftovers
from asrlab.data.manifest import Rejected, Utterance
from asrlab.data.subsets import subset_in_path

_CHANNEL_NAMES = {"a": 0, "l": 0, "left": 0, "b": 1, "r": 1, "right": 1}
_MAX_CHANNEL_DIGITS = 3
_CLOCK_TIME = re.compile(
    r"(?:(?P<hours>\d{1,4}):)?(?P<minutes>\d{1,4}):(?P<seconds>[0-5]?\d(?:[.,]\d*)?)"
)
_SPACES_AND_UNIT = re.compile(r"\s|s$")
_MAX_SECONDS = 1e9  # a larger time is a mistake, and so are infinity and NaN
_END_OF_FILE = -1  # as an end time, in Kaldi's convention
_DURATION_DECIMALS = 6


def parse_seconds(value: Any, field: str) -> float | None:
    """Read a time such as `12.5`, `12,5 s` or `0:01:02.5` as seconds. An empty value gives None.

    `field` names the value in the error message.
    """
    if value is None:
        return None
    text = _SPACES_AND_UNIT.sub("", unicodedata.normalize("NFKC", str(value)))
    if not text:
        return None
    clock = _CLOCK_TIME.fullmatch(text)
    if clock:
        minutes = int(clock["hours"] or 0) * 60 + int(clock["minutes"])
        return minutes * 60 + float(clock["seconds"].replace(",", "."))

    if "," in text and "." in text:
        thousands_separator = min(",", ".", key=text.index)  # the one that comes first
        text = text.replace(thousands_separator, "")
    text = text.replace(",", ".").replace("\N{MINUS SIGN}", "-")
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if abs(seconds) < _MAX_SECONDS:
        return seconds
    raise AsrlabError(f"{field} must be seconds, such as 12.5 or 0:01:02.5, not '{value}'")


def is_channel_number(text: str) -> bool:
    """Tell whether `text` is a whole number that is small enough to be a channel."""
    return text.isdecimal() and len(text) <= _MAX_CHANNEL_DIGITS


def extract_fields(
    values: Sequence[Any],
    column_names: Sequence[str],
    positions: Mapping[str, int],
    first_channel: int = 0,
) -> dict[str, Any]:
    """Return a row's fields, with milliseconds turned into seconds and channels counted from 0.

    `positions` gives each field's column. `first_channel` is the list's number for channel 0.
    """
    fields = {field: values[index] for field, index in positions.items() if index < len(values)}
    for field in TIME_FIELDS:
        if field in fields and is_in_milliseconds(column_names[positions[field]]):
            milliseconds = parse_seconds(fields[field], field)
            if milliseconds is not None and milliseconds != _END_OF_FILE:
                fields[field] = milliseconds / 1000

    channel = clean_label(fields.pop("channel", None)).lower().removesuffix(".0")
    if is_channel_number(channel):
        fields["channel"] = int(channel) - first_channel
    elif channel:
        fields["channel"] = _CHANNEL_NAMES.get(channel, channel)  # refused later, if unknown

    if type(fields.get("text")) is int:  # a JSON number, as in a corpus of digits
        fields["text"] = str(fields["text"])
    return fields


def reject_row(where: str, reason: object, list_file: str, subset: object = None) -> Rejected:
    """Reject the row at `where`. It is in `subset`, or else in the one that its list's path has."""
    split = clean_label(subset).lower() or subset_in_path(list_file, is_list=True)
    return Rejected(where, str(reason), split=split)


def make_utterance(audio_file: str, list_file: str, fields: Mapping[str, Any]) -> Utterance:
    """Build an utterance from a row's fields, or raise an error that says what is wrong with them.

    Only `text` is required. Times are in seconds, and channels count from 0. The subset comes from
    the `split` field, the path of `list_file` (which may be ""), or that of `audio_file`.
    """
    offset, duration = _parse_segment(fields)
    channel = fields.get("channel")
    if channel is not None and (type(channel) is not int or channel < 0):
        raise AsrlabError(f"the channel must be a whole number from 0, not {channel!r}")
    text = fields.get("text")
    if not isinstance(text, str):
        raise AsrlabError("has no transcript")
    text = remove_leftovers(text)

    utterance_id = clean_label(fields.get("id")) or default_id(audio_file, channel, offset)
    speaker = clean_label(fields.get("speaker"))
    if is_error_value(speaker):
        speaker = ""
    subset = (
        clean_label(fields.get("split")).lower()
        or subset_in_path(list_file, is_list=True)
        or subset_in_path(audio_file)
    )
    return Utterance(
        utterance_id, audio_file, text, speaker, subset, duration, offset=offset, channel=channel
    )


def _parse_segment(fields: Mapping[str, Any]) -> tuple[float | None, float]:
    """Return a segment's offset and duration in seconds, or (None, 0.0) for a whole file.

    A duration alone does not make a segment. A segment without an end has an infinite duration.
    """
    start = parse_seconds(fields.get("start"), "start")
    end = parse_seconds(fields.get("end"), "end")
    duration = parse_seconds(fields.get("duration"), "duration")
    if start is None and end is None:
        return None, 0.0
    if start is None and "start" in fields:
        raise AsrlabError("has an end, but its start is empty")

    start = start or 0.0
    if end is None and duration is not None:
        end = start + duration
    if end is None or end == _END_OF_FILE:
        duration = math.inf
    else:
        duration = round(end - start, _DURATION_DECIMALS)
    if start < 0 or duration <= 0:
        raise AsrlabError(f"the segment from {start:g} to {end} s is reversed or before 0")
    return start, duration


def default_id(audio_file: str, channel: int | None, offset: float | None) -> str:
    """Make an id from the path, any channel and any offset in ms: `calls/a-c1-00012500`."""
    path = strip_audio_extension(audio_file).replace("../", "")
    utterance_id = re.sub(r"\s", "_", path)
    if channel is not None:
        utterance_id += f"-c{channel}"
    if offset is not None:
        utterance_id += f"-{round(offset * 1000):08}"
    return utterance_id


def clean_label(value: Any) -> str:
    """Turn a value into stripped text that UTF-8 can encode. None gives ""."""
    if value is None:
        return ""
    return str(value).strip().encode(errors="replace").decode()
