"""The schema of `card.json`, which holds the facts of a model card."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import Field

from asrlab.core.config import Settings, option, parse

FORMAT_VERSION = 1
BUNDLE_FORM = "bundle"

Interval = Annotated[list[float], Field(min_length=2, max_length=2)]


class Source(Settings):
    """Something that went into a model: a corpus, a checkpoint, text or pronunciations."""

    use: str = option("", "what it served as, such as Training audio")
    name: str = ""
    detail: str = option("", "its size, and how it was used")
    licence: str | None = option(None, "null: not stated")


class Figure(Settings):
    """The error rates of one set under one decoder, in percent, with their 95% intervals."""

    set: str = ""
    decoder: str = ""
    form: str = option(BUNDLE_FORM, "the form of the model that was measured")
    utterances: int = 0
    wer: float = 0.0
    wer_interval: Interval | None = None
    cer: float = 0.0
    cer_interval: Interval | None = None
    resampled: str = option("utterance", "what the bootstrap drew: speaker or utterance")
    note: str = ""


class Card(Settings):
    """All that a model card says."""

    format_version: int = FORMAT_VERSION
    form: str = option(BUNDLE_FORM, "bundle, or an export's format and any int8")
    family: str = ""
    language: str | None = None
    sample_rate: int = 16000
    licence: str | None = option(None, "of the model itself, which only its maker can state")
    base_model: str | None = option(None, "the Hugging Face id that it started from")
    lineage: list[str] = option([], "a sentence for each earlier set of weights, oldest first")
    sources: list[Source] = option([])
    figures: list[Figure] = option([])


_SCORE_KEYS = ("utterances", "wer", "wer_interval", "cer", "cer_interval", "resampled")


def as_figure(scores: Mapping[str, Any], **labels: str) -> Figure:
    """Return a figure from one entry of a `scores.json`. `labels` are its other fields."""
    return parse(Figure, {key: scores.get(key) for key in _SCORE_KEYS} | labels)
