"""Pick each beam search's language-model weight and word bonus on dev. Clips are encoded once."""

from collections.abc import Callable, Sequence
from itertools import product
from typing import Any

from asrlab.core.console import log
from asrlab.core.files import write_json
from asrlab.corpora.base import stable_order
from asrlab.data.batching import sorted_batches
from asrlab.data.dataset import load_clip
from asrlab.data.manifest import read_manifest
from asrlab.nn.encoded import Encoded
from asrlab.runtime.acoustic import AcousticModel
from asrlab.runtime.engine import Engine, is_beam_search, load_language_model
from asrlab.scoring.errors import word_errors
from asrlab.search.config import DecodingConfig
from asrlab.stages import paths
from asrlab.stages.bundle import trained_parts
from asrlab.stages.job import Job

WEIGHTS = (0.0, 0.15, 0.3, 0.5, 0.75, 1.0, 1.5, 2.0, 3.0)
BONUSES = (-4.0, -2.0, -1.0, 0.0, 1.0, 2.0, 3.0, 4.5, 6.0)
_START = (0.5, 1.0)

Point = tuple[float, float]


def run(job: Job) -> None:
    searches = job.param("searches")
    given = {
        name: (searches.get(name, {}).get("lm_weight"), searches.get(name, {}).get("word_bonus"))
        for name in filter(is_beam_search, job.param("decoders"))
    }
    open_searches = {name: point for name, point in given.items() if None in point}
    write_json(paths.TUNING, _tune(job, open_searches) if open_searches else {})


def _tune(job: Job, searches: dict[str, tuple[float | None, float | None]]) -> dict[str, Any]:
    acoustic = AcousticModel(
        trained_parts({"searches": job.param("searches")}), job.param("device")
    )
    lm, (references, batches) = load_language_model(paths.LM), _encode_dev(job, acoustic)
    tuned = {}
    for name, (weight, bonus) in searches.items():

        def measure(point: Point, name: str = name) -> float:
            engine = Engine(acoustic, name, lm, (), {"lm_weight": point[0], "word_bonus": point[1]})
            best = (found[0].tokens for encoded in batches for found in engine.search(encoded))
            return word_errors(zip(references, map(acoustic.vocab.decode, best), strict=True)).rate

        weights, bonuses = (
            (WEIGHTS if weight is None else [weight]),
            (BONUSES if bonus is None else [bonus]),
        )
        (weight, bonus), tried = climb(measure, weights, bonuses)
        log.info(
            "%s: lm_weight %g and word_bonus %g give dev WER %.2f%%, the best of %d tried",
            *(name, weight, bonus, tried[weight, bonus], len(tried)),
        )
        rows = [{"lm_weight": w, "word_bonus": b, "wer": wer} for (w, b), wer in tried.items()]
        tuned[name] = {"lm_weight": weight, "word_bonus": bonus, "tried": rows}
    return tuned


def _encode_dev(job: Job, acoustic: AcousticModel) -> tuple[list[str], list[Encoded]]:
    config = job.settings("decoding", DecodingConfig)
    by_id = {clip.id: clip for clip in read_manifest(paths.manifest("dev"))}
    clips = [by_id[key] for key in stable_order(list(by_id), "tune")[: config.tune_clips]]
    plan = sorted_batches([clip.duration for clip in clips], config)
    chunk = (config.chunk or acoustic.model.config.stream_chunk()) if config.stream else None
    batches = [
        acoustic.encode([load_clip(job.corpus_root, clips[i], acoustic.rate) for i in rows], chunk)
        for rows in plan
    ]
    return [clips[i].text for rows in plan for i in rows], batches


def climb(
    measure: Callable[[Point], float], weights: Sequence[float], bonuses: Sequence[float]
) -> tuple[Point, dict[Point, float]]:
    """Move to the best neighbour on the grid until none is better; ties stay where they are.

    Zero weights are tried too, so the result is never worse on dev than no language model.
    """

    def around(values: Sequence[float], value: float) -> Sequence[float]:
        index = values.index(value)
        return values[max(0, index - 1) : index + 2]

    def nearest(weight: float, bonus: float) -> Point:
        return min(weights, key=lambda w: abs(w - weight)), min(
            bonuses, key=lambda b: abs(b - bonus)
        )

    tried: dict[Point, float] = {}
    pending = [nearest(*_START), nearest(0, 0)]
    while True:
        tried |= {point: measure(point) for point in dict.fromkeys(pending)}
        best = min(tried, key=tried.__getitem__)
        neighbours = product(around(weights, best[0]), around(bonuses, best[1]))
        if not tried[best] or not (pending := [p for p in neighbours if p not in tried]):
            return best, tried
