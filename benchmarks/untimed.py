"""Join ten minutes of training clips into one file with one transcript, and have it cut again.

Run in a finished project whose model spells: python benchmarks/untimed.py ALIGNER [SEED]

That model times the words of each original clip alone. A new clip is exact if its
text is the words that lie wholly inside it, and no word lies across one of its ends.
"""

import random
import sys
import tempfile
from pathlib import Path

import numpy as np
import soundfile

from asrlab import Recognizer, Word
from asrlab.corpora.layouts.config import AlignerConfig, CustomConfig
from asrlab.data.clips import load_clip
from asrlab.data.manifest import Utterance, read_manifest
from asrlab.pipeline.project import Project
from asrlab.stages import paths
from asrlab.stages.manifests import read_items
from asrlab.text.normalize import TextConfig

RATE, SECONDS = 16000, 600


def is_exact(clip: Utterance, words: list[Word]) -> bool:
    start = clip.offset or 0.0
    end = start + clip.duration
    touched = [word for word in words if word.end > start and word.start < end]
    inside = all(start <= word.start and word.end <= end for word in touched)
    return inside and [word.text for word in touched] == clip.text.split()


def main(aligner: str, seed: str = "0") -> None:
    root = Project().corpus_root
    recognizer = Recognizer.load(paths.BUNDLE, decoder="greedy")
    clips = read_manifest(paths.manifest("train"))
    random.Random(int(seed)).shuffle(clips)
    parts, seconds = [], 0.0
    words: list[Word] = []
    while seconds < SECONDS:  # end to end, with no pause put in
        clip = clips.pop()
        parts.append(samples := load_clip(root, clip, RATE))
        words += [word.later(seconds) for word in recognizer.align(samples, clip.text).words or ()]
        seconds += len(samples) / RATE
    with tempfile.TemporaryDirectory() as folder:
        soundfile.write(Path(folder, "joined.wav"), np.concatenate(parts), RATE)
        Path(folder, "joined.txt").write_text(" ".join(word.text for word in words))
        config = CustomConfig(aligner=AlignerConfig(model_from=aligner))
        items = list(read_items("custom", Path(folder), config, Path(), TextConfig()))
    kept = [item for item in items if isinstance(item, Utterance)]
    print(
        f"{len(parts)} clips, {seconds / 60:.1f} minutes: {len(kept)} clips kept, "
        f"{len(items) - len(kept)} rejected; {sum(is_exact(c, words) for c in kept)} are exact; "
        f"the kept ones hold {sum(len(c.text.split()) for c in kept)} of {len(words)} words"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
