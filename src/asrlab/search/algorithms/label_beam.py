"""Label-synchronous beam search, which adds one token per step until the end token.

Attention decoders and translators are searched this way. All clips of a batch take each step
together, so the network is called once per token.
"""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from asrlab.core.compiled import compiled, inlined
from asrlab.search.algorithms.greedy import translate_best_phones
from asrlab.search.algorithms.paths import (
    EMISSION,
    NO_PLACE,
    PATH,
    Pruning,
    Records,
    clip_groups,
    empty_path,
    entry_threshold,
    find_extensions,
    fusion_state,
    link_emissions,
    make_place,
    make_pruning,
    record_emission,
    with_room,
)
from asrlab.search.algorithms.whole_clip import WholeClipSearch
from asrlab.search.base import Search, SearchContext
from asrlab.search.config import BeamConfig
from asrlab.search.fusion.scoring import Fusion, end_score
from asrlab.search.interface.hypothesis import TOKENS_PER_FRAME, Emission, Hypothesis, trace_back
from asrlab.search.interface.network import EncodedClip, Floats, Ids, pad_arrays

# Takes each new hypothesis's row in the previous step, and its new token.
# Returns the (hypotheses, units) log-probabilities of the token after that.
Step = Callable[[Ids, Ids], Floats]


class _Beams(NamedTuple):
    """The searches of a batch of clips. Each clip's paths are ranked, best first."""

    active: Records  # (clips, size)
    active_counts: Ids  # (clips,): 0 once a clip's search is over
    finished: Records  # (clips, size): paths whose scores include the end token
    finished_counts: Ids
    tokens_left: Ids  # (clips,): how many more tokens a text may get


def label_beam(
    log_probs: Floats,
    step: Step,
    max_tokens: Sequence[int],
    end_id: int,
    config: BeamConfig,
    fusion: Fusion,
) -> list[list[Hypothesis]]:
    """Return each clip's best hypotheses. `log_probs`, (clips, units), are the first token's."""
    clip_count = len(max_tokens)
    beams = _Beams(
        active=np.zeros((clip_count, config.size), PATH),
        active_counts=np.ones(clip_count, np.int64),
        finished=np.zeros((clip_count, config.size), PATH),
        finished_counts=np.zeros(clip_count, np.int64),
        tokens_left=np.array(max_tokens, np.int64),
    )
    beams.active[:, :1] = empty_path(fusion)
    beams.active["row"][:, 0] = np.arange(clip_count)
    pruning = make_pruning(config.size, config.margin)
    emissions = np.empty(0, EMISSION)
    emission_count = 0
    while True:
        emissions = with_room(emissions, emission_count + beams.active.size)
        log_probs = np.ascontiguousarray(log_probs, np.float32)
        emission_count = _add_token(
            beams, log_probs, end_id, emissions, emission_count, pruning, fusion
        )
        if not beams.active_counts.any():
            return _nbest_lists(beams, emissions)
        log_probs = step(*_assign_rows(beams))


def _assign_rows(beams: _Beams) -> tuple[Ids, Ids]:
    """Give each active path a row of the next step. Returns each row's parent row and token.

    Every unfinished clip gets equally many rows, by repeating its last path. A decoder can then
    keep one copy of a clip's frames for all its rows.
    """
    clips = np.flatnonzero(beams.active_counts)[:, np.newaxis]
    places = np.arange(beams.active_counts.max())
    paths = beams.active[clips, np.minimum(places, beams.active_counts[clips] - 1)]
    beams.active["row"][clips, places] = np.arange(paths.size).reshape(paths.shape)
    return paths["row"].flatten(), paths["token"].flatten()


def _nbest_lists(beams: _Beams, emissions: Records) -> list[list[Hypothesis]]:
    linked: dict[int, Emission | None] = {-1: None}
    nbest_lists = []
    for paths, count in zip(beams.finished, beams.finished_counts, strict=True):
        nbest = []
        for path in paths[:count]:
            tokens = trace_back(link_emissions(emissions, int(path["emission"]), linked)).tokens
            scores = {"acoustic": float(path["acoustic"]), "language": float(path["language"])}
            nbest.append(Hypothesis(tokens, scores=scores))
        nbest_lists.append(nbest)
    return nbest_lists


@compiled
def _add_token(
    beams: _Beams,
    log_probs: Floats,
    end_id: int,
    emissions: Records,
    emission_count: int,
    pruning: Pruning,
    fusion: Fusion,
) -> int:
    """End each active path, and replace the paths by their best extensions.

    `emissions` must have room for full beams. Returns how many of its entries are then in use.
    """
    for clip in range(len(beams.active)):
        active = beams.active[clip, : beams.active_counts[clip]]
        finished = beams.finished[clip]
        finished_count = _finish_paths(
            active, log_probs, end_id, finished, beams.finished_counts[clip], fusion
        )
        count = 0
        if beams.tokens_left[clip] > 0:
            threshold = entry_threshold(finished, finished_count, pruning.token_margin)
            count = find_extensions(active, log_probs, end_id, threshold, pruning, fusion)
        for index in range(count):
            record_emission(pruning.extensions[index], 0, emissions, emission_count)
            emission_count += 1
            beams.active[clip, index] = pruning.extensions[index]
        beams.active_counts[clip] = count
        beams.finished_counts[clip] = finished_count
        beams.tokens_left[clip] -= 1
    return emission_count


@inlined
def _finish_paths(
    paths: Records, log_probs: Floats, end_id: int, finished: Records, count: int, fusion: Fusion
) -> int:
    """Rank each path, followed by the end token, among `count` finished ones. Returns the count."""
    for index in range(len(paths)):
        path = paths[index]
        acoustic = path["acoustic"] + log_probs[path["row"], end_id]
        language = path["language"] + end_score(fusion, fusion_state(path))
        if language == -math.inf:  # half a word, under `known_words`
            continue
        place = make_place(finished, count, acoustic + language)
        if place != NO_PLACE:
            finished[place] = path
            finished[place]["acoustic"] = acoustic
            finished[place]["language"] = language
            count = min(count + 1, len(finished))
    return count


class _LabelBeam(WholeClipSearch):
    """A search that runs `label_beam` on a batch of clips."""

    def __init__(
        self, context: SearchContext, config: BeamConfig, partial_search: Search[Any] | None = None
    ) -> None:
        super().__init__(context, partial_search)
        self._config = config
        self._fusion = context.fusion(config)

    def search_clips(
        self, clips: Sequence[EncodedClip], nbest: bool = False
    ) -> list[list[Hypothesis]]:
        end_id = self._context.tokenizer.end_id
        results = []
        for group in clip_groups(len(clips), self._config.size):
            log_probs, step, max_tokens = self._start_steps(clips[group])
            results += label_beam(log_probs, step, max_tokens, end_id, self._config, self._fusion)
        return results

    @abstractmethod
    def _start_steps(self, clips: Sequence[EncodedClip]) -> tuple[Floats, Step, list[int]]:
        """Return the first three arguments of `label_beam`."""


class AttentionBeam(_LabelBeam):
    """Beam search on an attention decoder, which is run on one new position per token."""

    def _start_steps(self, clips: Sequence[EncodedClip]) -> tuple[Floats, Step, list[int]]:
        network = self._context.network
        tokenizer = self._context.tokenizer
        prompts = np.array([[tokenizer.start_id, *tokenizer.prompt_ids]] * len(clips))
        first_log_probs, cache = network.next_token(prompts, network.start_decoder(clips))

        def step(parents: Ids, tokens: Ids) -> Floats:
            nonlocal cache
            log_probs, cache = network.next_token(tokens[:, np.newaxis], cache.select(parents))
            return log_probs

        return first_log_probs, step, [TOKENS_PER_FRAME * clip.frame_count for clip in clips]


class TranslatorBeam(_LabelBeam):
    """Beam search over a translator's slots. Only the language score links one slot to the next."""

    host_heads = ("phone",)

    def _start_steps(self, clips: Sequence[EncodedClip]) -> tuple[Floats, Step, list[int]]:
        log_probs, slot_counts = pad_arrays(translate_best_phones(self._context, clips), np.float32)
        slots = iter(log_probs.swapaxes(0, 1))  # each is (clips, units)
        clip_of_row = np.arange(len(clips))

        def step(parents: Ids, tokens: Ids) -> Floats:
            nonlocal clip_of_row
            clip_of_row = clip_of_row[parents]
            slot: Floats = next(slots)
            return slot[clip_of_row]

        return next(slots), step, (slot_counts - 1).tolist()
