"""Write a `custom` corpus at 8 kHz: 15 minutes of a project's training clips, and its dev and test.

Run in a project whose manifests are made: python benchmarks/telephone.py FOLDER
"""

import random
import sys
from dataclasses import replace
from pathlib import Path

import soundfile

from asrlab.data.clips import load_clip
from asrlab.data.manifest import SPLITS, read_manifest, write_manifest
from asrlab.pipeline.project import Project
from asrlab.stages import paths

RATE, SECONDS = 8000, 900


def main(folder: Path) -> None:
    root = Project().corpus_root
    (folder / "wav").mkdir(parents=True)
    for split in SPLITS:
        clips, kept, seconds = read_manifest(paths.manifest(split)), [], 0.0
        random.Random(0).shuffle(clips)
        while clips and (split != "train" or seconds < SECONDS):
            clip = clips.pop()
            soundfile.write(folder / f"wav/{clip.id}.wav", load_clip(root, clip, RATE), RATE)
            kept.append(replace(clip, audio_filepath=f"wav/{clip.id}.wav"))
            seconds += clip.duration
        write_manifest(folder / f"{split}.jsonl", kept)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
