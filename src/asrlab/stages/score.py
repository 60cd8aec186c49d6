"""The `score` stage: error rates of every set and decoder, and the params that led to them."""

from collections.abc import Mapping
from typing import Any

from asrlab.core.config import flatten
from asrlab.core.console import log
from asrlab.core.files import read_jsonl, write_json
from asrlab.data.manifest import Utterance, read_manifest
from asrlab.data.mixing import without_location
from asrlab.data.splits import SetsConfig
from asrlab.scoring.errors import word_errors
from asrlab.scoring.intervals import Estimate, estimate_rate, format_estimate
from asrlab.scoring.outcomes import (
    RATES,
    Outcome,
    estimate,
    score_set,
    write_outcomes,
    write_params,
)
from asrlab.stages import paths
from asrlab.stages.job import Job
from asrlab.stages.spec import ScanContext, StageSpec
from asrlab.stages.vocab import make_phonemizer
from asrlab.text.normalize import TextConfig, normalize

# The error rates of words, characters and phones, which `dvc metrics show` lists.
_METRICS = ("wer", "cer", "per")


def _mix_params(context: ScanContext) -> dict[str, Any]:
    """Return `mix` and `labels`, which no stage declares, to record them without any location."""
    params = context.params.model_dump(include={"mix", "labels"})
    for entry in params["mix"]:
        del entry["corpus_dir"]
        entry["label_from"] = without_location(entry["label_from"])
    return params


SPEC = StageSpec(records_params=True, derived_params=_mix_params)


def run(job: Job) -> None:
    """Write all scores, each utterance's result, the run's params and the first decoder's rates."""
    decoders = job.param("decoders")
    scores: dict[str, dict[str, Any]] = {}  # by set, then by decoder
    metrics = {}
    all_outcomes: list[Outcome] = []
    for set_name in job.settings("sets", SetsConfig).scored:
        clips = read_manifest(paths.manifest(set_name))
        if not clips:  # a corpus of only scored sets may lack dev or test
            continue
        scores[set_name] = {}
        for decoder in decoders:
            figures, outcomes = _score_decoder(job, set_name, decoder, clips)
            scores[set_name][decoder] = figures
            all_outcomes += outcomes
        main_figures = scores[set_name][decoders[0]]
        metrics[set_name] = {rate: main_figures[rate] for rate in _METRICS if rate in main_figures}
    write_json(paths.SCORES, scores)
    write_outcomes(paths.OUTCOMES, all_outcomes)
    write_params(paths.RUN_PARAMS, dict(flatten(job.params)))
    write_json(paths.METRICS, metrics)


def _score_decoder(
    job: Job, set_name: str, decoder: str, clips: list[Utterance]
) -> tuple[dict[str, Any], list[Outcome]]:
    """Score one decoder's hypotheses for the clips of one set, and log the error rates.

    Returns the set's rates in percent, with their confidence intervals and edit counts, and each
    clip's result. The phone error rate is there only if the model has a phone head.
    """
    records = {row["id"]: row for _, row in read_jsonl(paths.hypotheses(set_name, decoder))}
    text = job.settings("text", TextConfig)  # a model may write case and punctuation
    hypotheses = {clip_id: normalize(record["text"], text) for clip_id, record in records.items()}
    figures, outcomes = score_set(clips, hypotheses, set_name, decoder)
    estimates = {rate: estimate(outcomes, rate) for rate in RATES}
    if any("phones" in record for record in records.values()):
        phones = {clip_id: record["phones"] for clip_id, record in records.items()}
        estimates["per"] = _phone_error_rate(job, clips, phones)
        figures["per"] = estimates["per"].value

    summaries = []
    for rate, estimated in estimates.items():
        figures[f"{rate}_interval"] = estimated.interval
        summaries.append(f"{rate.upper()} {format_estimate(estimated.value, estimated.interval)}")
    figures["resampled"] = estimates["wer"].resampled  # the unit that the bootstrap drew
    log.info("%s, %s: %s", set_name, decoder, ", ".join(summaries))
    return figures, outcomes


def _phone_error_rate(job: Job, clips: list[Utterance], hypotheses: Mapping[str, str]) -> Estimate:
    """Score phones, given by clip id with spaces between them, against each text's phones."""
    phonemizer = make_phonemizer(job)
    counts = [word_errors([(phonemizer(clip.text), hypotheses[clip.id])]) for clip in clips]
    errors = [count.errors for count in counts]
    reference_lengths = [count.reference for count in counts]
    return estimate_rate(errors, reference_lengths, [clip.speaker for clip in clips])
