"""Reading the cues of a subtitle file with pysubs2: SRT, WebVTT, SBV, ASS, SSA and TTML."""

import html
import posixpath
import re
import unicodedata
import warnings
from typing import Any

from asrlab.core.errors import AsrlabError
from asrlab.corpora.layouts.rows import parse_seconds
from asrlab.corpora.layouts.segments import Segment

# pysubs2's name for each format that it reads unaided. The others go through its SRT reader.
_FORMAT_OF_EXTENSION = {".ass": "ass", ".ssa": "ssa", ".ttml": "ttml", ".dfxp": "ttml"}
SUBTITLE_EXTENSIONS = (".srt", ".vtt", ".sbv", *_FORMAT_OF_EXTENSION)

_ARROW = "-->"
_CLOCK = r"\d{1,4}:\d\d(?::\d\d)?(?:[.,]\d+)?"
_SBV_TIMING = re.compile(r"(\d+:\d\d:\d\d\.\d+),(\d+:\d\d:\d\d\.\d+)")
_TIMING_LINE = re.compile(rf"^ *(?:{_CLOCK} *{_ARROW} *{_CLOCK}|{_SBV_TIMING.pattern}$)", re.M)
_VTT_BLOCK_WITHOUT_SPEECH = re.compile(r"(?:WEBVTT|NOTE|STYLE|REGION)(?:\s|$)")
_WORD_TIME = re.compile(r"<[\d:.]+>")
_SRT_TIME = re.compile(r"\d:\d{1,2}:\d{1,2}[.,]\d")
_VOICE = re.compile(r"<v(?:\.[^\s<>]+)?\s([^<>]*)>")
# Ruby text, which repeats a word's sound; then styling and SubStation's overrides.
_MARKUP = re.compile(
    r"<rt>[^<>]*(?:</rt>)?|</?(?:[biucv]|s(?=>)|font|span|lang|ruby|rt)\b[^<>]*>"
    r"|\{\\[^{}]*\}",
    re.IGNORECASE,
)
_LINE_BREAK = re.compile(r"\\[Nn]|<br ?/?>", re.IGNORECASE)
_LONG_HEADING = re.compile(r"^\s{0,9}.{0,3}\[[^]\n]{200}", re.M)  # takes pysubs2 quadratic time
_PLACEHOLDER_TIMING = "00:00:00,000 --> 00:00:00,000"


def has_cues(text: str) -> bool:
    """Tell whether a text has a timing line of SRT, WebVTT or SBV."""
    return _TIMING_LINE.search(text) is not None


def parse_cues(text: str, name: str) -> list[Segment]:
    """Return the cues of the subtitle file `name`, in the file's order and without markup.

    A cue's text keeps its line breaks. A cue with bad times has a `fault`, and costs no other.
    """
    extension = posixpath.splitext(name)[1].lower()
    if extension in _FORMAT_OF_EXTENSION:
        cues = _parse_events(text, _FORMAT_OF_EXTENSION[extension])
    else:
        is_vtt = extension == ".vtt" or text.lstrip().startswith("WEBVTT")
        cues = _parse_srt_family(text, is_vtt)
    if not cues:
        raise AsrlabError("has no cues")
    return [_without_markup(cue) for cue in cues]


def _load_events(text: str, format_name: str) -> list[Any]:
    import pysubs2

    try:
        with warnings.catch_warnings(action="ignore"):  # about margins and styles
            return list(pysubs2.SSAFile.from_string(text, format_name, keep_html_tags=True))
    except Exception as error:  # pysubs2 passes on whatever a damaged file makes it raise
        raise AsrlabError(f"cannot be read as {format_name.upper()} ({error})") from None


def _parse_events(text: str, format_name: str) -> list[Segment]:
    """Return the cues of SubStation or TTML, but for comments and drawings."""
    if format_name != "ttml" and _LONG_HEADING.search(text):
        raise AsrlabError("has a damaged section heading")
    return [
        Segment(f"cue {number}", event.start / 1000, event.end / 1000, event.plaintext, event.name)
        for number, event in enumerate(_load_events(text, format_name), 1)
        if event.is_text
    ]


def _parse_srt_family(text: str, is_vtt: bool) -> list[Segment]:
    """Return the cues of SRT, WebVTT or SBV, which differ in their timing lines and labels.

    pysubs2 takes WebVTT's comments and cue names for speech, and likewise a timing line that is not
    quite standard. So it gets plain SRT, and the times are read as those of any list are.
    """
    cues = []
    srt_lines: list[str] = []
    lines = [line.strip() for line in _WORD_TIME.sub("", text).split("\n")]
    is_in_comment = False
    for index, line in enumerate(lines):
        follows_blank = index == 0 or not lines[index - 1]
        if _is_timing(line):
            cues.append(_parse_timing(line, f"line {index + 1}"))
            srt_lines += ["", str(len(cues)), _PLACEHOLDER_TIMING]
            is_in_comment = False
            continue
        if is_vtt and follows_blank and _VTT_BLOCK_WITHOUT_SPEECH.match(line):
            is_in_comment = is_in_comment or index == 0 or not _is_timing(lines[index - 2])
        precedes_timing = index + 1 < len(lines) and _is_timing(lines[index + 1])
        is_label = precedes_timing and (follows_blank or line.isdecimal())
        if line and not is_label and not is_in_comment:
            srt_lines.append(line)

    # pysubs2 takes a cue's last line for the next cue's number if it is all digits.
    events = _load_events("\n".join([*srt_lines, "", "0"]), "srt")
    return [cue._replace(text=event.text) for cue, event in zip(cues, events, strict=True)]


def _is_timing(line: str) -> bool:
    return _ARROW in line or len(_SRT_TIME.findall(line)) > 1


def _parse_timing(line: str, where: str) -> Segment:
    """Return a cue without text for `START --> END SETTINGS`, or for SBV's `START,END`."""
    start_text, arrow, rest = line.partition("," if _SBV_TIMING.fullmatch(line) else _ARROW)
    if not arrow:
        return Segment(where, 0, 0, "", fault=f"expected START {_ARROW} END")
    end_text = "".join(rest.split()[:1])
    try:
        start = parse_seconds(start_text, "start")
        end = parse_seconds(end_text, "end")
    except AsrlabError as error:
        return Segment(where, 0, 0, "", fault=str(error))
    if start is None or end is None:
        return Segment(where, 0, 0, "", fault=f"expected START {_ARROW} END")
    return Segment(where, start, end, "")


def _without_markup(cue: Segment) -> Segment:
    """Reduce a cue's text to its lines. A voice tag gives the speaker, if there is only one."""
    voices = {voice.strip() for voice in _VOICE.findall(cue.text)}
    if len(voices) == 1:
        cue = cue._replace(speaker=html.unescape(voices.pop()))
    text = _LINE_BREAK.sub("\n", cue.text).replace("\\h", " ")
    text = unicodedata.normalize("NFC", html.unescape(_MARKUP.sub("", text)))
    lines = (" ".join(line.split()) for line in text.split("\n"))
    return cue._replace(text="\n".join(line for line in lines if line))
