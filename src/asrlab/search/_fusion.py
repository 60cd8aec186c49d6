"""What a text scores apart from its sound: language model, word bonus and hotwords.

Tokens are scored through their spelling, so any vocabulary works with any language model. A state
is three numbers: the n-gram state, the place in the current word, and the hotword node.
"""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from asrlab.core.compiled import compiled, inlined
from asrlab.core.errors import AsrlabError
from asrlab.lm.arpa import END, START, UNKNOWN
from asrlab.lm.model import Floats, Ints, LanguageModel, NgramTable, Trie, advance, child, no_model
from asrlab.models.greedy import Hypothesis
from asrlab.search import _hotwords
from asrlab.search._hotwords import Hotwords, build_hotwords, match, spelling_trie
from asrlab.search.config import UNTUNED_WEIGHT, BeamConfig
from asrlab.text.normalize import split_words
from asrlab.text.vocab import SPACE, Vocabulary

State = tuple[int, int, int]

_GAP = ord(" ")
# Places in a word, besides the nodes of the lexicon. Only a character model uses _AFTER_WORD.
_BEFORE_WORD, _OFF_LEXICON, _AFTER_WORD = 0, -1, -2
_LEAST_UNKNOWN = math.log(1e-10)  # some models give <unk> no probability at all


class Lexicon(NamedTuple):
    trie: Trie
    word: Ints  # the language model's id of the word that ends at each node, or -1
    outlook: Floats  # the best 1-gram that a node can become: charged early, and settled later
    depth: Ints


class Fusion(NamedTuple):
    first_symbol: Ints  # of each token in `symbols`, and the end of the last
    symbols: Ints
    table: NgramTable
    lexicon: Lexicon
    hotwords: Hotwords
    start: State
    end: int
    unknown: int
    space: int  # -1 unless the model is over characters
    weight: float
    word_bonus: float
    letter: float  # log-probability of each character of an unknown word
    known_words: bool
    has_hotwords: bool
    token_bonus: float  # the most that one token can earn in word bonuses


def build_fusion(
    config: BeamConfig, vocab: Vocabulary, lm: LanguageModel | None, hotwords: Collection[str]
) -> Fusion:
    if config.known_words and (lm is None or SPACE in lm.words):
        raise AsrlabError("known_words needs a language model over words")
    weight = UNTUNED_WEIGHT if config.lm_weight is None else config.lm_weight
    lm, weight = (lm, weight) if lm else (no_model(), 0.0)
    ids = {word: i for i, word in enumerate(lm.words)}
    spellings = [vocab.spell(token) for token in vocab.tokens]
    return Fusion(
        np.cumsum([0, *map(len, spellings)], dtype=np.int32),
        np.array([ord(character) for character in "".join(spellings)], np.int32),
        lm.table,
        _build_lexicon(lm, ids, [] if SPACE in ids else hotwords),
        build_hotwords(hotwords, config.hotword_bonus),
        (ids[START] + 1, _BEFORE_WORD, _hotwords.START),
        ids[END],
        ids[UNKNOWN],
        ids.get(SPACE, -1),
        float(weight),
        float(config.word_bonus or 0),
        -math.log(len({*"".join(spellings), " "})),
        config.known_words,
        bool(hotwords),
        max(0.0, config.word_bonus or 0) * max(len(text.split()) for text in spellings),
    )


def allowed_lag(fusion: Fusion, text_margin: float | None) -> float:
    """How far behind the best a text may fall. A hotword can come back from anywhere."""
    return math.inf if fusion.has_hotwords else float(text_margin or math.inf)


def _build_lexicon(lm: LanguageModel, ids: dict[str, int], hotwords: Iterable[str]) -> Lexicon:
    """A hotword that the model lacks counts as `<unk>`, with nothing to pay for its spelling."""
    words = {word: ids[UNKNOWN] for phrase in hotwords for word in split_words(phrase)}
    words |= {word: i for word, i in ids.items() if word not in (START, END, UNKNOWN, SPACE)}
    trie, nodes = spelling_trie(words)
    ends, found = [nodes[word] for word in words], np.array([*words.values()], np.int32)
    word, outlook = np.full(len(nodes), -1, np.int32), np.full(len(nodes), -np.inf, np.float32)
    word[ends], outlook[ends] = found, lm.table.log_prob[found + 1].clip(min=_LEAST_UNKNOWN)
    depth = np.array([*map(len, nodes)], np.int32)
    parents = np.repeat(np.arange(len(nodes)), np.diff(trie.first))
    for level in range(depth.max(), 1, -1):
        low, high = depth.searchsorted([level, level + 1])
        np.maximum.at(outlook, parents[low - 1 : high - 1], outlook[low:high])
    outlook[0] = 0
    return Lexicon(trie, word, outlook, depth)


@inlined
def _unknown_word(fusion: Fusion, history: int, letters: int) -> tuple[float, int]:
    """Unknown words in a row pay for `<unk>` once, so that gluing them together saves nothing."""
    cost, following = advance(fusion.table, history, fusion.unknown)
    if fusion.table.trie.label[history] == fusion.unknown:
        cost = 0.0
    return max(cost, _LEAST_UNKNOWN) + letters * fusion.letter, following


@inlined
def _step_in_word(fusion: Fusion, history: int, place: int, symbol: int) -> tuple[float, int, int]:
    lexicon = fusion.lexicon
    if place == _OFF_LEXICON:
        return (0.0, history, _BEFORE_WORD) if symbol == _GAP else (fusion.letter, history, place)
    if symbol != _GAP:
        node = child(lexicon.trie, place, symbol)
        if node >= 0:
            return lexicon.outlook[node] - lexicon.outlook[place], history, node
    word = lexicon.word[place] if symbol == _GAP else -1
    if word == fusion.unknown:
        cost, history = _unknown_word(fusion, history, 0)
    elif word >= 0:
        cost, history = advance(fusion.table, history, word)
    elif fusion.known_words:
        cost = -math.inf
    else:
        cost, history = _unknown_word(fusion, history, lexicon.depth[place] + (symbol != _GAP))
    return cost - lexicon.outlook[place], history, _BEFORE_WORD if symbol == _GAP else _OFF_LEXICON


@inlined
def _step_by_character(
    fusion: Fusion, history: int, place: int, symbol: int
) -> tuple[float, int, int]:
    if symbol == _GAP:  # charged only if another word follows
        return 0.0, history, _AFTER_WORD
    gap = 0.0
    if place == _AFTER_WORD:
        gap, history = advance(fusion.table, history, fusion.space)
    node = child(fusion.lexicon.trie, 0, symbol)
    word = fusion.lexicon.word[node] if node >= 0 else -1
    cost, history = advance(fusion.table, history, word if word >= 0 else fusion.unknown)
    return gap + max(cost, _LEAST_UNKNOWN), history, _OFF_LEXICON


@inlined
def _step(fusion: Fusion, state: State, symbol: int) -> tuple[float, State]:
    history, place, hot = state
    between = place in (_BEFORE_WORD, _AFTER_WORD)
    if between and symbol == _GAP:
        return 0.0, state
    if fusion.space < 0:
        cost, history, place = _step_in_word(fusion, history, place, symbol)
    else:
        cost, history, place = _step_by_character(fusion, history, place, symbol)
    if cost == -math.inf:
        return cost, state
    gain, hot = match(fusion.hotwords, hot, symbol)
    return fusion.weight * cost + between * fusion.word_bonus + gain, (history, place, hot)


@inlined
def extend(fusion: Fusion, state: State, token: int) -> tuple[float, State]:
    """The change in score for one more token, -inf if it is not allowed, and the next state."""
    total = 0.0
    for index in range(fusion.first_symbol[token], fusion.first_symbol[token + 1]):
        gain, state = _step(fusion, state, fusion.symbols[index])
        total += gain
        if gain == -math.inf:
            break
    return total, state


@inlined
def most_gain(fusion: Fusion, state: State) -> float:
    """A bound on what `extend` can give. No probability is above 1, but a word's outlook has been
    charged ahead, and comes back when the word ends or leaves the lexicon."""
    if fusion.has_hotwords:
        return math.inf
    place, gain = state[1], 0.0
    if place > 0 and fusion.space < 0:
        leaving = (fusion.lexicon.depth[place] + 1) * fusion.letter - fusion.lexicon.outlook[place]
        gain = max(0.0, fusion.weight * leaving, _step(fusion, state, _GAP)[0])
    return gain + fusion.token_bonus


@inlined
def end_score(fusion: Fusion, state: State) -> float:
    """The change in score if the text ends here; -inf in half a word under `known_words`."""
    gain, (history, _, hot) = _step(fusion, state, _GAP)
    ending = fusion.weight * advance(fusion.table, history, fusion.end)[0]
    return float(gain + ending - fusion.hotwords.credit[hot])


@compiled
def extend_each(fusion: Fusion, rows: NDArray[np.int64]) -> list[tuple[float, State]]:
    """`extend` for rows of a state and a token. One call from Python costs more than many steps."""
    return [extend(fusion, (row[0], row[1], row[2]), row[3]) for row in rows]


@compiled
def _score_texts(fusion: Fusion, texts: NDArray[np.int64]) -> NDArray[np.float64]:
    """For rows of tokens padded with 0: their score if it ended after 0, 1, 2... tokens."""
    scores = np.full((len(texts), texts.shape[1]), -math.inf)
    for row in range(len(texts)):
        total, state = 0.0, fusion.start
        for length, token in enumerate(texts[row]):
            scores[row, length] = total + end_score(fusion, state)
            if not token:
                break
            gain, state = extend(fusion, state, token)
            total += gain
    return scores


def rank(fusion: Fusion, hypotheses: Sequence[Hypothesis]) -> list[Hypothesis]:
    """Add the `language` score of each finished text, and sort them, best first."""
    width = 1 + max(len(found.tokens) for found in hypotheses)
    texts = np.array([found.tokens + [0] * (width - len(found.tokens)) for found in hypotheses])
    whole, cut = [], []
    for found, scores in zip(hypotheses, _score_texts(fusion, texts), strict=True):
        length = int(np.flatnonzero(np.isfinite(scores))[-1])
        scored = replace(found, scores={**found.scores, "language": float(scores[length])})
        if length == len(found.tokens):
            whole.append(scored)
        else:  # under known_words, it ends in half a word
            cut.append(scored.first(length))
    return sorted(whole or cut, key=lambda found: -found.score)
