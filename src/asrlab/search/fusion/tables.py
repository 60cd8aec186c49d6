"""Building a `Fusion` from a tokenizer, a language model and hotwords, and ranking texts by it."""

import math
from collections.abc import Collection, Iterable, Sequence

import numpy as np

from asrlab.core.errors import AsrlabError
from asrlab.lm.arpa import END, START, UNKNOWN
from asrlab.lm.model import LanguageModel, no_model
from asrlab.search.config import UNTUNED_LM_WEIGHT, BeamConfig
from asrlab.search.fusion.hotwords import START_NODE
from asrlab.search.fusion.scoring import (
    BEFORE_WORD,
    MIN_UNKNOWN_LOG_PROB,
    Fusion,
    Lexicon,
    score_prefixes,
)
from asrlab.search.fusion.spelling import build_hotwords, spelling_trie
from asrlab.search.interface.hypothesis import Hypothesis
from asrlab.search.interface.network import pad_tokens
from asrlab.text.normalize import split_words
from asrlab.text.tokenizer import Tokenizer
from asrlab.text.vocab import SPACE


def build_fusion(
    config: BeamConfig, tokenizer: Tokenizer, lm: LanguageModel | None, hotwords: Collection[str]
) -> Fusion:
    """Return the language scorer of one search. `hotwords` are normalised phrases."""
    return with_settings(build_tables(tokenizer, lm, hotwords), config, lm, hotwords)


def build_tables(
    tokenizer: Tokenizer, lm: LanguageModel | None, hotwords: Collection[str]
) -> Fusion:
    """Build the costly part of a `Fusion`, which no setting changes, for `with_settings` to finish.

    Until then its `max_token_bonus` is that of a word bonus of 1.
    """
    lm = lm or no_model()
    word_ids = {word: i for i, word in enumerate(lm.words)}
    spellings = [tokenizer.spell(token) for token in tokenizer.tokens]
    special_ids = [tokenizer.blank_id, tokenizer.start_id, tokenizer.end_id, *tokenizer.prompt_ids]
    for token in special_ids:
        spellings[token] = ""
    characters = "".join(spellings)
    # A model over characters can spell any hotword, so its lexicon needs none.
    extra_phrases = () if SPACE in word_ids else hotwords
    return Fusion(
        first_symbol=np.cumsum([0, *map(len, spellings)], dtype=np.int32),
        symbols=np.array([ord(character) for character in characters], np.int32),
        table=lm.table,
        lexicon=_build_lexicon(lm, word_ids, extra_phrases),
        hotwords=build_hotwords((), 0.0),
        start=(word_ids[START] + 1, BEFORE_WORD, START_NODE),  # word i has the 1-gram node i + 1
        end_word=word_ids[END],
        unknown_word=word_ids[UNKNOWN],
        space_word=word_ids.get(SPACE, -1),
        lm_weight=0.0,
        word_bonus=0.0,
        unknown_character=-math.log(len({*characters, " "})),
        known_words=False,
        has_hotwords=False,
        max_token_bonus=float(max(len(spelling.split()) for spelling in spellings)),
    )


def with_settings(
    tables: Fusion, config: BeamConfig, lm: LanguageModel | None, hotwords: Collection[str]
) -> Fusion:
    """Give the result of `build_tables` the weights of `config`. The tables are shared."""
    if config.known_words and (lm is None or tables.space_word >= 0):
        raise AsrlabError("known_words needs a language model over words")
    if lm is None:
        lm_weight = 0.0
    elif config.lm_weight is None:
        lm_weight = UNTUNED_LM_WEIGHT
    else:
        lm_weight = float(config.lm_weight)
    word_bonus = float(config.word_bonus or 0)
    if hotwords:
        automaton = build_hotwords(hotwords, config.hotword_bonus)
        tables = tables._replace(hotwords=automaton, has_hotwords=True)
    return tables._replace(
        lm_weight=lm_weight,
        word_bonus=word_bonus,
        known_words=config.known_words,
        max_token_bonus=max(0.0, word_bonus) * tables.max_token_bonus,
    )


def _build_lexicon(lm: LanguageModel, word_ids: dict[str, int], phrases: Iterable[str]) -> Lexicon:
    """Build the spelling trie. A word of `phrases` that the model lacks is entered as `<unk>`."""
    entries = {word: word_ids[UNKNOWN] for phrase in phrases for word in split_words(phrase)}
    entries |= {word: i for word, i in word_ids.items() if word not in (START, END, UNKNOWN, SPACE)}
    spelling = spelling_trie(list(entries))
    ids = np.array(list(entries.values()), np.int32)
    word = np.full(len(spelling.depth), -1, np.int32)
    word[spelling.end_nodes] = ids
    look_ahead = np.full(len(word), -np.inf, np.float32)
    look_ahead[spelling.end_nodes] = lm.table.log_prob[ids + 1].clip(min=MIN_UNKNOWN_LOG_PROB)
    for level in reversed(spelling.levels[1:]):  # each parent takes the best of its children
        np.maximum.at(look_ahead, spelling.parent[level], look_ahead[level].copy())
    look_ahead[0] = 0
    return Lexicon(spelling.trie, word, look_ahead, spelling.depth)


def pruning_margin(fusion: Fusion, text_margin: float | None, nbest: bool) -> float:
    """Return how far below the best a hypothesis may fall before it is dropped, in nats.

    There is no limit for an n-best list, which needs the beam full, nor with hotwords, whose bonus
    can bring a hypothesis back from any distance.
    """
    if nbest or fusion.has_hotwords or text_margin is None:
        return math.inf
    return float(text_margin)


def rank(fusion: Fusion, hypotheses: Sequence[Hypothesis]) -> list[Hypothesis]:
    """Add the `language` score of each finished hypothesis, and sort them, best first.

    Under `known_words`, one that ends in half a word is dropped. If all do, they lose that half.
    """
    texts, lengths = pad_tokens([hypothesis.tokens for hypothesis in hypotheses])
    prefix_scores = score_prefixes(fusion, texts, lengths).tolist()
    whole = []
    truncated = []
    for hypothesis, scores in zip(hypotheses, prefix_scores, strict=True):
        length = len(hypothesis.tokens)
        while scores[length] == -math.inf:
            length -= 1
        scored = hypothesis.with_score("language", scores[length])
        if length == len(hypothesis.tokens):
            whole.append(scored)
        else:
            truncated.append(scored.truncated(length))
    return sorted(whole or truncated, key=lambda hypothesis: -hypothesis.score)
