"""Whisper's searches and alignment give on a GPU what they give on a CPU."""

import pytest

from asrlab import Recognizer
from tiny_whisper import bursts, write_tiny_whisper

CLIPS = [bursts(30001), bursts(9000), bursts(52000)]
BEAM = {"decoder": "beam", "size": 2, "hotwords": ["go left"], "time_tokens": "always"}


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return write_tiny_whisper(tmp_path_factory.mktemp("whisper"), 4, init_std=0.3, max_tokens=15)


@pytest.mark.parametrize("settings", [{}, BEAM], ids=["greedy", "beam"])
def test_a_search_gives_the_cpus_transcripts(checkpoint, settings):
    results = []
    for device in ("cpu", "cuda"):
        recognizer = Recognizer.load(checkpoint, device=device, precision="fp32", **settings)
        transcripts = [*recognizer.transcribe_many(CLIPS), recognizer.align(CLIPS[0], "go left")]
        results.append([(t.text, t.language, [w.start for w in t.words]) for t in transcripts])
    assert results[0] == results[1]


def test_the_encoder_runs_in_16_bits(checkpoint):
    assert Recognizer.load(checkpoint, device="cuda", precision="bf16").transcribe(CLIPS[0]).words
