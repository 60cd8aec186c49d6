"""The `beside` layout: each audio file has a transcript or subtitles of the same name."""

import posixpath
import re
from collections.abc import Iterator

from asrlab.core.errors import AsrlabError
from asrlab.core.files import read_text
from asrlab.corpora.layouts.folder import (
    CorpusFolder,
    casefold_name,
    is_audio,
    strip_audio_extension,
)
from asrlab.corpora.layouts.rows import make_utterance
from asrlab.corpora.layouts.subtitles import read_subtitles
from asrlab.data.manifest import Rejected, Utterance
from asrlab.data.subsets import subset_in_path

_SUBTITLE_EXTENSIONS = (".srt", ".vtt")
_TRANSCRIPT_EXTENSIONS = (*_SUBTITLE_EXTENSIONS, ".txt", ".lab")  # in order of preference
_DOCUMENTATION_NAME = re.compile(r"readme|licen[cs]e|copying|speakers|chapters", re.IGNORECASE)
_TIMED_LABEL = re.compile(r"\d+\s+\d{4,}\s+(?P<label>.*)")  # START END LABEL, as in HTK and TIMIT
_SILENCE_LABELS = ("sil", "sp", "pau")

# The transcript files of each audio file that has any. More than one means that it is ambiguous.
TranscriptFiles = dict[str, list[str]]


def find_transcripts(folder: CorpusFolder) -> tuple[TranscriptFiles, list[str]]:
    """Match audio files with transcript files by name.

    A transcript is sought in its audio's folder first, and then in others (`wav/a.wav` with
    `txt/a.txt`). Names are compared without regard to case or Unicode form.

    Returns the best matches of each audio file, and the orphans: transcript files without audio.
    """
    audio_by_stem: dict[str, list[str]] = {}  # a stem here is the whole path, less its extension
    for audio_file in folder.audio_files:
        stem = casefold_name(strip_audio_extension(audio_file))
        audio_by_stem.setdefault(stem, []).append(audio_file)

    transcripts, orphans = _match_in_same_folder(folder.files, audio_by_stem)
    unmatched_audio = [name for name in folder.audio_files if name not in transcripts]
    across_folders = _match_across_folders(unmatched_audio, orphans)
    adopted = {names[0] for names in across_folders.values()}
    return transcripts | across_folders, [name for name in orphans if name not in adopted]


def _match_in_same_folder(
    files: list[str], audio_by_stem: dict[str, list[str]]
) -> tuple[TranscriptFiles, list[str]]:
    """Match `talk.wav` with `talk.txt`, `talk.wav.txt` or `talk.en.srt`, and list the orphans.

    A transcript ranks by its extension, and then an exact stem comes before one with a suffix.
    """
    by_rank: dict[str, dict[tuple[int, bool], list[str]]] = {}
    orphans = []
    for name in files:
        stem, extension = posixpath.splitext(casefold_name(name))
        if extension not in _TRANSCRIPT_EXTENSIONS:
            continue
        has_suffix = stem not in audio_by_stem
        if has_suffix:
            stem = posixpath.splitext(stem)[0]
        rank = (_TRANSCRIPT_EXTENSIONS.index(extension), has_suffix)
        audio_files = audio_by_stem.get(stem, [])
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
        stem = posixpath.splitext(posixpath.basename(casefold_name(name)))[0]
        names_by_stem.setdefault(stem, []).append(name)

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
    folder: CorpusFolder, transcripts: TranscriptFiles, orphans: list[str]
) -> Iterator[Utterance | Rejected]:
    """Yield the utterances of every audio file, and reject the transcript files in `orphans`."""
    for audio_file in folder.audio_files:
        try:
            yield from _read_transcript(folder, audio_file, transcripts.get(audio_file, []))
        except AsrlabError as error:
            utterance_id = strip_audio_extension(audio_file)
            reason = folder.error_text(error)
            yield Rejected(utterance_id, reason, audio_file, subset_in_path(audio_file))
    for name in orphans:
        yield Rejected(name, "no audio file", split=subset_in_path(name))


def _read_transcript(
    folder: CorpusFolder, audio_file: str, candidates: list[str]
) -> Iterator[Utterance | Rejected]:
    """Yield an utterance per subtitle cue, or one for the whole file from a plain transcript."""
    if not candidates:
        raise AsrlabError("no transcript")
    if len(candidates) > 1:
        raise AsrlabError(f"both {candidates[0]} and {candidates[1]} could be its transcript")
    name = candidates[0]
    if name.lower().endswith(_SUBTITLE_EXTENSIONS):
        yield from read_subtitles(folder, name, audio_file)
    else:
        text = _strip_label_times(read_text(folder.root / name))
        yield make_utterance(audio_file, list_file="", fields={"text": text})


def _strip_label_times(text: str) -> str:
    """Return the words of an HTK or TIMIT label file, or `text` itself if it is not one.

    In a label file every line is `START END LABEL`, and the first starts at 0.
    """
    if not text.lstrip().startswith("0"):
        return text
    words = []
    for line in text.strip().split("\n"):
        timed = _TIMED_LABEL.fullmatch(line.strip())
        if not timed:
            return text
        if timed["label"] not in _SILENCE_LABELS:
            words.append(timed["label"])
    return " ".join(words)
