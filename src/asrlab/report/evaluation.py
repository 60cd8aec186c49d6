"""The report of an evaluation: the page and tables of a run, without those about training."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

from asrlab.core.files import write_bytes
from asrlab.data.manifest import Rejected, Utterance
from asrlab.report.config import ReportConfig
from asrlab.report.media import embed_clip
from asrlab.report.page import render_errors
from asrlab.report.tables import (
    error_rate_table,
    error_tables,
    key_value_table,
    left_out_table,
    write_tables,
)
from asrlab.scoring.breakdown import worst_first
from asrlab.scoring.evaluation import ALL_CLIPS, Evaluation

PAGE_FILE = "report.html"
_TABLES_FOLDER = "tables"


def write_report(
    folder: Path,
    evaluation: Evaluation,
    left_out: Sequence[Rejected] = (),
    media: Mapping[str, Mapping[str, str]] | None = None,
) -> None:
    """Write the page and its CSV files. `media` is the result of `embed_worst_clips`, if wanted."""
    params = evaluation.params
    tables = {
        "error_rates": error_rate_table({ALL_CLIPS: {evaluation.decoder: evaluation.figures}}),
        **error_tables(evaluation.outcomes),
        "rejects": left_out_table([asdict(record) for record in left_out]),
        "params": key_value_table(params),
    }
    if not any(outcome.duration for outcome in evaluation.outcomes):
        del tables["durations"]
    write_tables(folder / _TABLES_FOLDER, tables)
    page = render_errors(
        params, tables, evaluation.outcomes, media or {}, ReportConfig(), analysed=None
    )
    write_bytes(folder / PAGE_FILE, page.encode(errors="backslashreplace"))


def embed_worst_clips(
    evaluation: Evaluation, root: Path, clips: Sequence[Utterance]
) -> dict[str, dict[str, str]]:
    """Return the sound and the spectrogram of the clips with the most errors, by id."""
    worst = worst_first(evaluation.outcomes)[: ReportConfig().audio_clips]
    ids = {outcome.id for outcome in worst}
    return {clip.id: embed_clip(root, clip) for clip in clips if clip.id in ids}
