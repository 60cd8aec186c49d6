"""Choosing a search's LM weight, word bonus and blank penalty, by the WER on dev clips."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from asrlab.audio.voice import Certainty, has_speech
from asrlab.core.config import Settings
from asrlab.core.console import log
from asrlab.core.progress import progress
from asrlab.corpora.base import stable_order
from asrlab.data.batching import sorted_batches
from asrlab.data.clips import load_clip
from asrlab.data.manifest import Utterance
from asrlab.runtime.acoustic import AcousticModel
from asrlab.runtime.decode_set import decode_set
from asrlab.runtime.defaults import TUNED_KEYS
from asrlab.runtime.engine import Engine
from asrlab.scoring.errors import word_errors
from asrlab.scoring.outcomes import RATES, estimate, score_set
from asrlab.search.config import BeamConfig, DecodingConfig
from asrlab.search.interface.network import EncodedClip
from asrlab.text.normalize import normalize

Point = tuple[float, ...]  # a value for each setting that is tuned
Move = tuple[int, ...]  # steps along the grid of each

WEIGHTS = (0.0, 0.15, 0.3, 0.5, 0.75, 1.0, 1.5, 2.0, 3.0)
BONUSES = (-4.0, -2.0, -1.0, 0.0, 1.0, 2.0, 3.0, 4.5, 6.0)
BLANK_PENALTIES = (-2.0, -1.25, -0.5, 0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0)
_FINE_WEIGHTS = (0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.95, 1.1, 1.3, 1.5, 2.0, 3.0)

_VAD_CLIPS = 100  # of dev, on which the voice detector is tried
_VAD_MISSED_SHARE = 0.05  # of those, in which it may find no clear speech


class _Plan(NamedTuple):
    """The values to try for each setting, and the points to start from."""

    grids: Mapping[str, Sequence[float]]
    starts: Sequence[Mapping[str, float]]


# Zeros are always measured, so the result is never worse than no language model.
_TEXT_PLAN = _Plan(
    {"lm_weight": WEIGHTS, "word_bonus": BONUSES, "blank_penalty": BLANK_PENALTIES},
    [{"lm_weight": 0.5, "word_bonus": 1.0, "blank_penalty": 0.0}, dict.fromkeys(TUNED_KEYS, 0.0)],
)
# Only a language model tells homophones apart, and a search without one is the slowest.
_PHONE_PLAN = _Plan(
    {**_TEXT_PLAN.grids, "lm_weight": _FINE_WEIGHTS},
    [{"lm_weight": 0.8, "word_bonus": 0.0, "blank_penalty": 0.5}],
)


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
    sample = _fixed_sample(clips, config.tune_clips)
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


def score_tuning_clips(
    engine: Engine, root: Path, clips: Sequence[Utterance], config: DecodingConfig
) -> dict[str, Any]:
    """Return the error rates of the tuning clips, as the stages `decode` and `score` find them."""
    chosen_ids = {clip.id for clip in _fixed_sample(clips, config.tune_clips)}
    sample = [clip for clip in clips if clip.id in chosen_ids]
    rows = decode_set(engine, root, sample, config, "dev clips")
    hypotheses = {row["id"]: normalize(row["text"], engine.acoustic.config.text) for row in rows}
    _, outcomes = score_set(sample, hypotheses, "dev", engine.name)
    scores: dict[str, Any] = {"utterances": len(sample)}
    for rate in RATES:
        estimated = estimate(outcomes, rate)
        scores |= {rate: estimated.value, f"{rate}_interval": estimated.interval}
        scores["resampled"] = estimated.resampled
    return scores


def _fixed_sample(clips: Sequence[Utterance], size: int) -> list[Utterance]:
    by_id = {clip.id: clip for clip in clips}
    return [by_id[key] for key in stable_order(list(by_id), "tune")[:size]]


def choose_vad(root: Path, clips: Sequence[Utterance], rate: int) -> bool:
    """Return whether the voice detector suits a corpus: it finds speech in nearly all dev `clips`.

    It may not if they are whispered, sung or deep in noise.
    """
    sample = _fixed_sample([clip for clip in clips if clip.text], _VAD_CLIPS)
    waveforms = (load_clip(root, clip, rate) for clip in sample)
    missed = sum(not has_speech(samples, rate, Certainty.CLEAR) for samples in waveforms)
    if missed <= max(1, _VAD_MISSED_SHARE * len(sample)):
        return True
    log.warning(
        "the voice detector finds no clear speech in %d of %d dev clips, so this model does "
        "without it and may give words for noise; decoding.vad overrides that",
        missed,
        len(sample),
    )
    return False


def open_settings(config: Settings) -> list[str]:
    """Return the settings of a search that its params leave to tuning.

    A beam search whose weight and bonus are both set keeps a null blank penalty at 0, since those
    values were chosen without one.
    """
    keys = [key for key in TUNED_KEYS if getattr(config, key, 0) is None]
    if isinstance(config, BeamConfig) and keys == ["blank_penalty"]:
        return []
    return keys


def tune_search(engine: Engine, dev: EncodedSet, config: Settings) -> dict[str, Any]:
    """Choose the `open_settings` of `config`, which is that of the search of `engine`.

    Returns the search's entry in `tune.json`: its values, and under `tried` the WER in percent of
    each point that was measured. All points share the engine's lexicon and its other tables.
    """
    keys = [key for key in TUNED_KEYS if hasattr(config, key)]
    if not engine.search.takes_blank_penalty:
        keys = [key for key in keys if key != "blank_penalty"]
    plan = _PHONE_PLAN if engine.search.reads_phones else _TEXT_PLAN
    grids = [
        plan.grids[key] if key in open_settings(config) else [getattr(config, key) or 0.0]
        for key in keys
    ]
    starts = [tuple(start[key] for key in keys) for start in plan.starts]
    with progress(f"tuning {engine.name}", None) as report:

        def measure(point: Point) -> float:
            settings = dict(zip(keys, point, strict=True))
            report.describe(", ".join(f"{key} {value:g}" for key, value in settings.items()))
            wer = _word_error_rate(engine.with_settings(settings), dev)
            report(report.done + 1)
            return wer

        best, wers = climb(measure, *grids, starts=starts)
    tried = [dict(zip(keys, point, strict=True), wer=wer) for point, wer in wers.items()]
    return dict(zip(keys, best, strict=True), tried=tried)


def _word_error_rate(engine: Engine, dev: EncodedSet) -> float:
    """Return the WER of the engine's search on the encoded clips, in percent."""
    hypotheses = []
    for batch in dev.batches:
        clips = engine.acoustic.backend.fetch_scores(batch, engine.search.host_heads)
        for nbest in engine.search.search_clips(clips):
            hypotheses.append(engine.text(nbest[0]))
    return word_errors(zip(dev.references, hypotheses, strict=True)).rate


def climb(
    measure: Callable[[Point], float],
    *grids: Sequence[float],
    starts: Sequence[Point] = ((0.5, 1.0), (0.0, 0.0)),
) -> tuple[Point, dict[Point, float]]:
    """Minimise the WER that `measure` gives, by hill climbing on the product of `grids`.

    Returns the best point, and the WER of each point that was measured. In a tie the earlier point
    wins. The climb begins at the best of the points nearest to `starts`. It takes the first move
    that helps, and tries that move first again, so a long way costs one measurement for each step.
    """
    wers: dict[Point, float] = {}

    def wer_at(point: Point) -> float:
        if point not in wers:
            wers[point] = measure(point)
        return wers[point]

    best = min((tuple(map(_nearest, grids, start)) for start in starts), key=wer_at)
    moves = _moves(len(grids))
    while wers[best] > 0:
        helpful = (move for move in moves if wer_at(_moved(best, move, grids)) < wers[best])
        move = next(helpful, None)
        if move is None:
            break
        best = _moved(best, move, grids)
        moves.remove(move)
        moves.insert(0, move)
    return best, wers


def _moves(axes: int) -> list[Move]:
    """Return a step up and down each axis, and then the same for the first two axes together.

    A higher LM weight deletes words unless the bonus rises too, so those two lie along a valley.
    """
    directions = [tuple(int(axis == moving) for axis in range(axes)) for moving in range(axes)]
    if axes > 1:
        directions.append(tuple(int(axis < 2) for axis in range(axes)))
    return [tuple(sign * step for step in steps) for steps in directions for sign in (1, -1)]


def _moved(point: Point, move: Move, grids: Sequence[Sequence[float]]) -> Point:
    """Return the point after a move, which stops at the edges of the grids."""
    values = []
    for value, step, grid in zip(point, move, grids, strict=True):
        index = min(max(grid.index(value) + step, 0), len(grid) - 1)
        values.append(grid[index])
    return tuple(values)


def _nearest(values: Sequence[float], target: float) -> float:
    return min(values, key=lambda value: abs(value - target))
