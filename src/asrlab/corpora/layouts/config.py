"""The params of the `custom` corpus."""

from typing import Literal

from pydantic import field_validator

from asrlab.core.config import Settings, option
from asrlab.core.errors import AsrlabError
from asrlab.core.files import require_encoding

Format = Literal["auto", "table", "jsonl", "kaldi", "lhotse", "stm", "beside", "shards"]


class Columns(Settings):
    """Which column of a table, or key of JSON lines, holds each field of an utterance.

    A value is a name, or a position counted from 1. None looks for the field's usual names.
    """

    path: str | int | None = option(None, "column of the audio file's path")
    text: str | int | None = option(None, "column of the transcript")
    id: str | int | None = option(None, "column of the utterance id")
    speaker: str | int | None = option(None, "column of the speaker")
    start: str | int | None = option(None, "column of a segment's start time")
    end: str | int | None = option(None, "column of a segment's end time")
    duration: str | int | None = option(None, "column of a segment's duration")
    channel: str | int | None = option(None, "column of the audio channel")
    split: str | int | None = option(None, "column of the subset, such as train or dev")


class AlignerConfig(Settings):
    """How long recordings whose transcripts have no times are force-aligned and cut into clips."""

    model_from: str | None = option(
        None, "model that aligns them; null: long recordings need times", tracked="model"
    )
    over_seconds: float = option(
        30.0, "recordings longer than this many seconds are cut", ge=1, le=300
    )
    clip_seconds: float = option(12.0, "longest clip to cut, in seconds", ge=2, le=300)
    least_score: float = option(
        0.6, "reject a cut clip if 1 - the aligner's CER on it is lower", ge=0, le=1
    )


class CustomConfig(Settings):
    """How to find and read the transcripts of the user's own corpus."""

    format: Format = option(
        "auto", "corpus layout: auto, table, jsonl, kaldi, lhotse, stm, beside, shards"
    )
    lists: dict[str, str] = option(
        {}, "list file of each subset, as {train: a.csv}; empty: search for lists"
    )
    encoding: str = option("utf-8", "of text files without a byte-order mark, such as windows-1252")
    tiers: list[str] = option(
        [], "TextGrid or ELAN tiers that hold speech; empty: go by their names"
    )
    columns: Columns = option(
        Columns(), "each field's column, by name or position from 1; null: usual names"
    )
    first_channel: Literal[0, 1] | None = option(
        None, "number of the first channel in a table: 0, 1; null: detect it"
    )
    run_commands: bool = option(False, "run the piped shell commands of a Kaldi or Lhotse list")
    aligner: AlignerConfig = option(
        AlignerConfig(), "cuts long recordings whose transcripts have no times"
    )

    @field_validator("encoding")
    @classmethod
    def _check_encoding(cls, name: str) -> str:
        try:
            return require_encoding(name)
        except AsrlabError as error:
            raise ValueError(str(error)) from None
