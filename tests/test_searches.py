"""Beam searches, their text scores and forced alignment, against brute force."""

import math
from collections import defaultdict
from itertools import groupby, product

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchaudio.functional import forced_align

from asrlab.lm.config import LmConfig
from asrlab.lm.estimate import estimate
from asrlab.lm.model import build_language_model
from asrlab.models.greedy import Hypothesis
from asrlab.nn.encoded import Encoded
from asrlab.search import attention, beam, rescore
from asrlab.search._fusion import build_fusion, extend, rank
from asrlab.search._prefix import prefix_beam
from asrlab.search._viterbi import viterbi
from asrlab.search.config import BeamConfig
from asrlab.text.normalize import split_words
from asrlab.text.vocab import Vocabulary, split_units
from forms import build
from test_lm import log_probs

pytestmark = pytest.mark.usefixtures("_no_gradients")

LETTERS = Vocabulary("char", ["<blank>", "<space>", "a", "b"])
VOCABS = {
    "char": LETTERS,
    "word": Vocabulary("word", ["<blank>", "a", "ab", "bb"]),
    "pieces": Vocabulary("bpe", ["<blank>", "\u2581a", "b", "\u2581"]),
    "han": Vocabulary("char", ["<blank>", "好", "a", "b"]),
}
TEXT = ["a ab", "ab ab a", "ba 好 好", "a"]
UNLIMITED = {"size": 4096, "margin": 1000.0}


@pytest.fixture
def _no_gradients():
    with torch.no_grad():
        yield


def units(text, unit):
    return split_units(" ".join(split_words(text)), unit)


def language_model(unit="word"):
    return build_language_model(estimate([units(t, unit) for t in TEXT], LmConfig(unit=unit)))


def language_score(text, vocab, lm, weight=0.7, bonus=0.4):
    """As docs/decoding.md puts it."""
    words, by_character = split_words(text), "<space>" in lm.words
    scores = log_probs(lm, units(text, "char" if by_character else "word"))
    letter = -math.log(len({" ", *"".join(map(vocab.spell, vocab.tokens))}))
    for i, word in enumerate([] if by_character else words):
        if word not in lm.words:
            follows_unknown = i and words[i - 1] not in lm.words
            scores[i] = (0 if follows_unknown else scores[i]) + len(word) * letter
    return weight * sum(scores) + bonus * len(words)


def assert_same(found, wanted):
    assert {tuple(h.tokens): h.score for h in found} == pytest.approx(wanted, abs=1e-3)
    assert tuple(found[0].tokens) == max(wanted, key=wanted.get)


def ctc_texts(scores):
    totals, rows = defaultdict(float), scores.tolist()
    for path in product(range(scores.shape[1]), repeat=len(rows)):
        text = tuple(token for token, _ in groupby(path) if token)
        totals[text] += math.exp(sum(row[token] for row, token in zip(rows, path, strict=True)))
    return {text: math.log(total) for text, total in totals.items()}


@pytest.mark.parametrize("unit", ["word", "char"])
@pytest.mark.parametrize("vocab", VOCABS.values(), ids=VOCABS)
def test_ctc_beam_equals_brute_force(vocab, unit):
    scores, lm = torch.randn(6, 4).mul(2).log_softmax(1), language_model(unit)
    config = BeamConfig(lm_weight=0.7, word_bonus=0.4, **UNLIMITED)
    wanted = {
        t: s + language_score(vocab.decode(t), vocab, lm) for t, s in ctc_texts(scores).items()
    }
    assert_same(prefix_beam(scores, config, build_fusion(config, vocab, lm, ())), wanted)


def plain_prefix_beam(scores, size, behind, fusion):
    """Every extension by a likely token is scored, and the best are kept."""
    beam = {(): (0.0, -math.inf, 0.0, fusion.start)}
    for frame in scores.tolist():
        grown = {}
        for text, (blank, label, language, state) in beam.items():
            either = np.logaddexp(blank, label)
            steps = [(text, either + frame[0], label + frame[text[-1] if text else 0], 0, state)]
            for token in range(1, len(frame)):
                if frame[token] < max(frame) - behind and (*text, token) not in beam:
                    continue
                sound = (blank if text[-1:] == (token,) else either) + frame[token]
                steps.append(((*text, token), -math.inf, sound, *extend(fusion, state, token)))
            for new, *sounds, gain, after in steps:
                old = grown.get(new, (-math.inf, -math.inf))[:2]
                grown[new] = (*np.logaddexp(old, sounds), language + gain, after)
        totals = {text: np.logaddexp(*row[:2]) + row[2] for text, row in grown.items()}
        best = sorted(totals, key=totals.get, reverse=True)[:size]
        beam = {text: grown[text] for text in best if totals[text] >= totals[best[0]] - behind}
    return beam


@pytest.mark.parametrize("behind", [4.0, math.inf])
@pytest.mark.parametrize("unit", ["word", "char"])
@pytest.mark.parametrize("vocab", VOCABS.values(), ids=VOCABS)
def test_skipping_hopeless_extensions_changes_no_narrow_beam(vocab, unit, behind):
    config = BeamConfig(size=6, margin=1000.0, lm_weight=1.5, word_bonus=2.0)
    fusion = build_fusion(config, vocab, language_model(unit), ())
    scores = torch.randn(40, 4).mul(3).log_softmax(1)
    wanted = plain_prefix_beam(scores, 6, behind, fusion)
    found = {
        tuple(h.tokens): h.scores["acoustic"] for h in prefix_beam(scores, config, fusion, behind)
    }
    assert found == pytest.approx(
        {t: np.logaddexp(*row[:2]) for t, row in wanted.items()}, abs=1e-3
    )


def test_zero_weights_equal_no_language_model_and_a_narrow_beam_lists_a_text_once():
    scores = torch.randn(200, 4).log_softmax(1)
    config = BeamConfig(size=5, lm_weight=0, word_bonus=0)
    plain, zero = (
        prefix_beam(scores, config, build_fusion(config, LETTERS, lm, ()))
        for lm in (None, language_model())
    )
    assert plain == zero
    assert len({tuple(found.tokens) for found in plain}) == 5


def test_known_words_allows_only_those_and_hotwords():
    scores, lm = torch.randn(6, 4).log_softmax(1), language_model()
    config = BeamConfig(known_words=True, **UNLIMITED)
    found = prefix_beam(scores, config, build_fusion(config, LETTERS, lm, ["bab"]))
    allowed = {"a", "ab", "ba", "bab"}
    wanted = {text for text in ctc_texts(scores) if {*LETTERS.decode(text).split()} <= allowed}
    assert {tuple(h.tokens) for h in found} == wanted
    sure_of_half_a_word = torch.eye(4)[[2, 1, 3]].mul(50).log_softmax(1)
    config = BeamConfig(known_words=True, size=1)
    (best,) = prefix_beam(sure_of_half_a_word, config, build_fusion(config, LETTERS, lm, ()))
    assert LETTERS.decode(best.tokens) == "a"


def text_score(text, fusion):
    return rank(fusion, [Hypothesis(LETTERS.encode(text))])[0].score


def test_gluing_unknown_words_gains_nothing():
    fusion = build_fusion(BeamConfig(lm_weight=1), LETTERS, language_model(), ())
    assert text_score("a bbb aaa", fusion) == pytest.approx(text_score("a bbbaaa", fusion))
    assert text_score("ab bbb", fusion) > text_score("abbbb", fusion)


phrases = st.lists(st.text("ab", min_size=1, max_size=2), min_size=1, max_size=3).map(" ".join)


@given(st.sets(phrases, max_size=4), st.text("ab ", max_size=14))
def test_only_whole_hotwords_keep_their_bonus(hotwords, text):
    spaced = f" {' '.join(text.split())} "
    wanted = sum(
        len(phrase) + 1
        for phrase in hotwords
        for i in range(len(spaced))
        if spaced.startswith(f" {phrase} ", i)
    )
    fusion = build_fusion(BeamConfig(hotword_bonus=1), LETTERS, None, hotwords)
    assert text_score(text, fusion) == pytest.approx(wanted)


@pytest.mark.parametrize("form", ["transducer", "transducer-lstm"])
def test_transducer_beam_equals_brute_force(form):
    model, lm, totals = build(form, {"text": 4}).eval(), language_model(), defaultdict(float)
    frames = torch.randn(3, 96) * 3

    def walk(time, text, emitted, log_prob):
        if time == len(frames):
            totals[text] += math.exp(log_prob)
            return
        prediction = model.predict(torch.tensor([[0, *text]]), None)[0][0, -1]
        scores = model.join(frames[time], prediction).log_softmax(0).tolist()
        walk(time + 1, text, 0, log_prob + scores[0])
        for token in (1, 2, 3) if emitted < 2 else ():
            walk(time, (*text, token), emitted + 1, log_prob + scores[token])

    walk(0, (), 0, 0.0)
    wanted = {
        text: math.log(total) + language_score(LETTERS.decode(text), LETTERS, lm)
        for text, total in totals.items()
    }
    config = beam.Config(
        text_margin=None, lm_weight=0.7, word_bonus=0.4, max_symbols=2, **UNLIMITED
    )
    (found,) = beam.Decoder(config, model, LETTERS, lm)(Encoded(frames[None], torch.tensor([3])))
    assert_same(found, wanted)
    assert all(len(h.frames) == len(h.tokens) and h.frames == sorted(h.frames) for h in found)


def step_by_step(decoder, encoded, text):
    steps = (decoder(encoded, torch.tensor([text[:i]]).long())[0, -1] for i in range(len(text) + 1))
    return sum(float(scores[token]) for scores, token in zip(steps, (*text, 0), strict=True))


def test_attention_beam_equals_brute_force():
    model, lm = build("u2", {"text": 4}).eval(), language_model()
    encoded = Encoded(torch.randn(1, 2, 48), torch.tensor([2]))
    wanted = {
        text: step_by_step(model.decoder, encoded, text)
        + language_score(LETTERS.decode(text), LETTERS, lm)
        for length in range(5)
        for text in product((1, 2, 3), repeat=length)
    }
    config = attention.Config(lm_weight=0.7, word_bonus=0.4, **UNLIMITED)
    assert_same(attention.Decoder(config, model, LETTERS, lm)(encoded)[0], wanted)


def test_rescoring_mixes_ctc_with_both_decoders():
    model = build("u2", {"text": 4}).eval()
    padded = Encoded(torch.randn(2, 5, 48), torch.tensor([3, 5]))
    clip = padded.clip(0)
    wanted = {
        text: 0.4 * ctc
        + 0.6 * 0.7 * step_by_step(model.decoder, clip, text)
        + 0.6 * 0.3 * step_by_step(model.reverse_decoder, clip, text[::-1])
        for text, ctc in ctc_texts(model.ctc_log_probs(clip, "text")[0]).items()
    }
    config = rescore.Config(attention_weight=0.6, **UNLIMITED)
    assert_same(rescore.Decoder(config, model, LETTERS)(padded)[0], wanted)


@pytest.mark.parametrize("length", [1, 7, 25])
def test_alignment_equals_torchaudio(length):
    scores, tokens = torch.randn(50, 4).log_softmax(1), torch.randint(1, 4, (length,))
    path = viterbi(scores.numpy(), tokens.numpy(), 2048)
    wanted = forced_align(scores[None], tokens[None])[0][0]
    assert np.where(path >= 0, tokens.numpy()[path], 0).tolist() == wanted.tolist()


def test_alignment_follows_a_long_text_in_a_band_and_refuses_what_cannot_fit():
    tokens = torch.randint(1, 9, (400,))
    truth = torch.stack([tokens, 0 * tokens, 0 * tokens], dim=1).flatten()
    scores = (torch.eye(9)[truth] * 8 + torch.randn(1200, 9)).log_softmax(1).numpy()
    assert (
        viterbi(scores, tokens.numpy(), 32).tolist()
        == viterbi(scores, tokens.numpy(), 801).tolist()
    )
    assert not len(viterbi(scores[:2], np.array([1, 1]), 32))
    assert not len(viterbi(scores[:0], np.array([1]), 32))
