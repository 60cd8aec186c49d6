"""The `beside` layout: each audio file has a transcript of the same name, with or without times."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from asrlab.core.errors import AsrlabError, blame
from asrlab.corpora.layouts.captions import speech_segments
from asrlab.corpora.layouts.folder import (
    CorpusFolder,
    casefold_name,
    is_audio,
    strip_audio_extension,
)
from asrlab.corpora.layouts.labels import parse_htk_words, parse_labels, require_no_time_stamps
from asrlab.corpora.layouts.rows import make_utterance
from asrlab.corpora.layouts.segments import Segment, segment_utterances
from asrlab.corpora.layouts.subtitles import SUBTITLE_EXTENSIONS, has_cues, parse_cues
from asrlab.corpora.layouts.tiers import TEXTGRID_START, parse_textgrid, read_elan, speech_in_tiers
from asrlab.data.manifest import Rejected, Utterance
from asrlab.data.subsets import subset_in_path

# Both in order of preference. The second kinds count only for audio without one of the first, since
# they are often made from those: a forced aligner writes a TextGrid for each `.lab`.
_FIRST_EXTENSIONS = (".srt", ".vtt", ".txt", ".lab")
_SECOND_EXTENSIONS = (".eaf", ".textgrid", ".ass", ".ssa", ".ttml", ".dfxp", ".sbv")
_LOSSLESS_EXTENSIONS = (".wav", ".flac", ".sph")
_DOCUMENTATION_NAME = re.compile(r"readme|licen[cs]e|copying|speakers|chapters", re.IGNORECASE)

# The transcript files of each audio file that has any. More than one means that it is ambiguous.
TranscriptFiles = dict[str, list[str]]


def find_transcripts(folder: CorpusFolder) -> tuple[TranscriptFiles, list[str]]:
    """Match audio files with transcript files by name.

    A transcript is sought in its audio's folder first, and then in others (`wav/a.wav` with
    `txt/a.txt`). Names are compared without regard to case or Unicode form.

    Returns the best matches of each audio file, and the orphans: transcript files without audio.
    """
    transcripts, orphans = _match(folder.files, folder.audio_files, _FIRST_EXTENSIONS)
    unmatched_audio = [name for name in folder.audio_files if name not in transcripts]
    further, further_orphans = _match(folder.files, unmatched_audio, _SECOND_EXTENSIONS)
    if further:
        transcribed = {bare_stem(name) for name in transcripts}
        orphans += [name for name in further_orphans if bare_stem(name) not in transcribed]
    return transcripts | further, orphans


def find_audio_of(folder: CorpusFolder, transcript_file: str) -> TranscriptFiles:
    """Return the audio files that one transcript file belongs to. There are none for a list."""
    if not is_transcript(transcript_file):
        return {}
    names = sorted(file.name for file in folder.root.iterdir())
    audio_files = [name for name in names if is_audio(name)]
    return _match([transcript_file], audio_files, _FIRST_EXTENSIONS + _SECOND_EXTENSIONS)[0]


def is_transcript(name: str) -> bool:
    """Tell whether a file's extension is that of any transcript that may lie beside its audio."""
    return name.lower().endswith(_FIRST_EXTENSIONS + _SECOND_EXTENSIONS)


def is_timed_transcript(name: str) -> bool:
    """Tell whether a file's extension is that of subtitles, a TextGrid or an ELAN file."""
    return name.lower().endswith(SUBTITLE_EXTENSIONS + _SECOND_EXTENSIONS)


def bare_stem(name: str) -> str:
    """Return a file's folded name without its folder and its extension."""
    return posixpath.splitext(posixpath.basename(casefold_name(name)))[0]


def _match(
    files: list[str], audio_files: list[str], extensions: Sequence[str]
) -> tuple[TranscriptFiles, list[str]]:
    """Match `audio_files` with those of `files` that have `extensions`, and list the orphans."""
    candidates = [name for name in files if posixpath.splitext(name)[1].lower() in extensions]
    if not candidates:
        return {}, []
    audio_by_stem: dict[str, list[str]] = {}  # a stem here is the whole path, less its extension
    for audio_file in audio_files:
        stem = casefold_name(strip_audio_extension(audio_file))
        audio_by_stem.setdefault(stem, []).append(audio_file)

    transcripts, orphans = _match_in_same_folder(candidates, audio_by_stem, extensions)
    unmatched_audio = [name for name in audio_files if name not in transcripts]
    across_folders = _match_across_folders(unmatched_audio, orphans)
    adopted = {names[0] for names in across_folders.values()}
    return transcripts | across_folders, [name for name in orphans if name not in adopted]


def _match_in_same_folder(
    files: list[str], audio_by_stem: dict[str, list[str]], extensions: Sequence[str]
) -> tuple[TranscriptFiles, list[str]]:
    """Match `talk.wav` with `talk.txt`, `talk.wav.txt` or `talk.en.srt`, and list the orphans.

    A transcript ranks by its extension, and then an exact stem comes before one with a suffix.
    """
    by_rank: dict[str, dict[tuple[int, bool], list[str]]] = {}
    orphans = []
    for name in files:
        stem, extension = posixpath.splitext(casefold_name(name))
        has_suffix = stem not in audio_by_stem
        audio_files = audio_by_stem.get(posixpath.splitext(stem)[0] if has_suffix else stem, [])
        named_in_full = [each for each in audio_files if casefold_name(each) == stem]
        audio_files = named_in_full or audio_files
        rank = (extensions.index(extension), has_suffix)
        for audio_file in audio_files:
            candidates = by_rank.setdefault(audio_file, {})
            candidates.setdefault(rank, []).append(name)
        if not audio_files and not _DOCUMENTATION_NAME.match(posixpath.basename(name)):
            orphans.append(name)
    best = {audio_file: candidates[min(candidates)] for audio_file, candidates in by_rank.items()}
    return best, orphans


def _match_across_folders(audio_files: list[str], orphans: list[str]) -> TranscriptFiles:
    """Match `wav/a.wav` with `txt/a.txt`, if the stem occurs once in each and in one subset."""
    names_by_stem: dict[str, list[str]] = {}
    for name in orphans + audio_files:
        names_by_stem.setdefault(bare_stem(name), []).append(name)

    transcripts = {}
    for names in names_by_stem.values():
        if len(names) != 2:
            continue
        transcript, audio_file = names
        is_one_of_each = is_audio(audio_file) and not is_audio(transcript)
        if is_one_of_each and subset_in_path(transcript) == subset_in_path(audio_file):
            transcripts[audio_file] = [transcript]
    return transcripts


def read_beside(
    folder: CorpusFolder, audio_files: list[str], transcripts: TranscriptFiles, tiers: Sequence[str]
) -> Iterator[Utterance | Rejected]:
    """Yield the utterances of each of `audio_files`. `tiers` is the param of that name.

    Of files that share a transcript, such as a video and its sound, only one is read.
    """
    original_of: dict[str, str] = {}  # by transcript file
    for audio_file in sorted(transcripts, key=_lossless_first):
        original_of.setdefault(transcripts[audio_file][0], audio_file)
    stems_read = set()
    for audio_file in audio_files:
        stem = strip_audio_extension(audio_file)
        subset = subset_in_path(audio_file)
        candidates = transcripts.get(audio_file, [])
        if candidates and original_of[candidates[0]] != audio_file:
            reason = f"{original_of[candidates[0]]} has the same transcript file, and is read"
            yield Rejected(audio_file, reason, audio_file, subset, spare=True)
            continue
        try:
            items = _read_transcript(folder, audio_file, candidates, tiers)
        except AsrlabError as error:
            yield Rejected(stem, folder.error_text(error), audio_file, subset)
            continue
        if stem in stems_read:  # `a.mp3` and `a.wav` have a transcript each
            extension = audio_file.removeprefix(stem)
            items = [replace(item, id=item.id + extension) for item in items]
        stems_read.add(stem)
        yield from items


def _lossless_first(audio_file: str) -> tuple[bool, str]:
    return not audio_file.lower().endswith(_LOSSLESS_EXTENSIONS), audio_file


def _read_transcript(
    folder: CorpusFolder, audio_file: str, candidates: list[str], tiers: Sequence[str]
) -> list[Utterance | Rejected]:
    """Return an utterance for each segment of a timed transcript, or one for the whole file."""
    if not candidates:
        raise AsrlabError("no transcript")
    if len(candidates) > 1:
        raise AsrlabError(f"both {candidates[0]} and {candidates[1]} could be its transcript")
    name = candidates[0]
    folder.use(audio_file)
    if name.lower().endswith(".eaf"):  # XML names its own encoding
        with blame(name):
            segments = speech_in_tiers(read_elan(folder.use(name), audio_file), tiers)
        return list(segment_utterances(segments, name, audio_file))

    text = folder.read_text(name)
    with blame(name):
        parsed = parse_transcript(folder, name, text, tiers)
        if isinstance(parsed, str):
            return [make_utterance(audio_file, list_file="", fields={"text": parsed})]
        if not parsed:
            raise AsrlabError("has times, but no text")
    return list(segment_utterances(parsed, name, audio_file))


def parse_transcript(
    folder: CorpusFolder, name: str, text: str, tiers: Sequence[str]
) -> list[Segment] | str:
    """Return the segments of a text with times, whatever its file is called, or else its words."""
    if name.lower().endswith(".textgrid") or text.startswith(TEXTGRID_START):
        return speech_in_tiers(parse_textgrid(text), tiers)
    if name.lower().endswith(SUBTITLE_EXTENSIONS) or has_cues(text):
        return speech_segments(parse_cues(text, name), folder.notes)
    words = parse_htk_words(text)
    if words is not None:
        return words
    labels = parse_labels(text)
    if labels is not None:
        return labels
    require_no_time_stamps(text)
    return text
