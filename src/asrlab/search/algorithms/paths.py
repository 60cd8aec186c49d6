"""Beams as arrays of records, and their compiled extension by one token.

The transducer, attention and translator searches share this code. A path is one hypothesis of a
beam. Its tokens are a linked list in a table of emissions. All scores are natural logarithms.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from asrlab.core.compiled import inlined
from asrlab.search.fusion.scoring import Fusion, FusionState, extend, max_gain
from asrlab.search.interface.hypothesis import Emission
from asrlab.search.interface.network import Floats

PATH = np.dtype(
    [
        ("acoustic", np.float64),
        ("language", np.float64),  # language model, word bonuses and hotwords
        ("max_gain", np.float64),  # an upper bound on what one more token can add to `language`
        ("ngram_state", np.int64),  # this field and the next two are its `FusionState`
        ("word_position", np.int64),
        ("hotword_node", np.int64),
        ("token", np.int64),  # its last one
        ("log_prob", np.float64),  # of that token
        ("emission", np.int64),  # the index of that token's emission; negative before the first
        ("row", np.int64),  # its row in the network's log-probabilities
        # Only the transducer's search keeps the rest.
        ("text_hash", np.uint64),  # of all its tokens
        ("context", np.uint64),  # stands for those of its tokens that the predictor sees
        ("slot", np.int64),  # where the network's results for that context are
    ]
)
EMISSION = np.dtype(
    [("previous", np.int64), ("token", np.int64), ("frame", np.int64), ("log_prob", np.float64)]
)

NO_PLACE = -1
_MAX_PATHS = 1024  # over all clips that are searched together, which bounds the memory

Records = NDArray[Any]
Record = Any  # an element of such an array. It refers to the array's memory, and is no copy.


class Pruning(NamedTuple):
    """The limits on extending a beam, and working memory with an entry for each of its places."""

    token_margin: float  # tokens further than this below the likeliest are skipped
    best_log_probs: Floats
    extensions: Records  # where `find_extensions` leaves its result


def make_pruning(size: int, token_margin: float) -> Pruning:
    """Return the `Pruning` of a beam of `size` paths."""
    return Pruning(float(token_margin), np.zeros(size, np.float32), np.zeros(size, PATH))


def clip_groups(clip_count: int, size: int) -> list[slice]:
    """Divide a batch into the runs of clips that are searched together with beams of `size`."""
    step = max(1, _MAX_PATHS // size)
    return [slice(first, first + step) for first in range(0, clip_count, step)]


def empty_path(fusion: Fusion) -> Records:
    """Return a beam of one path, which has no tokens. Its `emission` is -1."""
    paths = np.zeros(1, PATH)
    paths["ngram_state"], paths["word_position"], paths["hotword_node"] = fusion.start
    paths["max_gain"] = math.inf
    paths["emission"] = -1
    return paths


def with_room(emissions: Records, needed: int) -> Records:
    """Return the table of emissions, or a longer copy if it has under `needed` entries."""
    if needed <= len(emissions):
        return emissions
    longer = np.empty(2 * needed, EMISSION)
    longer[: len(emissions)] = emissions
    return longer


def link_emissions(
    emissions: Records, last: int, linked: dict[int, Emission | None]
) -> Emission | None:
    """Return the entry `last` of a table of emissions as a linked `Emission`.

    `linked` has the entries that were converted before, and gains the new ones. It must have every
    negative index at which a path can begin.
    """
    unlinked = []
    while last not in linked:
        previous, token, frame, log_prob = emissions[last].item()
        unlinked.append((last, token, frame, math.exp(log_prob)))
        last = previous
    emission = linked[last]
    for index, token, frame, probability in reversed(unlinked):
        emission = Emission(emission, token, frame, probability)
        linked[index] = emission
    return emission


@inlined
def total(path: Record) -> float:
    """Return the score that ranks a path."""
    return float(path["acoustic"] + path["language"])


@inlined
def fusion_state(path: Record) -> FusionState:
    return path["ngram_state"], path["word_position"], path["hotword_node"]


@inlined
def make_place(ranked: Records, count: int, score: float) -> int:
    """Free the place of a path with this total among `count` ranked ones, after its equals.

    If `ranked` is full, its worst path drops out. Returns the place, or `NO_PLACE`.
    """
    if count == len(ranked) and not score > total(ranked[count - 1]):
        return NO_PLACE
    place = min(count, len(ranked) - 1)
    while place and total(ranked[place - 1]) < score:
        ranked[place] = ranked[place - 1]
        place -= 1
    return place


@inlined
def entry_threshold(ranked: Records, count: int, token_margin: float) -> float:
    """Return the total that a path must beat to be worth keeping beside `count` ranked ones."""
    if not count:
        return -math.inf
    threshold = total(ranked[0]) - 2 * token_margin
    if count == len(ranked):
        threshold = max(threshold, total(ranked[count - 1]))
    return threshold


@inlined
def record_emission(path: Record, frame: int, emissions: Records, index: int) -> None:
    """Write the token of a new extension to entry `index` of the table, and link the path to it."""
    emission = emissions[index]
    emission["previous"] = path["emission"]
    emission["token"] = path["token"]
    emission["frame"] = frame
    emission["log_prob"] = path["log_prob"]
    path["emission"] = index


@inlined
def find_extensions(
    paths: Records,
    log_probs: Floats,
    excluded_id: int,
    threshold: float,
    pruning: Pruning,
    fusion: Fusion,
) -> int:
    """Fill `pruning.extensions` with the best paths of one more token that beat `threshold`.

    `log_probs` is (rows, units). `excluded_id`, the blank or the end token, extends nothing. An
    extension still has its parent's `emission`, `row` and the fields after those. Returns how many
    extensions there are.
    """
    extensions = pruning.extensions
    count = 0
    for index in range(len(paths)):
        parent = paths[index]
        # A token below this could not beat the threshold with any language score.
        needed = threshold - (total(parent) + parent["max_gain"])
        if needed > 0:
            continue
        row = log_probs[parent["row"]]
        cutoff = _token_cutoff(row, excluded_id, needed, pruning)
        for token in range(len(row)):
            if row[token] < cutoff or token == excluded_id:
                continue
            gain, state = extend(fusion, fusion_state(parent), token)
            acoustic = parent["acoustic"] + row[token]
            language = parent["language"] + gain
            if not acoustic + language > threshold:
                continue
            place = make_place(extensions, count, acoustic + language)
            extensions[place] = parent
            path = extensions[place]
            path["acoustic"] = acoustic
            path["language"] = language
            path["ngram_state"], path["word_position"], path["hotword_node"] = state
            path["token"] = token
            path["log_prob"] = row[token]
            count = min(count + 1, len(extensions))
            if count == len(extensions):  # so the next one that passes is sure of a place
                threshold = total(extensions[count - 1])
    for index in range(count):
        extensions[index]["max_gain"] = max_gain(fusion, fusion_state(extensions[index]))
    return count


@inlined
def _token_cutoff(row: Floats, excluded_id: int, needed: float, pruning: Pruning) -> float:
    """Return the lowest log-probability of a token that may extend a path.

    Such a token reaches `needed`, is within the margin of the likeliest, and is among as many best
    tokens as the beam has places.
    """
    highest = row[0]
    for token in range(len(row)):
        highest = max(highest, row[token])
    cutoff = max(needed, highest - pruning.token_margin)
    best = pruning.best_log_probs
    count = 0
    for token in range(len(row)):
        if row[token] < cutoff or token == excluded_id:
            continue
        place = min(count, len(best) - 1)
        while place and best[place - 1] < row[token]:
            best[place] = best[place - 1]
            place -= 1
        best[place] = row[token]
        count = min(count + 1, len(best))
        if count == len(best):
            cutoff = best[count - 1]
    return float(cutoff)
