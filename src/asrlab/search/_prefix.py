"""CTC prefix beam search (Hannun et al., 2014), compiled.

Most extensions of a prefix cannot reach the beam even with the best language score that they could
get. They are never scored, and that changes no result.
"""

import math

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from asrlab.core.compiled import compiled, inlined
from asrlab.models.greedy import Hypothesis
from asrlab.search._fusion import Fusion, allowed_lag, end_score, extend, most_gain, rank
from asrlab.search.config import BeamConfig

# Columns of the tree that holds every prefix which has been in the beam. Row 0 is the empty text.
_PARENT, _TOKEN, _STATE, _CHILD, _SIBLING, _SLOT, _COLUMNS = 0, 1, 2, 5, 6, 7, 8
# Columns of a prefix's scores: its paths that end in a blank, the others, both together, its text,
# and the most that one more token can add to that.
_BLANK, _LABEL, _SOUND, _LANGUAGE, _HOPE, _SCORES = 0, 1, 2, 3, 4, 5
_BLOCK = 64  # tokens whose best is found at once

Table = NDArray[np.int64]
Scores = NDArray[np.float64]
Frames = NDArray[np.float32]


def prefix_beam(
    log_probs: Tensor, config: BeamConfig, fusion: Fusion, text_margin: float | None = None
) -> list[Hypothesis]:
    """The best texts for one clip's (time, units) log-probabilities."""
    frames = np.ascontiguousarray(log_probs.numpy(force=True), np.float32)
    behind = allowed_lag(fusion, text_margin)
    margin = min(float(config.margin), behind)  # a token that far down would put its text behind
    texts, lengths, scores = _search(frames, config.size, margin, behind, fusion)
    rows = zip(texts.tolist(), lengths.tolist(), scores.tolist(), strict=True)
    found = [
        Hypothesis(text[:length], scores={"acoustic": sound, "language": language})
        for text, length, (sound, language) in rows
    ]
    return [best for best in found if best.scores["language"] > -math.inf] or rank(fusion, found)


@compiled
def _search(
    log_probs: Frames, size: int, margin: float, behind: float, fusion: Fusion
) -> tuple[Table, Table, Scores]:
    """The texts of the last beam, best first: padded tokens, lengths, and their two scores."""
    tree, used = np.zeros((8 * size, _COLUMNS), np.int64), 1
    tree[0, _STATE], tree[0, _STATE + 1], tree[0, _STATE + 2] = fusion.start
    beam, scores, count = np.zeros(size, np.int64), np.zeros((size, _SCORES)), 1
    scores[0, _LABEL], scores[0, _HOPE] = -math.inf, most_gain(fusion, fusion.start)
    room = size * (min(size, log_probs.shape[1]) + 1)
    rows, candidates = np.empty((room, _COLUMNS), np.int64), np.empty((room, _SCORES))
    order, totals = np.zeros(size, np.int64), np.zeros(size)
    tokens, chances = np.zeros(size, np.int64), np.zeros(size)
    blocks, bits = np.zeros(log_probs.shape[1] // _BLOCK + 1, np.uint32), log_probs.view(np.uint32)
    block_best = blocks.view(np.float32)
    for time in range(len(log_probs)):
        frame, hope, kept = log_probs[time], -math.inf, 0
        _stay(frame, tree, beam, count, scores, candidates)
        for i in range(count):
            rows[i, _SLOT] = beam[i]
            total = candidates[i, _SOUND] + candidates[i, _LANGUAGE]
            kept = _insert(order, totals, kept, i, total)
            hope = max(hope, scores[i, _SOUND] + scores[i, _LANGUAGE] + scores[i, _HOPE])
        _find_block_best(bits[time], blocks)
        top = block_best.max()
        floor = _floor(totals, kept, behind)
        least = max(top - margin, floor - hope)
        likely, filled = _likeliest(frame, block_best, least, tokens, chances), count
        for i in range(count):
            parent, reach = beam[i], scores[i, _SOUND] + scores[i, _LANGUAGE] + scores[i, _HOPE]
            for choice in range(likely):
                token = tokens[choice]
                if reach + chances[choice] < floor:
                    break
                state = (tree[parent, _STATE], tree[parent, _STATE + 1], tree[parent, _STATE + 2])
                gain, state = extend(fusion, state, token)
                before = scores[i, _BLANK if token == tree[parent, _TOKEN] else _SOUND]
                sound, language = before + chances[choice], scores[i, _LANGUAGE] + gain
                if sound + language <= floor:
                    continue
                node = tree[parent, _CHILD]
                while node and tree[node, _TOKEN] != token:
                    node = tree[node, _SIBLING]
                if node and tree[node, _SLOT]:  # it is in the beam, and has these paths already
                    continue
                rows[filled, _PARENT], rows[filled, _TOKEN] = parent, token
                rows[filled, _STATE], rows[filled, _STATE + 1], rows[filled, _STATE + 2] = state
                rows[filled, _SLOT] = node or -1
                candidates[filled, _BLANK], candidates[filled, _LANGUAGE] = -math.inf, language
                candidates[filled, _LABEL] = candidates[filled, _SOUND] = sound
                kept, filled = _insert(order, totals, kept, filled, sound + language), filled + 1
                floor = _floor(totals, kept, behind)
        for i in range(count):
            tree[beam[i], _SLOT] = 0
        while kept and totals[kept - 1] < totals[0] - behind:
            kept -= 1
        if used + size > len(tree):
            tree = np.concatenate((tree, np.zeros_like(tree)))
        for slot in range(kept):
            i, node = order[slot], rows[order[slot], _SLOT]
            if node < 0:
                node, used = _add_node(tree, used, rows, i), used + 1
            if i >= count:
                state = (tree[node, _STATE], tree[node, _STATE + 1], tree[node, _STATE + 2])
                candidates[i, _HOPE] = most_gain(fusion, state)
            beam[slot] = node
            for column in range(_SCORES):
                scores[slot, column] = candidates[i, column]
        count = kept
    return _read_out(tree, beam[:count], scores, fusion)


@inlined
def _floor(totals: Scores, count: int, behind: float) -> float:
    """What a candidate must beat, given the sorted totals of those kept so far."""
    if not count:
        return -math.inf
    return float(max(totals[0] - behind, totals[-1] if count == len(totals) else -math.inf))


@inlined
def _stay(
    frame: Frames, tree: Table, beam: Table, count: int, scores: Scores, candidates: Scores
) -> None:
    """Score each prefix as it is, with the paths that reach it from its parent in the beam."""
    for i in range(count):
        tree[beam[i], _SLOT] = i + 1
    for i in range(count):
        parent, token = tree[beam[i], _PARENT], tree[beam[i], _TOKEN]
        label = scores[i, _LABEL]
        if beam[i] and tree[parent, _SLOT]:
            column = _BLANK if token == tree[parent, _TOKEN] else _SOUND
            label = _add(label, scores[tree[parent, _SLOT] - 1, column])
        blank, label = scores[i, _SOUND] + frame[0], label + frame[token]
        candidates[i, _BLANK], candidates[i, _LABEL] = blank, label
        candidates[i, _SOUND] = _add(blank, label)
        candidates[i, _LANGUAGE], candidates[i, _HOPE] = scores[i, _LANGUAGE], scores[i, _HOPE]


@inlined
def _add(first: float, second: float) -> float:
    """Of two logarithms. `np.logaddexp` would call exp and log even where nothing changes."""
    high, gap = max(first, second), -abs(first - second)
    if not gap > -18:
        return high
    share = math.exp(gap)
    return high + (share if gap < -9 else math.log(1 + share))


@inlined
def _insert(items: Table, values: Scores, count: int, item: int, value: float) -> int:
    """Into a list of at most `len(items)`, highest value first. Returns the new count."""
    if value == -math.inf or (count == len(items) and value <= values[-1]):
        return count
    place = min(count, len(items) - 1)
    while place and values[place - 1] < value:
        items[place], values[place] = items[place - 1], values[place - 1]
        place -= 1
    items[place], values[place] = item, value
    return min(count + 1, len(items))


@inlined
def _find_block_best(bits: NDArray[np.uint32], blocks: NDArray[np.uint32]) -> None:
    """Among floats up to 0 the highest has the lowest bits, and integers compare in vectors."""
    for block in range(len(blocks)):
        part, lowest = bits[block * _BLOCK : (block + 1) * _BLOCK], np.uint32(0xFF800000)  # -inf
        for index in range(len(part)):
            lowest = min(lowest, part[index])
        blocks[block] = lowest


@inlined
def _likeliest(frame: Frames, best: Frames, least: float, tokens: Table, chances: Scores) -> int:
    count = 0
    for block in range(len(best)):
        if best[block] >= least:
            for token in range(max(1, block * _BLOCK), min(len(frame), (block + 1) * _BLOCK)):
                if frame[token] >= least:
                    count = _insert(tokens, chances, count, token, frame[token])
    return count


@inlined
def _add_node(tree: Table, node: int, rows: Table, row: int) -> int:
    for column in range(_CHILD):
        tree[node, column] = rows[row, column]
    tree[node, _SIBLING] = tree[rows[row, _PARENT], _CHILD]
    tree[rows[row, _PARENT], _CHILD] = node
    return node


@compiled
def _read_out(
    tree: Table, beam: Table, scores: Scores, fusion: Fusion
) -> tuple[Table, Table, Scores]:
    ends, lengths = np.zeros((len(beam), 2)), np.zeros(len(beam), np.int64)
    for i, node in enumerate(beam):
        state = (tree[node, _STATE], tree[node, _STATE + 1], tree[node, _STATE + 2])
        ends[i, 0], ends[i, 1] = scores[i, _SOUND], scores[i, _LANGUAGE] + end_score(fusion, state)
        while node:
            node, lengths[i] = tree[node, _PARENT], lengths[i] + 1
    order = np.argsort(-ends[:, 0] - ends[:, 1], kind="mergesort")
    texts = np.zeros((len(beam), lengths.max()), np.int64)
    for row, i in enumerate(order):
        node = beam[i]
        for place in range(lengths[i] - 1, -1, -1):
            texts[row, place], node = tree[node, _TOKEN], tree[node, _PARENT]
    return texts, lengths[order], ends[order]
