"""Synthetic speech: short commands spoken by espeak-ng, made offline.

Dev and test each have voices and sentences of their own. It shows that the pipeline works, and
says nothing about accuracy on people.
"""

import multiprocessing
import random
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import repeat
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from asrlab.audio.loading import resample
from asrlab.core.config import Settings, option
from asrlab.core.seeds import derive_seed
from asrlab.corpora._grammar import sentences
from asrlab.corpora.base import stable_order
from asrlab.data.manifest import SPLITS, Utterance
from asrlab.text.espeak import Espeak

RATE = 16000
_VOICES = """
    Alex Alicia Andrea Andy Annie Denis Diogo Gene Henrique Hugo Jacky Lee Marco Mario Michael Mike
    Nguyen adam anika antonio aunty belinda benjamin boris david ed edward f1 f2 f3 f4 f5 grandma
    grandpa gustave iven john klatt linda m1 m2 m3 m4 m5 m6 m7 m8 marcelo max michel miguel norbert
    pablo paul pedro quincy rob robert sandro shelby steph travis victor zac
""".split()  # noqa: SIM905
_ACCENTS = {"en": ["en-us", "en", "en-gb-x-rp", "en-us-nyc"], "zh": ["cmn-latn-pinyin"]}
_CLIPS_PER_PROCESS = 400


class Config(Settings):
    language: Literal["en", "zh"] = option("en", "en, zh (Mandarin)")
    train_clips: int = option(1000, ge=1, le=1_000_000)
    dev_clips: int = option(120, ge=1, le=100_000)
    test_clips: int = option(120, ge=1, le=100_000)


class _Clip(NamedTuple):
    utterance: Utterance
    voice: str
    words_per_minute: int
    pitch: int


def read(root: Path, config: Config) -> Iterator[Utterance]:
    return (clip.utterance for clip in _plan(config))


def prepare(root: Path, config: Config) -> None:
    """espeak-ng carries state from clip to clip, so each fixed share gets a new process."""
    clips = list(_plan(config))
    shares = [clips[i : i + _CLIPS_PER_PROCESS] for i in range(0, len(clips), _CLIPS_PER_PROCESS)]
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(mp_context=context, max_tasks_per_child=1) as pool:
        list(pool.map(_synthesise, repeat(root), shares, repeat(config.language)))


def _share(names: list[str], split: str) -> list[str]:
    """An eighth for dev, another for test, and the rest for training."""
    names, size = stable_order(names, "synthetic"), len(names) // 8
    return {"dev": names[:size], "test": names[size : 2 * size], "train": names[2 * size :]}[split]


def _plan(config: Config) -> Iterator[_Clip]:
    for split in SPLITS:
        voices = _share(_VOICES, split)
        templates = [_share(template, split) for template in sentences(config.language)]
        for number in range(getattr(config, f"{split}_clips")):
            draw = random.Random(derive_seed("synthetic", split, number))
            speaker = voices[number % len(voices)]
            key = f"{split}-{speaker}-{number:05d}"
            text = draw.choice(draw.choice(templates))
            yield _Clip(
                Utterance(key, f"{split}/{key}.wav", text, speaker, split),
                f"{draw.choice(_ACCENTS[config.language])}+{speaker}",
                draw.randint(125, 185),
                draw.randint(30, 70),
            )


def _synthesise(root: Path, clips: list[_Clip], language: str) -> None:
    import soundfile

    speaker = Espeak()
    for utterance, voice, words_per_minute, pitch in clips:
        seed = derive_seed("synthetic", utterance.id) % 2**31
        text = _pinyin(utterance.text) if language == "zh" else utterance.text
        spoken = np.frombuffer(speaker.speak(text, voice, words_per_minute, pitch, seed), np.int16)
        samples = resample(spoken.astype(np.float32), speaker.rate, RATE)
        # Silence either side and a faint hiss, as in a recording.
        draw = np.random.default_rng(seed)
        samples = np.pad(samples, draw.integers(RATE // 20, RATE // 6, size=2))
        samples *= draw.uniform(0.3, 0.8) / np.abs(samples).max()
        hiss = samples.std() * 10 ** (-draw.uniform(25, 45) / 20)
        path = root / utterance.audio_filepath
        path.parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(path, samples + draw.normal(0, hiss, len(samples)), RATE, "PCM_16")


def _pinyin(text: str) -> str:
    from pypinyin import Style, lazy_pinyin

    return " ".join(lazy_pinyin(text, style=Style.TONE3, neutral_tone_with_five=True))
