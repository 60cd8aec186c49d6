"""Measure a tuned Whisper on one long recording, made by joining clips, and on noise.

    python benchmarks/whisper_long.py MODEL LIST --set dev --noise FOLDER --untouched MODEL

LIST is a TSV file with the columns path, text and split. The recording has the set's first clips,
up to ten minutes, with pauses of 0.3 to 1 s that hold a faint hiss.
"""

import argparse
import csv
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from kaldialign import align

from asrlab import Recognizer, Transcript, Word
from asrlab.audio.loading import Samples, load_audio
from asrlab.runtime.formats import FORMATS
from asrlab.runtime.inputs import Source
from asrlab.scoring.errors import word_errors
from asrlab.text.normalize import TextConfig, normalize

RATE = 16000
RECORDING_SECONDS = 600
HISS = 10**-3.5  # -70 dB
TOLERANCE_SECONDS = 0.5
SRT_CUE = re.compile(r"(\d+):(\d+):(\d+),(\d+) --> .*\n((?:.+\n)+)")


class Clip(NamedTuple):
    samples: Samples
    text: str  # normalised
    start: float  # seconds into the recording


def words_of(text: object) -> list[str]:
    return normalize(str(text), TextConfig()).split()


def join_clips(corpus_list: Path, set_name: str) -> tuple[list[Clip], Samples]:
    """Return the first clips of a set, and the recording that they make."""
    with corpus_list.open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
    random = np.random.default_rng(0)
    clips = []
    parts: list[Samples] = []
    for row in rows:
        if row["split"] != set_name or sum(map(len, parts)) > RECORDING_SECONDS * RATE:
            continue
        parts.append(random.normal(0, HISS, int(random.uniform(0.3, 1) * RATE)).astype(np.float32))
        samples = load_audio(corpus_list.parent / row["path"], RATE)
        clips.append(Clip(samples, " ".join(words_of(row["text"])), sum(map(len, parts)) / RATE))
        parts.append(samples)
    return clips, np.concatenate(parts)


def read_cues(transcript: Transcript) -> list[tuple[float, list[str]]]:
    """Return the start and the normalised words of each subtitle that `--format srt` writes."""
    srt = FORMATS["srt"].render([(Source("joined", "joined", Path("joined")), transcript)])
    cues = []
    for hours, minutes, seconds, milliseconds, text in SRT_CUE.findall(srt):
        start = 3600 * int(hours) + 60 * int(minutes) + int(seconds) + int(milliseconds) / 1000
        cues.append((start, words_of(text)))
    return cues


def measure_cues(recognizer: Recognizer, clips: list[Clip], transcript: Transcript) -> None:
    """Compare each cue's start with that of the reference word that its first word stands for.

    A clip's first word begins with the clip. The others are timed by aligning the clip alone.
    """

    @cache
    def aligned(number: int) -> Sequence[Word]:
        return recognizer.align(clips[number].samples, clips[number].text).words or ()

    cues = [(start, words) for start, words in read_cues(transcript) if words]
    reference = [word for clip in clips for word in clip.text.split()]
    places = [(n, index) for n, clip in enumerate(clips) for index in range(len(clip.text.split()))]
    matches = []  # for each recognised word; an inserted one stands for the next reference word
    position = 0
    for true_word, word in align(reference, [word for _, words in cues for word in words], ""):
        if word:
            matches.append(places[min(position, len(places) - 1)])
        position += bool(true_word)
    on_time = 0
    first_word = 0
    for start, words in cues:
        number, index = matches[first_word]
        truth = clips[number].start + (aligned(number)[index].start if index else 0)
        on_time += abs(start - truth) <= TOLERANCE_SECONDS
        first_word += len(words)
    print(f"{on_time / len(cues):.1%} of {len(cues)} cues start on time")
    gaps = np.array([min(abs(start - clip.start) for start, _ in cues) for clip in clips])
    share = np.mean(gaps <= TOLERANCE_SECONDS)
    print(f"{share:.1%} of {len(clips)} clips have a cue at their start")


def count_noise_words(model: str, folder: Path, language: str | None) -> None:
    files = sorted(path for path in folder.iterdir() if path.suffix in (".opus", ".wav", ".flac"))
    recognizer = Recognizer.load(model, language=language, vad=False)
    results = recognizer.transcribe_many(load_audio(file, RATE) for file in files)
    count = sum(len(words_of(result)) for result in results)
    print(f"{model}: {count} words in {len(files)} clips of noise")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("list", type=Path)
    parser.add_argument("--set", default="dev")
    parser.add_argument("--language")
    parser.add_argument("--noise", type=Path, help="a folder of recordings without speech")
    parser.add_argument("--untouched", help="the model that MODEL was tuned from")
    arguments = parser.parse_args()
    recognizer = Recognizer.load(arguments.model, language=arguments.language)
    clips, recording = join_clips(arguments.list, arguments.set)
    results = recognizer.transcribe_many(clip.samples for clip in clips)
    pairs = [(clip.text, " ".join(words_of(r))) for clip, r in zip(clips, results, strict=True)]
    print(f"{len(clips)} clips one by one: WER {word_errors(pairs).rate}")
    transcript = recognizer.transcribe(recording)
    pair = " ".join(clip.text for clip in clips), " ".join(words_of(transcript))
    print(f"joined into {len(recording) / RATE:.0f} s: WER {word_errors([pair]).rate}")
    measure_cues(recognizer, clips, transcript)
    if arguments.noise:
        for model in filter(None, [arguments.model, arguments.untouched]):
            count_noise_words(model, arguments.noise, arguments.language)


if __name__ == "__main__":
    main()
