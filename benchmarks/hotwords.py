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
    """Many for training, so that the model learns to spell, and 20 others for each scored set."""
    draw = random.Random(0)
    names = (
        "".join(map(draw.choice, ["bdfklmnprstv", "aeiou"] * 2 + ["lmnst"])) for _ in range(999)
    )
    unique = list(dict.fromkeys(names))
    return {"dev": unique[:20], "test": unique[20:40], "train": unique[40:]}


def write(root: Path) -> None:
    """The synthetic corpus, with a name sentence in place of every other command."""
    names, config = (
        invent_names(),
        synthetic.Config(train_clips=1200, dev_clips=200, test_clips=200),
    )
    clips = list(synthetic._plan(config))
    for index, clip in list(enumerate(clips))[::2]:
        own = names[clip.utterance.split or ""]
        text = random.Random(index).choice(SENTENCES).format(own[index // 2 % len(own)])
        clips[index] = clip._replace(utterance=replace(clip.utterance, text=text))
    synthetic._synthesise(root, clips, "en")
    write_manifest(root / "clips.jsonl", (clip.utterance for clip in clips))


def measure(split: str, bonuses: list[str]) -> None:
    root, names = Project().corpus_root, set(invent_names()[split])
    clips = read_manifest(paths.manifest(split))
    recognizers = {
        "no list": Recognizer.load(paths.BUNDLE),
        "list": Recognizer.load(paths.BUNDLE, hotwords=names),
    } | {b: Recognizer.load(paths.BUNDLE, hotwords=names, hotword_bonus=float(b)) for b in bonuses}
    for label, recognizer in recognizers.items():
        heard = recognizer.transcribe_many(root / clip.audio_filepath for clip in clips)
        pairs = [(clip.text, str(text)) for clip, text in zip(clips, heard, strict=True)]
        said = [(names & {*ref.split()}, hyp.split()) for ref, hyp in pairs]
        hits = [name in words for wanted, words in said for name in wanted]
        other = word_errors(pair for pair in pairs if names.isdisjoint(pair[0].split()))
        print(
            f"{label}: recall {sum(hits)}/{len(hits)}, WER {other.rate} on {other.reference} words"
        )


if __name__ == "__main__":
    if sys.argv[1] == "write":
        write(Path(sys.argv[2]))
    else:
        measure(sys.argv[1], sys.argv[2:])
