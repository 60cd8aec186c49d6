"""Error rates of every set and decoder, and the few headline metrics that DVC shows."""

from typing import Any

from asrlab.core.console import log
from asrlab.core.files import read_jsonl, write_json
from asrlab.data.manifest import read_manifest
from asrlab.scoring.errors import score, word_errors
from asrlab.stages import paths
from asrlab.stages.job import Job
from asrlab.stages.vocab import make_phonemizer

HEADLINE = ("wer", "cer", "per")


def run(job: Job) -> None:
    decoders = job.param("decoders")
    scores = {
        name: {d: _score(job, name, d) for d in decoders} for name in job.param("sets.scored")
    }
    write_json(paths.SCORES, scores)
    metrics = {
        name: {key: value for key, value in by_decoder[decoders[0]].items() if key in HEADLINE}
        for name, by_decoder in scores.items()
    }
    write_json(paths.METRICS, metrics)


def _score(job: Job, name: str, decoder: str) -> dict[str, Any]:
    references = {clip.id: clip.text for clip in read_manifest(paths.manifest(name))}
    rows = {row["id"]: row for _, row in read_jsonl(paths.hypotheses(name, decoder))}
    figures = score(references, {key: row["text"] for key, row in rows.items()})
    if any("phones" in row for row in rows.values()):
        phonemizer = make_phonemizer(job)
        pairs = ((phonemizer(text), rows[key]["phones"]) for key, text in references.items())
        figures["per"] = word_errors(pairs).rate
    rates = ", ".join(f"{key.upper()} {figures[key]:.2f}%" for key in HEADLINE if key in figures)
    log.info("%s, %s: %s", name, decoder, rates)
    return figures
