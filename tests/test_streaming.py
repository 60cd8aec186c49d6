"""A stream gives what the chunk-masked pass over the whole clip gives, whatever its packets."""

import gc
import subprocess
import sys
import tracemalloc
from collections import Counter

import numpy as np
import pytest
import soundfile
import torch

from asrlab import AsrlabError, Recognizer
from asrlab.audio.config import FeatureConfig
from asrlab.lm.config import LmConfig
from asrlab.lm.estimate import estimate
from asrlab.lm.model import build_language_model
from asrlab.models.transducer_tables import DeviceTables
from asrlab.runtime import chunks
from asrlab.runtime import stream as stream_module
from asrlab.runtime import utterance as utterance_module
from asrlab.runtime.acoustic import AcousticModel
from asrlab.runtime.bundle import read_bundle
from asrlab.runtime.chunks import ChunkEncoder
from asrlab.runtime.engine import Engine
from asrlab.runtime.utterance import Utterance
from asrlab.search.algorithms import ctc_beam, whole_clip
from asrlab.text.vocab import Vocabulary
from forms import STREAMING
from helpers import SENTENCES, join_clips, packets
from untrained import untrained_bundle

# A form, changes to its settings, and a beam search: one case for each way to stream.
SEARCHES = [
    ("u2", None, "beam"),
    ("u2", None, "rescore"),
    ("u2", None, "attention"),
    ("transducer-causal", None, "beam"),
    ("chunk_conformer", None, "beam"),
    ("conformer_ctc-blocks", None, "beam"),
    ("conformer_ctc-phones", {"stream_frames": 8}, "beam"),
    ("conformer_ctc-phones", {"stream_frames": 8, "head_blocks": 0}, "beam"),
]


@pytest.mark.parametrize(
    ("form", "features"),
    [
        *((form, FeatureConfig()) for form in STREAMING),
        ("u2", FeatureConfig(kind="mel")),
        ("u2", FeatureConfig(kind="sherpa")),
        ("u2", FeatureConfig(kind="mfcc", deltas=2)),
        ("deepspeech2-forward", FeatureConfig(kind="spectrogram", window_ms=20)),
    ],
)
def test_any_packets_give_the_offline_result(form, features, speech, tmp_path):
    whole = join_clips(speech, pause=0)[0][2500:32000]
    acoustic = AcousticModel(read_bundle(untrained_bundle(form, features, whole, tmp_path)), "cpu")
    engine = Engine(acoustic, "greedy")
    sizes = [1, 300, 2559, 2561, 5200, 5360, 5520, 5680, len(whole)]
    for seed, samples in enumerate(whole[:size] for size in sizes):
        chunk = [acoustic.family.stream_chunk(), 1, 4][seed % 3]
        offline = acoustic.encode([samples], chunk)[0]
        encoder, parts = ChunkEncoder(acoustic, chunk), packets(samples, seed)
        for part in parts[:-1]:
            encoder.add(part)
        torch.testing.assert_close(
            encoder.finish(parts[-1]).frames, offline.frames, atol=2e-4, rtol=0
        )

        stream = Recognizer(engine).stream(chunk=chunk, endpoint_seconds=None)
        assert not any(found.final for part in parts for found in stream.feed(part))
        last, (wanted,) = stream.finish()[-1], engine.decode([offline], [samples])
        assert (last, last.final, last.phones) == (wanted, True, wanted.phones)
    assert last


def run(stream, parts):
    return [found for part in parts for found in stream.feed(part)] + stream.finish()


def untrained_model(form, samples, folder, changes=None):
    bundle = untrained_bundle(form, FeatureConfig(), samples, folder, changes)
    return AcousticModel(read_bundle(bundle), "cpu")


def word_model(*sentences):
    return build_language_model(estimate(map(str.split, sentences), LmConfig()))


@pytest.mark.parametrize(("form", "changes", "search"), SEARCHES)
def test_the_final_result_is_the_offline_searchs(form, changes, search, speech, tmp_path):
    samples = join_clips(speech, pause=0)[0][2500:26000]
    acoustic = untrained_model(form, samples, tmp_path, changes)
    engine = Engine(acoustic, search, word_model("a b c", "b b a"), settings={"size": 4})
    chunk = acoustic.family.stream_chunk()
    utterance = Utterance(engine, chunk)
    for part in packets(samples, 0):
        utterance.add(part)

    def assert_offline(found, clip, own_samples):
        (wanted,) = engine.decode([clip], [own_samples])
        assert (found, found.phones) == (wanted, wanted.phones)
        assert dict(found.nbest) == pytest.approx(dict(wanted.nbest), abs=2e-3)

    # An endpoint cuts the utterance behind the search, between two chunks or within one.
    for frame_count in (1, 16, 21):
        own_samples = samples[: frame_count * acoustic.frame_samples]
        clip = utterance.encoder.encoded(frame_count)
        assert_offline(utterance.cut(frame_count), clip, own_samples)
    assert_offline(utterance.finish(samples[:0]), acoustic.encode([samples], chunk)[0], samples)


class WorkCounter:
    """Counts the rows (frames, steps or samples) that watched functions are given."""

    def __init__(self, monkeypatch):
        self.rows = Counter()
        self._monkeypatch = monkeypatch

    def watch(self, owner, name, count_rows=lambda rows, *_: len(rows)):
        """Count the rows of each call of `owner.name`, by default its first argument's."""
        function = getattr(owner, name)

        def counted(*arguments):
            self.rows[name] += count_rows(*arguments)
            return function(*arguments)

        self._monkeypatch.setattr(owner, name, counted)


@pytest.mark.parametrize(("form", "changes", "search"), SEARCHES)
def test_the_work_for_a_chunk_does_not_grow(form, changes, search, speech, tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "WINDOW_HISTORY", 8)
    monkeypatch.setattr(chunks, "WINDOW_LOOK_AHEAD", 8)
    monkeypatch.setattr(whole_clip, "SEGMENT_FRAMES", 16)
    samples = np.tile(join_clips(speech, pause=0)[0][2500 : 2500 + 32 * 640], 10)
    acoustic = untrained_model(form, samples, tmp_path, changes)
    settings = {"size": 2}
    if "transducer" in form:
        settings["max_symbols"] = 1
    stream = Recognizer(Engine(acoustic, search, settings=settings)).stream(endpoint_seconds=1)
    monkeypatch.setattr(stream, "_token_endpoint", lambda: None)  # one utterance, whatever it says
    work = WorkCounter(monkeypatch)
    for name in ("read_stream", "join", "score_texts", "start_decoder"):
        work.watch(acoustic.backend, name)
    work.watch(DeviceTables, "predict_and_join", lambda _, predictions, joins: joins.shape[1])
    work.watch(ctc_beam, "search_frames")
    work.watch(utterance_module, "align_tokens")
    work.watch(utterance_module, "is_silent")
    work.watch(stream_module, "sound_end")
    translate = acoustic.backend.translate

    def counted_translate(frames, phones):
        work.rows["translate"] += len(frames[0])
        return translate(frames, phones)

    monkeypatch.setattr(acoustic.backend, "translate", counted_translate)
    fifths = []
    for part in np.split(samples, 5):
        work.rows.clear()
        assert not any(result.final for result in stream.feed(part))
        fifths.append(work.rows.copy())
    assert fifths[-1]["search_frames"] or fifths[-1]["join"] or fifths[-1]["translate"]
    # Work on the whole utterance would be three times as much in the last fifth as in the second.
    for name, rows in fifths[-1].items():
        assert rows <= 1.6 * fifths[1][name], name


def test_windowed_heads_give_each_step_once_and_in_order(speech, tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "WINDOW_HISTORY", 8)
    monkeypatch.setattr(chunks, "WINDOW_LOOK_AHEAD", 6)
    samples = join_clips(speech, pause=0)[0][2500:60000]
    encoder = ChunkEncoder(untrained_model("conformer_ctc-blocks", samples, tmp_path), 8)
    outputs = [output for part in np.array_split(samples, 30) if (output := encoder.add(part))]
    parts = [*(output.settled for output in outputs), outputs[-1].provisional]
    frames = np.concatenate([part.ctc_scores("text").frames for part in parts])
    assert frames.tolist() == list(range(encoder.frame_count))
    assert sum(len(part.frames) for part in parts) == encoder.frame_count


def test_partial_results_use_the_language_model_and_have_word_times(speech, tmp_path):
    samples = join_clips(speech, pause=0)[0][2500:32000]
    acoustic = untrained_model("u2", samples, tmp_path)

    def partials(lm):
        engine = Engine(acoustic, "beam", lm, settings={"known_words": True, "word_bonus": 2})
        results = Recognizer(engine).stream(chunk=4, endpoint_seconds=None).feed(samples)
        assert results
        return results

    for word in "ab":
        for partial in partials(word_model(f"{word} {word}")):
            assert set(partial.split()) == {word}
            assert [timed.text for timed in partial.words] == partial.split()
            starts = [timed.start for timed in partial.words]
            assert starts == sorted(starts)
            assert partial.words[-1].end <= partial.end


@pytest.mark.parametrize("search", ["greedy", "beam"])
def test_moving_the_blank_changes_no_result(search, speech, tmp_path, monkeypatch):
    samples = join_clips(speech, pause=0)[0][2500:32000]
    usual = untrained_model("u2", samples, tmp_path)
    vocab = Vocabulary("word", ["b", "c", "<blank>", "a"])
    vocab.blank_id = vocab.start_id = vocab.end_id = 2
    monkeypatch.setattr(type(usual.family), "load_tokenizers", lambda *_: {"text": vocab})
    moved = AcousticModel(read_bundle(tmp_path / "bundle"), "cpu")
    log_probs = usual.backend.model.ctc_log_probs
    moved.backend.model.ctc_log_probs = lambda *arguments: log_probs(*arguments).roll(2, dims=2)

    def results(acoustic):
        recognizer = Recognizer(Engine(acoustic, search))
        found = [recognizer.transcribe(samples), *run(recognizer.stream(), [samples])]
        return [(result, result.words) for result in found]

    wanted = results(usual)
    assert wanted[0][1]
    assert results(moved) == wanted


def test_importing_the_recognizer_imports_no_torch_and_no_model():
    code = "import sys; from asrlab import Recognizer, Stream; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", "asrlab.models", "asrlab.nn"} & set(modules)


def test_pauses_end_utterances_whatever_the_packets(by_heart, speech):
    samples, spans = join_clips(speech, pause=1.6)
    recognizer = Recognizer.load(by_heart)
    results = run(recognizer.stream(), packets(samples, 0))
    finals = [found for found in results if found.final and found]
    assert finals == SENTENCES
    assert any(not found.final for found in results)
    for found, (start, end) in zip(finals, spans, strict=True):
        assert all(start - 0.1 <= word.start < word.end <= end + 0.1 for word in found.words)
    pcm = (samples * 32768).astype("<i2").tobytes()
    again = run(recognizer.stream(), (pcm[i : i + 3001] for i in range(0, len(pcm), 3001)))
    assert [(r, r.start, r.final) for r in again] == [(r, r.start, r.final) for r in results]


def test_a_stream_resamples_and_ends_once(by_heart, speech):
    samples, rate = soundfile.read(speech / "wav/train/m1/m1-0.wav", dtype="int16")
    stream = Recognizer.load(by_heart).stream(rate, chunk=100)
    assert run(stream, packets(np.stack([samples, samples], axis=1), 1))[-1] == SENTENCES[0]
    with pytest.raises(AsrlabError, match="has finished"):
        stream.feed(samples)


@pytest.mark.parametrize("endpoint", [1.0, None])
def test_a_stream_holds_no_more_as_it_goes_on(by_heart, speech, endpoint):
    samples = join_clips(speech, pause=1.2)[0]
    stream = Recognizer.load(by_heart).stream(endpoint_seconds=endpoint)

    def held():
        stream.feed(samples)
        gc.collect()
        tensors = (x for x in gc.get_objects() if type(x) is torch.Tensor)
        return tracemalloc.get_traced_memory()[0] + sum(x.nbytes for x in tensors)

    stream.feed(samples)
    tracemalloc.start()
    try:
        sizes = [held() for _ in range(3)]
    finally:
        tracemalloc.stop()
    assert sizes[-1] - sizes[0] < samples.nbytes / 2
