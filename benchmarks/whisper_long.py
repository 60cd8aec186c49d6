"""Measure a tuned Whisper on one long recording, made by joining clips, and on noise.

    python benchmarks/whisper_long.py MODEL LIST --set dev --noise FOLDER --untouched MODEL

LIST is a TSV file with the columns path, text and split. The recording has the set's first clips,
up to ten minutes, with pauses of 0.3 to 1 s that hold a faint hiss.
"""

import argparse
import csv
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
from kaldialign import align

from asrlab import Recognizer, Transcript
from asrlab.audio.loading import Samples, load_audio
from asrlab.runtime.formats import FORMATS
from asrlab.runtime.inputs import Source
from asrlab.scoring.errors import word_errors
from asrlab.text.normalize import TextConfig, normalize

RATE = 16000
RECORDING_SECONDS = 600
HISS = 10**-3.5  # -70 dB
TOLERANCE_SECONDS = 0.5
SRT_CUE = re.compile(r"(\d+):(\d+):(\d+),(\d+) --> .*\n(.*)")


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


def true_word_starts(recognizer: Recognizer, clips: list[Clip]) -> list[float]:
    """Return when each word of the references begins.

    A clip's first word begins with the clip. The others are timed by aligning the clip alone.
    """
    starts = []
    for clip in clips:
        words = recognizer.align(clip.samples, clip.text).words or ()
        starts += [clip.start, *(clip.start + word.start for word in words[1:])]
    return starts


def measure_cues(recognizer: Recognizer, clips: list[Clip], transcript: Transcript) -> None:
    """Compare each cue's start with that of the reference word that its first word stands for."""
    cues = [(start, words) for start, words in read_cues(transcript) if words]
    true_starts = true_word_starts(recognizer, clips)
    reference = [word for clip in clips for word in clip.text.split()]
    truths = []  # for each recognised word; an inserted one stands for the next reference word
    position = 0
    for true_word, word in align(reference, [word for _, words in cues for word in words], ""):
        if word:
            truths.append(true_starts[min(position, len(reference) - 1)])
        position += bool(true_word)
    first_words = np.cumsum([0, *(len(words) for _, words in cues[:-1])])
    starts = np.array([start for start, _ in cues])
    errors = np.abs(starts - np.array(truths)[first_words])
    print(f"{np.mean(errors <= TOLERANCE_SECONDS):.1%} of {len(cues)} cues start on time")
    gaps = np.array([np.abs(starts - clip.start).min() for clip in clips])
    print(
        f"{np.mean(gaps <= TOLERANCE_SECONDS):.1%} of {len(clips)} clips have a cue at their start"
    )


def count_noise_words(model: str, folder: Path, language: str | None) -> None:
    files = sorted(path for path in folder.iterdir() if path.suffix in (".opus", ".wav", ".flac"))
    results = Recognizer.load(model, language=language).transcribe_many(files)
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
