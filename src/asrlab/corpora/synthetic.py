"""The synthetic corpus: short voice commands that espeak-ng speaks, made offline.

Dev and test each have voices and sentences of their own. The corpus shows that the pipeline works,
and says nothing about accuracy on human speech.
"""

import random
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from asrlab.core.config import Settings, option
from asrlab.core.seeds import derive_seed
from asrlab.corpora._grammar import sentences_by_template
from asrlab.corpora._synthesis import ClipPlan, synthesise_chunk, synthesise_corpus
from asrlab.corpora.base import stable_order
from asrlab.data.manifest import SPLITS, Utterance

# espeak-ng's voice variants, which serve as speakers, and its accents for each language.
_VOICES = """
    Alex Alicia Andrea Andy Annie Denis Diogo Gene Henrique Hugo Jacky Lee Marco Mario Michael Mike
    Nguyen adam anika antonio aunty belinda benjamin boris david ed edward f1 f2 f3 f4 f5 grandma
    grandpa gustave iven john klatt linda m1 m2 m3 m4 m5 m6 m7 m8 marcelo max michel miguel norbert
    pablo paul pedro quincy rob robert sandro shelby steph travis victor zac
""".split()  # noqa: SIM905
_ACCENTS = {"en": ["en-us", "en", "en-gb-x-rp", "en-us-nyc"], "zh": ["cmn-latn-pinyin"]}
_WORDS_PER_MINUTE_RANGE = (125, 185)
_PITCH_RANGE = (30, 70)  # on espeak-ng's scale of 0 to 100
_HELD_OUT_DIVISOR = 8  # dev and test each get an eighth of the voices and of the sentences


class Config(Settings):
    """The `corpora.synthetic` params."""

    language: Literal["en", "zh"] = option("en", "language of the commands: en, zh (Mandarin)")
    train_clips: int = option(1000, "number of training clips to synthesise", ge=1, le=1_000_000)
    dev_clips: int = option(120, "number of dev clips to synthesise", ge=1, le=100_000)
    test_clips: int = option(120, "number of test clips to synthesise", ge=1, le=100_000)


def read(root: Path, config: Config) -> Iterator[Utterance]:
    """List the corpus's utterances. They follow from `config` alone, so no file is read."""
    return (plan.utterance for plan in plan_clips(config))


def prepare(root: Path, config: Config) -> None:
    """Synthesise the audio of every utterance into the folder `root`."""
    synthesise_corpus(root, list(plan_clips(config)), config.language)


def plan_clips(config: Config) -> Iterator[ClipPlan]:
    """Draw the text and the voice of each clip, from a seed that is its set and its number."""
    clip_counts = {"train": config.train_clips, "dev": config.dev_clips, "test": config.test_clips}
    all_sentences = sentences_by_template(config.language)
    for split in SPLITS:
        speakers = _part_for_split(_VOICES, split)
        templates = [_part_for_split(sentences, split) for sentences in all_sentences]
        for number in range(clip_counts[split]):
            rng = random.Random(derive_seed("synthetic", split, number))
            sentences = rng.choice(templates)
            text = rng.choice(sentences)
            accent = rng.choice(_ACCENTS[config.language])
            words_per_minute = rng.randint(*_WORDS_PER_MINUTE_RANGE)
            pitch = rng.randint(*_PITCH_RANGE)

            speaker = speakers[number % len(speakers)]
            utterance_id = f"{split}-{speaker}-{number:05d}"
            utterance = Utterance(utterance_id, f"{split}/{utterance_id}.wav", text, speaker, split)
            yield ClipPlan(utterance, f"{accent}+{speaker}", words_per_minute, pitch)


def _part_for_split(items: list[str], split: str) -> list[str]:
    """Return the voices or sentences among `items` that belong to `split` and to no other set."""
    shuffled = stable_order(items, "synthetic")
    held_out = len(items) // _HELD_OUT_DIVISOR
    if split == "dev":
        return shuffled[:held_out]
    if split == "test":
        return shuffled[held_out : 2 * held_out]
    return shuffled[2 * held_out :]


# The names that benchmarks/hotwords.py uses.
_plan = plan_clips
_synthesise = synthesise_chunk
