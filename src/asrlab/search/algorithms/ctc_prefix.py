"""The compiled inner loop of CTC prefix beam search (Hannun et al., 2014).

Most extensions of a prefix cannot reach the beam even with an upper bound on their language score.
They are never scored, and that changes no result. All scores are natural logarithms.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from asrlab.core.compiled import compiled, inlined
from asrlab.search.fusion.scoring import Fusion, FusionState, end_score, extend, max_gain

# The columns of the prefix tree, with a row (a node) for each prefix that has been in the beam.
_PARENT = 0
_TOKEN = 1  # the prefix's last token. Node 0 is the empty prefix, and has the blank here.
_NGRAM_STATE = 2  # this column and the next two are the prefix's `FusionState`
_WORD_POSITION = 3
_HOTWORD_NODE = 4
_FIRST_CHILD = 5  # 0 if there is none
_NEXT_SIBLING = 6  # likewise
_BEAM_SLOT = 7  # during a frame, 1 + the prefix's index in the beam; 0 if it is not in the beam
_TREE_COLUMNS = 8
# A candidate has the columns up to `_HOTWORD_NODE`, and then its node if the tree has one for it.
_NODE = 5
_NO_NODE = -1

# The columns of a prefix's scores.
_ENDS_IN_BLANK = 0  # the sum of the prefix's alignments that end in a blank
_ENDS_IN_TOKEN = 1  # the sum of its other alignments
_ACOUSTIC = 2  # both together
_LANGUAGE = 3  # language model, word bonuses and hotwords
_MAX_GAIN = 4  # an upper bound on what one more token can add to `_LANGUAGE`
_SCORE_COLUMNS = 5

_BLOCK = 64  # tokens that are skipped together when the best of them is too unlikely
_MINUS_INFINITY_BITS = 0xFF800000  # as a float32
_NEGLIGIBLE_GAP = -18  # a term this far below another changes nothing in their sum
_LINEAR_GAP = -9  # below this gap, log(1 + x) is x

IntArray = NDArray[np.int64]
FloatArray = NDArray[np.float64]
LogProbs = NDArray[np.float32]


class _TopList(NamedTuple):
    """The best items so far, highest value first. The caller keeps count of how many there are."""

    items: IntArray
    values: FloatArray


class _Candidates(NamedTuple):
    """The prefixes that compete for the next beam: first the present beam, then extensions."""

    rows: IntArray
    scores: FloatArray
    best: _TopList  # indices of `rows`, by acoustic and language score together


def empty_beam(size: int, blank: int, start: FusionState) -> tuple[IntArray, IntArray, FloatArray]:
    """Return the tree, the beam and its scores before any frame: only the empty prefix."""
    tree = np.zeros((8 * size, _TREE_COLUMNS), np.int64)
    tree[0, _TOKEN:_FIRST_CHILD] = (blank, *start)
    scores = np.zeros((1, _SCORE_COLUMNS))
    scores[0, _ENDS_IN_TOKEN] = -math.inf
    return tree, np.zeros(1, np.int64), scores


@compiled
def search_frames(
    log_probs: LogProbs,
    tree: IntArray,
    tree_size: int,
    old_beam: IntArray,
    old_scores: FloatArray,
    size: int,
    token_margin: float,
    text_margin: float,
    fusion: Fusion,
) -> tuple[IntArray, int, IntArray, FloatArray, FloatArray]:
    """Advance a beam of at most `size` nodes of `tree` over (time, units) log-probabilities.

    Returns the tree with its new nodes, its size, the new beam (best first), that beam's scores,
    and its `_final_scores`. The old beam and its scores stay as they are.
    """
    units = log_probs.shape[1]
    blank = tree[0, _TOKEN]
    beam = np.zeros(size, np.int64)
    scores = np.zeros((size, _SCORE_COLUMNS))
    count = len(old_beam)
    for i in range(count):
        beam[i] = old_beam[i]
        _copy_scores(old_scores, i, scores, i)
        scores[i, _MAX_GAIN] = max_gain(fusion, _fusion_state(tree, beam[i]))
    room = size * (min(size, units) + 1)
    candidates = _Candidates(
        np.empty((room, _NODE + 1), np.int64),
        np.empty((room, _SCORE_COLUMNS)),
        _TopList(np.zeros(size, np.int64), np.zeros(size)),
    )
    tokens = _TopList(np.zeros(size, np.int64), np.zeros(size))
    bits = log_probs.view(np.uint32)
    block_bits = np.zeros(units // _BLOCK + 1, np.uint32)
    block_best = block_bits.view(np.float32)
    for time in range(len(log_probs)):
        frame = log_probs[time]
        _score_unextended(frame, blank, tree, beam, count, scores, candidates.scores)
        kept, upper_bound = _rank_unextended(beam, count, scores, candidates)
        _find_block_best(bits[time], block_bits)
        threshold = _threshold(candidates.best, kept, text_margin)
        min_log_prob = max(block_best.max() - token_margin, threshold - upper_bound)
        token_count = _find_likely_tokens(frame, blank, block_best, min_log_prob, tokens)
        kept = _add_extensions(
            tree, beam, count, scores, tokens, token_count, candidates, kept, text_margin, fusion
        )
        for i in range(count):
            tree[beam[i], _BEAM_SLOT] = 0
        totals = candidates.best.values
        while kept and totals[kept - 1] < totals[0] - text_margin:
            kept -= 1
        if tree_size + size > len(tree):
            tree = np.concatenate((tree, np.zeros_like(tree)))
        tree_size = _replace_beam(tree, tree_size, beam, count, scores, candidates, kept, fusion)
        count = kept
    final_scores = np.zeros((count, 2))
    _final_scores(tree, beam, scores, fusion, final_scores)
    return tree, tree_size, beam[:count], scores[:count], final_scores


@inlined
def _score_unextended(
    frame: LogProbs,
    blank: int,
    tree: IntArray,
    beam: IntArray,
    count: int,
    scores: FloatArray,
    new_scores: FloatArray,
) -> None:
    """Score each prefix of the beam after `frame`, and mark it in the tree as being in the beam.

    A prefix goes on with a blank, by repeating its last token, or from its parent in the beam.
    """
    for i in range(count):
        tree[beam[i], _BEAM_SLOT] = i + 1
    for i in range(count):
        parent = tree[beam[i], _PARENT]
        token = tree[beam[i], _TOKEN]
        ends_in_token = scores[i, _ENDS_IN_TOKEN]
        if beam[i] and tree[parent, _BEAM_SLOT]:
            from_parent = scores[tree[parent, _BEAM_SLOT] - 1, _column_before(tree, parent, token)]
            ends_in_token = _log_add(ends_in_token, from_parent)
        ends_in_token += frame[token]
        ends_in_blank = scores[i, _ACOUSTIC] + frame[blank]
        new_scores[i, _ENDS_IN_BLANK] = ends_in_blank
        new_scores[i, _ENDS_IN_TOKEN] = ends_in_token
        new_scores[i, _ACOUSTIC] = _log_add(ends_in_blank, ends_in_token)
        new_scores[i, _LANGUAGE] = scores[i, _LANGUAGE]
        new_scores[i, _MAX_GAIN] = scores[i, _MAX_GAIN]


@inlined
def _rank_unextended(
    beam: IntArray, count: int, scores: FloatArray, candidates: _Candidates
) -> tuple[int, float]:
    """Rank the beam's own prefixes as candidates.

    Returns how many are kept, and an upper bound on any extension before its token's probability.
    """
    kept = 0
    upper_bound = -math.inf
    for i in range(count):
        candidates.rows[i, _NODE] = beam[i]
        total = candidates.scores[i, _ACOUSTIC] + candidates.scores[i, _LANGUAGE]
        kept = _insert(candidates.best, kept, i, total)
        upper_bound = max(upper_bound, _extension_bound(scores, i))
    return kept, upper_bound


@inlined
def _add_extensions(
    tree: IntArray,
    beam: IntArray,
    count: int,
    scores: FloatArray,
    tokens: _TopList,
    token_count: int,
    candidates: _Candidates,
    kept: int,
    text_margin: float,
    fusion: Fusion,
) -> int:
    """Extend each prefix by each likely token that could make the beam. Returns the new `kept`."""
    threshold = _threshold(candidates.best, kept, text_margin)
    row = count  # the next free row of the candidates
    for i in range(count):
        parent = beam[i]
        upper_bound = _extension_bound(scores, i)
        for choice in range(token_count):
            token = tokens.items[choice]
            log_prob = tokens.values[choice]
            if upper_bound + log_prob < threshold:
                break  # the tokens after this one are less likely still
            gain, state = extend(fusion, _fusion_state(tree, parent), token)
            acoustic = scores[i, _column_before(tree, parent, token)] + log_prob
            language = scores[i, _LANGUAGE] + gain
            if acoustic + language <= threshold:
                continue
            node = tree[parent, _FIRST_CHILD]
            while node and tree[node, _TOKEN] != token:
                node = tree[node, _NEXT_SIBLING]
            if node and tree[node, _BEAM_SLOT]:
                continue  # `_score_unextended` has counted these alignments
            candidates.rows[row, _PARENT] = parent
            candidates.rows[row, _TOKEN] = token
            candidates.rows[row, _NGRAM_STATE] = state[0]
            candidates.rows[row, _WORD_POSITION] = state[1]
            candidates.rows[row, _HOTWORD_NODE] = state[2]
            candidates.rows[row, _NODE] = node or _NO_NODE
            candidates.scores[row, _ENDS_IN_BLANK] = -math.inf
            candidates.scores[row, _ENDS_IN_TOKEN] = acoustic
            candidates.scores[row, _ACOUSTIC] = acoustic
            candidates.scores[row, _LANGUAGE] = language
            kept = _insert(candidates.best, kept, row, acoustic + language)
            row += 1
            threshold = _threshold(candidates.best, kept, text_margin)
    return kept


@inlined
def _replace_beam(
    tree: IntArray,
    tree_size: int,
    beam: IntArray,
    count: int,
    scores: FloatArray,
    candidates: _Candidates,
    kept: int,
    fusion: Fusion,
) -> int:
    """Put the `kept` best candidates in place of a beam of `count`. Returns the tree's new size."""
    for slot in range(kept):
        row = candidates.best.items[slot]
        node = candidates.rows[row, _NODE]
        if node == _NO_NODE:
            node = tree_size
            tree_size += 1
            for column in range(_NODE):
                tree[node, column] = candidates.rows[row, column]
            parent = candidates.rows[row, _PARENT]
            tree[node, _NEXT_SIBLING] = tree[parent, _FIRST_CHILD]
            tree[parent, _FIRST_CHILD] = node
        if row >= count:  # an extension, whose bound was not needed until now
            candidates.scores[row, _MAX_GAIN] = max_gain(fusion, _fusion_state(tree, node))
        beam[slot] = node
        _copy_scores(candidates.scores, row, scores, slot)
    return tree_size


@inlined
def _final_scores(
    tree: IntArray, beam: IntArray, scores: FloatArray, fusion: Fusion, result: FloatArray
) -> None:
    """Fill each row of `result` with a prefix's acoustic and language score if it ended here."""
    for i in range(len(result)):
        result[i, 0] = scores[i, _ACOUSTIC]
        result[i, 1] = scores[i, _LANGUAGE] + end_score(fusion, _fusion_state(tree, beam[i]))


@inlined
def _fusion_state(tree: IntArray, node: int) -> FusionState:
    return tree[node, _NGRAM_STATE], tree[node, _WORD_POSITION], tree[node, _HOTWORD_NODE]


@inlined
def _column_before(tree: IntArray, parent: int, token: int) -> int:
    """Return which of a prefix's alignments `token` can follow: a repeat needs a blank first."""
    if token == tree[parent, _TOKEN]:
        return _ENDS_IN_BLANK
    return _ACOUSTIC


@inlined
def _extension_bound(scores: FloatArray, i: int) -> float:
    """Return the most that an extension of prefix `i` can score if its token is certain."""
    return float(scores[i, _ACOUSTIC] + scores[i, _LANGUAGE] + scores[i, _MAX_GAIN])


@inlined
def _copy_scores(source: FloatArray, source_row: int, target: FloatArray, target_row: int) -> None:
    for column in range(_SCORE_COLUMNS):
        target[target_row, column] = source[source_row, column]


@inlined
def _threshold(best: _TopList, kept: int, text_margin: float) -> float:
    """Return the total that a candidate must beat, given the `kept` best candidates so far."""
    if not kept:
        return -math.inf
    threshold = best.values[0] - text_margin
    if kept == len(best.values):
        threshold = max(threshold, best.values[-1])
    return float(threshold)


@inlined
def _log_add(first: float, second: float) -> float:
    """Return log(exp(first) + exp(second)). It skips exp and log where they add nothing."""
    larger = max(first, second)
    gap = -abs(first - second)
    if not gap > _NEGLIGIBLE_GAP:  # the gap is NaN if both terms are -inf
        return larger
    ratio = math.exp(gap)
    if gap < _LINEAR_GAP:
        return larger + ratio
    return larger + math.log(1 + ratio)


@inlined
def _insert(best: _TopList, count: int, item: int, value: float) -> int:
    """Insert an item into a list of `count`, whose worst may drop out. Returns the new count."""
    items, values = best
    if value == -math.inf or (count == len(items) and value <= values[-1]):
        return count
    place = min(count, len(items) - 1)
    while place and values[place - 1] < value:
        items[place] = items[place - 1]
        values[place] = values[place - 1]
        place -= 1
    items[place] = item
    values[place] = value
    return min(count + 1, len(items))


@inlined
def _find_block_best(bits: NDArray[np.uint32], block_bits: NDArray[np.uint32]) -> None:
    """Find the highest log-probability in each block of a frame, with both viewed as integers.

    Among floats up to 0 the highest has the lowest bits, and integers compare in vector registers.
    """
    for block in range(len(block_bits)):
        part = bits[block * _BLOCK : (block + 1) * _BLOCK]
        lowest = np.uint32(_MINUS_INFINITY_BITS)
        for index in range(len(part)):
            lowest = min(lowest, part[index])
        block_bits[block] = lowest


@inlined
def _find_likely_tokens(
    frame: LogProbs, blank: int, block_best: LogProbs, min_log_prob: float, tokens: _TopList
) -> int:
    """Fill `tokens` with the frame's best ones that reach `min_log_prob`. Returns their count."""
    count = 0
    for block in range(len(block_best)):
        if block_best[block] >= min_log_prob:
            for token in range(block * _BLOCK, min(len(frame), (block + 1) * _BLOCK)):
                if frame[token] >= min_log_prob and token != blank:
                    count = _insert(tokens, count, token, frame[token])
    return count


@compiled
def read_prefixes(tree: IntArray, nodes: IntArray) -> tuple[IntArray, IntArray]:
    """Return these nodes' prefixes as a padded (nodes, longest) array, and lengths."""
    lengths = np.zeros(len(nodes), np.int64)
    for i, node in enumerate(nodes):
        while node:
            node = tree[node, _PARENT]
            lengths[i] += 1
    tokens = np.zeros((len(nodes), lengths.max()), np.int64)
    for i, node in enumerate(nodes):
        for position in range(lengths[i] - 1, -1, -1):
            tokens[i, position] = tree[node, _TOKEN]
            node = tree[node, _PARENT]
    return tokens, lengths


@compiled
def read_ranked_prefixes(
    tree: IntArray, beam: IntArray, final_scores: FloatArray
) -> tuple[IntArray, IntArray, FloatArray]:
    """Return `read_prefixes` of a beam and its final scores, with the highest total first."""
    totals = final_scores[:, 0] + final_scores[:, 1]
    order = np.argsort(-totals, kind="mergesort")  # stable
    tokens, lengths = read_prefixes(tree, beam[order])
    return tokens, lengths, final_scores[order]
