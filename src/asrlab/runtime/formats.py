"""The output formats of transcripts: text, JSON, CTM, SRT and WebVTT subtitles, and TextGrid."""

import html
import re
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

from asrlab.core.errors import AsrlabError
from asrlab.core.files import format_jsonl
from asrlab.runtime.inputs import Source
from asrlab.runtime.subtitles import make_subtitles
from asrlab.runtime.transcript import Transcript, Word

_CUE_LINGER_SECONDS = 0.5  # a subtitle stays this long after its last word

_NAME_ESCAPES = str.maketrans({"\t": "\\t", "\n": "\\n", "\r": "\\r"})
# SRT has no escapes, and players take these signs for markup, so similar ones replace them.
_SRT_REPLACEMENTS = str.maketrans("<>{}", "\u2039\u203a()")

# The transcripts of one recording: one for each of its channels, or one for all.
Result = Sequence[tuple[Source, Transcript]]


def _timed_words(source: Source, transcript: Transcript) -> Sequence[Word]:
    """Return the transcript's words, for a format that cannot do without their times."""
    if transcript.words is None:
        raise AsrlabError(
            f"{source.name}: has no word times, which need a transducer, or a CTC head for text "
            "that the text fits; use --format text or json"
        )
    return transcript.words


def _channel_number(source: Source) -> int:
    """Return the source's channel counted from 1, as people and CTM count."""
    return (source.channel or 0) + 1


def _render_text(result: Result) -> str:
    """Write a line of name, tab and text for each channel, or for each text of an n-best list."""
    lines = []
    for source, transcript in result:
        name = source.name.translate(_NAME_ESCAPES)
        if len(result) > 1:
            name += f":{_channel_number(source)}"
        texts = [transcript.text]
        if len(transcript.nbest) > 1:
            texts = [text for text, _ in transcript.nbest]
        lines += [f"{name}\t{text}\n" for text in texts]
    return "".join(lines)


def as_record(transcript: Transcript) -> dict[str, Any]:
    """Return a transcript as JSON values. The keys after `words` appear only if it has them."""
    words = None
    if transcript.words is not None:
        words = [asdict(word) for word in transcript.words]
    record = {
        "text": transcript.text,
        "start": transcript.start,
        "end": transcript.end,
        "words": words,
    }
    if transcript.segments is not None:
        record["segments"] = [asdict(segment) for segment in transcript.segments]
        record["language"] = transcript.language
    if transcript.phones is not None:
        record["phones"] = transcript.phones
    if len(transcript.nbest) > 1:
        record["nbest"] = [
            {"text": text, "score": round(score, 3)} for text, score in transcript.nbest
        ]
    return record


def _render_json(result: Result) -> str:
    """Write a JSON line for each channel."""
    records = []
    for source, transcript in result:
        record: dict[str, Any] = {"id": source.name, "path": str(source.path)}
        if source.channel is not None:
            record["channel"] = source.channel
        records.append(record | as_record(transcript))
    return format_jsonl(records)


def _render_ctm(result: Result) -> str:
    """Write NIST's CTM: a line of recording, channel, start, duration, word and confidence."""
    lines = []
    for source, transcript in result:
        # White space parts the fields, and a line that starts with ";;" is a comment.
        recording = re.sub(r"\s|^(?=;;)", "_", source.stem)
        channel = _channel_number(source)
        for word in _timed_words(source, transcript):
            times = f"{word.start:.3f} {word.end - word.start:.3f}"
            lines.append(f"{recording} {channel} {times} {word.text} {word.confidence:.3f}\n")
    return "".join(lines)


class _Cue(NamedTuple):
    """One subtitle, with its times in seconds."""

    start: float
    end: float
    text: str
    speaker: str  # empty unless the channels were transcribed separately


def _make_cues(result: Result) -> list[_Cue]:
    """Return the subtitles of all channels in order of time. Those of one channel never overlap."""
    cues = []
    for source, transcript in result:
        speaker = f"Channel {_channel_number(source)}" if len(result) > 1 else ""
        segment_starts = {segment.start for segment in transcript.segments or ()}
        subtitles = list(make_subtitles(_timed_words(source, transcript), segment_starts))
        latest_ends = [subtitle.start for subtitle in subtitles[1:]] + [transcript.end]
        for subtitle, latest_end in zip(subtitles, latest_ends, strict=False):
            end = min(subtitle.end + _CUE_LINGER_SECONDS, latest_end)
            cues.append(_Cue(subtitle.start, end, "\n".join(subtitle.lines), speaker))
    return sorted(cues)


def _timestamp(seconds: float, decimal_mark: str) -> str:
    """Write a time as HH:MM:SS and milliseconds."""
    whole_seconds, milliseconds = divmod(round(seconds * 1000), 1000)
    minutes, whole_seconds = divmod(whole_seconds, 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours:02}:{minutes:02}:{whole_seconds:02}{decimal_mark}{milliseconds:03}"


def _cue_times(cue: _Cue, decimal_mark: str) -> str:
    return f"{_timestamp(cue.start, decimal_mark)} --> {_timestamp(cue.end, decimal_mark)}"


def _render_srt(result: Result) -> str:
    """Write SubRip subtitles. A speaker goes in brackets before the text."""
    blocks = []
    for number, cue in enumerate(_make_cues(result), 1):
        text = cue.text.translate(_SRT_REPLACEMENTS)
        if cue.speaker:
            text = f"[{cue.speaker}] {text}"
        blocks.append(f"{number}\n{_cue_times(cue, ',')}\n{text}\n\n")
    return "".join(blocks)


def _render_vtt(result: Result) -> str:
    """Write WebVTT subtitles. A speaker goes in a voice tag."""
    blocks = ["WEBVTT\n\n"]
    for cue in _make_cues(result):
        text = html.escape(cue.text, quote=False)
        if cue.speaker:
            text = f"<v {cue.speaker}>{text}"
        blocks.append(f"{_cue_times(cue, '.')}\n{text}\n\n")
    return "".join(blocks)


def _render_textgrid(result: Result) -> str:
    """Write Praat's long text format, with a tier of words for each channel."""
    end = max(transcript.end for _, transcript in result)
    lines = ['File type = "ooTextFile"', 'Object class = "TextGrid"', ""]
    lines += ["xmin = 0", f"xmax = {end}", "tiers? <exists>", f"size = {len(result)}", "item []:"]
    for tier, (source, transcript) in enumerate(result, 1):
        name = f"words {_channel_number(source)}" if len(result) > 1 else "words"
        intervals = _tier_intervals(_timed_words(source, transcript), end)
        lines += [
            f"    item [{tier}]:",
            '        class = "IntervalTier"',
            f'        name = "{name}"',
            "        xmin = 0",
            f"        xmax = {end}",
            f"        intervals: size = {len(intervals)}",
        ]
        for number, (interval_start, interval_end, text) in enumerate(intervals, 1):
            escaped = text.replace('"', '""')
            lines += [
                f"        intervals [{number}]:",
                f"            xmin = {interval_start}",
                f"            xmax = {interval_end}",
                f'            text = "{escaped}"',
            ]
    return "\n".join(lines) + "\n"


def _tier_intervals(words: Sequence[Word], end: float) -> list[tuple[float, float, str]]:
    """Return (start, end, text) intervals from 0 to `end` seconds. A pause has an empty text."""
    intervals = []
    covered = 0.0
    for word in words:
        if covered < word.start:
            intervals.append((covered, word.start, ""))
        intervals.append((word.start, word.end, word.text))
        covered = word.end
    if covered < end:
        intervals.append((covered, end, ""))
    return intervals


class Format(NamedTuple):
    """An output format, as `--format` names it."""

    render: Callable[[Result], str]
    ending: str  # of a file in this format
    joins: bool  # several recordings can follow each other in one file


FORMATS = {
    "text": Format(_render_text, ".txt", joins=True),
    "json": Format(_render_json, ".json", joins=True),
    "ctm": Format(_render_ctm, ".ctm", joins=True),
    "srt": Format(_render_srt, ".srt", joins=False),
    "vtt": Format(_render_vtt, ".vtt", joins=False),
    "textgrid": Format(_render_textgrid, ".TextGrid", joins=False),
}
