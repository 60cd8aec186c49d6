"""A stream gives what the chunk-masked pass over the whole clip gives, whatever its packets."""

import gc
import tracemalloc

import numpy as np
import pytest
import soundfile
import torch

from asrlab import AsrlabError, Recognizer
from asrlab.audio.config import FeatureConfig
from asrlab.runtime.acoustic import AcousticModel
from asrlab.runtime.bundle import read_bundle
from asrlab.runtime.chunks import ChunkEncoder
from asrlab.runtime.engine import Engine
from families import untrained_bundle
from forms import STREAMING
from helpers import SENTENCES, join_clips, packets


@pytest.mark.parametrize(
    ("form", "features"),
    [
        *((form, FeatureConfig()) for form in STREAMING),
        ("u2", FeatureConfig(kind="mel")),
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
        chunk = [acoustic.model.config.stream_chunk(), 1, 4][seed % 3]
        offline = acoustic.encode([samples], chunk).clip(0)
        encoder, parts = ChunkEncoder(acoustic, chunk), packets(samples, seed)
        for part in parts[:-1]:
            encoder.add(part)
        torch.testing.assert_close(
            encoder.finish(parts[-1]).frames, offline.frames, atol=2e-4, rtol=0
        )

        stream = Recognizer(engine).stream(chunk=chunk, endpoint_seconds=None)
        assert not any(found.final for part in parts for found in stream.feed(part))
        last, (wanted,) = stream.finish()[-1], engine.decode(offline, [samples])
        assert (last, last.final, last.phones) == (wanted, True, wanted.phones)
    assert last


def run(stream, parts):
    return [found for part in parts for found in stream.feed(part)] + stream.finish()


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
