"""Choosing a beam search's language-model weight and word bonus, by the WER on dev clips."""

from collections.abc import Callable, Sequence
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from asrlab.core.progress import progress
from asrlab.corpora.base import stable_order
from asrlab.data.batching import sorted_batches
from asrlab.data.clips import load_clip
from asrlab.data.manifest import Utterance
from asrlab.runtime.acoustic import AcousticModel
from asrlab.runtime.engine import Engine
from asrlab.scoring.errors import word_errors
from asrlab.search.config import DecodingConfig
from asrlab.search.interface.network import EncodedClip

Point = tuple[float, float]  # (lm_weight, word_bonus)

WEIGHTS = (0.0, 0.15, 0.3, 0.5, 0.75, 1.0, 1.5, 2.0, 3.0)
BONUSES = (-4.0, -2.0, -1.0, 0.0, 1.0, 2.0, 3.0, 4.5, 6.0)
_USUAL_POINT = (0.5, 1.0)
_WITHOUT_LM = (0.0, 0.0)


class EncodedSet(NamedTuple):
    """Clips that were encoded once, to be searched many times."""

    batches: list[list[EncodedClip]]
    references: list[str]  # the clips' transcripts, in the order of the batches


def encode_tuning_clips(
    acoustic: AcousticModel, root: Path, clips: Sequence[Utterance], config: DecodingConfig
) -> EncodedSet:
    """Encode a fixed sample of `config.tune_clips` clips. `root` is the corpus's folder.

    If the sets are to be decoded as streams, attention is limited to chunks here too.
    """
    by_id = {clip.id: clip for clip in clips}
    sample = [by_id[key] for key in stable_order(list(by_id), "tune")[: config.tune_clips]]
    chunk = None
    if config.stream:
        chunk = config.chunk or acoustic.family.stream_chunk()
    encoded = EncodedSet([], [])
    with progress("encoding dev clips", len(sample)) as report:
        for indices in sorted_batches([clip.duration for clip in sample], config):
            batch = [sample[index] for index in indices]
            audio = [load_clip(root, clip, acoustic.rate) for clip in batch]
            encoded.batches.append(acoustic.encode(audio, chunk))
            encoded.references.extend(clip.text for clip in batch)
            report(len(encoded.references))
    return encoded


def tune_search(
    engine: Engine, dev: EncodedSet, lm_weight: float | None, word_bonus: float | None
) -> dict[str, Any]:
    """Choose whichever of `lm_weight` and `word_bonus` is None, for the search of `engine`.

    Returns the search's entry in `tune.json`: both values, and under `tried` the WER in percent of
    each pair that was measured. All pairs share the engine's lexicon trie.
    """
    weights = WEIGHTS if lm_weight is None else [lm_weight]
    bonuses = BONUSES if word_bonus is None else [word_bonus]
    with progress(f"tuning {engine.name}", None) as report:

        def measure(point: Point) -> float:
            settings = {"lm_weight": point[0], "word_bonus": point[1]}
            report.describe(f"lm_weight {point[0]:g}, word_bonus {point[1]:g}")
            wer = _word_error_rate(engine.with_settings(settings), dev)
            report(report.done + 1)
            return wer

        best, wers = climb(measure, weights, bonuses)
    tried = [
        {"lm_weight": weight, "word_bonus": bonus, "wer": wer}
        for (weight, bonus), wer in wers.items()
    ]
    return {"lm_weight": best[0], "word_bonus": best[1], "tried": tried}


def _word_error_rate(engine: Engine, dev: EncodedSet) -> float:
    """Return the WER of the engine's search on the encoded clips, in percent."""
    hypotheses = []
    for batch in dev.batches:
        clips = engine.acoustic.backend.fetch_scores(batch, engine.search.host_heads)
        for nbest in engine.search.search_clips(clips):
            hypotheses.append(engine.acoustic.vocab.decode(nbest[0].tokens))
    return word_errors(zip(dev.references, hypotheses, strict=True)).rate


def climb(
    measure: Callable[[Point], float], weights: Sequence[float], bonuses: Sequence[float]
) -> tuple[Point, dict[Point, float]]:
    """Minimise the WER that `measure` gives, by hill climbing on the grid `weights` x `bonuses`.

    Returns the best point, and the WER of each point that was measured. In a tie the earlier point
    wins. The point nearest to zero is always measured, so if the grid has zeros, the result is
    never worse than no language model.
    """
    pending = [
        (_nearest(weights, weight), _nearest(bonuses, bonus))
        for weight, bonus in (_USUAL_POINT, _WITHOUT_LM)
    ]
    wers: dict[Point, float] = {}
    while True:
        for point in pending:
            if point not in wers:
                wers[point] = measure(point)
        best = min(wers, key=lambda point: wers[point])
        neighbours = product(_with_neighbours(weights, best[0]), _with_neighbours(bonuses, best[1]))
        pending = [point for point in neighbours if point not in wers]
        if wers[best] == 0 or not pending:
            return best, wers


def _nearest(values: Sequence[float], target: float) -> float:
    return min(values, key=lambda value: abs(value - target))


def _with_neighbours(values: Sequence[float], value: float) -> Sequence[float]:
    """Return `value` with the entries before and after it in `values`."""
    index = values.index(value)
    return values[max(0, index - 1) : index + 2]
