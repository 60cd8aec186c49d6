"""Shallow fusion: a text's language score, from the language model, word bonus and hotwords.

Tokens are scored through their spelling, one character (a symbol) at a time, so any vocabulary
works with any language model. Scores are natural logarithms. `tables.py` builds a `Fusion`.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from asrlab.core.compiled import compiled, inlined
from asrlab.lm.model import Floats, Ints, NgramTable, Trie, advance, child
from asrlab.search.fusion.hotwords import Hotwords, match_hotwords

# The n-gram state, the position in the current word, and the node of the hotword automaton.
FusionState = tuple[int, int, int]

# A position is a node of the lexicon, or one of these. The first is the lexicon's root.
BEFORE_WORD = 0
_OFF_LEXICON = -1  # inside a word that the language model lacks
_AFTER_WORD = -2  # after a space that has not been charged yet; only for a character model

MIN_UNKNOWN_LOG_PROB = math.log(1e-10)  # some models give <unk> no probability at all
_SPACE_SYMBOL = ord(" ")


class Lexicon(NamedTuple):
    """The spelling trie of the language model's words. Each array has an entry per node."""

    trie: Trie
    word: Ints  # the language model's id of the word that ends at the node, or -1
    # LM look-ahead: the best 1-gram score of any word below the node. A hypothesis pays it while
    # it spells a word, and the true n-gram score replaces it when the word ends.
    look_ahead: Floats
    depth: Ints  # characters from the root


class Fusion(NamedTuple):
    """The tables and weights of the language score, in a form that compiled code can read."""

    first_symbol: Ints  # where each token starts in `symbols`, and where the last one ends
    symbols: Ints  # the spellings of all tokens, as code points
    table: NgramTable
    lexicon: Lexicon
    hotwords: Hotwords
    start: FusionState  # of an empty text
    end_word: int  # the language model's id of </s>
    unknown_word: int  # and of <unk>
    space_word: int  # and of <space>, or -1 unless the model is over characters
    lm_weight: float
    word_bonus: float
    unknown_character: float  # the log-probability of each character of an unknown word
    known_words: bool  # unknown words are forbidden
    has_hotwords: bool
    max_token_bonus: float  # the most that one token can earn in word bonuses


@inlined
def _score_unknown_word(fusion: Fusion, history: int, characters: int) -> tuple[float, int]:
    """Return the log-probability of an unknown word of this length, and the next n-gram state.

    Unknown words in a row pay for `<unk>` once, so that gluing them together saves nothing.
    """
    log_prob, next_history = advance(fusion.table, history, fusion.unknown_word)
    if fusion.table.trie.label[history] == fusion.unknown_word:
        log_prob = 0.0
    return max(log_prob, MIN_UNKNOWN_LOG_PROB) + characters * fusion.unknown_character, next_history


@inlined
def _word_lm_step(
    fusion: Fusion, history: int, position: int, symbol: int
) -> tuple[float, int, int]:
    """Score one symbol with a model over words. Returns the score, n-gram state and position."""
    lexicon = fusion.lexicon
    ends_word = symbol == _SPACE_SYMBOL
    if position == _OFF_LEXICON:
        if ends_word:
            return 0.0, history, BEFORE_WORD
        return fusion.unknown_character, history, position
    if ends_word:
        word = lexicon.word[position]
        characters = lexicon.depth[position]
        next_position = BEFORE_WORD
    else:
        node = child(lexicon.trie, position, symbol)
        if node >= 0:
            return lexicon.look_ahead[node] - lexicon.look_ahead[position], history, node
        word = -1
        characters = lexicon.depth[position] + 1
        next_position = _OFF_LEXICON
    if word == fusion.unknown_word:  # a hotword that the model lacks: its spelling is free
        log_prob, history = _score_unknown_word(fusion, history, 0)
    elif word >= 0:
        log_prob, history = advance(fusion.table, history, word)
    elif fusion.known_words:
        log_prob = -math.inf
    else:
        log_prob, history = _score_unknown_word(fusion, history, characters)
    return log_prob - lexicon.look_ahead[position], history, next_position


@inlined
def _character_lm_step(
    fusion: Fusion, history: int, position: int, symbol: int
) -> tuple[float, int, int]:
    """Score one symbol with a model over characters. Returns what `_word_lm_step` does."""
    if symbol == _SPACE_SYMBOL:  # charged only if another word follows
        return 0.0, history, _AFTER_WORD
    space_log_prob = 0.0
    if position == _AFTER_WORD:
        space_log_prob, history = advance(fusion.table, history, fusion.space_word)
    word = fusion.unknown_word
    node = child(fusion.lexicon.trie, 0, symbol)
    if node >= 0 and fusion.lexicon.word[node] >= 0:
        word = fusion.lexicon.word[node]
    log_prob, history = advance(fusion.table, history, word)
    return space_log_prob + max(log_prob, MIN_UNKNOWN_LOG_PROB), history, _OFF_LEXICON


@inlined
def _step(fusion: Fusion, state: FusionState, symbol: int) -> tuple[float, FusionState]:
    """Return the change in the language score for one more symbol, and the next state."""
    history, position, hotword_node = state
    between_words = position in (BEFORE_WORD, _AFTER_WORD)
    if between_words and symbol == _SPACE_SYMBOL:
        return 0.0, state
    if fusion.space_word < 0:
        log_prob, history, position = _word_lm_step(fusion, history, position, symbol)
    else:
        log_prob, history, position = _character_lm_step(fusion, history, position, symbol)
    if log_prob == -math.inf:
        return log_prob, state
    gain = fusion.lm_weight * log_prob
    if between_words:  # this symbol starts a word
        gain += fusion.word_bonus
    hotword_gain, hotword_node = match_hotwords(fusion.hotwords, hotword_node, symbol)
    return gain + hotword_gain, (history, position, hotword_node)


@inlined
def extend(fusion: Fusion, state: FusionState, token: int) -> tuple[float, FusionState]:
    """Return the change in score for one more token (-inf if forbidden), and the next state."""
    total = 0.0
    for index in range(fusion.first_symbol[token], fusion.first_symbol[token + 1]):
        gain, state = _step(fusion, state, fusion.symbols[index])
        total += gain
        if gain == -math.inf:
            break
    return total, state


@inlined
def max_gain(fusion: Fusion, state: FusionState) -> float:
    """Return an upper bound on what `extend` can give for any token in this state.

    No probability is above 1, but a word's LM look-ahead has been paid in advance, and comes back
    when the word ends or leaves the lexicon.
    """
    if fusion.has_hotwords:
        return math.inf
    position = state[1]
    gain = 0.0
    if position > 0 and fusion.space_word < 0:
        spelling = (fusion.lexicon.depth[position] + 1) * fusion.unknown_character
        leaving_lexicon = fusion.lm_weight * (spelling - fusion.lexicon.look_ahead[position])
        ending_word = _step(fusion, state, _SPACE_SYMBOL)[0]
        gain = max(0.0, leaving_lexicon, ending_word)
    return gain + fusion.max_token_bonus


@inlined
def end_score(fusion: Fusion, state: FusionState) -> float:
    """Return the change in score if the text ends here: -inf in half a word under `known_words`."""
    gain, (history, _, hotword_node) = _step(fusion, state, _SPACE_SYMBOL)
    ending = fusion.lm_weight * advance(fusion.table, history, fusion.end_word)[0]
    return float(gain + ending - fusion.hotwords.credit[hotword_node])


@compiled
def score_prefixes(
    fusion: Fusion, texts: NDArray[np.int64], lengths: NDArray[np.int64]
) -> NDArray[np.float64]:
    """Return (texts, longest + 1): each text's score if it ended after 0, 1, 2... of its tokens.

    `texts` is (texts, longest), padded. The result is -inf past a text's length.
    """
    scores = np.full((len(texts), texts.shape[1] + 1), -math.inf)
    for row in range(len(texts)):
        total = 0.0
        state = fusion.start
        for length in range(lengths[row] + 1):
            scores[row, length] = total + end_score(fusion, state)
            if length < lengths[row]:
                gain, state = extend(fusion, state, texts[row, length])
                total += gain
    return scores
