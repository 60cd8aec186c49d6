"""Recall of names that training never had, in synthetic speech, with and without a hotword list.

Run after the default recipe: python benchmarks/hotwords.py [dev|test] [BONUS...]
"""

import sys
from itertools import cycle

import numpy as np

from asrlab import Recognizer
from asrlab.audio.loading import Samples, resample
from asrlab.data.dataset import load_clip
from asrlab.data.manifest import read_manifest
from asrlab.pipeline.project import Project
from asrlab.scoring.errors import word_errors
from asrlab.stages import paths
from asrlab.text.espeak import Espeak

NAMES = {
    "dev": "anton brenda carmen denise elliot fiona gordon helen irene kevin leon martin nora "
    "oscar peter rita simon tina victor wendy",
    "test": "alice boris clara dennis ellen felix greta henry ivan karen lewis monica nelson olive "
    "patrick robin stella trevor vera walter",
}
SENTENCES = ("call {} now", "find {} please", "dial {}", "open the {} door")
RATE = 16000


def speak(names: list[str], voices: list[str]) -> list[tuple[str, Samples]]:
    speaker, draw, next_voice, clips = Espeak(), np.random.default_rng(0), cycle(voices), []
    for sentence in SENTENCES:
        for name in names:
            pcm = speaker.speak(sentence.format(name), f"en-us+{next(next_voice)}", 155, 50, 0)
            samples = resample(np.frombuffer(pcm, np.int16).astype(np.float32), speaker.rate, RATE)
            samples = np.pad(samples / 2 / np.abs(samples).max(), RATE // 10)
            samples += draw.normal(0, samples.std() / 50, len(samples))
            clips.append((name, samples))
    return clips


def main(split: str = "dev", *bonuses: str) -> None:
    root, manifest = Project().corpus_root, read_manifest(paths.manifest(split))
    names, usual = NAMES[split].split(), [load_clip(root, clip, RATE) for clip in manifest]
    rare = speak(names, sorted({clip.speaker for clip in manifest}))
    recognizers = {"no list": Recognizer.load(paths.BUNDLE)}
    recognizers["list"] = Recognizer.load(paths.BUNDLE, hotwords=names)
    for bonus in map(float, bonuses):
        recognizers[f"bonus {bonus}"] = Recognizer.load(
            paths.BUNDLE, hotwords=names, hotword_bonus=bonus
        )
    for label, recognizer in recognizers.items():
        hits = sum(name in recognizer.transcribe(clip, RATE).split() for name, clip in rare)
        heard = map(str, recognizer.transcribe_many(usual, RATE))
        wer = word_errors(zip((clip.text for clip in manifest), heard, strict=True)).rate
        print(f"{label}: recall {hits}/{len(rare)}, WER on the {split} set {wer}")


if __name__ == "__main__":
    main(*sys.argv[1:])
