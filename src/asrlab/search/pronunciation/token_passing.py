"""The compiled inner loop of the lexicon search: Viterbi beam search over the decoding graph.

A hypothesis is a state of the graph, the CTC label of its last frame, and a node of the hotword
automaton. Paths that agree in those three have the same future, so only the best is kept. Its score
includes its state's LM look-ahead and hotword credit. Scores are natural logarithms.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from asrlab.core.compiled import compiled
from asrlab.lm.model import Floats, Ints, advance
from asrlab.search.fusion.hotwords import START_NODE, Hotwords, match_hotwords
from asrlab.search.pronunciation._internal import internal
from asrlab.search.pronunciation.graph import NONE, Graph, Records, enter_context, expand

Scores = NDArray[np.float64]

HYPOTHESIS = np.dtype(
    [
        ("state", np.int32),
        ("label", np.int32),  # a phone, or the blank
        ("hotword_node", np.int32),
        ("history", np.int32),  # see lattice.py
        ("slot", np.int32),  # its place in the hash table of its frame
    ]
)
_COUNTERS = np.dtype(
    [("count", np.int64), ("links", np.int64), ("best", np.float64), ("cutoff", np.float64)]
)
_BISECTIONS = 12  # of the range of scores, to find the cutoff that fills the beam
_HASH_MULTIPLIER = 0x5851F42D4C957F2D


class Settings(NamedTuple):
    """The search's weights and limits, in a form that compiled code can read."""

    blank: int
    size: int
    token_margin: float
    text_margin: float
    lm_weight: float
    word_bonus: float
    blank_penalty: float
    hotword_bonus: float  # 0 without hotwords
    hotwords: Hotwords
    keeps_alternatives: bool  # the losers of recombinations go into the lattice
    max_successors: int  # that one hypothesis can have after one frame


class _Candidates(NamedTuple):
    """The hypotheses after the frame that is being searched."""

    hypotheses: Records
    scores: Scores
    slots: Ints  # a hash table of indices. An entry counts only if its hypothesis points back.
    links: Records  # the utterance's lattice
    # (1,): the number of hypotheses and of links, the best score, and the least that is kept.
    counters: Records


@compiled
def search_frames(
    log_probs: Floats,
    graph: Graph,
    links: Records,
    link_count: int,
    old_beam: Records,
    old_scores: Scores,
    settings: Settings,
) -> tuple[int, int, Records, Scores]:
    """Advance a beam, with its best hypothesis first, over (time, units) log-probabilities.

    Returns the number of frames that were searched, the number of links, the new beam and its
    scores. It stops early if `graph` or `links` needs more room. The old beam stays as it is.
    """
    room = 2 * settings.size + settings.max_successors
    slot_count = 1
    while slot_count < 2 * room:
        slot_count *= 2
    beam = np.empty(room, HYPOTHESIS)
    scores = np.empty(room)
    count = len(old_beam)
    for i in range(count):
        beam[i] = old_beam[i]
        scores[i] = old_scores[i]
    spare_beam = np.empty(room, HYPOTHESIS)
    spare_scores = np.empty(room)
    slots = np.zeros(slot_count, np.int32)
    counters = np.zeros(1, _COUNTERS)
    counters[0].links = link_count
    frame = np.empty(log_probs.shape[1])
    all_in_blank = False
    for time in range(len(log_probs)):
        best_phone = _read_frame(log_probs[time], settings, frame)
        only_blank = best_phone == -math.inf
        if only_blank and all_in_blank:  # nothing can change but all scores alike
            for i in range(count):
                scores[i] += frame[settings.blank]
            continue
        candidates = _Candidates(spare_beam, spare_scores, slots, links, counters)
        if not _search_frame(frame, best_phone, graph, beam, scores, count, candidates, settings):
            return time, counters[0].links, beam[:count], scores[:count]
        if counters[0].count:  # or else no path fits this frame, which is then left out
            count = counters[0].count
            beam, spare_beam = spare_beam, beam
            scores, spare_scores = spare_scores, scores
            all_in_blank = only_blank
    return len(log_probs), counters[0].links, beam[:count], scores[:count]


@internal
def _read_frame(log_probs: Floats, settings: Settings, frame: Scores) -> float:
    """Copy a frame with its blank penalty, and -inf for phones beyond the token margin.

    Returns the score of the best phone, which is -inf if the frame is surely blank.
    """
    blank_score = log_probs[settings.blank] - settings.blank_penalty
    best_phone = -math.inf
    for unit in range(len(frame)):
        if unit != settings.blank and log_probs[unit] > best_phone:
            best_phone = log_probs[unit]
    least = max(best_phone, blank_score) - settings.token_margin
    for unit in range(len(frame)):
        frame[unit] = log_probs[unit] if log_probs[unit] >= least else -math.inf
    frame[settings.blank] = blank_score
    return best_phone if best_phone >= least else -math.inf


@internal
def _search_frame(
    frame: Scores,
    best_phone: float,
    graph: Graph,
    beam: Records,
    scores: Scores,
    count: int,
    candidates: _Candidates,
    settings: Settings,
) -> bool:
    """Fill `candidates` with the beam after `frame`. Returns False if an array needs more room."""
    counters = candidates.counters[0]
    counters.count = 0
    counters.best = -math.inf
    counters.cutoff = -math.inf
    best_gain = best_phone + max(settings.word_bonus, 0.0)  # of any next phone
    if settings.hotword_bonus and best_phone > -math.inf:
        best_gain = math.inf
    for i in range(count):
        if counters.links + 2 * settings.max_successors > len(candidates.links):
            return False
        source = beam[i]
        label = settings.blank  # and then the same phone again
        while True:
            score = scores[i] + frame[label]
            if score > counters.cutoff:
                hotword_node = source.hotword_node
                _add(candidates, source.state, label, hotword_node, source.history, score, settings)
            if label == source.label:
                break
            label = source.label
        may_extend = scores[i] + best_gain > counters.cutoff
        if may_extend and not _extend(frame, graph, source, scores[i], candidates, settings):
            return False
        if counters.count > 2 * settings.size or i == count - 1:
            _prune(candidates, settings.size, i < count - 1)
    return True


@internal
def _extend(
    frame: Scores,
    graph: Graph,
    source: Any,
    score: float,
    candidates: _Candidates,
    settings: Settings,
) -> bool:
    """Add the successors of a hypothesis that begin a phone. Returns False if `graph` is full."""
    counters = candidates.counters[0]
    state = graph.states[source.state]
    if state.first_arc == NONE and not expand(graph, source.state):
        return False
    credit = graph.tree.hotword_credit
    score -= settings.lm_weight * state.inner_look_ahead
    if state.node == 0:
        score += settings.word_bonus
    elif settings.hotword_bonus:
        score -= settings.hotword_bonus * credit[state.node]
    for index in range(state.first_arc, state.first_word_arc):
        arc = graph.arcs[index]
        entered = score + frame[arc.label] + settings.lm_weight * arc.log_prob
        lent = 0.0
        if settings.hotword_bonus:
            child = graph.tree.trie.first[state.node] + index - state.first_arc
            lent = settings.hotword_bonus * credit[child]
        if not entered + lent > counters.cutoff or arc.label == source.label:
            continue  # the same phone twice needs a blank between
        target = graph.states[arc.target]
        if target.first_arc == NONE and not expand(graph, arc.target):
            return False
        if graph.sizes[0].states + graph.tree.max_homophones > len(graph.states):
            return False  # each word that ends may need a state
        entered -= settings.lm_weight * target.look_ahead
        inside = entered + lent + settings.lm_weight * target.inner_look_ahead
        if target.first_word_arc > target.first_arc and inside > counters.cutoff:
            hotword_node = source.hotword_node
            _add(candidates, arc.target, arc.label, hotword_node, source.history, inside, settings)
        _end_words(graph, source, arc, entered, candidates, settings)
    return True


@internal
def _end_words(
    graph: Graph,
    source: Any,
    phone_arc: Any,
    score: float,
    candidates: _Candidates,
    settings: Settings,
) -> None:
    """Add a hypothesis for each word that ends with `phone_arc`. `score` has no look-ahead."""
    counters = candidates.counters[0]
    state = graph.states[phone_arc.target]
    for index in range(state.first_word_arc, state.end_arc):
        arc = graph.arcs[index]
        ended = score + settings.lm_weight * arc.log_prob
        hotword_node = START_NODE
        if settings.hotword_bonus:
            gain, hotword_node = _match_word(graph, settings, source.hotword_node, arc.label)
            ended += gain
        if not ended > counters.cutoff:
            continue
        root, backoff = enter_context(graph, arc.target)
        ended += settings.lm_weight * backoff
        if ended > counters.cutoff:
            history = counters.links
            counters.links += 1
            candidates.links[history].previous = source.history
            candidates.links[history].pronunciation = arc.label
            _add(candidates, root, phone_arc.label, hotword_node, history, ended, settings)


@internal
def _match_word(
    graph: Graph, settings: Settings, node: int, pronunciation: int
) -> tuple[float, int]:
    """Return the change in the hotwords' score for one more word, and the automaton's next node."""
    first = graph.tree.first_symbol[pronunciation]
    end = graph.tree.first_symbol[pronunciation + 1]
    if first == end:  # a word of no hotword ends any partial match
        return -float(settings.hotwords.credit[node]), START_NODE
    total = 0.0
    for index in range(first, end):
        gain, node = match_hotwords(settings.hotwords, node, graph.tree.symbols[index])
        total += gain
    return total, node


@internal
def _add(
    candidates: _Candidates,
    state: int,
    label: int,
    hotword_node: int,
    history: int,
    score: float,
    settings: Settings,
) -> None:
    """Add a candidate that is above the cutoff, or recombine it with its equal."""
    counters = candidates.counters[0]
    if score > counters.best:
        counters.best = score
        counters.cutoff = max(counters.cutoff, score - settings.text_margin)
    index = _find_or_insert(candidates, counters.count, state, label, hotword_node)
    hypothesis = candidates.hypotheses[index]
    if index == counters.count:
        counters.count += 1
        hypothesis.history = history
        candidates.scores[index] = score
        return
    lead = score - candidates.scores[index]
    loser = history
    if lead > 0:
        loser = hypothesis.history
        hypothesis.history = history
        candidates.scores[index] = score
    if settings.keeps_alternatives and loser != hypothesis.history:
        link = candidates.links[counters.links]
        link.previous = hypothesis.history
        link.pronunciation = NONE
        link.alternative = loser
        link.loss = abs(lead)
        hypothesis.history = counters.links
        counters.links += 1


@internal
def _find_or_insert(
    candidates: _Candidates, count: int, state: int, label: int, hotword_node: int
) -> int:
    """Return the index of this hypothesis among the first `count`, or put it at index `count`."""
    mask = len(candidates.slots) - 1
    key = (state << 20) + (hotword_node << 8) + label
    slot = (key * _HASH_MULTIPLIER >> 40) & mask
    while True:
        index = candidates.slots[slot]
        found = candidates.hypotheses[index]
        if index >= count or found.slot != slot:
            break
        if found.state == state and found.label == label and found.hotword_node == hotword_node:
            return int(index)
        slot = (slot + 1) & mask
    candidates.slots[slot] = count
    new = candidates.hypotheses[count]
    new.state = state
    new.label = label
    new.hotword_node = hotword_node
    new.slot = slot
    return count


@internal
def _prune(candidates: _Candidates, size: int, more_to_come: bool) -> None:
    """Keep at most `size` of the candidates above the cutoff, which rises if there are more.

    If `more_to_come`, the hash table is rebuilt. Otherwise the best candidate is put first.
    """
    counters = candidates.counters[0]
    hypotheses = candidates.hypotheses
    scores = candidates.scores[: counters.count]
    if _count_from(scores, counters.cutoff) > size:
        too_low = counters.cutoff
        counters.cutoff = counters.best
        for _ in range(_BISECTIONS):
            middle = (too_low + counters.cutoff) / 2
            if _count_from(scores, middle) > size:
                too_low = middle
            else:
                counters.cutoff = middle
    kept = 0
    best = 0
    for i in range(len(scores)):
        if scores[i] < counters.cutoff or kept == size:
            continue
        hypotheses[kept] = hypotheses[i]
        scores[kept] = scores[i]
        if scores[kept] > scores[best]:
            best = kept
        if more_to_come:
            moved = hypotheses[kept]
            _find_or_insert(candidates, kept, moved.state, moved.label, moved.hotword_node)
        kept += 1
    counters.count = kept
    if best and not more_to_come:  # by way of the last row, which a full beam does not reach
        hypotheses[-1] = hypotheses[0]
        hypotheses[0] = hypotheses[best]
        hypotheses[best] = hypotheses[-1]
        scores[0], scores[best] = scores[best], scores[0]


@internal
def _count_from(scores: Scores, least: float) -> int:
    count = 0
    for i in range(len(scores)):
        count += scores[i] >= least
    return count


@compiled
def final_scores(graph: Graph, beam: Records, scores: Scores, settings: Settings) -> Scores:
    """Return each hypothesis's score if the utterance ends here: -inf in the middle of a word."""
    finals = np.empty(len(beam))
    for i in range(len(beam)):
        state = graph.states[beam[i].state]
        finals[i] = -math.inf
        if state.node == 0:
            log_prob, _ = advance(graph.table, state.context, graph.tree.end_word)
            credit = settings.hotwords.credit[beam[i].hotword_node]
            finals[i] = scores[i] + settings.lm_weight * log_prob - credit
    return finals
