"""Frame-synchronous beam search for transducers, which sums the alignments of each text.

`transducer_rounds.py` has its compiled part. This file carries the state from chunk to chunk, and
passes that part's requests to the network.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from asrlab.search.algorithms.paths import (
    EMISSION,
    PATH,
    Records,
    clip_groups,
    empty_path,
    link_emissions,
    make_pruning,
    with_room,
)
from asrlab.search.algorithms.transducer_rounds import (
    COUNTS,
    CURSOR,
    NO_BLOCK,
    SLOT,
    Beams,
    search_until_requests,
)
from asrlab.search.base import Search, SearchContext
from asrlab.search.config import BeamConfig
from asrlab.search.fusion.tables import pruning_margin, rank
from asrlab.search.interface.hypothesis import Emission, Hypothesis, trace_back
from asrlab.search.interface.network import EncodedClip, Floats, Ids, TransducerTables

# A prediction is joined with a block of frames at once. That saves calls, and wastes work on frames
# in which no path needs it. So a block is as long as these limits allow.
_MAX_BLOCK_FRAMES = 8
_JOINER_WEIGHTS_PER_CALL = 2**16  # clips x frames x width x units
_MAX_CONTEXT_BITS = 64


class TransducerBeamState(NamedTuple):
    """The beam of one utterance, best first. The first four fields have an entry for each path."""

    paths: Records
    last_emissions: list[Emission | None]  # of the likeliest alignment of the path's text
    predictions: Floats
    predictor_states: Floats
    frame_count: int  # encoder frames so far
    text_margin: float  # hypotheses further than this below the best are dropped


class TransducerBeam(Search[TransducerBeamState]):
    """Keeps the best hypotheses after each frame, in which each may emit `max_symbols` tokens."""

    times_tokens = True

    def __init__(
        self,
        context: SearchContext,
        config: BeamConfig,
        text_margin: float | None,
        max_symbols: int,
    ) -> None:
        self._network = context.network
        self._tokenizer = context.tokenizer
        self._config = config
        self._fusion = context.fusion(config)
        self._text_margin = text_margin
        self._max_symbols = max_symbols
        self._slot_count = config.size * (max_symbols + 1)  # for each clip
        start_token = np.array([context.tokenizer.start_id])
        self._first_prediction, self._first_state = context.network.predict(start_token, None)

    def start(self, nbest: bool = False) -> TransducerBeamState:
        margin = pruning_margin(self._fusion, self._text_margin, nbest)
        return TransducerBeamState(
            empty_path(self._fusion), [None], self._first_prediction, self._first_state, 0, margin
        )

    def advance(
        self, states: Sequence[TransducerBeamState], chunks: Sequence[EncodedClip]
    ) -> list[TransducerBeamState]:
        """Advance all utterances together, so that they share each call of the network."""
        advanced = []
        for group in clip_groups(len(states), self._config.size):
            advanced += self._advance_group(states[group], chunks[group])
        return advanced

    def best(self, state: TransducerBeamState) -> Hypothesis:
        return trace_back(state.last_emissions[0])

    def finish(
        self, states: Sequence[TransducerBeamState], clips: Sequence[EncodedClip]
    ) -> list[list[Hypothesis]]:
        return [rank(self._fusion, _hypotheses(state)) for state in states]

    def _advance_group(
        self, states: Sequence[TransducerBeamState], chunks: Sequence[EncodedClip]
    ) -> list[TransducerBeamState]:
        lengths = [chunk.frame_count for chunk in chunks]
        if not any(lengths):
            return list(states)
        block_frames = self._block_frames(lengths)
        block_count = math.ceil(max(lengths) / block_frames)
        beams = self._allocate(len(states), block_frames)
        beams.cursors["length"] = lengths
        beams.cursors["first_block"] = np.arange(len(states)) * block_count
        linked = _load_states(states, beams)
        tables = self._network.start_transducer(chunks, block_count, block_frames)
        tables.load(
            beams.slots.size,
            _beam_slots(beams),
            np.concatenate([state.predictions for state in states]),
            np.concatenate([state.predictor_states for state in states]),
        )
        emissions = self._search(beams, tables)
        return _save_states(beams, tables, emissions, linked)

    def _block_frames(self, lengths: Sequence[int]) -> int:
        """Return how many frames a prediction is joined with at once, for these chunks."""
        joiner_weights = self._first_prediction.shape[1] * len(self._tokenizer)
        affordable = _JOINER_WEIGHTS_PER_CALL // (len(lengths) * joiner_weights)
        return max(1, min(affordable, _MAX_BLOCK_FRAMES, max(lengths)))

    def _allocate(self, clip_count: int, block_frames: int) -> Beams:
        size = self._config.size
        all_slots = clip_count * self._slot_count
        token_bits = len(self._tokenizer).bit_length()
        context_bits = token_bits * (self._network.predictor_context or 0)
        if context_bits > _MAX_CONTEXT_BITS:
            context_bits = 0
        return Beams(
            cursors=np.zeros(clip_count, CURSOR),
            active=np.zeros((clip_count, size), PATH),
            ended=np.empty((clip_count, self._slot_count), PATH),
            slots=np.zeros((clip_count, self._slot_count), SLOT),
            ranked=np.zeros(size, PATH),
            log_probs=np.empty((all_slots * block_frames, len(self._tokenizer)), np.float32),
            predictions=np.empty((3, clip_count * size), np.int64),
            joins=np.empty((2, all_slots), np.int64),
            counts=np.zeros(1, COUNTS),
            block_frames=block_frames,
            blank_id=self._tokenizer.blank_id,
            max_symbols=self._max_symbols,
            token_bits=np.uint64(token_bits),
            context_mask=np.uint64(2**context_bits - 1),
        )

    def _search(self, beams: Beams, tables: TransducerTables) -> Records:
        """Take every clip to the end of its chunk, and return the table of emissions."""
        pruning = make_pruning(self._config.size, self._config.margin)
        log_probs_by_slot = beams.log_probs.reshape(beams.slots.size, beams.block_frames, -1)
        emissions = np.empty(0, EMISSION)
        emission_count = 0
        while True:
            emissions = with_room(emissions, emission_count + beams.slots.size)
            search_until_requests(beams, emissions, pruning, self._fusion)
            prediction_count, join_count, emission_count, unfinished_clips = beams.counts.item()
            if not unfinished_clips:
                return emissions
            if join_count:
                joins = beams.joins[:, :join_count]
                predictions = beams.predictions[:, :prediction_count]
                log_probs_by_slot[joins[0]] = tables.predict_and_join(predictions, joins)


def _load_states(states: Sequence[TransducerBeamState], beams: Beams) -> dict[int, Emission | None]:
    """Put each state's paths into its clip's first slots.

    Returns the paths' last emissions, by the negative indices that now stand for them.
    """
    linked: dict[int, Emission | None] = {}
    for clip, state in enumerate(states):
        count = len(state.paths)
        paths = beams.active[clip, :count]
        paths[:] = state.paths
        paths["slot"] = np.arange(count)
        paths["emission"] = -1 - len(linked) - np.arange(count)
        linked.update(zip(paths["emission"].tolist(), state.last_emissions, strict=True))
    cursors = beams.cursors
    cursors["active"] = [len(state.paths) for state in states]
    cursors["next_slot"] = cursors["active"]
    cursors["filled_slots"] = cursors["active"]
    cursors["first_frame"] = [state.frame_count for state in states]
    cursors["text_margin"] = [state.text_margin for state in states]
    beams.slots["context"][:, : beams.active.shape[1]] = beams.active["context"]
    beams.slots["block"] = NO_BLOCK
    return linked


def _beam_slots(beams: Beams) -> Ids:
    """Return the slot of each active path, clip after clip, numbered through all clips."""
    clip_count, slot_count = beams.slots.shape
    slots = beams.active["slot"] + slot_count * np.arange(clip_count)[:, np.newaxis]
    is_active = np.arange(slots.shape[1]) < beams.cursors["active"][:, np.newaxis]
    active_slots: Ids = slots[is_active]
    return active_slots


def _save_states(
    beams: Beams, tables: TransducerTables, emissions: Records, linked: dict[int, Emission | None]
) -> list[TransducerBeamState]:
    """Return the state of each clip at the end of its chunk."""
    predictions, predictor_states = tables.read(_beam_slots(beams))
    states = []
    first = 0
    for cursor, active in zip(beams.cursors, beams.active, strict=True):
        paths = active[: cursor["active"]]
        rows = slice(first, first + len(paths))
        first += len(paths)
        last = [link_emissions(emissions, index, linked) for index in paths["emission"].tolist()]
        frame_count = int(cursor["first_frame"] + cursor["length"])
        margin = float(cursor["text_margin"])
        states.append(
            TransducerBeamState(
                paths, last, predictions[rows], predictor_states[rows], frame_count, margin
            )
        )
    return states


def _hypotheses(state: TransducerBeamState) -> list[Hypothesis]:
    """Return the paths of a beam, with their acoustic scores."""
    paths = zip(state.last_emissions, state.paths["acoustic"].tolist(), strict=True)
    return [trace_back(last).with_score("acoustic", score) for last, score in paths]
