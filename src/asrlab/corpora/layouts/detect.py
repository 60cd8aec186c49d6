"""Detecting the layout of a corpus, and reading it.

Lists that the user names come first. Otherwise the folder is searched for Kaldi directories, then
for other lists, then for transcripts beside the audio, and then for shards.
"""

import os
import posixpath
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from asrlab.core.errors import AsrlabError, first_few
from asrlab.corpora.layouts.beside import (
    bare_stem,
    find_audio_of,
    find_transcripts,
    is_timed_transcript,
    is_transcript,
    read_beside,
)
from asrlab.corpora.layouts.config import CustomConfig
from asrlab.corpora.layouts.folder import (
    COMMAND_FOLDER,
    CorpusFolder,
    casefold_name,
    is_audio,
    strip_audio_extension,
)
from asrlab.corpora.layouts.lists import TranscriptList, open_list, open_named_list
from asrlab.corpora.layouts.shards.finding import Shard, find_named, search_folder
from asrlab.corpora.layouts.shards.reading import read_shard, read_shards
from asrlab.corpora.layouts.unreadable import mentions_audio, require_no_lost_audio
from asrlab.data.manifest import Rejected, Utterance
from asrlab.data.subsets import standard_set, subset_in_path

_LIST_EXTENSIONS = (".csv", ".tsv", ".psv", ".xlsx", ".jsonl", ".stm", ".xls", ".ods")
_POSSIBLE_LIST_EXTENSIONS = (".json", ".list", ".lst", ".manifest", ".tab")
_EXCEL_LOCK_PREFIX = "~$"
_KALDI_JOB_FOLDER = re.compile(r"(^|/)split\d+(utt)?/")  # repeats a directory for parallel jobs
_MAX_TEXT_FILES_TRIED = 200  # `.txt` files without audio that are opened as possible lists
_MAX_LISTS_ANNOUNCED = 10
_MAX_ERRORS_SHOWN = 5
_ROWS_SAMPLED = 100  # of a list beside shards, to see whether its audio files exist
_SHARDS_SAMPLED = 3
_MERGED_SPEAKERS = "clips whose speaker is merged with one that differs only in case or spaces"

# Takes a line that tells the user what was detected.
Announce = Callable[[str], object]


class SpeakerSpellings:
    """Gives speakers whose names differ only in case or spaces the spelling that came first."""

    def __init__(self) -> None:
        self.changed = 0  # clips
        self._spelling_of: dict[str, str] = {}  # by folded name

    def __call__(self, item: Utterance | Rejected) -> Utterance | Rejected:
        if isinstance(item, Rejected) or not item.speaker:
            return item
        folded_name = " ".join(casefold_name(item.speaker).split())
        speaker = self._spelling_of.setdefault(folded_name, item.speaker)
        if speaker == item.speaker:
            return item
        self.changed += 1
        return replace(item, speaker=speaker)


def read_corpus(
    folder: CorpusFolder, single_list: str, config: CustomConfig, announce: Announce
) -> Iterator[Utterance | Rejected]:
    """Yield every utterance of a corpus, and a rejection for each bad row or unlisted file.

    `single_list` is the list file that `corpus_dir` names, or "" if it names a folder.
    """
    merge_speakers = SpeakerSpellings()
    yield from map(merge_speakers, _read_items(folder, single_list, config, announce))
    if merge_speakers.changed:
        folder.notes[_MERGED_SPEAKERS] += merge_speakers.changed
    for note, count in folder.notes.items():
        announce(f"{note}: {count:,}")


def _read_items(
    folder: CorpusFolder, single_list: str, config: CustomConfig, announce: Announce
) -> Iterator[Utterance | Rejected]:
    """Read the lists or the transcript that the user named, or else search the folder."""
    shards = choose_shards(folder, single_list, config)
    if shards:
        yield from read_shards(folder, shards, config, announce)
    elif config.lists:
        for subset, name in config.lists.items():
            shards = find_named(folder, name, subset)
            if shards:
                yield from read_shards(folder, shards, config, announce)
            else:
                yield from _read_named_list(folder, name, subset, config, announce)
    elif single_list:
        transcripts = find_audio_of(folder, single_list)
        if transcripts and not _opens_as_list(folder, single_list, config):
            announce(f"{single_list} is the transcript of {first_few(list(transcripts))}")
            yield from read_beside(folder, list(transcripts), transcripts, config.tiers)
        elif is_timed_transcript(single_list):
            raise AsrlabError(f"{single_list}: no audio file of the same name is beside it")
        else:
            yield from _read_named_list(folder, single_list, "", config, announce)
    else:
        yield from _detect_and_read(folder, config, announce)


def choose_shards(folder: CorpusFolder, single_list: str, config: CustomConfig) -> list[Shard]:
    """Return the shards of a corpus that consists of shards, and [] for any other corpus."""
    if config.lists:
        named = [find_named(folder, name, subset) for subset, name in config.lists.items()]
        return [shard for shards in named for shard in shards] if all(named) else []
    if config.format not in ("auto", "shards"):
        return []
    shards = find_named(folder, single_list) if single_list else search_folder(folder)
    if config.format == "shards" and not shards:
        raise AsrlabError(f"{folder.root / single_list} has no parquet, tar or Shar shards")
    if shards and config.format == "auto" and not single_list:
        return [] if _has_other_layout(folder, shards, config) else shards
    return shards


def _has_other_layout(folder: CorpusFolder, shards: list[Shard], config: CustomConfig) -> bool:
    """Tell whether a folder's tars and parquet files are only strays, such as its own archive."""
    rest = CorpusFolder(folder.root, run_commands=True, dry_run=True, encoding=folder.encoding)
    shard_files = {name for shard in shards for name in shard.files}
    rest.files = [name for name in folder.files if name not in shard_files]
    transcripts, orphans = find_transcripts(rest)
    if transcripts or _find_wav_scps(rest):
        return True
    lists, _ = _find_lists(rest, orphans, config)
    for transcript_list in lists:
        with suppress(AsrlabError):
            for item in islice(transcript_list.items, _ROWS_SAMPLED):
                name = item.audio_filepath or ""
                if name.startswith(COMMAND_FOLDER) or os.path.isfile(folder.root / name):
                    return True
    if not lists and not rest.audio_files:
        return False
    items = (item for shard in shards[:_SHARDS_SAMPLED] for item in read_shard(rest, shard, config))
    return not any(isinstance(item, Utterance) for item in items)


def _opens_as_list(folder: CorpusFolder, name: str, config: CustomConfig) -> bool:
    try:
        return not is_timed_transcript(name) and open_list(folder, name, config) is not None
    except AsrlabError:
        return False


def _read_named_list(
    folder: CorpusFolder, name: str, subset: str, config: CustomConfig, announce: Announce
) -> Iterator[Utterance | Rejected]:
    """Read a list that the user named. A `subset` other than "" overrides that of its rows."""
    transcript_list = open_named_list(folder, name, config)
    announce(f"{transcript_list.name} is {transcript_list.description}")
    for item in transcript_list.items:
        if subset:
            item = replace(item, split=subset)
        yield item


def _detect_and_read(
    folder: CorpusFolder, config: CustomConfig, announce: Announce
) -> Iterator[Utterance | Rejected]:
    """Search the folder, and read its lists or else the transcripts beside its audio."""
    strays = [shard.name for shard in search_folder(folder)] if config.format == "auto" else []
    if strays:
        announce(f"not read as shards, unless corpora.custom.format says so: {first_few(strays)}")
    transcripts, orphans = find_transcripts(folder)
    lists, errors = _find_lists(folder, orphans, config)
    audio_count = len(folder.audio_files)
    half_have_transcripts = audio_count > 0 and len(transcripts) >= audio_count / 2
    if config.format == "auto" and half_have_transcripts:
        # In such a corpus, a table without a header holds notes or scores.
        lists = [transcript_list for transcript_list in lists if transcript_list.has_header]
    lists = _without_last_resorts(lists, errors)

    if lists:
        if transcripts:
            announce(
                f"the transcripts beside {len(transcripts):,} audio files are not used, "
                "but lists are"
            )
        yield from _merge_lists(lists, announce)
        require_no_lost_audio(folder, errors, folder.used_files)
        for file in folder.audio_files:
            if file not in folder.used_files:
                yield Rejected(strip_audio_extension(file), "no list names it", file, spare=True)
    elif transcripts and config.format in ("auto", "beside"):
        announce(f"{len(transcripts):,} audio files have a transcript beside them")
        require_no_lost_audio(folder, errors, transcripts)
        yield from read_beside(folder, folder.audio_files, transcripts, config.tiers)
        for name in orphans:
            if name not in errors:
                yield Rejected(name, "no audio file", split=subset_in_path(name))
    else:
        raise AsrlabError(_explain_no_transcripts(folder, errors, config))


def _without_last_resorts(
    lists: list[TranscriptList], errors: dict[str, str]
) -> list[TranscriptList]:
    """Leave out STM and `name: text` files if there are other lists, and add them to `errors`."""
    if all(transcript_list.is_last_resort for transcript_list in lists):
        return lists
    kept = []
    for transcript_list in lists:
        name = transcript_list.name
        if transcript_list.is_last_resort and not subset_in_path(name, is_list=True):
            errors[name] = f"{name}: is {transcript_list.description}, beside other lists"
        else:
            kept.append(transcript_list)
    return kept


def _explain_no_transcripts(
    folder: CorpusFolder, errors: dict[str, str], config: CustomConfig
) -> str:
    """Return the errors of the files that were probably meant as lists, or else general advice."""
    likely_errors = [
        error
        for name, error in errors.items()
        if _has_list_name(name) or mentions_audio(folder, name)
    ]
    if likely_errors:
        return "\n".join(likely_errors[:_MAX_ERRORS_SHOWN])
    if not folder.audio_files:
        return f"{folder.root} has no audio files, and no list that names any."
    others = [name for name in folder.files if not is_audio(name)]
    audio_stems = {bare_stem(name) for name in folder.audio_files}
    namesakes = [name for name in others if bare_stem(name) in audio_stems]
    unknown = [name for name in namesakes if not is_transcript(name)]
    if config.format == "auto" and unknown:
        return (
            f"{folder.root}: the form of {first_few(unknown, limit=3)} is unknown. A transcript "
            "beside its audio is plain text, Audacity labels, subtitles, a TextGrid, ELAN or STM."
        )
    unmatched = namesakes or [name for name in others if is_timed_transcript(name)]
    if config.format == "auto" and unmatched:
        return (
            f"{folder.root}: no single audio file goes with {first_few(unmatched, limit=3)}. Put "
            "each transcript beside its audio, under the same name."
        )
    lacking = "transcripts"
    if config.format != "auto":
        lacking += f" as {config.format}"
    if others and config.format == "auto":
        lacking += f" in a known form among {first_few(others, limit=3)}"
    return (
        f"{folder.root} has {len(folder.audio_files):,} audio files, and no {lacking}. Put a .txt "
        "file beside each, or add a CSV file with the columns `path` and `text`."
    )


def _find_lists(
    folder: CorpusFolder, orphans: list[str], config: CustomConfig
) -> tuple[list[TranscriptList], dict[str, str]]:
    """Open the folder's lists. Return them, and the error of each file that failed to be one.

    `orphans` are the transcript files without audio, among which a `.txt` file may be a list.
    """
    if config.format == "beside":
        return [], {}
    wav_scps = _find_wav_scps(folder)
    if config.format == "kaldi" or (config.format == "auto" and wav_scps):
        return [open_named_list(folder, name, config) for name in wav_scps], {}

    # The shortest paths are nearest to the top of the folder, where lists usually are.
    text_files_to_try = set(sorted(orphans, key=len)[:_MAX_TEXT_FILES_TRIED])
    lists = []
    errors = {}
    for name in folder.files:
        if not _may_be_list(name, text_files_to_try):
            continue
        if config.format != "auto" and (config.format == "stm") != _is_stm(name):
            continue
        try:
            transcript_list = open_list(folder, name, config)
        except AsrlabError as error:
            errors[name] = str(error)
            continue
        if transcript_list:
            lists.append(transcript_list)
    return lists, errors


def _find_wav_scps(folder: CorpusFolder) -> list[str]:
    """Return the `wav.scp` of each Kaldi directory; only those beside a `text`, if any is."""
    wav_scps = [
        name
        for name in folder.files
        if posixpath.basename(name) == "wav.scp" and not _KALDI_JOB_FOLDER.search(name)
    ]
    with_text = [name for name in wav_scps if (folder.root / name).with_name("text").is_file()]
    return with_text or wav_scps


def _plain_file_name(name: str) -> str:
    """Return a file's name in lower case, without its folder and without `.gz`."""
    return posixpath.basename(name).lower().removesuffix(".gz")


def _is_stm(name: str) -> bool:
    return _plain_file_name(name).endswith(".stm")


def _has_list_name(name: str) -> bool:
    """Tell whether a file's name alone says that it is a list."""
    file_name = _plain_file_name(name)
    return file_name.endswith(_LIST_EXTENSIONS) or file_name.startswith("manifest")


def _may_be_list(name: str, text_files_to_try: set[str]) -> bool:
    """Tell whether a file is worth opening to see if it is a list."""
    file_name = _plain_file_name(name)
    if is_audio(file_name) or file_name.startswith(_EXCEL_LOCK_PREFIX):
        return False
    if _has_list_name(name):
        return True
    if file_name.endswith(".txt"):
        return name in text_files_to_try
    return file_name.endswith(_POSSIBLE_LIST_EXTENSIONS)


def _merge_lists(lists: list[TranscriptList], announce: Announce) -> Iterator[Utterance | Rejected]:
    """Read several lists as one, so that an `all.csv` does not repeat `train.csv` and `test.csv`.

    Lists that are named after a set come first. A row that an earlier list has is skipped, unless
    the lists of two subsets both have it: that leak is reported when the audio is checked. Once
    there is a training list, a row in no subset is left out.
    """
    subset_of_list = {each.name: subset_in_path(each.name, is_list=True) for each in lists}
    has_training_list = any(standard_set(subset) == "train" for subset in subset_of_list.values())
    set_lists_first = sorted(lists, key=lambda each: subset_of_list[each.name] is None)

    first_seen: dict[object, tuple[str, str | None]] = {}  # each row's first list and subset
    for index, transcript_list in enumerate(set_lists_first):
        name = transcript_list.name
        is_set_list = subset_of_list[name] is not None
        if index < _MAX_LISTS_ANNOUNCED:
            announce(f"{name} is {transcript_list.description}")
        for item in transcript_list.items:
            if isinstance(item, Utterance) and len(lists) > 1:
                row = (item.audio_filepath, item.offset, item.channel, item.text)
                first_list, first_subset = first_seen.setdefault(row, (name, item.split))
                in_two_subsets = is_set_list and item.split != first_subset
                if first_list != name and not in_two_subsets:
                    continue
            if has_training_list and not is_set_list and not item.split:
                reason = f"only {name} lists it, and that is not named after a set"
                item = Rejected(item.id, reason, item.audio_filepath, spare=True)
            yield item
