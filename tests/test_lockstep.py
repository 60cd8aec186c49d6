"""Streams that are fed in lockstep share batches, and give what each gives alone."""

from functools import partial

import numpy as np
import pytest

from asrlab import AsrlabError, Recognizer
from asrlab.audio.config import FeatureConfig
from asrlab.runtime.acoustic import AcousticModel
from asrlab.runtime.bundle import read_bundle
from asrlab.runtime.engine import Engine
from asrlab.runtime.lockstep import run_in_lockstep, sharing_batches
from forms import STREAMING
from helpers import join_clips
from untrained import untrained_bundle

STARTS = [0, 0, 1, 3]  # the round in which each stream begins
ROUNDS = 7


@pytest.fixture(scope="module")
def waveform(speech):
    return join_clips(speech, pause=0)[0].astype(np.float32)


def load(form, waveform, folder, changes=None, features=None):
    bundle = untrained_bundle(form, features or FeatureConfig(), waveform[:32000], folder, changes)
    return AcousticModel(read_bundle(bundle), "cpu")


def record_rows(backend, monkeypatch):
    """Return a list that gets the number of rows in each call of the encoder."""
    rows = []
    encode_chunk = backend.encoder.encode_chunk

    def counting(samples, *arguments):
        rows.append(len(samples))
        return encode_chunk(samples, *arguments)

    monkeypatch.setattr(backend.encoder, "encode_chunk", counting)
    return rows


@pytest.mark.parametrize(
    ("form", "changes", "features"),
    [
        *((form, None, None) for form in STREAMING),
        ("u2-published", {"left_chunks": 1}, FeatureConfig(kind="mfcc", deltas=2)),
        ("u2", None, FeatureConfig(kind="mel")),
        ("u2", None, FeatureConfig(kind="sherpa")),
    ],
)
def test_streams_of_any_age_make_one_batch(
    form, changes, features, waveform, tmp_path, monkeypatch
):
    acoustic = load(form, waveform, tmp_path, changes, features)
    backend = acoustic.backend
    chunk = min(8, acoustic.family.stream_chunk())
    size = chunk * acoustic.frame_samples
    clips = [waveform[9000 * index :][: (ROUNDS - at) * size] for index, at in enumerate(STARTS)]
    streams = [backend.start_stream(chunk) for _ in clips]
    packets = [list(clip.reshape(-1, size)) for clip in clips]
    hidden = [[] for _ in clips]
    rows = record_rows(backend, monkeypatch)
    for number in range(ROUNDS):
        begun = sum(start <= number for start in STARTS)
        given = backend.encode_streams(streams[:begun], [own.pop(0) for own in packets[:begun]])
        for own, frames in zip(hidden, given, strict=False):
            own.append(frames)
    assert rows[-1] == len(STARTS)

    for clip, stream, own in zip(clips, streams, hidden, strict=True):
        own.append(stream.encode(clip[:0], final=True))
        frames = backend.read_stream(np.concatenate(own)).frames
        np.testing.assert_allclose(frames, acoustic.encode([clip], chunk)[0].frames, atol=2e-4)


def described(results):
    return [(found.text, found.final, found.start, found.end) for found in results]


@pytest.mark.parametrize(
    ("form", "search"),
    [("u2", "rescore"), ("transducer-causal", "beam"), ("chunk_conformer", "greedy")],
)
def test_streams_in_lockstep_give_their_own_results(form, search, waveform, tmp_path, monkeypatch):
    acoustic = load(form, waveform, tmp_path)
    engine = Engine(acoustic, search)
    clips = [np.array_split(waveform[at : at + 24000], 4) for at in (2000, 20000, 40000)]
    alone = []
    for packets in clips:
        stream = Recognizer(engine).stream(chunk=5)
        results = [found for packet in packets for found in stream.feed(packet)]
        alone.append(described(results + stream.finish()))
    assert all(len(results) > 2 for results in alone)

    rows = record_rows(acoustic.backend, monkeypatch)
    shared = Recognizer(sharing_batches(engine))
    works = []  # of each stream, round by round
    for delay, packets in enumerate(clips):
        stream = shared.stream(chunk=5)
        feeds = [partial(stream.feed, packet) for packet in packets]
        works.append([list] * delay + [*feeds, stream.finish] + [list] * (len(clips) - delay))
    rounds = [run_in_lockstep(each) for each in zip(*works, strict=True)]
    together = [described(sum(own, [])) for own in zip(*rounds, strict=True)]  # noqa: RUF017
    assert together == alone
    assert max(rows) > 1


def test_a_stream_that_fails_takes_no_other_with_it(waveform, tmp_path):
    shared = Recognizer(sharing_batches(Engine(load("u2", waveform, tmp_path), "greedy")))
    packets = [waveform[:32000], np.full(100, np.nan), waveform[:32000]]
    first, error, last = run_in_lockstep([partial(shared.stream().feed, x) for x in packets])
    assert isinstance(error, AsrlabError)
    assert first and described(first) == described(last)


def test_a_later_utterance_reaches_its_first_frames_in_one_call(waveform, tmp_path, monkeypatch):
    acoustic = load("u2", waveform, tmp_path)
    shared = Recognizer(sharing_batches(Engine(acoustic, "greedy")))
    rows = record_rows(acoustic.backend, monkeypatch)
    calls = []
    for _ in range(2):
        rows.clear()
        shared.stream(chunk=16).feed(waveform[2000:16000])
        calls.append(len(rows))
    assert calls[0] > 16
    assert calls[1] == 1
