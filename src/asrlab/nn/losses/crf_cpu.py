"""Forward-backward and Viterbi over the denominator graph of CTC-CRF, compiled for a CPU.

`nn/crf_graph.py` explains histories, contexts and states. Scores are float32 probabilities,
rescaled to a sum of 1 at each frame. A state below `MIN_SHARE` of that sum is dropped, and the
gradient is that of the paths that are left. Each pass reads a row of arcs for each kept history.

Rows are padded to whole SIMD vectors. A cell is a history's index in such rows: its token is the
column, and the tokens before that give the row.

The compiled functions allocate nothing, so that `inlined` can turn off numba's reference counting.
"""

from typing import NamedTuple, Self

import numpy as np
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from asrlab.core.compiled import inlined
from asrlab.nn.crf_graph import DenominatorGraph
from asrlab.nn.losses.simd_rows import LANES, Floats, add_row, aligned_floats, dot_rows, max_row

Indices = NDArray[np.uint32]

MIN_SHARE = np.float32(1e-9)
_ZERO = np.float32(0)


class CellGraph(NamedTuple):
    """A `DenominatorGraph` as flat arrays by cell."""

    blank_id: int
    units: int
    width: int  # of a padded row
    start: int
    arcs: Floats  # a row for each cell
    repeats: Floats
    ends: Floats
    next_rows: Indices  # the first cell of the row that a cell's arcs lead to
    last_tokens: Indices

    @classmethod
    def of(cls, graph: DenominatorGraph) -> Self:
        """Lay out the tables of a graph on any device."""
        histories, units = graph.arcs.shape
        contexts = histories // units
        padding = -units % LANES
        width = units + padding

        def by_cell(table: Tensor) -> Floats:
            rows = table.cpu().view(contexts, units, -1)
            return F.pad(rows, (0, 0, 0, padding)).flatten().numpy()

        rows, last_tokens = np.divmod(np.arange(contexts * width, dtype=np.uint32), width)
        return cls(
            blank_id=graph.blank_id,
            units=units,
            width=width,
            start=graph.start // units * width + graph.start % units,
            arcs=by_cell(F.pad(graph.arcs, (0, padding))),
            repeats=by_cell(graph.repeats),
            ends=by_cell(graph.ends),
            next_rows=(rows * units + last_tokens) % contexts * width,
            last_tokens=last_tokens,
        )


class _Lattice(NamedTuple):
    """The histories that the forward pass kept, as entries, one time after another.

    Time 0 is before the first frame. Its entries, and each later time's, end where the next start.
    """

    starts: NDArray[np.uint64]  # (frames + 2,): each time's first entry
    scales: Floats  # (frames,): what each frame's scores were divided by
    cells: Indices  # by entry
    tokens: Floats  # by entry: the score of the token state
    blanks: Floats  # by entry: the score of the blank state


def forward_backward(graph: CellGraph, probs: Floats, occupancy: Floats | None) -> float:
    """Return the log of the score of all paths through one clip's `probs` (frames, units).

    `occupancy`, of that shape and zero at first, gets each unit's share of that score at each
    frame. That is the result's gradient by the log-probabilities.
    """
    lattice = _run_forward(graph, probs, takes_max=False)
    last = slice(*lattice.starts[-2:])
    ends = graph.ends[lattice.cells[last]]
    final = ((lattice.tokens[last] + lattice.blanks[last]) * ends).sum()
    if not final > 0:  # some score is not finite
        return np.nan
    if occupancy is not None:
        scratch = aligned_floats(4, len(graph.ends))
        _backward(graph, probs, lattice, np.float32(final), occupancy, scratch)
        occupancy[:, graph.blank_id] = 1 - occupancy.sum(axis=1)
    return float(np.log(final) + np.log(lattice.scales).sum(dtype=np.float64))


def viterbi(graph: CellGraph, probs: Floats) -> NDArray[np.int64]:
    """Return the units (frames,) of the best path through finite `probs` (frames, units)."""
    lattice = _run_forward(graph, probs, takes_max=True)
    last = slice(*lattice.starts[-2:])
    cells = lattice.cells[last]
    best = (np.maximum(lattice.tokens[last], lattice.blanks[last]) * graph.ends[cells]).argmax()
    is_blank = lattice.blanks[last][best] > lattice.tokens[last][best]
    path = np.empty(len(probs), np.int64)
    _trace_back(graph, lattice, int(cells[best]), bool(is_blank), path)
    return path


def _run_forward(graph: CellGraph, probs: Floats, takes_max: bool) -> _Lattice:
    """Return one clip's lattice. Its scores are sums over paths, or with `takes_max` the best's."""
    frames = len(probs)
    capacity = (frames + 1) * len(graph.ends)  # pages that no entry reaches take no memory
    lattice = _Lattice(
        starts=np.zeros(frames + 2, np.uint64),
        scales=np.empty(frames, np.float32),
        cells=np.empty(capacity, np.uint32),
        tokens=np.empty(capacity, np.float32),
        blanks=np.empty(capacity, np.float32),
    )
    lattice.starts[1] = 1
    lattice.cells[0] = graph.start
    lattice.tokens[0] = 0
    lattice.blanks[0] = 1
    padded = np.zeros((frames, graph.width), np.float32)
    padded[:, : graph.units] = probs
    _forward(graph, padded, lattice, takes_max, aligned_floats(2, len(graph.ends)))
    return lattice


@inlined
def _merge(first: np.float32, second: np.float32, takes_max: bool) -> np.float32:
    """Return the score of two sets of paths together."""
    return max(first, second) if takes_max else first + second


@inlined
def _forward(
    graph: CellGraph, probs: Floats, lattice: _Lattice, takes_max: bool, scratch: Floats
) -> None:
    """Fill in the lattice after time 0, from `probs` (frames, width)."""
    width = graph.width
    cell_count = len(graph.ends)
    # By cell, the paths that come to each state, before the frame's own probability.
    to_token = scratch[0]
    to_blank = scratch[1]
    for frame in range(len(probs)):
        for index in range(cell_count):
            to_token[index] = 0
            to_blank[index] = 0
        blank_sum = _ZERO
        for entry in range(lattice.starts[frame], lattice.starts[frame + 1]):
            cell = lattice.cells[entry]
            either = _merge(lattice.tokens[entry], lattice.blanks[entry], takes_max)
            to_blank[cell] = either
            blank_sum += either
            if takes_max:
                max_row(to_token, graph.next_rows[cell], graph.arcs, cell * width, either, width)
            else:
                add_row(to_token, graph.next_rows[cell], graph.arcs, cell * width, either, width)
        # In a loop of its own, since loading a vector just after storing one of its lanes is slow.
        for entry in range(lattice.starts[frame], lattice.starts[frame + 1]):
            cell = lattice.cells[entry]
            to_token[cell] = _merge(to_token[cell], lattice.tokens[entry], takes_max)
            target = graph.next_rows[cell] + graph.last_tokens[cell]
            repeated = lattice.blanks[entry] * graph.repeats[cell]
            to_token[target] = _merge(to_token[target], repeated, takes_max)

        emitted = probs[frame]
        scale = blank_sum * emitted[graph.blank_id]
        for row in range(0, cell_count, width):
            scale += dot_rows(to_token, row, emitted, 0, width)
        lattice.scales[frame] = scale
        _keep_likely(graph, lattice, frame, emitted, to_token, to_blank)


@inlined
def _keep_likely(
    graph: CellGraph,
    lattice: _Lattice,
    frame: int,
    emitted: Floats,
    to_token: Floats,
    to_blank: Floats,
) -> None:
    """Append a frame's entries to the lattice: rescaled, and without states below `MIN_SHARE`."""
    first = lattice.starts[frame + 1]
    end = first
    scale = lattice.scales[frame]
    if scale > 0:  # or else it is NaN, and no path goes on
        factor = np.float32(1) / scale
        blank_prob = emitted[graph.blank_id]
        least = MIN_SHARE * scale
        for row in range(0, len(to_token), graph.width):
            for unit in range(np.uint64(graph.units)):
                cell = np.uint64(row) + unit
                lattice.cells[end] = cell  # no branch: the next cell overwrites an unlikely one
                score = to_token[cell] * emitted[unit] + to_blank[cell] * blank_prob
                end += np.uint64(score >= least)
        for entry in range(first, end):
            kept = lattice.cells[entry]
            token = to_token[kept] * emitted[graph.last_tokens[kept]] * factor
            blank = to_blank[kept] * blank_prob * factor
            lattice.tokens[entry] = token * np.float32(token >= MIN_SHARE)
            lattice.blanks[entry] = blank * np.float32(blank >= MIN_SHARE)
    lattice.starts[frame + 2] = end


@inlined
def _backward(
    graph: CellGraph,
    probs: Floats,
    lattice: _Lattice,
    final: np.float32,
    occupancy: Floats,
    scratch: Floats,
) -> None:
    """Add the token states' shares to `occupancy`. `final` is the rescaled score of all paths."""
    width = graph.width
    cell_count = len(graph.ends)
    frames = len(probs)
    # By cell, the score of the rest of the clip for a path that comes to each state: from the next
    # frame on, and from this one on.
    later_token, from_token = scratch[0], scratch[1]
    later_blank, from_blank = scratch[2], scratch[3]
    for frame in range(frames - 1, -1, -1):
        for cell in range(cell_count):
            from_token[cell] = 0
            from_blank[cell] = 0
        factor = np.float32(1) / lattice.scales[frame]
        blank_prob = probs[frame, graph.blank_id] * factor
        for entry in range(lattice.starts[frame + 1], lattice.starts[frame + 2]):
            kept = lattice.cells[entry]
            unit = graph.last_tokens[kept]
            if frame == frames - 1:
                token_beta = blank_beta = graph.ends[kept] / final
            else:
                row = graph.next_rows[kept]
                leaving = dot_rows(later_token, row, graph.arcs, kept * width, width)
                leaving += later_blank[kept]
                token_beta = leaving + later_token[kept]
                blank_beta = leaving + graph.repeats[kept] * later_token[row + unit]
            token = lattice.tokens[entry]
            occupancy[frame, unit] += token * token_beta
            from_token[kept] = token_beta * probs[frame, unit] * factor * np.float32(token > 0)
            from_blank[kept] = blank_beta * blank_prob * np.float32(lattice.blanks[entry] > 0)
        later_token, from_token = from_token, later_token
        later_blank, from_blank = from_blank, later_blank


@inlined
def _trace_back(
    graph: CellGraph, lattice: _Lattice, cell: int, is_blank: bool, path: NDArray[np.int64]
) -> None:
    """Fill `path` from its last state, by finding each state's best predecessor again."""
    for frame in range(len(path) - 1, -1, -1):
        unit = np.int64(graph.last_tokens[cell])
        path[frame] = graph.blank_id if is_blank else unit
        best = _ZERO
        best_cell = cell
        best_is_blank = False
        for entry in range(lattice.starts[frame], lattice.starts[frame + 1]):
            source = np.int64(lattice.cells[entry])
            is_same = source == cell
            has_arc = not is_blank and graph.next_rows[source] + unit == cell
            if not is_same and not has_arc:
                continue
            arc = graph.arcs[source * graph.width + unit] if has_arc else _ZERO
            token_arc = np.float32(1) if is_same else arc
            blank_arc = np.float32(1) if is_blank else arc
            if has_arc and graph.last_tokens[source] == unit:
                blank_arc = graph.repeats[source]
            by_token = lattice.tokens[entry] * token_arc
            by_blank = lattice.blanks[entry] * blank_arc
            if max(by_token, by_blank) > best:
                best = max(by_token, by_blank)
                best_cell = int(source)
                best_is_blank = by_blank > by_token
        cell = best_cell
        is_blank = best_is_blank
