"""Reading SRT and WebVTT subtitles, with one utterance per cue."""

import html
import re
from collections.abc import Iterator

from asrlab.core.errors import AsrlabError
from asrlab.core.files import read_lines
from asrlab.corpora.layouts.folder import CorpusFolder
from asrlab.corpora.layouts.rows import make_utterance
from asrlab.data.manifest import Rejected, Utterance
from asrlab.data.subsets import subset_in_path

# A cue's `START --> END` line, WebVTT's `<v Speaker>` tag, and markup that is not speech.
_TIMING = re.compile(r"(\S+?)\s*-->\s*(\S+).*")
_VOICE = re.compile(r"<v(?:\.\S+)?\s+([^<>]*)>")
_MARKUP = re.compile(r"</?(?:[biucv]|font|lang|ruby|rt)\b[^<>]*>|<[\d:.]+>|\{\\[^{}]*\}", re.I)


def read_subtitles(folder: CorpusFolder, name: str, file: str) -> Iterator[Utterance | Rejected]:
    """Yield a segment of the audio `file` for each cue of the subtitle file `name`.

    A cue's text is the lines between its timing line and the next one, without the next cue's
    number or name, and without markup. A voice tag gives the speaker. A cue with bad times is
    rejected alone, and a file without cues raises an error.
    """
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
