"""Beam search on a batch of windows. The device finds each step's best extensions.

A path is finished when its end token is among a step's best. A window's search stops once it has
as many finished paths as the beam is wide, and those are ranked by their score per token.
"""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch

from asrlab.models.whisper.hotwords import HotwordTrie, Node, shared_trie
from asrlab.models.whisper.results import Path
from asrlab.models.whisper.steps import DecoderSteps
from asrlab.search.interface.windows import WindowBeam


class _Prefix(NamedTuple):
    """A path that is still in the beam."""

    tokens: list[int]
    score: float  # its log-probability plus `bonus`; -inf in a row that only fills the beam up
    bonus: float
    node: Node | None  # its place among the hotwords
    parent_row: int  # of the decoder, at the step before


class _Extension(NamedTuple):
    score: float
    row: int
    token: int


def beam_search(steps: DecoderSteps, beam: WindowBeam) -> list[list[Path]]:
    """Return each window's finished paths, best first. The host waits for a GPU at every step."""
    trie = None
    if beam.hotwords:
        trie = shared_trie(steps.tokenizer, beam.hotwords, beam.hotword_bonus)
    windows = list(range(len(steps.seconds)))  # those that are still searched
    finished: list[list[Path]] = [[] for _ in windows]
    rows = [_Prefix([], 0.0, 0.0, trie.root if trie else None, 0) for _ in windows]
    while True:
        candidates = _best_extensions(steps, rows, len(windows), beam, trie)
        beams = {}  # by the window's place in `windows`
        for place, (window, extensions) in enumerate(zip(windows, candidates, strict=True)):
            prefixes = (_extend(rows, extension, trie) for extension in extensions)
            active = _fill_beam(steps, window, prefixes, finished[window], beam.size)
            if active and len(finished[window]) < beam.size:
                beams[place] = active
        if not beams:
            return [sorted(paths, key=lambda path: -path.score) for paths in finished]
        rows = _with_equal_widths(list(beams.values()))
        remaining = None if len(beams) == len(windows) else list(beams)
        steps.select([prefix.parent_row for prefix in rows], remaining)
        steps.advance(steps.to_device([prefix.tokens[-1] for prefix in rows]))
        windows = [windows[place] for place in beams]


def _best_extensions(
    steps: DecoderSteps,
    rows: Sequence[_Prefix],
    window_count: int,
    beam: WindowBeam,
    trie: HotwordTrie | None,
) -> list[list[_Extension]]:
    """Return each window's extensions, best first: enough for a full beam if every row ends."""
    scores = steps.log_probs
    scores = scores.masked_fill(scores < scores.amax(dim=1, keepdim=True) - beam.margin, -torch.inf)
    if trie:
        scores += trie.changes([prefix.node or trie.root for prefix in rows], steps.device)
    scores += steps.to_device([prefix.score for prefix in rows]).unsqueeze(1)
    token_count = scores.shape[1]
    scores = scores.view(window_count, -1)
    best = scores.topk(min(2 * beam.size, scores.shape[1]), dim=1)
    pairs = torch.stack([best.values.double(), best.indices.double()], dim=2).tolist()
    width = len(rows) // window_count
    return [
        [
            _Extension(score, place * width + int(index) // token_count, int(index) % token_count)
            for score, index in window_pairs
            if score > -math.inf
        ]
        for place, window_pairs in enumerate(pairs)
    ]


def _extend(rows: Sequence[_Prefix], extension: _Extension, trie: HotwordTrie | None) -> _Prefix:
    parent = rows[extension.row]
    node, change = None, 0.0
    if trie and parent.node:
        node, change = trie.follow(parent.node, extension.token)
    tokens = [*parent.tokens, extension.token]
    return _Prefix(tokens, extension.score, parent.bonus + change, node, extension.row)


def _fill_beam(
    steps: DecoderSteps, window: int, prefixes: Iterable[_Prefix], finished: list[Path], size: int
) -> list[_Prefix]:
    """Return the first `size` prefixes that go on. Add any that end before those to `finished`."""
    active: list[_Prefix] = []
    for prefix in prefixes:
        has_ended = prefix.tokens[-1] == steps.tokenizer.end_id
        tokens = prefix.tokens[:-1] if has_ended else steps.cut_short(prefix.tokens, window)
        if tokens is None:
            active.append(prefix)
        elif len(finished) < size:
            bonus = prefix.bonus if has_ended else 0.0  # a loop of hotwords must gain nothing
            finished.append(Path(tokens, prefix.score - prefix.bonus, not has_ended, bonus))
        if len(active) == size:
            break
    return active


def _with_equal_widths(beams: Sequence[list[_Prefix]]) -> list[_Prefix]:
    """Return the rows of all beams. Narrow ones are filled up with rows that cannot be extended."""
    width = max(map(len, beams))
    rows = []
    for beam in beams:
        rows += beam + [beam[0]._replace(score=-math.inf)] * (width - len(beam))
    return rows
