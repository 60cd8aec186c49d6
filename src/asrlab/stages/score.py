"""Error rates of every set and decoder, and the few headline metrics that DVC shows."""

from collections.abc import Iterable
from typing import Any

from asrlab.core.config import flatten
from asrlab.core.console import log
from asrlab.core.files import read_jsonl, write_json
from asrlab.data.manifest import Utterance, read_manifest
from asrlab.data.splits import SetsConfig
from asrlab.scoring.errors import score, word_errors
from asrlab.scoring.intervals import Estimate, estimate_rate, format_estimate
from asrlab.scoring.outcomes import RATES, Outcome, estimate, judge, write_outcomes, write_params
from asrlab.stages import paths
from asrlab.stages.job import Job
from asrlab.stages.spec import StageSpec
from asrlab.stages.vocab import make_phonemizer

HEADLINE = ("wer", "cer", "per")


SPEC = StageSpec(records_params=True)


def run(job: Job) -> None:
    decoders = job.param("decoders")
    scores: dict[str, dict[str, Any]] = {}
    outcomes: list[Outcome] = []
    for name in job.settings("sets", SetsConfig).scored:
        clips = read_manifest(paths.manifest(name))
        for decoder in decoders:
            figures, judged = _score(job, name, decoder, clips)
            scores.setdefault(name, {})[decoder] = figures
            outcomes += judged
    write_json(paths.SCORES, scores)
    write_outcomes(paths.OUTCOMES, outcomes)
    write_params(paths.RUN_PARAMS, dict(flatten(job.params)))
    metrics = {
        name: {key: value for key, value in by_decoder[decoders[0]].items() if key in HEADLINE}
        for name, by_decoder in scores.items()
    }
    write_json(paths.METRICS, metrics)


def _score(
    job: Job, name: str, decoder: str, clips: list[Utterance]
) -> tuple[dict[str, Any], list[Outcome]]:
    rows = {row["id"]: row for _, row in read_jsonl(paths.hypotheses(name, decoder))}
    texts = {key: row["text"] for key, row in rows.items()}
    figures = score({clip.id: clip.text for clip in clips}, texts)
    outcomes = [_judge(clip, texts.get(clip.id, ""), name, decoder) for clip in clips]
    estimates = {rate: estimate(outcomes, rate) for rate in RATES}
    if any("phones" in row for row in rows.values()):
        estimates["per"] = _phone_rate(job, clips, (rows[clip.id]["phones"] for clip in clips))
        figures["per"] = estimates["per"].value
    figures |= {f"{rate}_interval": found.interval for rate, found in estimates.items()}
    figures["resampled"] = estimates["wer"].resampled
    rates = (
        f"{rate.upper()} {format_estimate(found.value, found.interval)}"
        for rate, found in estimates.items()
    )
    log.info("%s, %s: %s", name, decoder, ", ".join(rates))
    return figures, outcomes


def _judge(clip: Utterance, hypothesis: str, name: str, decoder: str) -> Outcome:
    facts = {key: getattr(clip, key) for key in ("id", "speaker", "duration", "audio_digest")}
    return judge(clip.text, hypothesis, set=name, decoder=decoder, **facts)


def _phone_rate(job: Job, clips: list[Utterance], heard: Iterable[str]) -> Estimate:
    phonemizer = make_phonemizer(job)
    said = (phonemizer(clip.text) for clip in clips)
    counts = [word_errors([pair]) for pair in zip(said, heard, strict=True)]
    speakers = [clip.speaker for clip in clips]
    return estimate_rate([c.errors for c in counts], [c.reference for c in counts], speakers)
