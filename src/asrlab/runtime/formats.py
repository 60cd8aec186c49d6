"""Transcripts as text, JSON, subtitles, CTM and TextGrid."""

import html
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

from asrlab.core.errors import AsrlabError
from asrlab.core.files import format_jsonl
from asrlab.runtime.inputs import Source
from asrlab.runtime.transcript import Transcript, Word
from asrlab.text.normalize import join_words

_CUE_CHARACTERS, _CUE_SECONDS, _CUE_PAUSE_SECONDS, _CUE_LINGER_SECONDS = 42, 6.0, 1.0, 0.5

# One recording: a transcript for each of its channels, or one for all.
Result = Sequence[tuple[Source, Transcript]]


def _words(source: Source, transcript: Transcript) -> Sequence[Word]:
    if transcript.words is None:
        raise AsrlabError(
            f"{source.name}: has no word times, which need a transducer, or a CTC head for text "
            "that the text fits; use --format text or json"
        )
    return transcript.words


def _channel(source: Source) -> int:
    """People, and CTM, count channels from 1."""
    return (source.channel or 0) + 1


def _text(result: Result) -> str:
    lines = []
    for source, transcript in result:
        name = source.name.translate({9: "\\t", 10: "\\n", 13: "\\r"})
        name += f":{_channel(source)}" if len(result) > 1 else ""
        texts = (
            [text for text, _ in transcript.nbest] if len(transcript.nbest) > 1 else [transcript]
        )
        lines += [f"{name}\t{text}\n" for text in texts]
    return "".join(lines)


def as_record(transcript: Transcript) -> dict[str, Any]:
    words = None if transcript.words is None else [asdict(word) for word in transcript.words]
    record = {
        "text": transcript.text,
        "start": transcript.start,
        "end": transcript.end,
        "words": words,
    }
    if transcript.phones is not None:
        record["phones"] = transcript.phones
    if len(transcript.nbest) > 1:
        record["nbest"] = [{"text": t, "score": round(s, 3)} for t, s in transcript.nbest]
    return record


def _json(result: Result) -> str:
    return format_jsonl(
        {"id": source.name, "path": str(source.path)}
        | ({} if source.channel is None else {"channel": source.channel})
        | as_record(transcript)
        for source, transcript in result
    )


def _ctm(result: Result) -> str:
    lines = []
    for source, transcript in result:
        where = re.sub(r"\s|^(?=;;)", "_", source.stem) + f" {_channel(source)}"
        lines += [
            f"{where} {w.start:.3f} {w.end - w.start:.3f} {w.text} {w.confidence:.3f}\n"
            for w in _words(source, transcript)
        ]
    return "".join(lines)


class _Cue(NamedTuple):
    start: float
    end: float
    text: str
    speaker: str


def _cues(result: Result) -> list[_Cue]:
    cues = []
    for source, transcript in result:
        speaker = f"Channel {_channel(source)}" if len(result) > 1 else ""
        lines = list(_lines(_words(source, transcript)))
        limits = [line[0].start for line in lines[1:]] + [transcript.end]
        for line, limit in zip(lines, limits, strict=False):
            end = min(line[-1].end + _CUE_LINGER_SECONDS, limit)
            cues.append(_Cue(line[0].start, end, join_words([w.text for w in line]), speaker))
    return sorted(cues)


def _lines(words: Sequence[Word]) -> Iterator[list[Word]]:
    line: list[Word] = []
    for word in words:
        if line and (
            word.start - line[-1].end > _CUE_PAUSE_SECONDS
            or word.end - line[0].start > _CUE_SECONDS
            or sum(len(w.text) + 1 for w in line) + len(word.text) > _CUE_CHARACTERS
        ):
            yield line
            line = []
        line.append(word)
    if line:
        yield line


def _interval(cue: _Cue, point: str) -> str:
    def clock(seconds: float) -> str:
        minutes, rest = divmod(round(seconds * 1000), 60_000)
        return f"{minutes // 60:02}:{minutes % 60:02}:{rest // 1000:02}{point}{rest % 1000:03}"

    return f"{clock(cue.start)} --> {clock(cue.end)}"


def _srt(result: Result) -> str:
    # The format has no escapes, and players take these signs for markup.
    signs = str.maketrans("<>{}", "\u2039\u203a()")
    return "".join(
        f"{number}\n{_interval(cue, ',')}\n"
        f"{cue.speaker and f'[{cue.speaker}] '}{cue.text.translate(signs)}\n\n"
        for number, cue in enumerate(_cues(result), 1)
    )


def _vtt(result: Result) -> str:
    return "WEBVTT\n\n" + "".join(
        f"{_interval(cue, '.')}\n"
        f"{cue.speaker and f'<v {cue.speaker}>'}{html.escape(cue.text, quote=False)}\n\n"
        for cue in _cues(result)
    )


def _textgrid(result: Result) -> str:
    """Praat's long text format. A tier's intervals cover the whole recording, with no gap."""
    end = max(transcript.end for _, transcript in result)
    lines = ['File type = "ooTextFile"', 'Object class = "TextGrid"', ""]
    lines += ["xmin = 0", f"xmax = {end}", "tiers? <exists>", f"size = {len(result)}", "item []:"]
    for tier, (source, transcript) in enumerate(result, 1):
        intervals, now = [], 0.0
        for word in _words(source, transcript):
            intervals += [(now, word.start, ""), (word.start, word.end, word.text)]
            now = word.end
        intervals = [row for row in [*intervals, (now, end, "")] if row[2] or row[0] < row[1]]
        name = f"words {_channel(source)}" if len(result) > 1 else "words"
        lines += [
            f"    item [{tier}]:",
            '        class = "IntervalTier"',
            f'        name = "{name}"',
        ]
        lines += ["        xmin = 0", f"        xmax = {end}"]
        lines.append(f"        intervals: size = {len(intervals)}")
        for number, (first, last, text) in enumerate(intervals, 1):
            facts = (
                f"xmin = {first}",
                f"xmax = {last}",
                'text = "' + text.replace('"', '""') + '"',
            )
            lines += [f"        intervals [{number}]:", *(" " * 12 + fact for fact in facts)]
    return "\n".join(lines) + "\n"


class Format(NamedTuple):
    render: Callable[[Result], str]
    ending: str
    joins: bool  # several recordings can follow each other in one file


FORMATS = {
    "text": Format(_text, ".txt", True),
    "json": Format(_json, ".json", True),
    "ctm": Format(_ctm, ".ctm", True),
    "srt": Format(_srt, ".srt", False),
    "vtt": Format(_vtt, ".vtt", False),
    "textgrid": Format(_textgrid, ".TextGrid", False),
}
