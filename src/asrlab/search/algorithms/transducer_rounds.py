"""The compiled part of transducer beam search, which is all of it but the network's calls.

A frame is searched in rounds. In each, the active paths leave the frame with a blank, and their
best extensions by one token become the active paths of the next round.

Calling the network costs far more than a round, so its results are kept. A path's context is the
tokens that the predictor sees: all of them, or for a stateless predictor the last few. A context
has a slot, which holds the predictor's output for it and the joiner's for one block of frames. Each
clip goes on by itself until it lacks a result, and then asks for it. One call serves all requests.

Two paths have the same text if their 64-bit hashes are equal.
"""

import math
from typing import NamedTuple

import numpy as np

from asrlab.core.compiled import compiled, inlined
from asrlab.search.algorithms.paths import (
    NO_PLACE,
    Pruning,
    Record,
    Records,
    entry_threshold,
    find_extensions,
    make_place,
    record_emission,
    total,
)
from asrlab.search.fusion.scoring import Fusion
from asrlab.search.interface.network import Floats, Ids

CURSOR = np.dtype(  # how far one clip has come
    [
        ("time", np.int64),  # the frame that is being searched, counted from the chunk's start
        ("length", np.int64),  # frames in the chunk
        ("first_frame", np.int64),  # frames of the utterance before the chunk
        ("first_block", np.int64),  # of the chunk, among the blocks of all clips
        ("symbols", np.int64),  # rounds that this frame has had
        ("active", np.int64),  # how many paths are still in this frame
        ("ended", np.int64),  # and how many have left it
        ("next_slot", np.int64),  # where the search for a free slot begins
        ("filled_slots", np.int64),
        ("text_margin", np.float64),  # paths further than this below the best are dropped
    ]
)
SLOT = np.dtype(
    [
        ("context", np.uint64),
        ("last_used", np.int64),  # the latest frame in which an active path had this context
        ("block", np.int64),  # whose log-probabilities the slot holds, or `NO_BLOCK`
    ]
)
COUNTS = np.dtype(
    [
        ("predictions", np.int64),
        ("joins", np.int64),
        ("emissions", np.int64),
        ("unfinished_clips", np.int64),
    ]
)
NO_BLOCK = -1

# The constants of the SplitMix64 mixing function.
_INCREMENT = np.uint64(0x9E3779B97F4A7C15)
_FIRST_FACTOR = np.uint64(0xBF58476D1CE4E5B9)
_SECOND_FACTOR = np.uint64(0x94D049BB133111EB)


class Beams(NamedTuple):
    """The searches of a batch of clips, and their requests to the network.

    A clip has as many slots as it can have contexts in one frame. In a request, slots are numbered
    through all clips.
    """

    cursors: Records  # (clips,)
    active: Records  # (clips, size) paths; between two frames they are the beam, best first
    ended: Records  # (clips, slots) paths
    slots: Records  # (clips, slots)
    ranked: Records  # (size,) paths: working memory
    log_probs: Floats  # (clips x slots x block_frames, units)
    predictions: Ids  # (3, requests): the parent's slot, a token, and the slot for the result
    joins: Ids  # (2, requests): a slot, and the block of frames to join it with
    counts: Records  # (1,): of both kinds of request, and more
    block_frames: int
    blank_id: int
    max_symbols: int
    # A short context is its tokens, packed with `token_bits` each into the bits of `context_mask`.
    # If the mask is 0, a context is the hash of the whole text.
    token_bits: np.uint64
    context_mask: np.uint64


@compiled
def search_until_requests(
    beams: Beams, emissions: Records, pruning: Pruning, fusion: Fusion
) -> None:
    """Advance each clip until it ends, needs the network, or lacks room in `emissions`.

    The caller must then answer the requests, of which `beams.counts` has the numbers.
    """
    counts = beams.counts[0]
    counts["predictions"] = 0
    counts["joins"] = 0
    counts["unfinished_clips"] = 0
    for clip in range(len(beams.cursors)):
        _search_clip(beams, clip, emissions, pruning, fusion)
        if beams.cursors[clip]["time"] < beams.cursors[clip]["length"]:
            counts["unfinished_clips"] += 1


@inlined
def _search_clip(
    beams: Beams, clip: int, emissions: Records, pruning: Pruning, fusion: Fusion
) -> None:
    """Run the rounds of one clip for as long as nothing is lacking."""
    cursor = beams.cursors[clip]
    counts = beams.counts[0]
    while cursor["time"] < cursor["length"]:
        if not _find_rows(beams, clip):
            _request_joins(beams, clip)
            return
        if counts["emissions"] + len(beams.ranked) > len(emissions):
            return
        _end_active_paths(beams, clip)
        ranked_count = _rank_ended_paths(beams, clip)
        lowest_total = total(beams.ranked[0]) - cursor["text_margin"]
        extension_count = 0
        if cursor["symbols"] < beams.max_symbols:
            threshold = entry_threshold(beams.ranked, ranked_count, pruning.token_margin)
            threshold = max(threshold, lowest_total)
            active = beams.active[clip, : cursor["active"]]
            extension_count = find_extensions(
                active, beams.log_probs, beams.blank_id, threshold, pruning, fusion
            )
        if extension_count:
            _start_next_round(beams, clip, pruning.extensions[:extension_count], emissions)
        else:
            _start_next_frame(beams, clip, ranked_count, lowest_total)


@inlined
def _find_rows(beams: Beams, clip: int) -> bool:
    """Point the active paths at their log-probabilities. Returns whether all of those are there."""
    cursor = beams.cursors[clip]
    block, offset = divmod(cursor["time"], beams.block_frames)
    first_slot = clip * beams.slots.shape[1]
    for index in range(cursor["active"]):
        path = beams.active[clip, index]
        if beams.slots[clip, path["slot"]]["block"] != block:
            return False
        path["row"] = (first_slot + path["slot"]) * beams.block_frames + offset
    return True


@inlined
def _request_joins(beams: Beams, clip: int) -> None:
    """Ask for the present block's log-probabilities of the contexts of this frame and the last.

    The last frame's extensions mostly come up again, and each round of them would need a call.
    """
    cursor = beams.cursors[clip]
    counts = beams.counts[0]
    block = cursor["time"] // beams.block_frames
    for index in range(cursor["filled_slots"]):
        slot = beams.slots[clip, index]
        if slot["block"] != block and slot["last_used"] >= cursor["time"] - 1:
            slot["block"] = block
            beams.joins[0, counts["joins"]] = clip * beams.slots.shape[1] + index
            beams.joins[1, counts["joins"]] = cursor["first_block"] + block
            counts["joins"] += 1


@inlined
def _end_active_paths(beams: Beams, clip: int) -> None:
    """Add each active path, followed by a blank, to the ended ones.

    Two paths of one text sum their scores, and keep the token times of the likelier.
    """
    cursor = beams.cursors[clip]
    ended = beams.ended[clip]
    for index in range(cursor["active"]):
        path = beams.active[clip, index]
        acoustic = path["acoustic"] + beams.log_probs[path["row"], beams.blank_id]
        place = 0
        while place < cursor["ended"] and ended[place]["text_hash"] != path["text_hash"]:
            place += 1
        if place < cursor["ended"]:
            earlier = ended[place]["acoustic"]
            if acoustic > earlier:
                ended[place] = path
            acoustic = max(acoustic, earlier) + math.log1p(math.exp(-abs(acoustic - earlier)))
        else:
            cursor["ended"] += 1
            ended[place] = path
        ended[place]["acoustic"] = acoustic


@inlined
def _rank_ended_paths(beams: Beams, clip: int) -> int:
    """Copy the best ended paths to `beams.ranked`, and return how many those are."""
    count = 0
    for index in range(beams.cursors[clip]["ended"]):
        path = beams.ended[clip, index]
        place = make_place(beams.ranked, count, total(path))
        if place != NO_PLACE:
            beams.ranked[place] = path
            count = min(count + 1, len(beams.ranked))
    return count


@inlined
def _start_next_round(beams: Beams, clip: int, extensions: Records, emissions: Records) -> None:
    """Make the extensions the active paths, and ask for the predictions of their new contexts."""
    cursor = beams.cursors[clip]
    counts = beams.counts[0]
    slots = beams.slots[clip]
    for index in range(len(extensions)):
        path = extensions[index]
        record_emission(
            path, cursor["first_frame"] + cursor["time"], emissions, counts["emissions"]
        )
        counts["emissions"] += 1
        path["text_hash"] = _longer_hash(path["text_hash"], path["token"])
        if beams.context_mask:
            shifted = path["context"] << beams.token_bits
            path["context"] = (shifted | np.uint64(path["token"] + 1)) & beams.context_mask
        else:
            path["context"] = path["text_hash"]
        slot = _find_slot(slots, cursor, path["context"])
        if slot == NO_PLACE:
            slot = _take_slot(slots, cursor, path["context"])
            request = beams.predictions[:, counts["predictions"]]
            request[0] = clip * len(slots) + path["slot"]
            request[1] = path["token"]
            request[2] = clip * len(slots) + slot
            counts["predictions"] += 1
        slots[slot]["last_used"] = cursor["time"]
        path["slot"] = slot
        beams.active[clip, index] = path
    cursor["active"] = len(extensions)
    cursor["symbols"] += 1


@inlined
def _start_next_frame(beams: Beams, clip: int, ranked_count: int, lowest_total: float) -> None:
    """Make the ranked paths that reach `lowest_total` the beam of the next frame."""
    cursor = beams.cursors[clip]
    cursor["time"] += 1
    cursor["symbols"] = 0
    cursor["ended"] = 0
    cursor["active"] = 0
    for index in range(ranked_count):
        path = beams.ranked[index]
        if total(path) < lowest_total:
            break
        beams.active[clip, index] = path
        beams.slots[clip, path["slot"]]["last_used"] = cursor["time"]
        cursor["active"] += 1


@inlined
def _find_slot(slots: Records, cursor: Record, context: np.uint64) -> int:
    """Return the slot of a context, or `NO_PLACE`."""
    for index in range(cursor["filled_slots"]):
        if slots[index]["context"] == context:
            return index
    return NO_PLACE


@inlined
def _take_slot(slots: Records, cursor: Record, context: np.uint64) -> int:
    """Give a new context the next slot in turn that the present frame has not used."""
    index: int = cursor["next_slot"] % len(slots)
    while index < cursor["filled_slots"] and slots[index]["last_used"] == cursor["time"]:
        index = (index + 1) % len(slots)
    cursor["next_slot"] = index + 1
    cursor["filled_slots"] = max(cursor["filled_slots"], index + 1)
    slots[index]["context"] = context
    slots[index]["block"] = NO_BLOCK
    return index


@inlined
def _longer_hash(text_hash: np.uint64, token: int) -> np.uint64:
    """Return the hash of a text with one more token."""
    mixed = text_hash + np.uint64(token + 1) * _INCREMENT
    mixed = (mixed ^ (mixed >> np.uint64(30))) * _FIRST_FACTOR
    mixed = (mixed ^ (mixed >> np.uint64(27))) * _SECOND_FACTOR
    return mixed ^ (mixed >> np.uint64(31))
