"""Reading a plain transcript whose lines may start with times: Audacity, Whisper, HTK or TIMIT."""

import re

from asrlab.core.errors import AsrlabError
from asrlab.corpora.layouts.rows import parse_seconds
from asrlab.corpora.layouts.segments import Segment

_FRACTION = r"(?:[.,]\d{1,17}(?:[eE][+-]?\d{1,2})?|[eE][+-]\d{1,2})"
_TIME = rf"\d[\d:]{{0,12}}(?:{_FRACTION})?"
_FRACTIONAL_TIME = rf"\d[\d:]{{0,12}}{_FRACTION}"
# START END TEXT as Audacity exports it, as Whisper prints it, and with other separators than tabs.
# A spreadsheet may have put quotes around each.
_AUDACITY_LABEL = re.compile(
    rf'"?(?P<start>{_TIME})"? *\t *"?(?P<end>{_TIME})"?(?: *\t(?P<text>.*))?'
)
_WHISPER_LINE = re.compile(rf"\[(?P<start>{_TIME})s? *--?> *(?P<end>{_TIME})s?\](?P<text>.*)")
_SPACED_LABEL = re.compile(
    rf'"?(?P<start>{_FRACTIONAL_TIME}|0)"?[\s,;|]+"?(?P<end>{_FRACTIONAL_TIME})"?'
    r"(?:[\s,;|](?P<text>.*))?"
)
_QUOTED_CELL = re.compile(r'"(?:[^"]|"")*"')
# The line that Audacity adds to a label of a spectral selection, and a spreadsheet's empty row.
_NO_LABEL = re.compile(r'"?\\"?[\t,;]|[\s,;]*$')
_HTK_LABEL = re.compile(r"(?P<start>\d+)\s+\d{4,}\s+(?P<label>.*)")  # times in samples or 100 ns
_SILENCE_LABELS = ("sil", "sp", "pau")

# A line with a time at one end, as in a transcript copied from a video's page, and a line of CTM.
_STAMPED_LINE = re.compile(
    r"^\W{0,2}\d{1,2}:\d\d\b|\b\d{1,2}:\d\d\W{0,2}$|\b\d+\.\d+\W{1,9}\d+\.\d+\W"
)
_TAG = re.compile(r"\[[^\[\]]{1,60}\]")  # which the normaliser removes, also if it holds a time
_MIN_STAMPED_SHARE = 0.25  # of the lines; speech mentions a time of day less often


def parse_labels(text: str) -> list[Segment] | None:
    """Return a segment for each label with text, or None if the text is not made of timed labels.

    It is if most lines are labels. Any other line then is a faulty segment.
    """
    lines = {
        number: line.strip()
        for number, line in enumerate(text.split("\n"), 1)
        if not _NO_LABEL.match(line)
    }
    for pattern in (_AUDACITY_LABEL, _WHISPER_LINE, _SPACED_LABEL):
        labels = {number: pattern.fullmatch(line) for number, line in lines.items()}
        with_text = [label for label in labels.values() if label and label["text"]]
        if pattern is _SPACED_LABEL and len(lines) == 1 and not text.lstrip(' \n"').startswith("0"):
            return None  # a speaker may read out two numbers
        if with_text and 2 * sum(map(bool, labels.values())) > len(lines):
            segments = [_label_segment(label, f"line {number}") for number, label in labels.items()]
            return [
                each for each in segments if each.fault or each.text not in ("", *_SILENCE_LABELS)
            ]
    return None


def _label_segment(label: re.Match[str] | None, where: str) -> Segment:
    if not label:
        return Segment(where, 0, 0, "", fault="expected a start, an end and a text")
    try:
        start = parse_seconds(label["start"], "start") or 0.0
        end = parse_seconds(label["end"], "end") or 0.0
    except AsrlabError as error:
        return Segment(where, 0, 0, "", fault=str(error))
    text = (label["text"] or "").strip()
    if _QUOTED_CELL.fullmatch(text):
        text = text[1:-1].replace('""', '"')
    if start == end:
        return Segment(where, start, end, text, fault="the label marks a point", spare=True)
    return Segment(where, start, end, text)


def parse_htk_words(text: str) -> str | None:
    """Return the words of an HTK or TIMIT label file, or None if the text is not one.

    Every line of one is `START END LABEL`. A single line must start at 0.
    """
    lines = [line.strip() for line in text.split("\n") if line.strip()]
    words = []
    for line in lines:
        timed = _HTK_LABEL.fullmatch(line)
        if not timed or (len(lines) == 1 and not line.startswith("0")):
            return None
        if timed["label"] not in _SILENCE_LABELS:
            words.append(timed["label"])
    return " ".join(words)


def require_no_time_stamps(text: str) -> None:
    """Refuse a plain transcript in which many lines have a time, in a form that is not read."""
    lines = [line.strip() for line in _TAG.sub("", text).split("\n") if line.strip()]
    stamped = [line for line in lines if _STAMPED_LINE.search(line)]
    if len(stamped) > 1 and len(stamped) >= _MIN_STAMPED_SHARE * len(lines):
        raise AsrlabError(
            f"has time stamps in a form that is not read, as in {stamped[0][:40]!r}; remove them, "
            "or write each line as START<TAB>END<TAB>TEXT"
        )
