"""Force-aligning a corpus's training clips with an HMM that is trained on those clips."""

import heapq
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import torch

from asrlab.audio.config import FeatureConfig
from asrlab.audio.loading import Samples
from asrlab.core.console import log
from asrlab.core.progress import progress
from asrlab.core.seeds import derive_seed
from asrlab.core.threads import map_in_threads
from asrlab.data.alignments import Alignment
from asrlab.data.clips import load_clip
from asrlab.data.manifest import Utterance
from asrlab.nn.features import FeatureExtractor
from asrlab.text.lexicon_file import Entries
from asrlab.text.normalize import split_words
from asrlab.text.phones import Phonemizer
from asrlab.training.aligner import (
    STATES_PER_PHONE,
    AlignedFrames,
    Aligner,
    Features,
    TextGraph,
    phone_durations,
)

_FITTED_SECONDS = 2 * 3600  # of audio that the HMM is trained on; more would not improve it
_MAX_FITTED_CLIPS = 50_000  # which only clips shorter than any word reach
_BLOCK_CLIPS = 20_000  # that are in memory at a time
# Share of phones with the least duration. AN4 has 6%, read books 17%, and failed alignments 60%.
_MOST_SQUEEZED = 0.45


class _AlignerFrontend:
    """MFCCs with two derivatives, whose columns are independent enough for diagonal Gaussians."""

    def __init__(self, rate: int) -> None:
        self._rate = rate
        self._extractor = FeatureExtractor(FeatureConfig(kind="mfcc", mels=23, deltas=2), rate)

    def features(self, samples: Samples) -> Features:
        """Return a clip's features (frames, dimension), with their mean removed."""
        batch, _ = self._extractor(torch.from_numpy(samples)[None], torch.tensor([len(samples)]))
        centred: Features = (batch[0] - batch[0].mean(dim=0)).numpy()
        return centred

    def word_times(self, aligned: AlignedFrames) -> list[tuple[float, float]]:
        """Return each word's start and end in seconds, from the word of each frame."""
        times = []
        for word in range(aligned.words.max() + 1):
            frames = np.flatnonzero(aligned.words == word)
            times.append((self._start_of(int(frames[0])), self._start_of(int(frames[-1]) + 1)))
        return times

    def _start_of(self, frame: int) -> float:
        """Return the time in seconds halfway between the middles of a frame and the one before."""
        hop = self._extractor.hop
        window = self._extractor.size
        return round((frame * hop + (window - hop) / 2) / self._rate, 4)


def align_clips(
    root: Path, clips: Iterable[Utterance], phonemizer: Phonemizer, rate: int, threads: int
) -> Iterator[tuple[str, Alignment]]:
    """Yield the id and alignment of each clip that is long enough for its text.

    `root` is the corpus's folder, and every clip must have at least one word. `clips` are
    iterated over several times, and not kept.
    """
    frontend = _AlignerFrontend(rate)
    entries = _pronunciations(clips, phonemizer)
    # The letters of a word without a pronunciation stand in for its phones.
    lexicon = {word: variants or [tuple(word)] for word, variants in entries.items()}
    phones = {phone for variants in lexicon.values() for variant in variants for phone in variant}
    aligner = Aligner(sorted(phones))

    def prepare(clip: Utterance) -> tuple[Features, TextGraph]:
        features = frontend.features(load_clip(root, clip, rate))
        return features, aligner.text_graph([lexicon[word] for word in split_words(clip.text)])

    def prepare_all() -> Iterator[tuple[Utterance, tuple[Features, TextGraph]]]:
        remaining = iter(clips)
        while block := list(islice(remaining, _BLOCK_CLIPS)):
            yield from zip(block, map_in_threads(prepare, block, threads, "aligning"), strict=True)

    aligner.fit(map_in_threads(prepare, _sample(clips), threads, "reading clips for the aligner"))
    counts: Counter[str] = Counter()
    for clip, (features, text) in prepare_all():
        aligned = aligner.align(features, text)
        if not len(aligned.states):
            counts["failed"] += 1
            continue
        durations = phone_durations(aligned.states)
        counts["aligned"] += 1
        counts["phones"] += len(durations)
        counts["squeezed"] += int(np.sum(durations == STATES_PER_PHONE))
        chosen: tuple[str, ...] = ()
        if phonemizer.config.picks_variants:
            chosen = _chosen_pronunciations(clip.text, aligned, entries)
        times = frontend.word_times(aligned)
        yield clip.id, Alignment(times, aligned.states.astype(np.int16), chosen)
    log.info(
        "aligned %d clips; %d are too short for their text", counts["aligned"], counts["failed"]
    )
    if counts["squeezed"] > _MOST_SQUEEZED * counts["phones"]:
        log.warning(
            "the alignments are probably wrong: %.0f%% of the phones are as short as can be. "
            "Strong reverberation, or texts that differ from the speech, can cause that. "
            "Cutting, splicing and the frame loss would then harm training, so try without them.",
            100 * counts["squeezed"] / counts["phones"],
        )


def _pronunciations(clips: Iterable[Utterance], phonemizer: Phonemizer) -> Entries:
    """Return the variants to pick among for each word of the clips. A word may have none."""
    words = {word for clip in clips for word in split_words(clip.text)}
    with progress("looking up pronunciations", None):
        return {word: phonemizer.alignment_variants(word) for word in words}


def _chosen_pronunciations(text: str, aligned: AlignedFrames, entries: Entries) -> tuple[str, ...]:
    """Return the phones that each word was aligned with, or "" for a word without any."""
    variant_of_word = dict(zip(aligned.words.tolist(), aligned.variants.tolist(), strict=True))
    chosen = []
    for index, word in enumerate(split_words(text)):
        phones = entries[word][variant_of_word[index]] if entries[word] else ()
        chosen.append(" ".join(phones))
    return tuple(chosen)


def _sample(clips: Iterable[Utterance]) -> list[Utterance]:
    """Return the clips to train the HMM on: a fixed random choice of about `_FITTED_SECONDS`."""
    chosen = []
    seconds = 0.0
    candidates = heapq.nsmallest(
        _MAX_FITTED_CLIPS, clips, key=lambda clip: derive_seed("align", clip.id)
    )
    for clip in candidates:
        chosen.append(clip)
        seconds += clip.duration
        if seconds >= _FITTED_SECONDS:
            break
    return chosen
