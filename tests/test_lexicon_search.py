"""The search `lexicon` against brute force, and the blank penalty of every CTC search."""

import functools
import itertools
import math
import random

import numpy as np
import pytest

from asrlab.core.errors import AsrlabError
from asrlab.lm.config import LmConfig
from asrlab.lm.estimate import estimate
from asrlab.lm.model import build_language_model
from asrlab.runtime.tuning import BLANK_PENALTIES, BONUSES, WEIGHTS, climb, open_settings
from asrlab.search import beam, ctc_greedy, greedy, lexicon
from asrlab.search.algorithms import lexicon_beam
from asrlab.search.base import SearchContext
from asrlab.search.capabilities import Capability
from asrlab.search.interface.network import ArrayClip, CtcScores
from asrlab.search.pronunciation import cache
from asrlab.text.vocab import Vocabulary
from test_lm import log_probs

PHONES = Vocabulary("phone", ["<blank>", "A", "B", "K"])
# Homophones, variants, a repeated phone, and words that begin others. Only hotwords have "kab".
LEXICON = {
    "a": ["A"],
    "ah": ["A", "A A"],
    "ab": ["A B"],
    "back": ["B A K", "B K"],
    "bak": ["B A K"],
    "baa": ["B A"],
    "k": ["K", "K A"],
    "kab": ["K A B"],
    "zed": ["Z"],
}
WEIGHTED = {"lm_weight": 0.7, "word_bonus": 0.4, "blank_penalty": 0.3, "hotword_bonus": 0.6}
UNLIMITED = {"size": 5000, "margin": 1000.0, "text_margin": 1000.0, "list_size": 60}


def variants(word):
    return [tuple(phones.split()) for phones in LEXICON[word]]


@functools.cache
def language_model(order=3, prune=(0,)):
    draw = random.Random(order)
    words = [word for word in LEXICON if word != "kab"]
    text = [draw.choices(words, k=draw.randint(1, 5)) for _ in range(20)]
    return build_language_model(estimate([words, *text], LmConfig(order=order, prune=list(prune))))


def make_search(lm, hotwords=(), workers=0, **settings):
    tokenizers = {"text": PHONES}
    context = SearchContext(None, (Capability.CTC,), tokenizers, lm, hotwords, workers, variants)
    return lexicon.build_search(lexicon.Config(**settings), context)


def random_scores(seed, frames=6):
    logits = np.random.default_rng(seed).normal(0, 2, (frames, len(PHONES)))
    return (logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)).astype(np.float32)


def spikes(phones):
    """Return scores that are sure of these phones, with two blank frames after each."""
    labels = [label for phone in PHONES.encode(phones) for label in (phone, 0, 0)]
    return np.where(np.eye(len(PHONES))[labels], 0, -30).astype(np.float32)


def clip(scores):
    return ArrayClip(scores[:, :0], {"text": CtcScores(scores, np.arange(len(scores)))})


def text(hypothesis):
    return " ".join(word.text for word in hypothesis.words)


def word_sequences(phones, words):
    """Yield every sequence of `words` that can be said as `phones`."""
    if not phones:
        yield ()
    for word in words:
        for variant in variants(word):
            if phones[: len(variant)] == variant:
                yield from ((word, *rest) for rest in word_sequences(phones[len(variant) :], words))


def brute_force(scores, lm, hotwords):
    """Return each text's score by the manual's formula, from every path through the frames."""
    acoustic = {}
    for path in itertools.product(range(len(PHONES)), repeat=len(scores)):
        score = scores[range(len(path)), path].sum() - WEIGHTED["blank_penalty"] * path.count(0)
        phones = tuple(PHONES.tokens[label] for label, _ in itertools.groupby(path) if label)
        acoustic[phones] = max(acoustic.get(phones, -math.inf), score)
    known = LEXICON.keys() & {*lm.words, *" ".join(hotwords).split()}
    best = {}
    for phones, score in acoustic.items():
        for words in word_sequences(phones, known):
            best[words] = max(best.get(words, -math.inf), score)
    totals = {}
    for words, score in best.items():
        score += WEIGHTED["lm_weight"] * sum(log_probs(lm, words))
        score += WEIGHTED["word_bonus"] * len(words)
        for phrase, start in itertools.product(hotwords, range(len(words))):
            if list(words[start:][: len(phrase.split())]) == phrase.split():
                score += WEIGHTED["hotword_bonus"] * (len(phrase) + 1)
        totals[" ".join(words)] = score
    return totals


@pytest.mark.parametrize(
    ("order", "prune", "hotwords"),
    [
        (2, (0,), ()),
        (3, (0,), ()),
        (4, (0, 1), ()),
        (3, (0,), ("kab", "a back", "back k a", "ah")),
    ],
)
def test_the_search_equals_brute_force(order, prune, hotwords):
    lm = language_model(order, prune)
    search = make_search(lm, hotwords, **WEIGHTED, **UNLIMITED)
    for seed in range(2):
        scores = random_scores([order, len(hotwords), seed])
        wanted = brute_force(scores, lm, hotwords)
        (found,) = search.search_clips([clip(scores)], nbest=True)
        ranked = sorted(wanted.values(), reverse=True)[:60]
        assert [h.score for h in found] == pytest.approx(ranked, abs=1e-3)
        assert [h.score for h in found] == pytest.approx([wanted[text(h)] for h in found], abs=1e-3)
        assert len({text(h) for h in found}) == 60
        assert search.search_clips([clip(scores)]) == [found[:1]]


@pytest.mark.parametrize("size", [3, 20])
def test_chunks_threads_and_small_arrays_change_no_result(size, monkeypatch):
    clips = [clip(np.concatenate([random_scores(seed, 40), spikes("A B")])) for seed in range(4)]
    settings = WEIGHTED | {"size": size, "text_margin": 8.0}
    wanted = make_search(language_model(), **settings).search_clips(clips, nbest=True)

    monkeypatch.setattr(cache, "_INITIAL_ROOM", 1)
    monkeypatch.setattr(cache, "_MAX_CACHE_BYTES", 0)
    monkeypatch.setattr(lexicon_beam, "_INITIAL_LINKS", 1)
    search = make_search(language_model(), workers=2, **settings)
    assert search.search_clips(clips, nbest=True) == wanted
    state = search.start(nbest=True)
    for chunk in np.array_split(clips[0].ctc_scores("text").log_probs, 50):  # some are empty
        search.advance([state], [clips[1]])  # which leaves `state` as it is
        (state,) = search.advance([state], [clip(chunk)])
        assert len(state.beam) <= size
    assert search.finish([state], clips[:1]) == wanted[:1]


def test_a_narrow_beam_finds_the_best_path_of_a_long_clip():
    clips = [clip(random_scores(seed, 200)) for seed in range(3)]
    exact = make_search(language_model(), **WEIGHTED, **UNLIMITED).search_clips(clips)
    pruned = make_search(language_model(), **WEIGHTED, size=60).search_clips(clips)
    assert [best.score for (best,) in pruned] == pytest.approx([best.score for (best,) in exact])


def test_the_widest_margin_still_fills_the_beam():
    search = make_search(language_model(), size=20, text_margin=1000.0)
    (state,) = search.advance([search.start()], [clip(random_scores(0, 40))])
    assert 15 <= len(state.beam) <= 20
    with pytest.raises(ValueError, match="text_margin"):
        lexicon.Config(text_margin=1e6)


def test_half_a_word_is_left_out():
    search = make_search(None, ["ab", "kab"])
    (state,) = search.advance([search.start()], [clip(spikes("A B K A"))])
    assert search.best(state).tokens == PHONES.encode("A B")
    assert [text(h) for h in search.finish([state], [])[0]] == ["ab"]
    assert [text(h) for h in search.finish([search.start(nbest=True)], [])[0]] == [""]


def test_a_search_without_words_is_refused():
    with pytest.raises(AsrlabError, match="no word to recognise"):
        make_search(None)
    characters = build_language_model(estimate([["a", "<space>", "k"]], LmConfig(unit="char")))
    with pytest.raises(AsrlabError, match="over words"):
        make_search(characters)


@pytest.mark.parametrize("module", [beam, greedy, ctc_greedy])
@pytest.mark.parametrize(("penalty", "wanted"), [(-1.0, ""), (0.1, "b"), (1.0, "ab")])
def test_the_blank_penalty_decides_close_frames(module, penalty, wanted):
    letters = Vocabulary("char", ["<blank>", "a", "b"])
    scores = np.log([[0.6, 0.399, 0.001], [0.998, 0.001, 0.001], [0.4, 0.001, 0.599]], dtype="f4")
    context = SearchContext(None, (Capability.CTC,), {"text": letters})
    search = module.build_search(module.Config(blank_penalty=penalty), context)
    assert letters.decode(search.search_clips([clip(scores)])[0][0].tokens) == wanted


def test_tuning_follows_a_valley_in_three_settings():
    def wer(point):
        weight, bonus, penalty = point
        across = WEIGHTS.index(weight) - BONUSES.index(bonus) + 1
        return 5 + 10 * abs(across) + abs(weight - 1.5) + abs(penalty - 2)

    found, tried = climb(wer, WEIGHTS, BONUSES, BLANK_PENALTIES, starts=[(0.5, 1, 0)])
    assert found == (1.5, 4.5, 2.0)
    assert len(tried) < 30


def test_weights_that_were_chosen_without_a_blank_penalty_keep_none():
    assert open_settings(beam.Config(lm_weight=0.4, word_bonus=1.0)) == []
    assert open_settings(beam.Config(lm_weight=0.4)) == ["word_bonus", "blank_penalty"]
    assert open_settings(greedy.Config()) == []
    assert open_settings(greedy.Config(blank_penalty=None)) == ["blank_penalty"]
