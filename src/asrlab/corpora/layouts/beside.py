"""Audio files with a transcript or subtitles of the same name beside them."""

import html
import posixpath
import re
from collections.abc import Iterator

from asrlab.core.errors import AsrlabError
from asrlab.core.files import read_lines, read_text
from asrlab.corpora.layouts.folder import Folder, fold, is_audio, without_ending
from asrlab.corpora.layouts.rows import make_utterance
from asrlab.data.manifest import Rejected, Utterance
from asrlab.data.splits import subset_in_path

_ENDINGS = (".srt", ".vtt", ".txt", ".lab")  # the earlier one is used where there are several
_NOT_TRANSCRIPTS = re.compile(r"readme|licen[cs]e|copying|speakers|chapters", re.IGNORECASE)
_TIMING = re.compile(r"(\S+?)\s*-->\s*(\S+).*")
_TIMED_LINE = re.compile(r"\d+\s+\d{4,}\s+(.*)")
_VOICE = re.compile(r"<v(?:\.\S+)?\s+([^<>]*)>")
_MARKUP = re.compile(r"</?(?:[biucv]|font|lang|ruby|rt)\b[^<>]*>|<[\d:.]+>|\{\\[^{}]*\}", re.I)


def find_transcripts(folder: Folder) -> tuple[dict[str, list[str]], list[str]]:
    """The best transcript files of each audio file that has any, and those that have no audio."""
    audio: dict[str, list[str]] = {}
    for name in filter(is_audio, folder.files):
        audio.setdefault(fold(without_ending(name)), []).append(name)
    options: dict[str, list[tuple[tuple[int, int], str]]] = {}
    orphans = []
    for name in folder.files:
        stem, ending = posixpath.splitext(fold(name))
        if ending not in _ENDINGS:
            continue
        # Also `talk.wav.txt` and `talk.en.srt`.
        for file in (files := audio.get(stem) or audio.get(posixpath.splitext(stem)[0], [])):
            options.setdefault(file, []).append(((_ENDINGS.index(ending), stem not in audio), name))
        if not files and not _NOT_TRANSCRIPTS.match(posixpath.basename(name)):
            orphans.append(name)
    paired = {file: [n for rank, n in own if rank == min(own)[0]] for file, own in options.items()}
    # Folders side by side, such as `wav/` and `txt/`, pair up where a name occurs once in each.
    lonely: dict[str, list[str]] = {}
    for name in [*orphans, *(f for files in audio.values() for f in files if f not in paired)]:
        lonely.setdefault(posixpath.splitext(posixpath.basename(fold(name)))[0], []).append(name)
    for names in lonely.values():
        same_set = len({subset_in_path(name) for name in names}) == 1
        if list(map(is_audio, names)) == [False, True] and same_set:
            paired[names[1]] = names[:1]
    taken = {name for names in paired.values() for name in names}
    return paired, [name for name in orphans if name not in taken]


def read_beside(
    folder: Folder, paired: dict[str, list[str]], orphans: list[str]
) -> Iterator[Utterance | Rejected]:
    for file in filter(is_audio, folder.files):
        try:
            if file not in paired:
                raise AsrlabError("no transcript")
            name, *others = paired[file]
            if others:
                raise AsrlabError(f"both {name} and {others[0]} could be its transcript")
            if name.lower().endswith(_ENDINGS[:2]):
                yield from _read_subtitles(folder, name, file)
            else:
                yield make_utterance(
                    file, "", {"text": _without_times(read_text(folder.root / name))}
                )
        except AsrlabError as error:
            reason = str(error).replace(f"{folder.root}/", "")
            yield Rejected(without_ending(file), reason, file, subset_in_path(file))
    yield from (Rejected(name, "no audio file", None, subset_in_path(name)) for name in orphans)


def _without_times(text: str) -> str:
    """HTK's and TIMIT's lines are `start end words`, from 0."""
    rows = [_TIMED_LINE.fullmatch(line.strip()) for line in text.strip().split("\n")]
    if not (text.lstrip().startswith("0") and all(rows)):
        return text
    return " ".join(row[1] for row in rows if row and row[1] not in ("sil", "sp", "pau"))


def _read_subtitles(folder: Folder, name: str, file: str) -> Iterator[Utterance | Rejected]:
    lines = dict(read_lines(folder.root / name))
    if not (timings := [number for number, line in lines.items() if "-->" in line]):
        raise AsrlabError(f"{name} has no cues")
    numbers = list(lines)
    places = {number: index for index, number in enumerate(numbers)}
    for number, following in zip(timings, [*timings[1:], None], strict=True):
        own = numbers[places[number] + 1 : following and places[following]]
        if following and own[-1:] == [following - 1]:
            label = lines[own[-1]].isdecimal() or own[-1] - 1 not in lines
            own = own[:-1] if label else own  # the next cue's number or name
        if name.lower().endswith(".vtt"):  # a blank line ends the cue; comments may follow
            own = [line for index, line in enumerate(own, 1) if line == number + index]
        text, where = " ".join(lines[line] for line in own), f"{name}, line {number}"
        try:
            if not (timing := _TIMING.fullmatch(lines[number])):
                raise AsrlabError("expected START --> END")
            voice = _VOICE.search(text)
            cells = {"start": timing[1], "end": timing[2], "speaker": voice and voice[1]}
            yield make_utterance(file, "", cells | {"text": html.unescape(_MARKUP.sub("", text))})
        except AsrlabError as error:
            yield Rejected(where, str(error), file, subset_in_path(file))
