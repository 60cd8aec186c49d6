"""The voice detector, and what it does to clips, long recordings and streams."""

import io
import logging
import subprocess
import sys
from importlib import metadata

import numpy as np
import onnxruntime
import pytest
import soundfile

from asrlab import AsrlabError, Recognizer, Transcript, Word
from asrlab.audio.loading import resample
from asrlab.audio.pauses import split_at_pauses
from asrlab.audio.voice import Certainty, VoiceDetector, has_speech
from asrlab.data.manifest import Utterance
from asrlab.runtime import engine
from asrlab.runtime.tuning import choose_vad
from helpers import SENTENCES, join_clips, packets

RATE = 16000


def sound(kind, length):
    """Return a sound with no speech whose loudness varies, as that of speech does."""
    times = np.arange(length) / RATE
    rng = np.random.default_rng(0)
    notes = 330 * 2 ** (rng.integers(0, 13, length // 4000 + 1) / 12)
    phase = 2 * np.pi * np.cumsum(np.repeat(notes, 4000)[:length]) / RATE
    sounds = {
        "busy tone": np.sin(2 * np.pi * 425 * times) * (times % 1 < 0.5),
        "melody": (np.sin(phase) + np.sin(2 * phase) / 3) * np.exp(-2 * (4 * times % 1)),
        "late hiss": rng.normal(0, 0.2, length) * (times > 0.1),
    }
    return (0.1 * sounds[kind]).astype(np.float32)


def test_probabilities_are_those_of_sileros_own_loop(speech):
    samples = join_clips(speech, 0.3)[0][: 120 * 512].astype(np.float32)
    samples += np.random.default_rng(0).normal(0, 0.003, len(samples))
    file = metadata.distribution("silero-vad").locate_file("silero_vad/data/silero_vad.onnx")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(str(file), options)
    state = np.zeros((2, 1, 128), np.float32)
    wanted = []
    for start in range(0, len(samples), 512):
        frame = np.pad(samples, (64, 0))[None, start : start + 576]
        probability, state = session.run(
            None, {"input": frame, "state": state, "sr": np.array(RATE)}
        )
        wanted.append(probability.item())
    found = VoiceDetector(RATE).add(samples).probabilities
    assert np.ptp(wanted) > 0.9
    assert np.abs(found - wanted).mean() < 0.05  # ours amplifies faint frames


@pytest.mark.parametrize("rate", [8000, 16000, 44100])
def test_speech_is_found_at_any_rate_and_in_any_packets(speech, rate):
    samples, spans = join_clips(speech, 1.0)
    samples = resample(samples.astype(np.float32), RATE, rate)
    whole = VoiceDetector(rate).add(samples, last=True)
    detector = VoiceDetector(rate)
    parts = [detector.add(packet) for packet in packets(samples, 0)]
    parts.append(detector.add(samples[:0], last=True))
    found = np.concatenate([part.probabilities for part in parts])
    np.testing.assert_allclose(found, whole.probabilities, atol=1e-3)
    assert detector.speech_end / rate == pytest.approx(spans[-1][1], abs=0.3)
    for start, end in spans:
        assert whole.is_speech[int(start / 0.032) : int(end / 0.032)].any()
        assert not whole.is_speech[int((end + 0.6) / 0.032)]


def test_the_detector_loads_no_torch():
    code = (
        "import sys, numpy; from asrlab.audio.voice import Certainty, has_speech; "
        "has_speech(numpy.ones(9000, 'f'), 16000); print(*sys.modules)"
    )
    modules = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert modules & {"onnxruntime", "torch", "silero_vad"} == {"onnxruntime"}


@pytest.mark.parametrize("kind", ["busy tone", "melody", "late hiss"])
def test_other_sounds_give_no_words(by_heart, kind):
    recognizer = Recognizer.load(by_heart)
    assert (
        list(recognizer.transcribe_many([sound(kind, 3 * RATE), sound(kind, 9 * RATE)])) == [""] * 2
    )
    stream = recognizer.stream()
    assert not any(stream.feed(sound(kind, 5 * RATE)) + stream.finish())


def test_without_the_detector_hiss_gives_words(by_heart):
    assert Recognizer.load(by_heart, vad=False).transcribe(sound("late hiss", 3 * RATE))


def test_hiss_in_an_mp3_file_without_a_header_gives_no_words(by_heart, tmp_path):
    file = io.BytesIO()
    soundfile.write(file, np.random.default_rng(0).normal(0, 0.02, 3 * RATE), RATE, format="MP3")
    content = file.getvalue()
    (tmp_path / "a.mp3").write_bytes(content[content.index(content[:2], 100) :])
    assert Recognizer.load(by_heart).transcribe(tmp_path / "a.mp3") == ""


def test_music_is_cut_between_the_sentences_and_left_out(speech):
    samples, spans = join_clips(speech, 2.5)
    mixed = samples + sound("melody", len(samples)) / 2
    pieces = list(split_at_pauses([mixed], RATE, 5.0))
    assert len(pieces) == len(spans)
    for (first, piece), (start, end) in zip(pieces, spans, strict=True):
        loud = int(start * RATE) + np.flatnonzero(
            np.abs(samples[int(start * RATE) : int(end * RATE)]) > 0.02
        )
        assert first <= loud[0] < loud[-1] < first + len(piece)
    assert sum(len(piece) for _, piece in pieces) < len(samples) / 2


def test_a_short_recording_is_cut_only_on_request():
    melody = sound("melody", 3 * RATE)
    assert len(list(split_at_pauses([melody], RATE, 5.0))) == 1
    for samples in (melody, melody[:100], melody[:0]):
        assert not list(split_at_pauses([samples], RATE, 5.0, keep_short=False))


def test_utterances_end_under_music_whatever_the_packets(by_heart, speech, monkeypatch):
    samples, spans = join_clips(speech, 3.0)
    spans = spans[:3]
    samples = samples[: int((spans[-1][1] + 3) * RATE)]
    mixed = samples + sound("melody", len(samples)) / 2
    recognizer = Recognizer.load(by_heart)

    def finals(parts):
        stream = recognizer.stream()
        monkeypatch.setattr(stream, "_token_endpoint", lambda: None)  # as if music gave tokens
        return [(r.start, r.end) for part in parts for r in stream.feed(part) if r.final]

    found = finals([mixed])
    for (start, end), (first, last) in zip(found, spans, strict=True):
        assert start <= first
        assert last - 0.1 < end < last + 0.5
    assert finals(packets(mixed, 0)) == found


@pytest.mark.parametrize(
    ("confidence", "is_kept"), [(0.9, [1, 1, 1]), (0.6, [0, 1, 1]), (0.2, [0, 0, 1])]
)
def test_doubtful_speech_needs_a_confident_model(monkeypatch, confidence, is_kept):
    transcript = Transcript.of("a", words=[Word("a", 0, 1, confidence)])
    for probability, wanted in zip([0.6, 0.96, 0.999], is_kept, strict=True):
        monkeypatch.setattr(
            VoiceDetector, "_run_network", lambda _, frames, p=probability: np.full(len(frames), p)
        )
        assert engine._is_spoken(transcript, np.zeros(RATE // 4), RATE) == wanted


def test_a_corpus_that_the_detector_misses_does_without_it(speech, tmp_path, caplog):
    def clips(folder):
        return [
            Utterance(id=file.stem, audio_filepath=file.name, text="a", speaker="")
            for file in folder.glob("*.wav")
        ]

    for number in range(3):
        soundfile.write(tmp_path / f"{number}.wav", sound("melody", RATE), RATE)
    assert choose_vad(speech / "wav/train/m1", clips(speech / "wav/train/m1"), RATE)
    assert not choose_vad(tmp_path, clips(tmp_path), RATE)
    assert "no clear speech in 3 of 3 dev clips" in caplog.text


def test_faint_speech_is_found(speech):
    assert has_speech(join_clips(speech, 0)[0][:RATE] / 1000, RATE, Certainty.CLEAR)


def test_a_stream_reads_one_of_two_channels_that_cancel(by_heart, speech, caplog):
    samples = np.pad(join_clips(speech, 1.6)[0][: 4 * RATE], (RATE, 0))
    stream = Recognizer.load(by_heart).stream()
    with caplog.at_level(logging.WARNING):
        parts = packets(np.stack([samples, -samples], axis=1), 0)
        results = [result for part in parts for result in stream.feed(part)] + stream.finish()
    assert SENTENCES[1] in [result for result in results if result.final]
    assert caplog.text.count("channels that cancel") == 1


def test_a_stream_refuses_floats_on_an_integer_scale(by_heart, speech):
    stream = Recognizer.load(by_heart).stream()
    with pytest.raises(AsrlabError, match="scale of 16-bit integers"):
        for packet in np.array_split(join_clips(speech, 0)[0][:RATE] * 32768, 50):
            stream.feed(packet)
