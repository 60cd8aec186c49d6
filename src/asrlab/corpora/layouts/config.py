"""Settings of the `custom` corpus."""

from typing import Literal

from asrlab.core.config import Settings, option

Format = Literal["auto", "table", "jsonl", "kaldi", "lhotse", "beside"]


class Columns(Settings):
    path: str | int | None = None
    text: str | int | None = None
    id: str | int | None = None
    speaker: str | int | None = None
    start: str | int | None = None
    end: str | int | None = None
    duration: str | int | None = None
    channel: str | int | None = None
    split: str | int | None = None


class AlignerConfig(Settings):
    model_from: str | None = option(
        None, "a bundle; null: long recordings need times", tracked="bundle"
    )
    over_seconds: float = option(30.0, "cut recordings longer than this", ge=1, le=300)
    clip_seconds: float = option(12.0, "into clips of at most this", ge=2, le=300)
    least_score: float = option(0.6, "1 - the aligner's CER on a clip", ge=0, le=1)


class CustomConfig(Settings):
    format: Format = option("auto", "auto, table, jsonl, kaldi, lhotse, beside")
    lists: dict[str, str] = option({}, "such as {train: a.csv, test: b.csv}; empty: find them")
    columns: Columns = option(Columns(), "a name, or a position from 1; null: the usual names")
    first_channel: Literal[0, 1] | None = option(None, "0, 1: how a table counts; null: tell")
    run_commands: bool = option(False, "run the piped commands of a Kaldi or Lhotse list")
    aligner: AlignerConfig = option(AlignerConfig(), "for transcripts without times")
