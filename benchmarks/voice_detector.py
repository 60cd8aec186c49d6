"""Measure what the voice detector keeps and drops, with one model.

    python benchmarks/voice_detector.py MODEL --noise FOLDER [--speech CORPUS] [--an4 FOLDER]

FOLDER has recordings of noise with no speech. CORPUS is a folder in LibriSpeech's layout, such as
dev-clean-2. `--an4` names AN4, whose test clips are decoded with and without the detector.
"""

import argparse
from collections.abc import Sequence
from contextlib import suppress
from itertools import cycle
from pathlib import Path

import numpy as np

from asrlab import AsrlabError, Recognizer
from asrlab.audio.endings import AUDIO_ENDINGS
from asrlab.audio.loading import Samples, load_audio
from asrlab.audio.pauses import split_at_pauses
from asrlab.audio.voice import Certainty, has_speech
from asrlab.runtime.stream import stream_recording
from asrlab.scoring.errors import word_errors
from asrlab.text.normalize import TextConfig, normalize

RATE = 16000
RECORDING_SECONDS = 600
GAP_SECONDS = (0.3, 3.0)
SNR_DB = 10


def recordings_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.suffix in AUDIO_ENDINGS)


def plain_text(result: object) -> str:
    if isinstance(result, AsrlabError):
        raise result
    return normalize(str(result), TextConfig())


def decode_three_ways(
    recognizer: Recognizer, clips: Sequence[Samples], joined: Samples
) -> dict[str, list[str]]:
    """Return the texts of the clips, of the recording, and if the model streams of its stream."""
    texts = {
        "one by one": [plain_text(result) for result in recognizer.transcribe_many(clips, RATE)],
        "joined": [plain_text(recognizer.transcribe(joined, RATE))],
    }
    with suppress(AsrlabError):
        texts["streamed"] = [plain_text(stream_recording(recognizer.stream(RATE), [joined]))]
    return texts


def measure_noise(recognizer: Recognizer, noises: Sequence[Samples]) -> None:
    joined = np.concatenate(noises)
    minutes = len(joined) / RATE / 60
    for way, texts in decode_three_ways(recognizer, noises, joined).items():
        words = " ".join(texts).split()
        print(f"noise, {way}: {len(words) / minutes:.2f} words a minute, {words[:12]}", flush=True)


def measure_noisy_speech(recognizer: Recognizer, corpus: Path, noises: Sequence[Samples]) -> None:
    """Join random clips, each after a gap. One noise lies under a clip and the gap before it."""
    lines = [line for file in corpus.rglob("*.trans.txt") for line in file.read_text().splitlines()]
    transcripts = dict(line.split(" ", 1) for line in lines)
    files = recordings_in(corpus)
    random = np.random.default_rng(0)
    parts: list[Samples] = []
    clips = []
    references = []
    for index, noise in zip(random.permutation(len(files)), cycle(noises)):
        if sum(map(len, parts)) >= RECORDING_SECONDS * RATE:
            break
        speech = load_audio(files[index], RATE)
        gap = round(random.uniform(*GAP_SECONDS) * RATE)
        looped = np.resize(noise, gap + len(speech))
        gain = np.sqrt(np.mean(speech**2) / np.mean(looped**2) / 10 ** (SNR_DB / 10))
        parts.append(np.pad(speech, (gap, 0)) + gain * looped)
        clips.append(parts[-1][gap:])
        references.append(plain_text(transcripts[files[index].stem]))
    for way, texts in decode_three_ways(recognizer, clips, np.concatenate(parts)).items():
        wanted = references if len(texts) > 1 else [" ".join(references)]
        wer = word_errors(zip(wanted, texts, strict=True)).rate
        print(f"{len(clips)} clips at {SNR_DB} dB, {way}: WER {wer}", flush=True)


def measure_an4(recognizer: Recognizer, without_detector: Recognizer, folder: Path) -> None:
    """Count the test clips whose text the detector changes, and the words that cutting drops."""
    clips = [load_audio(file, RATE) for file in recordings_in(folder / "wav/an4test_clstk")]
    uncertain = sum(not has_speech(clip, RATE, Certainty.CERTAIN) for clip in clips)
    changed = 0
    word_count = 0
    cut_words = 0
    for clip in clips:
        wanted = without_detector.transcribe(clip, RATE)
        changed += recognizer.transcribe(clip, RATE) != wanted
        kept = np.zeros(len(clip), bool)
        for first, piece in split_at_pauses([clip], RATE, 30, keep_short=False):
            kept[first : first + len(piece)] = True
        for word in wanted.words or ():
            word_count += 1
            cut_words += not kept[round(word.start * RATE) : round(word.end * RATE)].all()
    print(
        f"{len(clips)} AN4 test clips: {uncertain} without certain speech, {changed} with other "
        f"text; cut as if long, they lose a part of {cut_words} of {word_count} words"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--noise", type=Path, required=True)
    parser.add_argument("--speech", type=Path)
    parser.add_argument("--an4", type=Path)
    parser.add_argument("--language")
    arguments = parser.parse_args()
    recognizer = Recognizer.load(arguments.model, language=arguments.language, vad=True)
    noises = [load_audio(file, RATE) for file in recordings_in(arguments.noise)]
    measure_noise(recognizer, noises)
    if arguments.speech:
        measure_noisy_speech(recognizer, arguments.speech, noises)
    if arguments.an4:
        without_detector = Recognizer.load(arguments.model, language=arguments.language, vad=False)
        measure_an4(recognizer, without_detector, arguments.an4)


if __name__ == "__main__":
    main()
