"""Beam searches, their text scores and forced alignment, against brute force."""

import math
from collections import defaultdict
from functools import cache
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
from asrlab.models.network import TorchNetwork
from asrlab.nn.encoded import Encoded
from asrlab.nn.layers import Output
from asrlab.search import attention, beam, ctc_greedy, greedy, rescore
from asrlab.search.algorithms.ctc_beam import CtcBeam
from asrlab.search.algorithms.viterbi import viterbi
from asrlab.search.base import SearchContext
from asrlab.search.capabilities import Capability
from asrlab.search.config import BeamConfig
from asrlab.search.fusion.scoring import extend
from asrlab.search.fusion.tables import build_fusion, rank
from asrlab.search.interface.hypothesis import TOKENS_PER_FRAME, Hypothesis
from asrlab.search.interface.network import ArrayClip, CtcScores
from asrlab.text.normalize import split_words
from asrlab.text.vocab import Vocabulary, split_units
from forms import build
from test_lm import log_probs

pytestmark = pytest.mark.usefixtures("_no_gradients")


class SpecialTokens(Vocabulary):
    """A tokenizer whose blank, start, end and prompt all differ, and where id 0 is a letter."""

    blank_id = 3
    start_id = 1
    end_id = 2
    prompt_ids = (4,)

    def __init__(self):
        super().__init__("char", ["a", "<s>", "</s>", "<blank>", "<en>", "<space>", "b"])

    def decode(self, ids):
        return super().decode(i for i in ids if self.spell(self.tokens[i]))

    def spell(self, token):
        return "" if token in ("<s>", "</s>", "<en>") else super().spell(token)


LETTERS = Vocabulary("char", ["<blank>", "<space>", "a", "b"])
SPECIAL = SpecialTokens()
TOKENIZERS = ["one special id", "four special ids"]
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
    """Return the language score of a whole text, by the formula in docs/decoding.md."""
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


def ctc_context(vocab, lm=None, hotwords=()):
    """Return a context for searches that read only CTC scores, and so call no network."""
    return SearchContext(None, (Capability.CTC,), {"text": vocab}, lm, hotwords)


def ctc_clip(scores):
    frames = np.zeros((len(scores), 1), np.float32)
    return ArrayClip(frames, {"text": CtcScores(scores.numpy(), np.arange(len(scores)))})


def prefix_beam(scores, config, context, text_margin=None):
    return CtcBeam(context, config, text_margin).search_clips([ctc_clip(scores)])[0]


def ctc_texts(scores, blank=0):
    """Return the log-probability of every text, summed over all its alignments."""
    totals, rows = defaultdict(float), scores.tolist()
    for path in product(range(scores.shape[1]), repeat=len(rows)):
        text = tuple(token for token, _ in groupby(path) if token != blank)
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
    assert_same(prefix_beam(scores, config, ctc_context(vocab, lm)), wanted)


def test_ctc_beam_takes_the_blank_from_the_tokenizer():
    scores = torch.randn(4, len(SPECIAL)).mul(2).log_softmax(1)
    lm = language_model()
    config = BeamConfig(lm_weight=0.7, word_bonus=0.4, **UNLIMITED)
    wanted = {
        text: score + language_score(SPECIAL.decode(text), SPECIAL, lm)
        for text, score in ctc_texts(scores, SPECIAL.blank_id).items()
    }
    assert_same(prefix_beam(scores, config, ctc_context(SPECIAL, lm)), wanted)


def plain_prefix_beam(scores, size, margin, fusion):
    """Every extension by a likely token is scored, and the best are kept."""
    beam = {(): (0.0, -math.inf, 0.0, fusion.start)}
    for frame in scores.tolist():
        grown = {}
        for text, (blank, label, language, state) in beam.items():
            either = np.logaddexp(blank, label)
            steps = [(text, either + frame[0], label + frame[text[-1] if text else 0], 0, state)]
            for token in range(1, len(frame)):
                if frame[token] < max(frame) - margin and (*text, token) not in beam:
                    continue
                sound = (blank if text[-1:] == (token,) else either) + frame[token]
                steps.append(((*text, token), -math.inf, sound, *extend(fusion, state, token)))
            for new, *sounds, gain, after in steps:
                old = grown.get(new, (-math.inf, -math.inf))[:2]
                grown[new] = (*np.logaddexp(old, sounds), language + gain, after)
        totals = {text: np.logaddexp(*row[:2]) + row[2] for text, row in grown.items()}
        best = sorted(totals, key=totals.get, reverse=True)[:size]
        beam = {text: grown[text] for text in best if totals[text] >= totals[best[0]] - margin}
    return beam


@pytest.mark.parametrize("margin", [4.0, math.inf])
@pytest.mark.parametrize("unit", ["word", "char"])
@pytest.mark.parametrize("vocab", VOCABS.values(), ids=VOCABS)
def test_skipping_hopeless_extensions_changes_no_narrow_beam(vocab, unit, margin):
    config = BeamConfig(size=6, margin=1000.0, lm_weight=1.5, word_bonus=2.0)
    context = ctc_context(vocab, language_model(unit))
    scores = torch.randn(40, 4).mul(3).log_softmax(1)
    wanted = plain_prefix_beam(scores, 6, margin, context.fusion(config))
    found = {
        tuple(h.tokens): h.scores["acoustic"] for h in prefix_beam(scores, config, context, margin)
    }
    assert found == pytest.approx(
        {t: np.logaddexp(*row[:2]) for t, row in wanted.items()}, abs=1e-3
    )


def test_zero_weights_equal_no_language_model_and_a_narrow_beam_lists_a_text_once():
    scores = torch.randn(200, 4).log_softmax(1)
    config = BeamConfig(size=5, lm_weight=0, word_bonus=0)
    plain, zero = (
        prefix_beam(scores, config, ctc_context(LETTERS, lm)) for lm in (None, language_model())
    )
    assert plain == zero
    assert len({tuple(found.tokens) for found in plain}) == 5


def test_known_words_allows_only_those_and_hotwords():
    scores, lm = torch.randn(6, 4).log_softmax(1), language_model()
    config = BeamConfig(known_words=True, **UNLIMITED)
    found = prefix_beam(scores, config, ctc_context(LETTERS, lm, ["bab"]))
    allowed = {"a", "ab", "ba", "bab"}
    wanted = {text for text in ctc_texts(scores) if {*LETTERS.decode(text).split()} <= allowed}
    assert {tuple(h.tokens) for h in found} == wanted
    sure_of_half_a_word = torch.eye(4)[[2, 1, 3]].mul(50).log_softmax(1)
    config = BeamConfig(known_words=True, size=1)
    (best,) = prefix_beam(sure_of_half_a_word, config, ctc_context(LETTERS, lm))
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


def torch_context(model, vocab, lm=None):
    """Return a context over `model`, with `vocab` for each of its heads."""
    tokenizers = dict.fromkeys(model.config.heads(), vocab)
    network = TorchNetwork(model.eval(), tokenizers)
    return SearchContext(network, model.config.capabilities(), tokenizers, lm)


def search_batch(module, config, context, encoded):
    return module.build_search(config, context).search_clips(context.network.clips(encoded))


@pytest.mark.parametrize(("vocab", "frame_count"), [(LETTERS, 3), (SPECIAL, 2)], ids=TOKENIZERS)
@pytest.mark.parametrize("form", ["transducer", "transducer-lstm"])
def test_transducer_beam_equals_brute_force(form, vocab, frame_count):
    model = build(form, {"text": len(vocab)}).eval()
    lm = language_model()
    frames = torch.randn(frame_count, 96) * 3
    totals = defaultdict(float)

    @cache
    def next_scores(time, text):
        prediction = model.predict(torch.tensor([[vocab.start_id, *text]]), None)[0][0, -1]
        return model.join(frames[time], prediction).log_softmax(0).tolist()

    def walk(time, text, emitted, log_prob):
        if time == len(frames):
            totals[text] += math.exp(log_prob)
            return
        for token, score in enumerate(next_scores(time, text)):
            if token == vocab.blank_id:
                walk(time + 1, text, 0, log_prob + score)
            elif emitted < 2:
                walk(time, (*text, token), emitted + 1, log_prob + score)

    walk(0, (), 0, 0.0)
    wanted = {
        text: math.log(total) + language_score(vocab.decode(text), vocab, lm)
        for text, total in totals.items()
    }
    config = beam.Config(
        text_margin=None, lm_weight=0.7, word_bonus=0.4, max_symbols=2, **UNLIMITED
    )
    encoded = Encoded(frames[None], torch.tensor([frame_count]))
    (found,) = search_batch(beam, config, torch_context(model, vocab, lm), encoded)
    assert_same(found, wanted)
    assert all(len(h.frames) == len(h.tokens) and h.frames == sorted(h.frames) for h in found)


def uncached_score(decoder, encoded, text, vocab=LETTERS):
    """Return the log-probability of `text` and its end, from a pass over all positions at once."""
    prompt = list(vocab.prompt_ids)
    scores = decoder(encoded, torch.tensor([[*prompt, *text]]).long())[0, len(prompt) :]
    return sum(float(row[token]) for row, token in zip(scores, (*text, vocab.end_id), strict=True))


@pytest.mark.parametrize(("vocab", "frame_count"), [(LETTERS, 2), (SPECIAL, 1)], ids=TOKENIZERS)
def test_attention_beam_equals_brute_force(vocab, frame_count):
    model = build("u2", {"text": len(vocab)}).eval()
    model.decoder.start_id = vocab.start_id
    lm = language_model()
    encoded = Encoded(torch.randn(1, frame_count, 48), torch.tensor([frame_count]))
    tokens = [token for token in range(len(vocab)) if token != vocab.end_id]
    wanted = {
        text: uncached_score(model.decoder, encoded, text, vocab)
        + language_score(vocab.decode(text), vocab, lm)
        for length in range(TOKENS_PER_FRAME * frame_count + 1)
        for text in product(tokens, repeat=length)
    }
    config = attention.Config(lm_weight=0.7, word_bonus=0.4, **UNLIMITED)
    (found,) = search_batch(attention, config, torch_context(model, vocab, lm), encoded)
    assert_same(found, wanted)


@pytest.mark.parametrize("vocab", [LETTERS, SPECIAL], ids=TOKENIZERS)
def test_translator_beam_equals_brute_force(vocab):
    model = build("conformer_ctc-phones", {"text": len(vocab), "phone": len(vocab)})
    lm = language_model()
    slots = torch.randn(4, len(vocab)).log_softmax(1)
    model.translate = lambda encoded, phones: (slots[None], torch.tensor([len(slots)]))
    tokens = [token for token in range(len(vocab)) if token != vocab.end_id]
    wanted = {
        text: sum(float(slots[slot, token]) for slot, token in enumerate((*text, vocab.end_id)))
        + language_score(vocab.decode(text), vocab, lm)
        for length in range(len(slots))
        for text in product(tokens, repeat=length)
    }
    config = beam.Config(lm_weight=0.7, word_bonus=0.4, **UNLIMITED)
    encoded = Encoded(torch.randn(1, 3, 48), torch.tensor([3]))
    (found,) = search_batch(beam, config, torch_context(model, vocab, lm), encoded)
    assert_same(found, wanted)


def test_rescoring_mixes_ctc_with_both_decoders():
    model = build("u2", {"text": 4}).eval()
    padded = Encoded(torch.randn(2, 5, 48), torch.tensor([3, 5]))
    clip = padded.clip(0)
    wanted = {
        text: 0.4 * ctc
        + 0.6 * 0.7 * uncached_score(model.decoder, clip, text)
        + 0.6 * 0.3 * uncached_score(model.reverse_decoder, clip, text[::-1])
        for text, ctc in ctc_texts(model.ctc_log_probs(clip, "text")[0]).items()
    }
    config = rescore.Config(attention_weight=0.6, **UNLIMITED)
    assert_same(search_batch(rescore, config, torch_context(model, LETTERS), padded)[0], wanted)


def random_encoded(model, lengths=(60, 31, 45)):
    return model.eval().encode(torch.randn(len(lengths), max(lengths), 40), torch.tensor(lengths))


@pytest.mark.parametrize("vocab", [LETTERS, SPECIAL], ids=TOKENIZERS)
@pytest.mark.parametrize("form", ["u2", "u2-attention", "transducer", "conformer_ctc-phones"])
def test_greedy_search_is_the_same_on_the_device_and_over_arrays(form, vocab):
    model = build(form, {"text": len(vocab), "phone": len(vocab)})
    for layer in model.modules():
        if isinstance(layer, Output):  # so that the tokens vary, and a text does not end at once
            layer.bias.data[:] = 0
            layer.weight.data[vocab.end_id] = 0
    context = torch_context(model, vocab)
    clips = context.network.clips(random_encoded(model))
    on_device = context.network.greedy_on_device(clips, context.capabilities[0], 3)
    assert any(hypothesis.tokens for hypothesis in on_device)
    # Out of order, the clips are no longer a batch on the device.
    assert context.network.greedy_on_device(clips[::-1], context.capabilities[0], 3) is None
    search = greedy.build_search(greedy.Config(max_symbols=3), context)
    assert [nbest[0] for nbest in search.search_clips(clips[::-1])] == on_device[::-1]


def test_greedy_ctc_drops_the_tokenizers_blank_and_keeps_id_0():
    path = [0, 0, SPECIAL.blank_id, 0, 6, SPECIAL.blank_id]
    search = ctc_greedy.build_search(ctc_greedy.Config(), ctc_context(SPECIAL))
    (state,) = search.advance([search.start()], [ctc_clip(torch.eye(7)[path].log_softmax(1))])
    assert search.best(state) == Hypothesis([0, 0, 6], [0, 3, 4])


@pytest.mark.parametrize("module", [greedy, attention])
def test_attention_search_runs_the_decoder_on_one_new_position_per_token(module):
    model = build("u2-attention", {"text": 4})
    model.decoder.output.bias.data[LETTERS.end_id] = -100  # the text reaches its greatest length
    encoded = random_encoded(model, [40])
    positions = []
    first_layer = model.decoder.blocks[0].own_norm
    first_layer.register_forward_pre_hook(lambda _, inputs: positions.append(inputs[0].shape[1]))
    search_batch(module, module.Config(), torch_context(model, LETTERS), encoded)
    max_tokens = TOKENS_PER_FRAME * int(encoded.lengths[0])
    assert set(positions) == {1}
    assert len(positions) in (max_tokens, max_tokens + 1)  # a beam search also scores the end


@pytest.mark.parametrize(
    ("form", "module"),
    [("u2", greedy), ("u2", beam), ("u2", rescore), ("transducer", greedy), ("transducer", beam)],
)
def test_chunks_give_the_result_of_whole_clips_and_leave_old_states_valid(form, module):
    model = build(form, {"text": 4})
    context = torch_context(model, LETTERS, language_model())
    clips = context.network.clips(random_encoded(model))
    search = module.build_search(module.Config(), context)

    def chunk_of(clip, frames):
        return ArrayClip(clip.frames[frames], {"text": clip.ctc_scores("text").part(frames)})

    states = [search.start(nbest=True) for _ in clips]
    for start in range(0, len(clips[0].frames), 3):  # the shorter clips end in empty chunks
        chunks = [chunk_of(clip, slice(start, start + 3)) for clip in clips]
        search.advance(states, chunks[::-1])  # a branch that is abandoned
        states = search.advance(states, chunks)
    whole = search.search_clips(clips, nbest=True)
    for found, wanted in zip(search.finish(states, clips), whole, strict=True):
        assert [h.tokens for h in found] == [h.tokens for h in wanted]
        assert [h.score for h in found] == pytest.approx([h.score for h in wanted], abs=1e-4)


@pytest.mark.parametrize("blank", [0, 2])
@pytest.mark.parametrize("length", [1, 7, 25])
def test_alignment_equals_torchaudio(length, blank):
    scores = torch.randn(50, 4).log_softmax(1)
    tokens = (blank + torch.randint(1, 4, (length,))) % 4
    path = viterbi(scores.numpy(), tokens.numpy(), blank, 2048)
    wanted = forced_align(scores[None], tokens[None], blank=blank)[0][0]
    assert np.where(path >= 0, tokens.numpy()[path], blank).tolist() == wanted.tolist()


def test_alignment_follows_a_long_text_in_a_band_and_refuses_what_cannot_fit():
    tokens = torch.randint(1, 9, (400,))
    truth = torch.stack([tokens, 0 * tokens, 0 * tokens], dim=1).flatten()
    scores = (torch.eye(9)[truth] * 8 + torch.randn(1200, 9)).log_softmax(1).numpy()
    assert (
        viterbi(scores, tokens.numpy(), 0, 32).tolist()
        == viterbi(scores, tokens.numpy(), 0, 801).tolist()
    )
    assert not len(viterbi(scores[:2], np.array([1, 1]), 0, 32))
    assert not len(viterbi(scores[:0], np.array([1]), 0, 32))
