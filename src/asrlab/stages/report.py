"""One self-contained HTML page about the run."""

import base64
import csv
import io
from pathlib import Path
from typing import Any

import jinja2
import matplotlib as mpl
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from asrlab.core.console import log
from asrlab.core.files import read_json, read_jsonl, read_text, write_text
from asrlab.data.manifest import count_speakers, hours, read_manifest
from asrlab.scoring.errors import word_errors
from asrlab.stages import paths
from asrlab.stages.job import Job

MAX_ROWS = 20


def run(job: Job) -> None:
    curves = list(csv.DictReader(io.StringIO(read_text(paths.CURVES))))
    summary = read_json(paths.TRAINING_SUMMARY)
    left_out = [row for _, row in read_jsonl(paths.REJECTED)] + summary.pop("dropped")
    # Those that affect a score come first.
    left_out.sort(key=lambda row: (row["split"] in ("train", None), row["spare"]))
    template = read_text(Path(__file__).with_suffix(".html"))
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    page = environment.from_string(template).render(
        corpus=job.param("corpus"),
        summary=summary,
        scores=read_json(paths.SCORES),
        sets={name: _describe_set(name) for name in ("train", *job.param("sets.scored"))},
        loss_plot=_plot(curves, ["train_loss", "dev_loss"], "loss per clip"),
        error_plot=_plot(curves, ["dev_wer", "dev_cer", "dev_per"], "error rate (%)"),
        worst=_worst_clips(job.param("decoders")[0]),
        left_out=left_out,
        max_rows=MAX_ROWS,
    )
    write_text(paths.REPORT, page + "\n")
    log.info("wrote %s", paths.REPORT)


def _describe_set(name: str) -> dict[str, Any]:
    clips = read_manifest(paths.manifest(name))
    return {
        "clips": len(clips),
        "hours": hours(clips),
        "speakers": count_speakers(clips) or "unknown",
    }


def _worst_clips(decoder: str) -> list[dict[str, Any]]:
    """From dev only: studying test errors would let them steer the next experiment."""
    texts = {row["id"]: row["text"] for _, row in read_jsonl(paths.hypotheses("dev", decoder))}
    clips = read_manifest(paths.manifest("dev"))
    counted = [(word_errors([(clip.text, texts[clip.id])]).errors, clip) for clip in clips]
    return [
        {"id": clip.id, "errors": errors, "reference": clip.text, "hypothesis": texts[clip.id]}
        for errors, clip in sorted(counted, key=lambda pair: -pair[0])[:MAX_ROWS]
        if errors
    ]


def _plot(curves: list[dict[str, str]], columns: list[str], label: str) -> str:
    """A data URL of an SVG that has no date and no random ids, so equal curves give equal bytes."""
    figure = Figure(figsize=(4.8, 3.2), layout="constrained")
    axes = figure.subplots()
    epochs = [float(row["epoch"]) for row in curves]
    for column in columns:
        if column in curves[0]:
            axes.plot(
                epochs, [float(row[column] or "nan") for row in curves], marker=".", label=column
            )
    axes.set(xlabel="epoch", ylabel=label, ylim=(0, None))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.grid(alpha=0.3)
    if axes.lines:
        axes.legend()
    image = io.BytesIO()
    with mpl.rc_context({"svg.hashsalt": "asrlab"}):
        figure.savefig(image, format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()
