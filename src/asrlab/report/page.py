"""One self-contained HTML page about a run, from the template `page.html`.

The page shows the top of each table, so its size does not grow with the corpus.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2

from asrlab.core.console import escape_controls
from asrlab.core.files import read_text
from asrlab.data.manifest import read_manifest
from asrlab.report.config import ReportConfig
from asrlab.report.media import MAX_SECONDS, embed_clip, plot_curves
from asrlab.report.run_files import RunFiles
from asrlab.scoring.breakdown import Table, edit_kind, worst_first
from asrlab.scoring.errors import align_words
from asrlab.scoring.intervals import MIN_UNITS
from asrlab.scoring.outcomes import Outcome

_TEMPLATE = Path(__file__).with_name("page.html")
_MAX_WORDS = 120  # shown of one utterance
_WORDS_BEFORE_ERROR = 10  # shown before the first error of a longer utterance
_DEV_CURVES_WITHOUT_ERRORS = ("dev_loss", "dev_blank")


def render_page(files: RunFiles, tables: Mapping[str, Table], config: ReportConfig) -> str:
    """Return the page's HTML. `tables` are those of `gather_tables`, by name."""
    corpus = files.params["corpus"]
    worst = worst_first(files.analysed_outcomes)[: config.rows]
    curves = tables["curves"]
    return render_errors(
        files.params,
        tables,
        files.analysed_outcomes,
        _embed_clips(files, worst[: config.clips_to_embed(corpus)]),
        config,
        analysed=files.analysed_set,
        loss_plot=plot_curves(curves, ["train_loss", "dev_loss"], "loss per clip"),
        error_plot=plot_curves(curves, _error_curves(curves), "greedy error rate (%)"),
        unknown_share=_unknown_share(tables["corpus"]),
        audio_withheld=config.withholds_private_audio(corpus),
    )


def render_errors(
    params: Mapping[str, Any],
    tables: Mapping[str, Table],
    outcomes: Sequence[Outcome],
    media: Mapping[str, Mapping[str, str]],
    config: ReportConfig,
    analysed: str | None,
    **about_run: Any,
) -> str:
    """Return a page about the errors in `outcomes`, with the `media` of some, by id.

    `analysed` names their set in a run, and is None for an evaluation. A run's page also shows its
    training and corpus, from the template's values in `about_run`.
    """
    worst = [
        {"outcome": outcome, "media": media.get(outcome.id), **_word_alignment(outcome)}
        for outcome in worst_first(outcomes)[: config.rows]
    ]
    rates = tables["error_rates"]
    page = _load_template().render(
        params=params,
        tables=tables,
        limit=config.rows,
        rate_names=[name for name in rates.columns if f"{name}_low" in rates.columns],
        rates=[dict(zip(rates.columns, row, strict=True)) for row in rates.rows],
        worst=worst,
        min_speakers=MIN_UNITS,
        max_seconds=MAX_SECONDS,
        analysed=analysed,
        **about_run,
    )
    return escape_controls(page)


def _load_template() -> jinja2.Template:
    """Return the page's template. It escapes all values, since transcripts can hold HTML."""
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    return environment.from_string(read_text(_TEMPLATE))


def _unknown_share(corpus: Table) -> float | None:
    """Return the percentage of dev's words that the language model lacks, if it is over words."""
    sets = {row[0]: dict(zip(corpus.columns, row, strict=True)) for row in corpus.rows}
    dev = sets.get("dev")
    if not dev or dev["words_not_in_lm"] is None:
        return None
    return float(100 * dev["words_not_in_lm"] / max(1, dev["words"]))


def _error_curves(curves: Table) -> list[str]:
    """Return the columns with a dev error rate, such as `dev_wer`. Each head adds its own."""
    dev_columns = [column for column in curves.columns if column.startswith("dev_")]
    return [column for column in dev_columns if column not in _DEV_CURVES_WITHOUT_ERRORS]


def _embed_clips(files: RunFiles, outcomes: Sequence[Outcome]) -> dict[str, dict[str, str]]:
    """Return the sound and the spectrogram of these utterances as data URLs, by id."""
    ids = {outcome.id for outcome in outcomes}
    if not ids:
        return {}
    clips = read_manifest(files.manifest(files.analysed_set))
    return {clip.id: embed_clip(files.corpus_root, clip) for clip in clips if clip.id in ids}


def _word_alignment(outcome: Outcome) -> dict[str, Any]:
    """Return the part of an utterance's alignment to show. The utterance must have an error.

    `pairs` holds (kind of edit, reference word, hypothesis word). A long utterance is cut to a
    window around its first error; `before` and `after` count the pairs outside the window.
    """
    pairs = [
        (edit_kind(reference, hypothesis), reference, hypothesis)
        for reference, hypothesis in align_words(outcome.reference, outcome.hypothesis)
    ]
    first_error = next(index for index, (kind, _, _) in enumerate(pairs) if kind != "match")
    latest_start = len(pairs) - _MAX_WORDS
    start = max(0, min(first_error - _WORDS_BEFORE_ERROR, latest_start))
    shown = pairs[start : start + _MAX_WORDS]
    return {"pairs": shown, "before": start, "after": len(pairs) - start - len(shown)}
