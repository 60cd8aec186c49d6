"""CTC prefix beam search (Hannun et al., 2014), compiled."""

import math

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from asrlab.core.compiled import compiled
from asrlab.decoding._fusion import Fusion, extend, rank
from asrlab.decoding.config import BeamConfig
from asrlab.models.search import Hypothesis

# Columns of the tree that holds every prefix which has been in the beam. Row 0 is the empty text.
_PARENT, _TOKEN, _STATE, _CHILD, _SIBLING, _SLOT, _COLUMNS = 0, 1, 2, 5, 6, 7, 8
# Columns of a candidate's scores: its paths that end in a blank, those that do not, and its text.
_BLANK, _LABEL, _LANGUAGE = 0, 1, 2

Table = NDArray[np.int64]
Scores = NDArray[np.float64]


def prefix_beam(log_probs: Tensor, config: BeamConfig, fusion: Fusion) -> list[Hypothesis]:
    """The best texts for one clip's (time, units) log-probabilities."""
    likeliest = log_probs[:, 1:].topk(min(config.size, log_probs.shape[1] - 1)).indices + 1
    frames, best = (x.detach().cpu().contiguous().numpy() for x in (log_probs, likeliest))
    tree, beam, scores = _search(frames, best, config.size, float(config.margin), fusion)
    parents, tokens = tree[:, _PARENT].tolist(), tree[:, _TOKEN].tolist()
    found = []
    for node, score in zip(beam.tolist(), scores.tolist(), strict=True):
        text = []
        while node:
            text.append(tokens[node])
            node = parents[node]
        found.append(Hypothesis(text[::-1], scores={"acoustic": score}))
    return rank(fusion, found)


@compiled
def _search(
    log_probs: NDArray[np.float32], likeliest: Table, size: int, margin: float, fusion: Fusion
) -> tuple[Table, Table, Scores]:
    """The tree, the rows of the last beam in it, and their acoustic scores."""
    tree, used = np.zeros((len(log_probs) * size + 1, _COLUMNS), np.int64), 1
    tree[0, _STATE], tree[0, _STATE + 1], tree[0, _STATE + 2] = fusion.start
    beam, scores, count = np.zeros(size, np.int64), np.zeros((size, 3)), 1
    scores[0, _LABEL] = -math.inf
    room = size * (likeliest.shape[1] + 1)
    rows, candidates = np.zeros((room, _COLUMNS), np.int64), np.zeros((room, 3))
    nodes, totals = np.zeros(room, np.int64), np.zeros(room)
    for time in range(len(log_probs)):
        frame, tokens = log_probs[time], likeliest[time]
        least = max(frame[0], frame[tokens[0]]) - margin
        for i in range(count):  # the prefix stays as it is
            nodes[i], tree[beam[i], _SLOT] = beam[i], i + 1
            candidates[i, _BLANK] = np.logaddexp(scores[i, _BLANK], scores[i, _LABEL]) + frame[0]
            candidates[i, _LABEL] = scores[i, _LABEL] + frame[tree[beam[i], _TOKEN]]
            candidates[i, _LANGUAGE] = scores[i, _LANGUAGE]
        filled = count
        for i in range(count):
            parent, either = beam[i], np.logaddexp(scores[i, _BLANK], scores[i, _LABEL])
            for token in tokens:
                if frame[token] < least:
                    break
                sound = frame[token] + (
                    scores[i, _BLANK] if token == tree[parent, _TOKEN] else either
                )
                node = tree[parent, _CHILD]
                while node and tree[node, _TOKEN] != token:
                    node = tree[node, _SIBLING]
                if node and tree[node, _SLOT]:
                    slot = tree[node, _SLOT] - 1
                    candidates[slot, _LABEL] = np.logaddexp(candidates[slot, _LABEL], sound)
                    continue
                state = (tree[parent, _STATE], tree[parent, _STATE + 1], tree[parent, _STATE + 2])
                gain, state = extend(fusion, state, token)
                nodes[filled] = node or -1
                rows[filled, _PARENT], rows[filled, _TOKEN] = parent, token
                rows[filled, _STATE], rows[filled, _STATE + 1], rows[filled, _STATE + 2] = state
                candidates[filled, _BLANK], candidates[filled, _LABEL] = -math.inf, sound
                candidates[filled, _LANGUAGE] = scores[i, _LANGUAGE] + gain
                filled += 1
        for i in range(count):
            tree[beam[i], _SLOT] = 0
        for i in range(filled):
            sound = np.logaddexp(candidates[i, _BLANK], candidates[i, _LABEL])
            totals[i] = -sound - candidates[i, _LANGUAGE]
        count = 0
        for i in np.argsort(totals[:filled])[:size]:
            if totals[i] == math.inf:
                break
            if nodes[i] < 0:
                _add_node(tree, used, rows[i])
                nodes[i], used = used, used + 1
            beam[count] = nodes[i]
            for column in range(3):
                scores[count, column] = candidates[i, column]
            count += 1
    return tree[:used], beam[:count], np.logaddexp(scores[:count, _BLANK], scores[:count, _LABEL])


@compiled
def _add_node(tree: Table, node: int, row: Table) -> None:
    for column in range(_CHILD):
        tree[node, column] = row[column]
    tree[node, _SIBLING] = tree[row[_PARENT], _CHILD]
    tree[row[_PARENT], _CHILD] = node
