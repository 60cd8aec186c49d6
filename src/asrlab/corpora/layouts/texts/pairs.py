"""Pairing hypotheses with references: by id, by recording, or line by line."""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from itertools import accumulate
from pathlib import Path

from asrlab.core.console import log
from asrlab.core.errors import AsrlabError, first_few
from asrlab.corpora.layouts.stm import UNSCORED
from asrlab.corpora.layouts.texts.entries import Entry, Texts
from asrlab.corpora.layouts.texts.lines import kaldi_entries
from asrlab.corpora.layouts.texts.names import NameIndex, fold_name

Pairs = list[tuple[Entry, Entry | None]]  # each reference, and its hypothesis if it has one

_STANDARD_INPUT = "-"  # as `transcribe` names it
_SAME_TIME_SECONDS = 0.002
# So many lines of speech would not all start with another word, and each be recognised rightly.
_LINES_THAT_SHOW_IDS = 8


def pair_texts(references: Texts, hypotheses: Texts, form: str | None = None) -> Pairs:
    """Pair the entries of two files. `form` is as for `read_texts`.

    Segments that the two sides cut differently are joined, and each recording is scored whole.
    """
    is_blank = references.plain_lines is not None and not references.entries[0].text
    if is_blank or not references.entries:
        raise AsrlabError(f"{references.path}: has no transcripts")
    if not form:
        references, hypotheses = _find_unmarked_ids(references, hypotheses)
    if references.plain_lines is not None and hypotheses.plain_lines is not None:
        return _pair_lines(references, hypotheses)
    for texts in (references, hypotheses):
        _require_distinct_ids(texts)

    scored = [entry for entry in references.entries if not _is_unscored(entry)]
    if not scored:
        raise AsrlabError(f"{references.path}: has no transcripts")
    wanted = _without_left_out(hypotheses.entries, scored, references.left_out)
    pairs, unmatched = _pair_by_name(scored, wanted)
    if not unmatched and _have_the_same_segments(pairs) and _has_one_id_each(scored):
        return pairs

    whole_references = _join_recordings(scored)
    _require_one_text_each(whole_references, references.path)
    whole_hypotheses = _join_recordings(_outside_unscored(wanted, references.entries))
    is_unnamed = references.is_one_recording or hypotheses.is_one_recording
    is_unnamed = is_unnamed or [entry.id for entry in wanted] == [_STANDARD_INPUT]
    if is_unnamed and len(whole_references) == 1 and len(whole_hypotheses) == 1:
        return [(whole_references[0], whole_hypotheses[0])]
    pairs, unmatched_whole = _pair_by_name(whole_references, whole_hypotheses)
    if unmatched_whole:
        fewest = min(unmatched_whole, unmatched or unmatched_whole, key=len)
        raise AsrlabError(_explain_unmatched(references, hypotheses, fewest))
    log.info("the two sides have different segments, so each recording is scored as one text")
    return pairs


def _first_words(texts: Texts) -> list[str]:
    return [line.split()[0] for line in texts.plain_lines or () if line.strip()]


def _as_kaldi(texts: Texts) -> Texts:
    lines = [line for line in enumerate(texts.plain_lines or ()) if line[1].strip()]
    return Texts(texts.path, kaldi_entries(lines))


def _find_unmarked_ids(references: Texts, hypotheses: Texts) -> tuple[Texts, Texts]:
    """Read plain text as Kaldi text if the other file shows that its first words are ids."""
    if references.plain_lines is None or hypotheses.plain_lines is None:
        return _with_ids_of(references, hypotheses), _with_ids_of(hypotheses, references)
    ids = _first_words(references)
    others = _first_words(hypotheses)
    are_distinct = len(set(ids)) == len(ids) and len(set(others)) == len(others)
    has_words = any(len(line.split()) > 1 for line in references.plain_lines)
    if not (others and are_distinct and has_words and set(others) <= set(ids)):
        return references, hypotheses
    are_letters = all(len(key) == 1 and key.isalpha() for key in ids)
    are_hyphenated = all("-" in key.strip("-") for key in ids)
    are_unlike_words = are_letters or are_hyphenated
    if len(others) > 1 and (ids != others or are_unlike_words or len(ids) >= _LINES_THAT_SHOW_IDS):
        log.warning("the first word of each line is taken for its id; else give --format plain")
        return _as_kaldi(references), _as_kaldi(hypotheses)
    log.warning("the first word of each line is scored; if it is an id, give --format kaldi")
    return references, hypotheses


def _with_ids_of(texts: Texts, other: Texts) -> Texts:
    """Return `texts` as Kaldi text if it is plain, and most lines start with an id of `other`."""
    words = _first_words(texts)
    if not words or other.is_one_recording:
        return texts
    ids = {fold_name(entry.id) for entry in other.entries}
    shared = ids.intersection(map(fold_name, words))
    is_one_named_text = len(ids) == 1 and len(words) > 1
    if 2 * len(shared) > min(len(words), len(ids)) and not is_one_named_text:
        return _as_kaldi(texts)
    return texts


def _pair_lines(references: Texts, hypotheses: Texts) -> Pairs:
    """Pair two plain texts line by line if they have as many lines, or else as wholes."""
    sides = [references.plain_lines or [], hypotheses.plain_lines or []]
    if len(sides[0]) != len(sides[1]):  # otherwise a blank line is an utterance without words
        sides = [[line for line in lines if line.strip()] for lines in sides]
    if len(sides[0]) != len(sides[1]):
        log.info("the files have no ids and differ in their lines, so each is scored as one text")
        return [(references.entries[0], hypotheses.entries[0])]
    log.info("the files have no ids, so they are scored line by line")
    return [
        (Entry(f"line-{number}", reference), Entry(f"line-{number}", hypothesis))
        for number, (reference, hypothesis) in enumerate(zip(*sides, strict=True), 1)
        if reference.strip() or hypothesis.strip()
    ]


def _require_distinct_ids(texts: Texts) -> None:
    """Refuse a repeated id. Segments without ids may start together, as two speakers do."""
    named = (entry.id for entry in texts.entries if entry.has_given_id or entry.start is None)
    repeated = _repeated(named)
    if repeated:
        raise AsrlabError(f"{texts.path}: the id '{repeated[0]}' is used twice")


def _require_one_text_each(recordings: list[Entry], path: Path) -> None:
    """Refuse a recording that has a text for its whole length beside those of its segments."""
    repeated = _repeated(entry.id for entry in recordings)
    if repeated:
        raise AsrlabError(f"{path}: '{repeated[0]}' is listed both with times and without")


def _has_one_id_each(entries: list[Entry]) -> bool:
    return not _repeated(entry.id for entry in entries)


def _repeated(ids: Iterable[str]) -> list[str]:
    """Return the ids that occur more than once, in the order of their first use."""
    return [key for key, count in Counter(ids).items() if count > 1]


def _is_unscored(entry: Entry) -> bool:
    return entry.has_alternatives and entry.start is not None and entry.text == UNSCORED


def _without_left_out(
    hypotheses: list[Entry], scored: list[Entry], files: list[str]
) -> list[Entry]:
    """Drop the hypotheses of those audio `files` of a corpus that have no reference at all."""
    if not files:
        return hypotheses
    transcribed = {entry.recording for entry in scored}
    left_out = [Entry(file, "", file) for file in dict.fromkeys(files) if file not in transcribed]
    index = NameIndex([*left_out, *scored])
    return [
        entry
        for entry in hypotheses
        if max(index.find(entry), default=len(left_out)) >= len(left_out)
    ]


def _pair_by_name(references: list[Entry], hypotheses: list[Entry]) -> tuple[Pairs, list[str]]:
    """Return the pairs, and the names of the hypotheses that have no reference of their own."""
    index = NameIndex(references)
    found: dict[int, Entry] = {}
    unmatched = []
    for hypothesis in hypotheses:
        positions = index.find(hypothesis)
        if len(positions) > 1:
            names = first_few(sorted(references[position].id for position in positions), limit=3)
            unmatched.append(f"{hypothesis.id} (which could be any of {names})")
        elif not positions:
            unmatched.append(hypothesis.id)
        elif (position := min(positions)) in found:
            unmatched.append(f"{hypothesis.id} (which shares one with {found[position].id})")
        else:
            found[position] = hypothesis
    return [(entry, found.get(position)) for position, entry in enumerate(references)], unmatched


def _have_the_same_segments(pairs: Pairs) -> bool:
    """Tell whether hypotheses that match by name also cover the times of their references."""
    segments = Counter(reference.recording for reference, _ in pairs)
    matched = Counter(reference.recording for reference, hypothesis in pairs if hypothesis)
    for reference, hypothesis in pairs:
        if not hypothesis or (reference.has_given_id and reference.id == hypothesis.id):
            continue
        if hypothesis.end is not None and reference.end is not None:
            if not math.isclose(hypothesis.end, reference.end, abs_tol=_SAME_TIME_SECONDS):
                return False
        elif (
            reference.start == 0
            and 1 == matched[reference.recording] < segments[reference.recording]
        ):
            return False  # a segment at 0 has its recording's name, as a text of all of it has
    return True


def _outside_unscored(hypotheses: list[Entry], references: list[Entry]) -> list[Entry]:
    """Drop the words or segments whose middle lies in a stretch that an STM file excludes."""
    stretches: dict[tuple[str, int], list[tuple[float, float]]] = {}
    for entry in filter(_is_unscored, references):
        key = (fold_name(entry.recording), entry.channel or 0)
        stretches.setdefault(key, []).append((entry.start or 0.0, entry.end or 0.0))
    if not stretches:
        return hypotheses
    starts = {}
    latest_ends = {}
    for key, spans in stretches.items():
        spans.sort()
        starts[key] = [start for start, _ in spans]
        latest_ends[key] = list(accumulate((end for _, end in spans), max))
    kept = []
    for entry in hypotheses:
        key = (fold_name(entry.recording), entry.channel or 0)
        if key in starts and entry.start is not None and entry.end is not None:
            middle = (entry.start + entry.end) / 2
            earlier = bisect_right(starts[key], middle)
            if earlier and middle < latest_ends[key][earlier - 1]:
                entry = replace(entry, text="")
        kept.append(entry)
    return kept


def _join_recordings(entries: list[Entry]) -> list[Entry]:
    """Join the segments of each recording and channel, in order of time. Other entries stay."""
    wholes = []
    groups: dict[tuple[str, int | None], list[Entry]] = {}
    for entry in entries:
        if entry.start is None or not entry.recording:
            wholes.append(entry)
        else:
            groups.setdefault((entry.recording, entry.channel), []).append(entry)
    channel_counts = Counter(recording for recording, _ in groups)
    for (recording, channel), segments in groups.items():
        segments.sort(key=lambda segment: segment.start or 0.0)
        name = recording
        if channel_counts[recording] > 1 and channel is not None:
            name += f":{channel + 1}"
        details = {
            key: segments[0].details.get(key)
            for key in ("speaker", "set")
            if all(each.details.get(key) == segments[0].details.get(key) for each in segments)
        }
        text = " ".join(segment.text for segment in segments if segment.text)
        whole = Entry(name, text, recording, channel=channel, details=details)
        wholes.append(replace(whole, has_alternatives=segments[0].has_alternatives))
    return wholes


def _explain_unmatched(references: Texts, hypotheses: Texts, unmatched: list[str]) -> str:
    """Say why some hypotheses have no reference, and what would give them one."""
    for texts, other in ((references, hypotheses), (hypotheses, references)):
        if texts.plain_lines is not None:
            first_id = other.entries[0].id
            message = (
                f"{texts.path}: is plain text without ids, so it cannot be matched with the "
                f"utterances of {other.path}. Write each line as ID<TAB>TEXT, with ids such as "
                f"{first_id}"
            )
            if first_id.isdecimal():
                message += ". If that number is a spoken word, give --format plain"
            return message
    examples = first_few([entry.id for entry in references.entries], limit=3)
    return (
        f"{hypotheses.path}: {len(unmatched)} hypotheses have no reference: "
        f"{first_few(unmatched)}. The references are {examples}. Check that both files are of the "
        "same set, and that the references come first."
    )
