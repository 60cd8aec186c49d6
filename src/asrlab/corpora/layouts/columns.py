"""Telling which column of a table, or key of a JSON object, holds each field of an utterance."""

import re
from collections.abc import Iterable, Mapping, Sequence

from asrlab.core.errors import AsrlabError, first_few
from asrlab.corpora.layouts.config import Columns

REQUIRED_FIELDS = ("path", "text")
TIME_FIELDS = ("start", "end", "duration")
MAX_NAMES_IN_MESSAGE = 12

# The names that people give to each field's column, in order of preference.
USUAL_NAMES = {
    "path": """audio_filepath audio_filename audio_path audio_file audio_file_name path file_path
        filepath file_name filename file wav_filename wav_path wav_file wav audio recording clip
        feat""".split(),  # noqa: SIM905
    "text": """text sentence transcript transcription normalized_text normalized_transcription txt
        wrd words utterance label""".split(),  # noqa: SIM905
    "id": ["id", "utt", "utt_id", "utterance_id", "key"],
    "speaker": ["speaker", "speaker_id", "speaker_name", "client_id", "spk", "spk_id", "utt2spk"],
    "start": ["start", "begin", "onset", "offset"],
    "end": ["end", "stop", "offset"],
    "duration": ["duration"],
    "channel": ["channel", "side"],
    "split": ["split", "set", "subset", "partition"],
}
# The normalised name of a time column, perhaps with a unit: `start`, `end_time_sec`, `onset_in_ms`.
_TIME_COLUMN = re.compile(
    r"(?P<meaning>start|begin|onset|offset|end|stop|duration)(?:_?time)?(?:_in)?"
    r"(?:_?(?:(?P<milliseconds>ms|msecs?|millis(?:econds?)?)|s|secs?|seconds?))?"
)


def normalise_column_name(name: object) -> str:
    """Fold case and punctuation, so that `Start (ms)` becomes `start_ms`."""
    return re.sub(r"[\W_]+", "_", str(name).casefold()).strip("_")


def is_in_milliseconds(column_name: str) -> bool:
    """Tell whether the name of a time column gives milliseconds as its unit."""
    name = normalise_column_name(column_name)
    if name.endswith("_ms"):
        return True
    time_column = _TIME_COLUMN.fullmatch(name)
    return bool(time_column and time_column["milliseconds"])


def find_columns(column_names: Iterable[object], configured: Columns) -> dict[str, int]:
    """Return the position, from 0, of each field that has a column among `column_names`.

    A column that the user has `configured` takes the place of the field's usual names. If there is
    no path column, the id column stands for it.
    """
    names = [normalise_column_name(name) for name in column_names]
    unitless_names = [_strip_time_unit(name) for name in names]
    positions = {}
    for field, usual_names in USUAL_NAMES.items():
        setting = getattr(configured, field)
        position: int | None
        if isinstance(setting, int):
            position = setting - 1
        elif setting:
            position = _position_of_first([normalise_column_name(setting)], names)
        else:
            position = _position_of_first(usual_names, unitless_names)
        if position is not None:
            positions[field] = position

    # `offset` is a segment's end only beside an `onset`. Alone it is the start, as in NeMo.
    if "end" in positions and configured.end is None:
        end_name = unitless_names[positions["end"]]
        if end_name == "offset" and "onset" not in unitless_names:
            del positions["end"]
    if "path" not in positions and "id" in positions and not configured.path:
        positions["path"] = positions["id"]
    return positions


def _strip_time_unit(name: str) -> str:
    """Shorten a name such as `start_time_ms` to `start`. Other names stay as they are."""
    time_column = _TIME_COLUMN.fullmatch(name)
    if time_column:
        return time_column["meaning"]
    return name


def _position_of_first(wanted_names: Sequence[str], names: Sequence[str]) -> int | None:
    """Return the position in `names` of the first of `wanted_names` that is there."""
    for name in wanted_names:
        if name and name in names:
            return names.index(name)
    return None


def require_columns(
    positions: Mapping[str, int],
    column_names: list[str],
    configured: Columns,
    needs_text: bool = True,
) -> None:
    """Refuse an ambiguous column, and a missing path, text or configured column."""
    names = [normalise_column_name(name) for name in column_names]
    present = {field: index for field, index in positions.items() if 0 <= index < len(names)}
    for index in present.values():
        if names.count(names[index]) > 1:
            raise AsrlabError(f"two columns are called '{names[index]}'")
    for field in USUAL_NAMES:
        is_required = field in REQUIRED_FIELDS or getattr(configured, field) is not None
        if is_required and field not in present and (needs_text or field != "text"):
            raise AsrlabError(
                f"has no {field} column among {first_few(column_names, MAX_NAMES_IN_MESSAGE)}; "
                f"name it in corpora.custom.columns.{field}, or call it `{field}`"
            )
