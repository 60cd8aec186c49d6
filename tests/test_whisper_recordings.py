"""Long recordings, segments, subtitles and forced alignment with a model that reads windows."""

from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

from asrlab import AsrlabError, Recognizer
from asrlab.audio.loading import load_audio
from asrlab.models.whisper.model import Model
from asrlab.runtime.formats import FORMATS, as_record
from asrlab.runtime.inputs import Source
from asrlab.runtime.windows import split_into_windows, window_transcript
from asrlab.search.interface.hypothesis import Hypothesis
from asrlab.search.interface.windows import WindowGap, WindowResult, WindowWord
from tiny_whisper import bursts, write_tiny_whisper

RATE = 16000
SECONDS = 4  # of a window


@pytest.fixture(scope="module")
def recognizer(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whisper")
    return Recognizer.load(write_tiny_whisper(folder, SECONDS, init_std=0.3, max_tokens=40))


def with_pauses(clips, seconds=0.5):
    """Join clips with digital silence before each. Returns the recording and the clips' starts."""
    parts = [np.pad(clip, (round(seconds * RATE), 0)) for clip in clips]
    starts = np.cumsum([0, *map(len, parts[:-1])]) / RATE + seconds
    return np.concatenate(parts), starts


def assert_in_order(spans, seconds):
    edges = [0, *(time for span in spans for time in (span.start, span.end)), seconds]
    assert all(earlier <= later + 1e-9 for earlier, later in pairwise(edges))


def test_windows_are_filled_with_whole_clips_at_their_own_times():
    recording, _ = with_pauses([bursts(RATE)] * 12)
    windows = list(split_into_windows(np.array_split(recording, 7), RATE, SECONDS + 0.1))
    assert len(windows) == 4
    rebuilt = np.zeros_like(recording)
    for first, samples in windows:
        assert len(samples) <= (SECONDS + 0.1) * RATE
        rebuilt[first : first + len(samples)] = samples
    np.testing.assert_allclose(rebuilt, recording, atol=1e-3)


def test_a_recording_that_fits_one_window_stays_whole():
    recording, _ = with_pauses([bursts(RATE)] * 2, seconds=1)
    ((first, samples),) = split_into_windows([recording], RATE, SECONDS)
    assert first == 0
    np.testing.assert_array_equal(samples, recording)


def test_only_long_recordings_get_time_tokens_and_a_cut_text_is_resumed(recognizer, monkeypatch):
    calls = []

    def search_windows(model, encoded, options):
        """Find one word in the first 1.2 s of each window, and stop there."""
        calls.extend((length, options.time_tokens) for length in encoded.lengths.tolist())
        result = WindowResult([WindowWord("go", 0.0, 0.1, 1.0)], "en", resume_at=1.2)
        return [[Hypothesis([257], window=result)] for _ in encoded.lengths]

    monkeypatch.setattr(Model, "search_windows", search_windows)
    short, long = recognizer.transcribe_many([bursts(3 * RATE), bursts(5 * RATE)])
    assert calls[:2] == [(151, False), (91, False)]
    assert all(with_times for _, with_times in calls[2:])
    assert short == "go go"
    assert [word.start for word in short.words] == pytest.approx([0, 1.2], abs=0.02)
    assert len(long.words) == len(calls) - 2


def test_words_lose_their_pauses_and_segments_start_subtitles():
    samples, _ = with_pauses([np.random.default_rng(0).normal(0, 0.1, RATE).astype("f")] * 2)
    words = [
        WindowWord("Mr.", 0.0, 1.0, 0.9),
        WindowWord("Go.", 1.0, 1.4, 0.9),
        WindowWord("Left", 1.4, 3.5, 0.9),
    ]
    result = window_transcript("Mr. Go. Left", WindowResult(words, "en"), [], samples, RATE)
    times = [(word.start, word.end) for word in result.words]
    np.testing.assert_allclose(times, [(0.5, 1), (1, 1.4), (2, 3)], atol=0.02)
    assert [segment["text"] for segment in as_record(result)["segments"]] == ["Mr. Go.", "Left"]
    assert FORMATS["srt"].render([(Source("a", "a", Path("a")), result)]).count("-->") == 2
    timed = [word._replace(starts_segment=word.text != "Left") for word in words]
    result = window_transcript("Mr. Go. Left", WindowResult(timed, "en"), [], samples, RATE)
    assert [segment.text for segment in result.segments] == ["Mr.", "Go. Left"]


@pytest.mark.parametrize(("gain", "text", "end"), [(1, "Go.", 1.5), (0, "Go. Left.", 6)])
def test_a_text_stops_where_its_time_tokens_jump_over_sound(gain, text, end):
    samples = bursts(6 * RATE)
    samples[2 * RATE : 5 * RATE] *= gain
    words = [WindowWord("Go.", 0.0, 1.5, 0.9, True), WindowWord("Left.", 5.0, 6.0, 0.9, True)]
    gaps = [WindowGap(1.5, 5.0, "Go.", 1), WindowGap(6.0, np.inf, "Go. Left.", 2)]
    result = window_transcript(
        "Go. Left.", WindowResult(words, "en", None, gaps), [], samples, RATE
    )
    assert (result, result.end) == (text, end)
    assert [word.text for word in result.words] == text.split()


@pytest.mark.parametrize(
    ("texts", "confidence", "is_kept"),
    [("abcde", 0.9, True), ("ab", 0.9, False), ("ababab", 0.9, False), ("abcde", 0.1, False)],
)
def test_skipped_sound_gets_only_a_full_and_likely_text(
    recognizer, monkeypatch, texts, confidence, is_kept
):
    word = WindowWord("go", 0.0, 0.1, 1.0, True)
    first = WindowResult([word, word], "en", None, [WindowGap(1.0, 3.4, "go", 1)])
    skipped = WindowResult([WindowWord(text, 0.0, 0.1, confidence) for text in texts], "en")
    by_frames = {200: first, 121: skipped, 31: WindowResult([word], "en")}

    def search_windows(model, encoded, options):
        results = [by_frames[length] for length in encoded.lengths.tolist()]
        return [[Hypothesis([257] * len(result.words), window=result)] for result in results]

    monkeypatch.setattr(Model, "search_windows", search_windows)
    result = recognizer.transcribe(bursts(SECONDS * RATE))
    assert result.split() == ["go"] * (2 + len(texts) * is_kept)
    assert result.words[-1].start == pytest.approx(3.4, abs=0.05)


def test_a_long_recording_has_ordered_words_and_segments(recognizer):
    recording, _ = with_pauses([bursts(RATE + 100 * index) for index in range(8)])
    result = recognizer.transcribe(recording)
    assert result.words[-1].start > SECONDS
    assert_in_order(result.words, result.end)
    assert_in_order(result.segments, result.end)
    assert "".join(word.text for word in result.words) == result.replace(" ", "")


@pytest.mark.parametrize("length", [0, 1, 100 * RATE])
def test_silence_has_no_text(recognizer, length):
    result = recognizer.transcribe(np.zeros(length, np.float32))
    assert (result, result.words, result.language) == ("", [], None)


@pytest.mark.parametrize("clip_count", [1, 6])
def test_align_times_every_word_of_the_text(recognizer, clip_count):
    recording, _ = with_pauses([bursts(RATE)] * clip_count)
    result = recognizer.align(recording, "Go left, go \u4e2d\u6587!")
    assert [word.text for word in result.words] == ["go", "left", "go", "\u4e2d", "\u6587"]
    assert_in_order(result.words, result.end)
    with pytest.raises(AsrlabError, match="too long for the audio"):
        recognizer.align(recording, "go " * 500)


@pytest.mark.slow
def test_whisper_tiny_gives_the_text_of_transformers_and_times_it(speech):
    clips = [load_audio(file, RATE) for file in sorted(speech.glob("wav/train/m1/*.wav"))[:3]]
    name = "openai/whisper-tiny"
    recognizer = Recognizer.load(name, language="en")
    processor = transformers.WhisperProcessor.from_pretrained(name)
    peer = transformers.WhisperForConditionalGeneration.from_pretrained(name)
    features = torch.tensor(np.array(processor(clips, sampling_rate=RATE).input_features))
    wanted = processor.batch_decode(
        peer.generate(features, language="en"), skip_special_tokens=True
    )
    texts = list(recognizer.transcribe_many(clips))
    assert texts == [text.strip() for text in wanted]

    recording, starts = with_pauses(clips, seconds=13)  # two windows
    cues = [segment.start for segment in recognizer.transcribe(recording).segments]
    assert cues == pytest.approx(starts, abs=0.5)
    aligned = recognizer.align(recording, " ".join(texts)).words
    assert all(any(abs(word.start - start) < 0.5 for word in aligned) for start in starts)
