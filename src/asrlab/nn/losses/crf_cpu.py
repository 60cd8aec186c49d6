"""Forward-backward and Viterbi over the denominator graph of CTC-CRF, compiled for a CPU.

`crf_graph.py` explains histories, contexts and states. Scores are float32 probabilities, rescaled
to a sum of 1 at each frame. A state below `MIN_SHARE` of that sum is dropped, which spares most
rows of the table of arcs once the network has learnt something.

The inner loops add rows to a row, so they vectorise with the order of each sum fixed.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from asrlab.core.compiled import compiled, inlined
from asrlab.nn.losses.crf_graph import DenominatorGraph

Floats = NDArray[np.float32]

MIN_SHARE = np.float32(1e-9)
_ZERO = np.float32(0)
_TOKEN = 0  # the two states of a history, on the first axis of a frame's scores
_BLANK = 1
_ROWS_AT_ONCE = 4  # of the table of arcs, in one pass over the sums


class GraphArrays(NamedTuple):
    """The fields of a `DenominatorGraph` that the compiled functions read."""

    blank_id: int
    start: int
    arcs: Floats
    reversed_arcs: Floats
    repeats: Floats
    repeat_targets: NDArray[np.int32]
    ends: Floats

    @classmethod
    def of(cls, graph: DenominatorGraph) -> Self:
        """Return the arrays of a graph on the CPU. They share its memory."""
        tables = (graph.arcs, graph.reversed_arcs, graph.repeats, graph.repeat_targets, graph.ends)
        arcs, reversed_arcs, repeats, targets, ends = (table.numpy() for table in tables)
        return cls(graph.blank_id, graph.start, arcs, reversed_arcs, repeats, targets, ends)


@inlined
def _weigh_rows(tables: Floats, weights: Floats, rows: NDArray[np.uint32], sums: Floats) -> None:
    """Set `sums[context]` to `weights[context] @ tables[context]`, skipping weights of 0.

    `rows` is scratch space for `units + _ROWS_AT_ONCE` indices.
    """
    contexts, units, _ = tables.shape
    for context in range(contexts):
        table = tables[context]
        weight = weights[context]
        total = sums[context]
        count = 0
        for row in range(units):
            rows[count] = row
            count += weight[row] != 0
        for column in range(units):
            total[column] = 0
        for first in range(0, count - _ROWS_AT_ONCE + 1, _ROWS_AT_ONCE):
            a, b, c, d = rows[first], rows[first + 1], rows[first + 2], rows[first + 3]
            weight_a, weight_b, weight_c, weight_d = weight[a], weight[b], weight[c], weight[d]
            for column in range(units):
                left = weight_a * table[a, column] + weight_b * table[b, column]
                right = weight_c * table[c, column] + weight_d * table[d, column]
                total[column] += left + right
        for index in range(count - count % _ROWS_AT_ONCE, count):
            a = rows[index]
            weight_a = weight[a]
            for column in range(units):
                total[column] += weight_a * table[a, column]


@inlined
def _rescale(scores: Floats, factor: np.float32) -> None:
    """Multiply the flat `scores` by `factor`, and drop those that are then below `MIN_SHARE`."""
    for state in range(len(scores)):
        score = scores[state] * factor
        scores[state] = _ZERO if score < MIN_SHARE else score


@compiled
def _forward(graph: GraphArrays, probs: Floats, alphas: Floats, scales: Floats) -> None:
    """Fill `alphas` (frames + 1, 2, histories), and the sums that they were divided by."""
    contexts, units, _ = graph.arcs.shape
    histories = contexts * units
    either = np.empty(histories, np.float32)
    entering = np.empty(histories, np.float32)
    either_by_context = either.reshape(units, contexts).T
    entering_by_context = entering.reshape(contexts, units)
    rows = np.empty(units + _ROWS_AT_ONCE, np.uint32)
    sums = np.empty(units, np.float32)
    alphas[0] = 0
    alphas[0, _BLANK, graph.start] = 1
    for frame in range(len(probs)):
        tokens, blanks = alphas[frame, _TOKEN], alphas[frame, _BLANK]
        new_tokens, new_blanks = alphas[frame + 1, _TOKEN], alphas[frame + 1, _BLANK]
        emitted = probs[frame]
        blank_prob = emitted[graph.blank_id]
        for history in range(histories):
            either[history] = tokens[history] + blanks[history]
            new_blanks[history] = either[history] * blank_prob
        _weigh_rows(graph.arcs, either_by_context, rows, entering_by_context)
        for history in range(histories):
            target = np.uint32(graph.repeat_targets[history])
            entering[target] += blanks[history] * graph.repeats[history]
        sums[:] = 0
        for context in range(contexts):
            first = np.uint64(context * units)
            for unit in range(np.uint64(units)):
                score = (tokens[first + unit] + entering[first + unit]) * emitted[unit]
                new_tokens[first + unit] = score
                sums[unit] += score + new_blanks[first + unit]
        scales[frame] = sums.sum()
        _rescale(new_tokens, np.float32(1) / scales[frame])
        _rescale(new_blanks, np.float32(1) / scales[frame])


@compiled
def _backward(
    graph: GraphArrays, probs: Floats, alphas: Floats, scales: Floats, occupancy: Floats
) -> None:
    """Fill `occupancy` (frames, units), from `_forward`'s results and over the states it kept."""
    contexts, units, _ = graph.arcs.shape
    histories = contexts * units
    final = _final_score(graph, alphas[len(probs)])
    # What the rest of the clip adds to a path that is in a state after the present frame.
    token_betas = graph.ends / np.float32(final)
    blank_betas = token_betas.copy()
    entering = np.empty(histories, np.float32)  # the same for a token state, with this frame
    leaving = np.empty((contexts, units), np.float32)
    entering_by_context = entering.reshape(contexts, units)
    rows = np.empty(units + _ROWS_AT_ONCE, np.uint32)
    for frame in range(len(probs) - 1, -1, -1):
        tokens, blanks = alphas[frame + 1, _TOKEN], alphas[frame + 1, _BLANK]
        emitted = probs[frame] / scales[frame]
        shares = occupancy[frame]
        shares[:] = 0
        for context in range(contexts):
            first = np.uint64(context * units)
            for unit in range(np.uint64(units)):
                alpha = tokens[first + unit]
                beta = token_betas[first + unit]
                shares[unit] += alpha * beta
                entering[first + unit] = beta * emitted[unit] if alpha != 0 else _ZERO
        shares[graph.blank_id] = 1 - shares.sum()
        _weigh_rows(graph.reversed_arcs, entering_by_context, rows, leaving)
        blank_prob = emitted[graph.blank_id]
        for oldest in range(units):
            first = np.uint64(oldest * contexts)
            for context in range(np.uint64(contexts)):
                token_betas[first + context] = leaving[context, oldest]
        for history in range(histories):
            to_blank = blank_betas[history] * blank_prob if blanks[history] != 0 else _ZERO
            blank_betas[history] = token_betas[history] + to_blank
            token_betas[history] = blank_betas[history] + entering[history]
        for history in range(histories):
            target = np.uint32(graph.repeat_targets[history])
            blank_betas[history] += graph.repeats[history] * entering[target]


@compiled
def _final_score(graph: GraphArrays, scores: Floats) -> float:
    """Return the sum of a frame's `scores` (2, histories), each times its probability of ending."""
    total = 0.0
    for history in range(len(graph.ends)):
        total += (scores[_TOKEN, history] + scores[_BLANK, history]) * graph.ends[history]
    return total


@compiled
def forward_backward(graph: GraphArrays, probs: Floats, occupancy: Floats) -> float:
    """Return the log of the score of all paths through one clip's `probs` (frames, units).

    `occupancy` gets each unit's share of that score at each frame, which is the result's gradient
    by the log-probabilities. If it has no rows, the backward pass is left out.
    """
    alphas = np.empty((len(probs) + 1, 2, len(graph.ends)), np.float32)
    scales = np.empty(len(probs), np.float32)
    _forward(graph, probs, alphas, scales)
    if len(occupancy):
        _backward(graph, probs, alphas, scales, occupancy)
    log_total = np.log(_final_score(graph, alphas[len(probs)]))
    for scale in scales:
        log_total += np.log(np.float64(scale))
    return float(log_total)


@compiled
def viterbi(graph: GraphArrays, probs: Floats, path: NDArray[np.int64]) -> None:
    """Fill `path` (frames,) with the units of the best path through `probs` (frames, units)."""
    contexts, units, _ = graph.arcs.shape
    scores = np.zeros((len(probs) + 1, 2, contexts * units), np.float32)
    scores[0, _BLANK, graph.start] = 1
    best = np.empty(units, np.float32)
    for frame in range(len(probs)):
        tokens, blanks = scores[frame, _TOKEN], scores[frame, _BLANK]
        new_tokens, new_blanks = scores[frame + 1, _TOKEN], scores[frame + 1, _BLANK]
        emitted = probs[frame]
        new_tokens[:] = tokens
        for oldest in range(units):
            for context in range(contexts):
                history = oldest * contexts + context
                either = max(tokens[history], blanks[history])
                if either == 0:
                    continue
                new_blanks[history] = either * emitted[graph.blank_id]
                first = np.uint64(context * units)
                for unit in range(np.uint64(units)):
                    score = either * graph.arcs[context, oldest, unit]
                    new_tokens[first + unit] = max(new_tokens[first + unit], score)
                target = graph.repeat_targets[history]
                repeated = blanks[history] * graph.repeats[history]
                new_tokens[target] = max(new_tokens[target], repeated)
        best[:] = 0
        for context in range(contexts):
            first = np.uint64(context * units)
            for unit in range(np.uint64(units)):
                new_tokens[first + unit] *= emitted[unit]
                best[unit] = max(best[unit], new_tokens[first + unit], new_blanks[first + unit])
        _rescale(new_tokens, np.float32(1) / best.max())
        _rescale(new_blanks, np.float32(1) / best.max())
    _trace_back(graph, scores, path)


@compiled
def _trace_back(graph: GraphArrays, scores: Floats, path: NDArray[np.int64]) -> None:
    """Fill `path` from Viterbi's `scores`, by finding each state's best predecessor again."""
    contexts, units, _ = graph.arcs.shape
    state, history = divmod(np.argmax(scores[-1] * graph.ends), contexts * units)
    for frame in range(len(path) - 1, -1, -1):
        before = scores[frame]
        if state == _BLANK:
            path[frame] = graph.blank_id
            state = np.argmax(before[:, history])
            continue
        context, unit = divmod(history, units)
        path[frame] = unit
        target = history
        best = before[_TOKEN, target]  # of staying in the token
        for oldest in range(units):
            source = oldest * contexts + context
            for source_state in (_TOKEN, _BLANK):
                arc = graph.arcs[context, oldest, unit]
                if source_state == _BLANK and graph.repeat_targets[source] == target:
                    arc = graph.repeats[source]
                if before[source_state, source] * arc > best:
                    best = before[source_state, source] * arc
                    state = source_state
                    history = source
