"""The `stm` layout: NIST's segment time marks, as in TED-LIUM and sclite's references.

A line is `RECORDING CHANNEL SPEAKER START END [<LABELS>] TEXT`, and `;;` starts a comment.
"""

import os
import posixpath
import re
from collections.abc import Iterator

from asrlab.core.errors import AsrlabError
from asrlab.corpora.layouts.folder import CorpusFolder
from asrlab.corpora.layouts.rows import make_utterance, reject_row
from asrlab.data.manifest import Rejected, Utterance

_COMMENT = ";;"
_FIELDS_BEFORE_TEXT = 5
UNSCORED = "ignore_time_segment_in_scoring"
_NO_SPEECH = (UNSCORED, "inter_segment_gap", "excluded_region")
_LABELS = re.compile(r"<(?!unk>)[^<>\s]*>\s*", re.IGNORECASE)  # such as <o,f0,male>
_ALTERNATIVES = re.compile(r"\{([^{}/]*)/[^{}]*\}")  # { ok / okay / @ }, where @ is no word
_NOISE = re.compile(r"\{([^{}/\s]+)\}")  # TED-LIUM's {COUGH}
_PRONUNCIATION_NUMBER = re.compile(r"(?<=\w)\(\d\)")  # TED-LIUM's the(2)
_OPTIONAL_WORD = re.compile(r"\(%?([^()\s]+)\)")  # (uh), which sclite lets a system omit
_CHANNEL_LETTERS = {"a": 0, "b": 1}


def read_stm(folder: CorpusFolder, list_file: str) -> Iterator[Utterance | Rejected]:
    """Yield an utterance for each line that has speech, or the reason why the line is bad."""
    rows = {
        number: line.split(maxsplit=_FIELDS_BEFORE_TEXT)
        for number, line in folder.read_lines(list_file)
        if not line.startswith(_COMMENT)
    }
    first_channel = 0 if any(row[1:2] == ["0"] for row in rows.values()) else 1
    has_one_recording = len({row[0] for row in rows.values()}) == 1
    audio_files: dict[str, str] = {}
    for number, row in rows.items():
        try:
            if len(row) < _FIELDS_BEFORE_TEXT:
                raise AsrlabError("expected RECORDING CHANNEL SPEAKER START END TEXT")
            recording, channel, speaker, start, end, *rest = row
            text = _spoken_text("".join(rest), keep_alternatives=not folder.needs_audio)
            if text.lower() == UNSCORED and not folder.needs_audio:
                text = UNSCORED  # for scoring, which drops the hypothesis's words in it
            elif not text or text.lower() in _NO_SPEECH or speaker.lower() in _NO_SPEECH:
                continue
            if recording not in audio_files:
                audio_files[recording] = _find_audio(
                    folder, list_file, recording, has_one_recording
                )
            fields = {"start": start, "end": end, "text": text, "speaker": speaker}
            channel_field = {"channel": channel_index(channel, first_channel)}
            yield make_utterance(audio_files[recording], list_file, fields | channel_field)
        except AsrlabError as error:
            yield reject_row(f"{list_file}, line {number}", error, list_file)


def _find_audio(folder: CorpusFolder, list_file: str, recording: str, is_only_one: bool) -> str:
    """Return a recording's file. That of a file's only recording may be named after the file."""
    audio_file = folder.resolve(recording, list_file)
    if is_only_one and not os.path.isfile(folder.root / audio_file):
        namesake = folder.resolve(posixpath.splitext(posixpath.basename(list_file))[0], list_file)
        if os.path.isfile(folder.root / namesake):
            return namesake
    return audio_file


def channel_index(label: str, first_channel: int) -> int | None:
    """Return a channel, counted from 0. A label such as `NA` gives None, the mean of all."""
    if re.fullmatch("[0-9]", label):
        return int(label) - first_channel
    return _CHANNEL_LETTERS.get(label.lower())


def _spoken_text(text: str, keep_alternatives: bool) -> str:
    """Remove a line's labels and marks. Of alternatives that are not kept, the first is taken."""
    labels = _LABELS.match(text)
    if labels:
        text = text[labels.end() :]
    if not keep_alternatives:
        text = _ALTERNATIVES.sub(lambda choices: choices[1].replace("@", ""), text)
    text = _NOISE.sub(r"[\1]", text)
    text = _OPTIONAL_WORD.sub(r"\1", _PRONUNCIATION_NUMBER.sub("", text))
    return " ".join(text.split())
