"""A transcript in each of OpenAI's five response formats."""

import math
import zlib
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, Literal

from starlette.responses import JSONResponse, PlainTextResponse, Response

from asrlab.runtime.formats import FORMATS
from asrlab.runtime.inputs import Source
from asrlab.runtime.transcript import Segment, Transcript, Word, join
from asrlab.server.errors import invalid

ResponseFormat = Literal["json", "text", "srt", "vtt", "verbose_json"]
SubtitleFormat = Literal["srt", "vtt"]

_UNKNOWN_LANGUAGE = "und"  # BCP 47's code for it
_LEAST_CONFIDENCE = 0.001  # confidences are rounded to this
_SUBTITLE_TYPES = {"srt": "text/plain", "vtt": "text/vtt"}
_SOURCE = Source("file", "file", Path())


def render(
    parts: Sequence[Transcript],
    seconds: float,
    response_format: ResponseFormat,
    granularities: Collection[str],
    language: str | None,
) -> Response:
    """Return the response for a recording of `seconds`, given the transcripts of its pieces.

    `language` is the one to report if the model has not named one.
    """
    transcript = join(parts, seconds, 1)
    if response_format == "json":
        return JSONResponse({"text": transcript.text})
    if response_format == "text":
        return PlainTextResponse(transcript.text + "\n")
    if response_format != "verbose_json":
        return subtitles(transcript, response_format)
    body: dict[str, Any] = {
        "task": "transcribe",
        "language": transcript.language or language or _UNKNOWN_LANGUAGE,
        "duration": transcript.end,
        "text": transcript.text,
    }
    if "word" in granularities:
        body["words"] = word_records(transcript)
    if "segment" in granularities or not granularities:
        timed = (pair for part in parts for pair in _segments(part))
        body["segments"] = [_segment_record(index, *pair) for index, pair in enumerate(timed)]
    return JSONResponse(body)


def subtitles(transcript: Transcript, name: SubtitleFormat) -> Response:
    """Return the subtitles that `asrlab transcribe` would write."""
    _timed_words(transcript, "response_format")
    text = FORMATS[name].render([(_SOURCE, transcript)])
    return Response(text, media_type=_SUBTITLE_TYPES[name])


def word_records(transcript: Transcript) -> list[dict[str, Any]]:
    """Return a transcript's words as JSON values."""
    words = _timed_words(transcript, "timestamp_granularities")
    return [{"word": word.text, "start": word.start, "end": word.end} for word in words]


def _timed_words(transcript: Transcript, param: str) -> Sequence[Word]:
    """Return the transcript's words, or refuse the `param` that needs their times."""
    if transcript.words is None:
        raise invalid(
            param,
            f"{param}: there are no word times, which need a transducer, or a CTC head for text "
            "that the text fits; ask for the text alone",
        )
    return transcript.words


def _segments(part: Transcript) -> Iterator[tuple[Segment, Sequence[Word]]]:
    """Yield the segments of one piece, each with its words. Only Whisper gives more than one."""
    words = part.words or ()
    if part.segments is not None:
        for segment in part.segments:
            inside = [w for w in words if segment.start <= w.start and w.end <= segment.end]
            yield segment, inside
    elif words:
        yield Segment(part.text, words[0].start, words[-1].end), words
    elif part:
        yield Segment(part.text, part.start, part.end), words


def _segment_record(index: int, segment: Segment, words: Sequence[Word]) -> dict[str, Any]:
    """Return a segment as JSON values. Clients require the four fields that are constant here."""
    log_confidences = [math.log(max(word.confidence, _LEAST_CONFIDENCE)) for word in words]
    encoded = segment.text.encode()
    return {
        "id": index,
        "seek": 0,
        "start": segment.start,
        "end": segment.end,
        "text": segment.text,
        "tokens": [],
        "temperature": 0.0,
        "avg_logprob": round(fmean(log_confidences or [0]), 3),
        "compression_ratio": round(len(encoded) / len(zlib.compress(encoded)), 3),
        "no_speech_prob": 0.0,
    }
