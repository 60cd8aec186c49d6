"""From the cells of a row, under their usual names, to an utterance."""

import math
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from asrlab.core.errors import AsrlabError, first_few
from asrlab.corpora.layouts.config import Columns
from asrlab.corpora.layouts.folder import without_ending
from asrlab.data.manifest import Rejected, Utterance
from asrlab.data.splits import subset_in_path

_TIME_NAME = re.compile(
    r"(start|begin|onset|offset|end|stop|duration)(?:_?time)?(?:_in)?"
    r"(?:_?(?:(ms|msecs?|millis(?:econds?)?)|s|secs?|seconds?))?"
)
_SIDES = {"a": 0, "l": 0, "left": 0, "b": 1, "r": 1, "right": 1}
USUAL_NAMES = {
    "path": """audio_filepath audio_filename audio_path audio_file audio_file_name path file_path
        filepath file_name filename file wav_filename wav_path wav_file wav audio recording clip
        feat""".split(),  # noqa: SIM905
    "text": """text sentence transcript transcription normalized_text normalized_transcription txt
        wrd words utterance label""".split(),  # noqa: SIM905
    "id": ["id", "utt", "utt_id", "utterance_id", "key"],
    "speaker": ["speaker", "speaker_id", "speaker_name", "client_id", "spk", "spk_id", "utt2spk"],
    "start": ["start", "begin", "onset", "offset"],
    "end": ["end", "stop", "offset"],  # the last only beside an onset
    "duration": ["duration"],
    "channel": ["channel", "side"],
    "split": ["split", "set", "subset", "partition"],
}
_CLOCK = re.compile(r"(?:(\d{1,4}):)?(\d{1,4}):([0-5]?\d(?:[.,]\d*)?)")


def plain_name(name: object) -> str:
    return re.sub(r"[\W_]+", "_", str(name).casefold()).strip("_")


def choose_columns(names: Iterable[object], given: Columns) -> dict[str, int]:
    """The position of each field among `names`. A bare id stands for the path if none is there."""
    plain, found = [plain_name(name) for name in names], {}
    bare = [time[1] if (time := _TIME_NAME.fullmatch(name)) else name for name in plain]
    for field, usual in USUAL_NAMES.items():
        if isinstance(chosen := getattr(given, field), int):
            found[field] = chosen - 1
            continue
        wanted, among = ([plain_name(chosen)], plain) if chosen else (usual, bare)
        if name := next((name for name in wanted if name in among), None):
            found[field] = among.index(name)
    if "end" in found and bare[found["end"] :][:1] == ["offset"] and "onset" not in bare:
        found = {f: i for f, i in found.items() if f != "end" or given.end is not None}
    if "path" not in found and "id" in found and not given.path:
        found["path"] = found["id"]
    return found


def require_columns(found: Mapping[str, int], names: list[str], given: Columns) -> None:
    plain = [plain_name(name) for name in names]
    if twice := [
        plain[i] for i in found.values() if plain[i : i + 1] and plain.count(plain[i]) > 1
    ]:
        raise AsrlabError(f"two columns are called '{twice[0]}'")
    for field in USUAL_NAMES:
        wanted = field in ("path", "text") or getattr(given, field) is not None
        if wanted and not 0 <= found.get(field, -1) < len(names):
            raise AsrlabError(
                f"has no {field} column among {first_few(names, 12)}; "
                f"name it in corpora.custom.columns.{field}"
            )


def parse_seconds(value: Any, field: str) -> float | None:
    """A number, perhaps with a decimal comma, or `hours:minutes:seconds`."""
    if value is None or not (
        text := re.sub(r"\s|s$", "", unicodedata.normalize("NFKC", str(value)))
    ):
        return None
    if clock := _CLOCK.fullmatch(text):
        return int(clock[1] or 0) * 3600 + int(clock[2]) * 60 + float(clock[3].replace(",", "."))
    if "," in text and "." in text:  # the earlier sign groups thousands
        text = text.replace("," if text.index(",") < text.index(".") else ".", "")
    try:
        if abs(seconds := float(text.replace(",", ".").replace("\u2212", "-"))) < 1e9:
            return seconds
    except ValueError:
        pass
    raise AsrlabError(f"{field} must be seconds, such as 12.5 or 0:01:02.5, not '{value}'")


def pick_cells(
    values: Sequence[Any], names: Sequence[str], columns: Mapping[str, int], first_channel: int = 0
) -> dict[str, Any]:
    """A row's fields, with times in seconds and the channel from 0."""
    cells = {field: values[i] for field, i in columns.items() if i < len(values)}
    for field in cells.keys() & {"start", "end", "duration"}:
        name = plain_name(names[columns[field]])
        in_ms = name.endswith("_ms") or ((time := _TIME_NAME.fullmatch(name)) and time[2])
        if in_ms and (milliseconds := parse_seconds(cells[field], field)) not in (None, -1):
            cells[field] = (milliseconds or 0) / 1000
    if channel := _label(cells.pop("channel", None)).lower().removesuffix(".0"):
        is_number = channel.isdecimal() and len(channel) < 4
        cells["channel"] = (
            int(channel) - first_channel if is_number else _SIDES.get(channel, channel)
        )
    if type(cells.get("text")) is int:
        cells["text"] = str(cells["text"])
    return cells


def bad_row(where: str, reason: object, listing: str, subset: object = None) -> Rejected:
    split = _label(subset).lower() or subset_in_path(listing, is_list=True)
    return Rejected(where, str(reason), None, split)


def make_utterance(file: str, listing: str, cells: Mapping[str, Any]) -> Utterance:
    """`cells` has `text`, and perhaps the other fields: times in seconds, a channel from 0."""
    start, end, duration = (parse_seconds(cells.get(f), f) for f in ("start", "end", "duration"))
    if start is not None or end is not None:
        if start is None and "start" in cells:
            raise AsrlabError("has an end, but its start is empty")
        start = start or 0.0
        if end is None and duration is not None:
            end = start + duration
        duration = math.inf if end in (None, -1) else round((end or 0) - start, 6)
        if start < 0 or duration <= 0:
            raise AsrlabError(f"the segment from {start:g} to {end} s is reversed or before 0")
    channel = cells.get("channel")
    if channel is not None and (type(channel) is not int or channel < 0):
        raise AsrlabError(f"the channel must be a whole number from 0, not {channel!r}")
    if not isinstance(text := cells.get("text"), str):
        raise AsrlabError("has no transcript")
    key, speaker, subset = (_label(cells.get(field)) for field in ("id", "speaker", "split"))
    if not key:
        key = re.sub(r"\s", "_", without_ending(file).replace("../", ""))
        key += "" if channel is None else f"-c{channel}"
        key += "" if start is None else f"-{round(start * 1000):08}"
    split = subset.lower() or subset_in_path(listing, is_list=True) or subset_in_path(file)
    seconds = 0.0 if start is None else duration or 0.0
    return Utterance(key, file, text, speaker, split, seconds, "", start, channel)


def _label(value: Any) -> str:
    return "" if value is None else str(value).strip().encode(errors="replace").decode()
