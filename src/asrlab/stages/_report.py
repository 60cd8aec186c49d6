"""One self-contained HTML page about the run, and its tables as CSV.

The page shows the top of each table, so its size does not grow with the corpus.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2

from asrlab.core.console import log
from asrlab.core.files import read_text, write_bytes
from asrlab.data.manifest import read_manifest
from asrlab.report.config import ReportConfig
from asrlab.report.media import MAX_SECONDS, embed_clip, plot_curves
from asrlab.scoring.breakdown import Table, edit_kind, worst_first
from asrlab.scoring.errors import align_words
from asrlab.scoring.intervals import MIN_UNITS
from asrlab.scoring.outcomes import Outcome, read_outcomes, read_params
from asrlab.stages import paths
from asrlab.stages.job import Job
from asrlab.stages.report_tables import gather_tables, write_tables

_MAX_WORDS = 120  # shown of one utterance
_LEAD_IN = 10  # words before its first error, if it is cut


def run(job: Job) -> None:
    config, params = job.settings("report", ReportConfig), read_params(paths.RUN_PARAMS)
    dev = read_outcomes(paths.OUTCOMES)["dev", params["decoders"][0]]
    tables = gather_tables(dev, params)
    write_tables(paths.TABLES, tables)
    worst = worst_first(dev)[: config.rows]
    media = _embed(job.corpus_root, worst[: config.clips_to_embed(params["corpus"])])
    page = _render(
        tables,
        params=params,
        limit=config.rows,
        worst=[{"outcome": o, "media": media.get(o.id), **_differences(o)} for o in worst],
        audio_withheld=config.audio is None and params["corpus"] == "custom",
    )
    write_bytes(paths.REPORT, page.encode(errors="backslashreplace"))
    log.info("wrote %s and %s", paths.REPORT, paths.TABLES)


def _embed(corpus_root: Path, outcomes: Sequence[Outcome]) -> dict[str, dict[str, str]]:
    wanted = {outcome.id for outcome in outcomes}
    clips = read_manifest(paths.manifest("dev")) if wanted else []
    return {clip.id: embed_clip(corpus_root, clip) for clip in clips if clip.id in wanted}


def _differences(outcome: Outcome) -> dict[str, Any]:
    """The aligned words to show, and how many come before and after those."""
    pairs = [(edit_kind(*p), *p) for p in align_words(outcome.reference, outcome.hypothesis)]
    first_error = next(index for index, pair in enumerate(pairs) if pair[0] != "match")
    start = max(0, min(first_error - _LEAD_IN, len(pairs) - _MAX_WORDS))
    shown = pairs[start : start + _MAX_WORDS]
    return {"pairs": shown, "before": start, "after": len(pairs) - start - len(shown)}


def _render(tables: Mapping[str, Table], **values: Any) -> str:
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    rates, curves = tables["error_rates"], tables["curves"]
    return environment.from_string(read_text(Path(__file__).with_name("report.html"))).render(
        tables=tables,
        rates=[dict(zip(rates.columns, row, strict=True)) for row in rates.rows],
        loss_plot=plot_curves(curves, ["train_loss", "dev_loss"], "loss per clip"),
        error_plot=plot_curves(curves, ["dev_wer", "dev_cer", "dev_per"], "greedy error rate (%)"),
        min_speakers=MIN_UNITS,
        max_seconds=MAX_SECONDS,
        **values,
    )
