"""Deciding whether a file that could not be read as a list may be ignored.

A corpus's folder often holds logs and scores that look like lists. Ignoring those is harmless, but
ignoring a damaged list would lose its clips without a word.
"""

import re
from collections.abc import Collection, Mapping
from itertools import chain, islice

from asrlab.core.errors import AsrlabError
from asrlab.core.files import decode_blocks
from asrlab.corpora.layouts.cells import read_workbook
from asrlab.corpora.layouts.folder import CorpusFolder, is_audio, strip_audio_extension
from asrlab.data.subsets import subset_in_path

_WORD = re.compile(r"[\w.-]+", re.ASCII)
_BLOCKS_SEARCHED = 4  # of a mebibyte
_MIN_ID_CHARACTERS = 5  # a shorter id could occur in any text by chance


def mentions_audio(folder: CorpusFolder, name: str) -> bool:
    """Tell whether the file `name` contains the name of an audio file."""
    return any(is_audio(word) for word in _words_in_file(folder, name))


def require_no_lost_audio(
    folder: CorpusFolder, errors: Mapping[str, str], transcribed: Collection[str]
) -> None:
    """Raise the error of an unreadable file that seems to be a list which the corpus needs.

    Such a file names audio that has no transcript otherwise, or is named after a set and names any
    audio. `errors` says why each file could not be read, and `transcribed` holds the audio files
    that are accounted for.
    """
    if not errors:
        return
    transcribed_names = {_last_word(file) for file in transcribed}
    leftover_names = {_last_word(file) for file in folder.audio_files if file not in transcribed}
    leftover_stems = {strip_audio_extension(name) for name in leftover_names}
    leftover_ids = {stem for stem in leftover_stems if len(stem) >= _MIN_ID_CHARACTERS}

    for name, error in errors.items():
        words = _words_in_file(folder, name)
        audio_names = {word for word in words if is_audio(word)}
        names_further_audio = audio_names - transcribed_names or words & leftover_ids

        # `test.csv` is the list of a set. `test_results.csv` is one only if it has leftover audio.
        subset = subset_in_path(name, is_list=True)
        is_list_of_set = subset and (subset.isalpha() or audio_names & leftover_names)
        if names_further_audio or (audio_names and is_list_of_set):
            raise AsrlabError(f"{error}. If it is no list, name the lists in corpora.custom.lists.")


def _last_word(path: str) -> str:
    """Return the end of a path as `_words_in_file` would see it: usually the file's name."""
    words = _WORD.findall(path.lower())
    if not words:
        return ""
    return str(words[-1])


def _words_in_file(folder: CorpusFolder, name: str) -> set[str]:
    """Return the lower-case ASCII words of a workbook, or of the start of any other file.

    Bytes that are not text are passed over. A file that cannot be opened has no words.
    """
    path = folder.root / name
    try:
        if name.lower().endswith(".xlsx"):
            rows = chain.from_iterable(read_workbook(path).values())
            text = " ".join(cell for _, cells in rows for cell in cells or ())
        else:
            blocks = islice(decode_blocks(path, None, errors="replace"), _BLOCKS_SEARCHED)
            text = "".join(blocks).replace("\0", "").rpartition("\n")[0]
    except AsrlabError:
        return set()
    return set(_WORD.findall(text.lower()))
