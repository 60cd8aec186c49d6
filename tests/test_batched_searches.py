"""Searches on batches: against the same clips one by one, and against plain Python searches."""

import math
import threading
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch

from asrlab.core import registry
from asrlab.nn.encoded import Encoded
from asrlab.nn.layers import Output
from asrlab.runtime.onnx_transducer import ArrayTables
from asrlab.search import attention, beam, greedy, rescore
from asrlab.search.algorithms import ctc_beam, paths, transducer_beam
from asrlab.search.fusion.scoring import end_score, extend
from asrlab.search.interface.hypothesis import TOKENS_PER_FRAME
from asrlab.search.interface.network import one_per_group
from forms import FORMS, build, searches_of
from test_searches import LETTERS, ctc_clip, ctc_context, language_model, torch_context

FUSED = {"lm_weight": 0.7, "word_bonus": 1.5}
SIZES = {"text": len(LETTERS), "phone": len(LETTERS)}


@pytest.fixture(autouse=True)
def _no_gradients():
    with torch.no_grad():
        yield


def talkative(form):
    """Return a model with random weights whose tokens vary, and whose texts do not end at once."""
    model = build(form, SIZES).eval()
    for layer in model.modules():
        if isinstance(layer, Output):
            layer.bias.data[:] = 0
            layer.weight.data[0] = 0
            layer.weight.data *= 4
    return model


def assert_same_lists(found, wanted):
    assert [(h.tokens, h.frames) for h in found] == [(h.tokens, h.frames) for h in wanted]
    for one, other in zip(found, wanted, strict=True):
        assert one.scores == pytest.approx(other.scores, abs=1e-3)
        assert one.probabilities == pytest.approx(other.probabilities, abs=1e-4)


@pytest.mark.parametrize("form", FORMS)
def test_every_search_gives_a_clip_the_same_result_in_a_batch_and_alone(form):
    model = talkative(form)
    context = replace(torch_context(model, LETTERS, language_model()), hotwords=["bab"], workers=2)
    lengths = torch.tensor([45, 1, 70, 9, 70, 30])  # one feature frame is what an empty clip gets
    features = torch.randn(len(lengths), 70, 40) * (torch.arange(70) < lengths[:, None])[..., None]
    encoded = model.encode(features, lengths)
    for name in searches_of(form):
        module = registry.load("search", name)
        settings = {"size": 3, **FUSED} if "size" in module.Config.model_fields else {}
        search = module.build_search(module.Config(**settings), context)
        together = search.search_clips(context.network.clips(encoded), nbest=True)
        assert any(h.tokens for nbest in together for h in nbest), name
        for row, found in enumerate(together):
            (alone,) = search.search_clips(context.network.clips(encoded.clip(row)), nbest=True)
            assert_same_lists(found, alone)


@pytest.mark.parametrize(
    ("form", "module"), [("transducer", beam), ("u2", attention), ("u2", rescore)]
)
def test_a_batch_with_too_many_hypotheses_is_searched_in_parts(form, module, monkeypatch):
    context = torch_context(talkative(form), LETTERS)
    frames = torch.randn(5, 6, 96 if form == "transducer" else 48)
    clips = context.network.clips(Encoded(frames, torch.tensor([6, 2, 5, 1, 4])))
    search = module.build_search(module.Config(size=4), context)
    wanted = search.search_clips(clips)
    monkeypatch.setattr(paths, "_MAX_PATHS", 8)
    monkeypatch.setattr("asrlab.search.algorithms.rescoring._FRAMES_PER_CPU_CALL", 20)
    for found, whole in zip(search.search_clips(clips), wanted, strict=True):
        assert_same_lists(found, whole)


def language_of(fusion):
    """Return a function from a tuple of tokens to its language score so far, and its state."""

    @cache
    def language(text):
        if not text:
            return 0.0, fusion.start
        score, state = language(text[:-1])
        gain, state = extend(fusion, state, text[-1])
        return score + gain, state

    return language


def plain_extensions(scores, next_scores, language, threshold, config):
    """Score each likely token but 0 after each text, and return the best (text, acoustic score)."""
    grown = []
    for text, score in scores.items():
        row = next_scores(text)
        tokens = sorted(range(1, len(row)), key=lambda token: -row[token])[: config.size]
        likely = [token for token in tokens if row[token] >= max(row) - config.margin]
        grown += [((*text, token), score + row[token]) for token in likely]
    grown.sort(key=lambda pair: -pair[1] - language(pair[0])[0])
    return {t: score for t, score in grown[: config.size] if score + language(t)[0] > threshold}


def plain_threshold(totals, config):
    totals = sorted(totals, reverse=True)
    return max([totals[0] - 2 * config.margin, *totals[config.size - 1 : config.size]])


def plain_transducer_beam(model, frames, config, fusion, text_margin):
    """Return (tokens, frames, total) of the beam, with no slots, blocks, hashes or bounds."""
    language = language_of(fusion)

    @cache
    def prediction(text):
        return model.predict(torch.tensor([[0, *text]]), None)[0][0, -1]

    scores, times = {(): 0.0}, {(): []}
    for time, frame in enumerate(frames):

        @cache
        def next_scores(text, frame=frame):
            return model.join(frame, prediction(text)).log_softmax(0).tolist()

        ended, ended_times = {}, {}
        for _ in range(config.max_symbols + 1):
            for text, score in scores.items():
                earlier, later = ended.get(text, -math.inf), score + next_scores(text)[0]
                if later > earlier:
                    ended_times[text] = times[text]
                ended[text] = np.logaddexp(earlier, later)
            totals = {text: score + language(text)[0] for text, score in ended.items()}
            lowest = max(totals.values()) - text_margin
            threshold = max(plain_threshold(totals.values(), config), lowest)
            scores = plain_extensions(scores, next_scores, language, threshold, config)
            times = {text: [*times[text[:-1]], time] for text in scores}
        best = sorted(totals, key=totals.get, reverse=True)[: config.size]
        scores, times = {text: ended[text] for text in best if totals[text] >= lowest}, ended_times
    final = {text: totals[text] + end_score(fusion, language(text)[1]) for text in scores}
    return [(list(t), times[t], final[t]) for t in sorted(final, key=final.get, reverse=True)]


@pytest.mark.parametrize(
    ("form", "size", "block_frames", "text_margin", "hotwords"),
    [
        ("transducer", 2, 1, 3.0, []),
        ("transducer", 5, 8, 3.0, []),
        ("transducer", 5, 3, math.inf, ["bab"]),
        ("transducer-lstm", 4, 3, math.inf, []),
    ],
)
@pytest.mark.parametrize("tables", ["tensors", "arrays"])
def test_a_narrow_transducer_beam_equals_the_plain_search(
    tables, form, size, block_frames, text_margin, hotwords, monkeypatch
):
    """Few slots and many frames, so that every slot is taken again several times."""
    model = talkative(form)
    context = replace(torch_context(model, LETTERS, language_model()), hotwords=hotwords)
    network = context.network
    if tables == "arrays":  # as an export has them
        network.start_transducer = lambda *arguments: ArrayTables(network, *arguments)
    monkeypatch.setattr(transducer_beam.TransducerBeam, "_block_frames", lambda *_: block_frames)
    config = beam.Config(size=size, margin=3.0, text_margin=3.0, max_symbols=2, **FUSED)
    frames, lengths = torch.randn(3, 30, 96), [30, 1, 17]
    clips = network.clips(Encoded(frames, torch.tensor(lengths)))
    results = beam.build_search(config, context).search_clips(clips, text_margin == math.inf)
    assert len(results[0][0].tokens) > 5
    for found, row, length in zip(results, frames, lengths, strict=True):
        fusion = context.fusion(config)
        wanted = plain_transducer_beam(model, row[:length], config, fusion, text_margin)
        assert [(h.tokens, h.frames) for h in found] == [entry[:2] for entry in wanted]
        assert [h.score for h in found] == pytest.approx([entry[2] for entry in wanted], abs=1e-3)


def plain_attention_beam(model, clip, config, fusion):
    """Return the finished texts' totals, from a decoder that has no cache and sees one text."""
    language = language_of(fusion)

    @cache
    def next_scores(text):
        return model.next_token(clip, torch.tensor([text], dtype=torch.long))[0].tolist()

    scores, finished = {(): 0.0}, {}
    for _ in range(TOKENS_PER_FRAME * int(clip.lengths) + 1):
        for text, score in scores.items():
            fused, state = language(text)
            finished[text] = score + next_scores(text)[0] + fused + end_score(fusion, state)
        threshold = plain_threshold(finished.values(), config)
        scores = plain_extensions(scores, next_scores, language, threshold, config)
    return dict(sorted(finished.items(), key=lambda pair: -pair[1])[: config.size])


@pytest.mark.parametrize("size", [2, 5])
def test_a_narrow_attention_beam_equals_the_plain_search(size):
    model = talkative("u2")
    context = torch_context(model, LETTERS, language_model())
    config = attention.Config(size=size, margin=4.0, lm_weight=0.3, word_bonus=4.0)
    encoded = Encoded(torch.randn(3, 6, 48), torch.tensor([4, 1, 6]))
    results = attention.build_search(config, context).search_clips(context.network.clips(encoded))
    assert max(len(h.tokens) for nbest in results for h in nbest) > 2
    for row, found in enumerate(results):
        wanted = plain_attention_beam(model, encoded.clip(row), config, context.fusion(config))
        assert [tuple(h.tokens) for h in found] == list(wanted)
        assert [h.score for h in found] == pytest.approx(list(wanted.values()), abs=1e-3)


@pytest.mark.parametrize("module", [attention, rescore])
def test_a_clips_hypotheses_share_one_copy_of_its_frames(module):
    model = talkative("u2")
    context = torch_context(model, LETTERS)
    rows = []  # of the queries and of the keys, before they are grouped
    block = model.decoder.blocks[0]
    block.source_norm.register_forward_pre_hook(lambda _, inputs: rows.append([len(inputs[0])]))
    block.source.out.register_forward_pre_hook(lambda _, inputs: rows[-1].append(len(inputs[0])))
    clips = context.network.clips(Encoded(torch.randn(3, 6, 48), torch.tensor([6, 4, 5])))
    module.build_search(module.Config(size=4, word_bonus=4.0), context).search_clips(clips)
    assert [12, 3] in rows
    assert max(groups for _, groups in rows) == 3


@pytest.mark.parametrize(
    ("owners", "wanted"),
    [([3], [3]), ([3, 3, 3], [3]), ([4, 4, 4, 4, 7, 7], [4, 4, 7]), ([1, 1, 0], [1, 1, 0])],
)
def test_groups_are_the_largest_that_have_one_owner_each(owners, wanted):
    assert one_per_group(np.array(owners)).tolist() == wanted


@pytest.mark.parametrize("max_symbols", [1, 3])
@pytest.mark.parametrize("clip_count", [2, 7])  # which have windows of different sizes
def test_label_looping_equals_the_search_frame_by_frame(clip_count, max_symbols):
    model = talkative("transducer-lstm")
    context = torch_context(model, LETTERS)
    frames = torch.randn(clip_count, 50, 96)
    # In the middle, the blank wins for longer than any window.
    frames[:, 10:30] = -20 * model.joint.weight[1:].mean(dim=0).sign()
    lengths = torch.tensor([50, 33, 1, 20, 49, 4, 50][:clip_count])
    clips = context.network.clips(Encoded(frames, lengths))
    search = greedy.build_search(greedy.Config(max_symbols=max_symbols), context)
    states = search.advance([search.start() for _ in clips], clips)
    assert max(np.diff(search.best(states[0]).frames)) > 20
    for found, state in zip(search.search_clips(clips), states, strict=True):
        assert_same_lists(found, [search.best(state)])


def test_ctc_beams_run_side_by_side_on_the_workers_and_no_more(monkeypatch):
    clips = [ctc_clip(torch.randn(length, 4).log_softmax(1)) for length in (30, 0, 12, 7, 1, 20)]
    context = ctc_context(LETTERS, language_model())
    wanted = beam.build_search(beam.Config(), context).search_clips(clips)
    threads = set()
    all_three = threading.Barrier(3, timeout=60)
    search_frames = ctc_beam.search_frames

    def meeting(*arguments):
        threads.add(threading.current_thread())
        all_three.wait()
        return search_frames(*arguments)

    monkeypatch.setattr(ctc_beam, "search_frames", meeting)
    search = beam.build_search(beam.Config(), replace(context, workers=3))
    assert search.search_clips(clips) == wanted
    assert len(threads - {threading.current_thread()}) == 3
