"""The mean and standard deviation that normalise features: estimated, imported or inherited."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asrlab.audio.config import FeatureConfig
from asrlab.audio.loading import Samples
from asrlab.audio.normalizer import Normalizer
from asrlab.audio.shards import locate
from asrlab.core.errors import AsrlabError
from asrlab.core.threads import map_in_threads
from asrlab.data.batching import Plan, sorted_batches
from asrlab.data.clips import load_clip, stored_order
from asrlab.data.config import BatchConfig
from asrlab.data.dataset import pad_samples
from asrlab.data.manifest import Utterance
from asrlab.nn.frontend import Frontend
from asrlab.runtime.bundle import Bundle

_CLIPS_COMPARED = 100
_SORTED_CLIPS = 40  # at a time, of clips in shards: few enough for their row groups to stay cached
_MAX_DEVIATIONS = 2.0  # between imported means and the corpus's, on average


def estimate_statistics(
    root: Path, clips: Sequence[Utterance], config: FeatureConfig, rate: int, threads: int
) -> Normalizer:
    """Return the statistics of the clips' features. `root` is the corpus's folder."""
    frontend = Frontend(config, rate, None).eval()
    clips = sorted(clips, key=stored_order)
    batches = _batches(clips)

    def read(indices: Sequence[int]) -> list[Samples]:
        return [load_clip(root, clips[index], rate) for index in indices]

    def clip_features() -> Iterator[NDArray[Any]]:
        for batch in map_in_threads(read, batches, threads, "feature statistics"):
            features, lengths = frontend(*pad_samples(batch))
            for frames, length in zip(features, lengths, strict=True):
                yield frames[:length].numpy()

    return Normalizer.estimate(clip_features())


def _batches(clips: Sequence[Utterance]) -> Plan:
    """Return batches of clips of like duration. In shards, they keep close to the clips' order."""
    is_in_shards = any(locate(clip.audio_filepath) for clip in clips)
    run_length = _SORTED_CLIPS if is_in_shards else max(1, len(clips))
    batches = []
    for first in range(0, len(clips), run_length):
        durations = [clip.duration for clip in clips[first : first + run_length]]
        for batch in sorted_batches(durations, BatchConfig()):
            batches.append([first + index for index in batch])
    return batches


def require_plausible(
    imported: Normalizer,
    root: Path,
    clips: Sequence[Utterance],
    config: FeatureConfig,
    rate: int,
    threads: int,
) -> None:
    """Refuse imported statistics that are far from those of a sample of the clips.

    Other toolkits' files do not say which features they describe.
    """
    sample = clips[:: len(clips) // _CLIPS_COMPARED + 1]
    measured = estimate_statistics(root, sample, config, rate, threads)
    distance = np.mean(np.abs(imported.mean - measured.mean) / measured.std)
    if distance > _MAX_DEVIATIONS:
        raise AsrlabError(
            f"its means are {distance:.1f} standard deviations from those of this corpus, so it "
            "was made with other `features`. Match those, or remove normalizer.statistics_file."
        )


def inherit_statistics(bundle: Bundle, config: FeatureConfig, rate: int) -> Normalizer:
    """Return the statistics that a bundle's weights learnt with. Its features must be `config`."""
    if not bundle.config.features.needs_statistics:
        return Normalizer(np.zeros(1), np.ones(1))
    corrections = [
        f"features.{key}={value}"
        for key, value in bundle.config.features
        if key != "dither" and getattr(config, key) != value
    ]
    if bundle.config.sample_rate != rate:
        corrections.append(f"sample_rate={bundle.config.sample_rate}")
    if corrections:
        raise AsrlabError(f"it was trained on other features; set {' '.join(corrections)}")
    return Normalizer.load(bundle.normalizer, config, rate)
