"""Recall of names that training never had, in synthetic speech, with and without a hotword list.

python benchmarks/hotwords.py write ../names
asrlab recipe default corpus=custom corpus_dir=../names && snakemake --cores all results/model
python benchmarks/hotwords.py dev|test [BONUS...]
"""

import random
import sys
from dataclasses import replace
from pathlib import Path

from asrlab import Recognizer
from asrlab.corpora import synthetic
from asrlab.data.manifest import read_manifest, write_manifest
from asrlab.pipeline.project import Project
from asrlab.scoring.errors import word_errors
from asrlab.stages import paths

SENTENCES = ("call {} now", "find {} please", "dial {}", "open the {} door")


def invent_names() -> dict[str, list[str]]:
    """Return names by set: 20 for each scored set, and many for training, to learn spelling."""
    draw = random.Random(0)
    letter_choices = ["bdfklmnprstv", "aeiou"] * 2 + ["lmnst"]
    names = ("".join(map(draw.choice, letter_choices)) for _ in range(999))
    unique = list(dict.fromkeys(names))
    return {"dev": unique[:20], "test": unique[20:40], "train": unique[40:]}


def write(root: Path) -> None:
    """Write the synthetic corpus, with a sentence that has a name for every other command."""
    names = invent_names()
    config = synthetic.Config(train_clips=1200, dev_clips=200, test_clips=200)
    clips = list(synthetic._plan(config))
    for index, clip in list(enumerate(clips))[::2]:
        own = names[clip.utterance.split or ""]
        text = random.Random(index).choice(SENTENCES).format(own[index // 2 % len(own)])
        clips[index] = clip._replace(utterance=replace(clip.utterance, text=text))
    synthetic._synthesise(root, clips, "en")
    write_manifest(root / "clips.jsonl", (clip.utterance for clip in clips))


def measure(split: str, bonuses: list[str]) -> None:
    """Print the names' recall and the commands' WER: with no list, with one, and at each bonus."""
    root = Project().corpus_root
    names = set(invent_names()[split])
    clips = read_manifest(paths.manifest(split))
    recognizers = {
        "no list": Recognizer.load(paths.BUNDLE),
        "list": Recognizer.load(paths.BUNDLE, hotwords=names),
    }
    for bonus in bonuses:
        recognizers[bonus] = Recognizer.load(
            paths.BUNDLE, hotwords=names, hotword_bonus=float(bonus)
        )
    for label, recognizer in recognizers.items():
        hypotheses = recognizer.transcribe_many(root / clip.audio_filepath for clip in clips)
        hits = []  # for each name in a reference, whether the hypothesis has it
        commands = []  # the (reference, hypothesis) pairs with no name
        for clip, hypothesis in zip(clips, map(str, hypotheses), strict=True):
            spoken_names = names.intersection(clip.text.split())
            hits += [name in hypothesis.split() for name in spoken_names]
            if not spoken_names:
                commands.append((clip.text, hypothesis))
        errors = word_errors(commands)
        recall = f"{sum(hits)}/{len(hits)}"
        print(f"{label}: recall {recall}, WER {errors.rate} on {errors.reference} words")


if __name__ == "__main__":
    if sys.argv[1] == "write":
        write(Path(sys.argv[2]))
    else:
        measure(sys.argv[1], sys.argv[2:])
