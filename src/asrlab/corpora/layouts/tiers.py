"""Reading the speech in the tiers of a Praat TextGrid (with praatio) or an ELAN file (with pympi).

A tier may hold one speaker's transcript, or else phones, a translation or notes. The `tiers` param
says which to read. Without it they are told by their names, and a doubtful file is refused.
"""

import posixpath
import re
from collections.abc import Sequence
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from asrlab.core.errors import AsrlabError, first_few
from asrlab.corpora.layouts.folder import casefold_name
from asrlab.corpora.layouts.segments import Segment

# Words in a tier's name that say what it holds.
_TRANSCRIPT_NAME = (
    r"tx|txt|text|transcripts?|transcriptions?|ort|orth\w*|speech|utt|utterances?|sentences?"
    r"|phrases?|segments?"
)
_WORDS_NAME = r"words?|wrd|wd"
_OTHER_NAME = (
    r"phones?|phonemes?|phonetic\w*|phon|phn|ipa|mau|kan|syll\w*|tones?|tobi|transl\w*|ft|gloss\w*"
    r"|gls|ge|mb|morph\w*|pos|ps|ref|notes?|comments?|noises?|events?|gestures?|gaze"
)
_PLACEHOLDER_NAME = r"default|tier\d*|silences"
_PAUSE_LABELS = {"", "sil", "sp", "pau", "<p:>", "<p>", "<sil>", "<eps>", "_", "#", "silent"}
_MAX_SHARED_TIME = 2 / 3  # of the shorter of two tiers, if they are two speakers' transcripts
_PAUSE_SECONDS = 0.3  # between words, which ends an utterance
_MAX_JOINED_SECONDS = 15
_SCHEMA_ATTRIBUTE = "{http://www.w3.org/2001/XMLSchema-instance}noNamespaceSchemaLocation"
TEXTGRID_START = 'File type = "ooTextFile'
# A value in either text format of Praat: a string, or a number that stands alone. `!` is a comment.
_PRAAT_VALUE = re.compile(r'![^\n]*|("[^"]*(?:""[^"]*)*"|(?<![^\s=])-?[\d.][\d.eE+-]*)')
_GRID_HEADER_VALUES = 5  # the file's type, the class, the start, the end and the number of tiers
_TIER_HEADER_VALUES = 5  # the class, the name, the start, the end and the number of entries


class Tier(NamedTuple):
    """The intervals of one tier that have text, in order of time."""

    name: str
    intervals: list[Segment]


def parse_textgrid(text: str) -> list[Tier]:
    """Return the interval tiers of a TextGrid in Praat's long or short text format."""
    from praatio.utilities.textgrid_io import parseTextgridStr

    try:
        grid = parseTextgridStr(text + "\n", includeEmptyIntervals=True)
        tiers = []
        for tier in grid["tiers"]:
            if tier["class"] == "IntervalTier":
                entries = [(float(start), float(end), text) for start, end, text in tier["entries"]]
                tiers.append(_make_tier(tier["name"], entries))
        is_whole = not text.startswith(TEXTGRID_START) or _has_declared_sizes(text, grid["tiers"])
    except Exception:  # praatio passes on whatever a damaged file makes it raise
        raise AsrlabError("is not a TextGrid as Praat saves it as a text file") from None
    if not is_whole:
        raise AsrlabError(
            "has fewer tiers or intervals than it declares: it is cut short or damaged"
        )
    return tiers


def _has_declared_sizes(text: str, tiers: list[dict[str, Any]]) -> bool:
    """Tell whether praatio has read all that a file declares. It stops at damage without a word."""
    values = [value for value in _PRAAT_VALUE.findall(text) if value]
    position = _GRID_HEADER_VALUES
    if len(tiers) < int(values[position - 1]):
        return False
    for tier in tiers:
        position += _TIER_HEADER_VALUES
        if len(tier["entries"]) < int(values[position - 1]):
            return False
        position += sum(len(entry) for entry in tier["entries"])
    return True


def read_elan(path: Path, audio_file: str) -> list[Tier]:
    """Return the tiers of an ELAN file, with times that count from the start of `audio_file`."""
    from pympi.Elan import Eaf, parse_eaf

    document = Eaf()
    document.adocument[_SCHEMA_ATTRIBUTE] = ""  # optional, but pympi fails without it
    try:
        parse_eaf(path, document, suppress_version_warning=True)
        origin = _time_origin(document, audio_file)
        spans = _annotation_spans(document)
        tiers = []
        for name, (aligned, referring, attributes, _) in document.tiers.items():
            texts = {key: annotation[2] for key, annotation in aligned.items()}
            texts |= {key: annotation[1] for key, annotation in referring.items()}
            entries = _join_equal_spans(texts, spans, origin)
            tiers.append(_make_tier(name, entries, attributes.get("PARTICIPANT", "")))
    except Exception as error:  # pympi raises a plain `Exception` for bad XML
        raise AsrlabError(f"cannot be read as an ELAN file ({error})") from None
    return tiers


def _time_origin(document: Any, audio_file: str) -> int:
    """Return the millisecond of the recording at which ELAN's time starts."""
    origins = {}
    for media in document.media_descriptors:
        file_name = posixpath.basename(unquote(media.get("MEDIA_URL", "")))
        origins[casefold_name(file_name)] = int(media.get("TIME_ORIGIN", 0))
    first_origin = next(iter(origins.values()), 0)
    return origins.get(casefold_name(posixpath.basename(audio_file)), first_origin)


def _annotation_spans(document: Any) -> dict[str, tuple[int | None, int | None]]:
    """Return the start and end in ms of each annotation. One that refers to another shares its."""
    spans = {}
    children: dict[str, list[str]] = {}
    for aligned, referring, _, _ in document.tiers.values():
        for key, (start_slot, end_slot, _, _) in aligned.items():
            spans[key] = (document.timeslots[start_slot], document.timeslots[end_slot])
        for key, (parent, _, _, _) in referring.items():
            children.setdefault(parent, []).append(key)
    parents = list(spans)
    while parents:
        parent = parents.pop()
        for child in children.pop(parent, []):
            spans[child] = spans[parent]
            parents.append(child)
    return spans


def _join_equal_spans(
    texts: dict[str, str], spans: dict[str, tuple[int | None, int | None]], origin: int
) -> list[tuple[float, float, str]]:
    """Return (start, end, text) in seconds, joining the annotations that subdivide one span."""
    words_by_span: dict[tuple[int, int], list[str]] = {}
    span_start = 0
    words = []
    for key, text in texts.items():
        start, end = spans[key]  # None: a boundary inside a span, which was given no time
        if start is not None:
            span_start = start
        words.append(text)
        if end is not None:
            words_by_span.setdefault((span_start, end), []).extend(words)
            words = []
    return [
        ((start + origin) / 1000, (end + origin) / 1000, " ".join(words))
        for (start, end), words in words_by_span.items()
    ]


def _make_tier(name: str, entries: list[tuple[float, float, str]], participant: str = "") -> Tier:
    """Build a tier without its pauses. What its name has besides its kind names the speaker."""
    kinds = f"{_TRANSCRIPT_NAME}|{_WORDS_NAME}|{_PLACEHOLDER_NAME}"
    speaker = participant or _name_word(kinds).sub("", name).strip(" -_@.")
    intervals = [
        Segment(f"tier '{name}' at {start:g} s", start, end, " ".join(text.split()), speaker)
        for start, end, text in sorted(entries)
        if text.strip() not in _PAUSE_LABELS
    ]
    return Tier(name, intervals)


def _name_word(words: str) -> re.Pattern[str]:
    """Compile a pattern for any of `words` as a whole word of a name such as `tx@anna`."""
    return re.compile(rf"(?<![^\W_])(?:{words})(?![^\W_])", re.IGNORECASE)


def speech_in_tiers(tiers: list[Tier], wanted: Sequence[str]) -> list[Segment]:
    """Return the segments of the tiers that hold speech, or of the `wanted` ones, by time."""
    tiers = [tier for tier in tiers if tier.intervals]
    names = first_few([f"'{tier.name}'" for tier in tiers], limit=12)
    if not tiers:
        raise AsrlabError("has no interval with text")
    if wanted:
        wanted_names = {casefold_name(name) for name in wanted}
        chosen = [tier for tier in tiers if casefold_name(tier.name) in wanted_names]
    else:
        chosen = _choose_by_name(tiers)
        if any(_cover_the_same_time(*pair) for pair in combinations(chosen, 2)):
            chosen = []
    if not chosen:
        raise AsrlabError(f"say in corpora.custom.tiers which of its tiers hold speech: {names}")

    segments = []
    for tier in chosen:
        if _name_word(_WORDS_NAME).search(tier.name):
            segments += _join_words(tier.intervals)
        else:
            segments += tier.intervals
    return sorted(segments, key=lambda segment: segment.start)


def _choose_by_name(tiers: list[Tier]) -> list[Tier]:
    """Return the tiers named as transcripts, or else those named as words, or else the unknown."""
    tiers = [tier for tier in tiers if not _name_word(_OTHER_NAME).search(tier.name)]
    of_words = [tier for tier in tiers if _name_word(_WORDS_NAME).search(tier.name)]
    named = [tier for tier in tiers if _name_word(_TRANSCRIPT_NAME).search(tier.name)]
    transcripts = [tier for tier in named if tier not in of_words]
    return transcripts or of_words or tiers


def _cover_the_same_time(first: Tier, second: Tier) -> bool:
    """Tell whether one tier lies mostly within the other, as a translation or notes would."""
    shared = 0.0
    index = 0
    for interval in first.intervals:
        while index < len(second.intervals):
            other = second.intervals[index]
            shared += max(0.0, min(interval.end, other.end) - max(interval.start, other.start))
            if other.end > interval.end:
                break
            index += 1
    lengths = [sum(each.end - each.start for each in tier.intervals) for tier in (first, second)]
    return shared > _MAX_SHARED_TIME * min(lengths)


def _join_words(words: list[Segment]) -> list[Segment]:
    """Join single words into utterances, which end at a pause or when they grow too long."""
    utterances = words[:1]
    for word in words[1:]:
        last = utterances[-1]
        if word.start - last.end < _PAUSE_SECONDS and word.end - last.start <= _MAX_JOINED_SECONDS:
            utterances[-1] = last._replace(end=word.end, text=f"{last.text} {word.text}")
        else:
            utterances.append(word)
    return utterances
