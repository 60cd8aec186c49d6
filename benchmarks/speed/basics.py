"""Filter banks and error rates."""

import random
from collections.abc import Iterator

import jiwer
import numpy as np
import torch
from torch import Tensor
from torchaudio.compliance.kaldi import fbank

from asrlab.audio.config import FeatureConfig
from asrlab.data.batching import sorted_batches
from asrlab.data.config import BatchConfig
from asrlab.data.dataset import pad_samples
from asrlab.nn.features import INT16_SCALE, FeatureExtractor
from asrlab.scoring.errors import align_words, count_edits
from speed.timing import Row, compare, require

RATE = 16000


def feature_rows() -> Iterator[Row]:
    draw, extractor = (
        np.random.default_rng(0),
        FeatureExtractor(FeatureConfig(mels=80), RATE).eval(),
    )
    sizes = draw.integers(2 * RATE, 8 * RATE, 1000)
    clips = [draw.normal(0, 0.1, size).astype(np.float32) for size in sizes]
    scaled = [torch.from_numpy(clip).unsqueeze(0) * INT16_SCALE for clip in clips]

    def ours() -> list[Tensor]:
        """In batches, as the normalizer and training do it. Sorting and padding are timed too."""
        found: dict[int, Tensor] = {}
        for rows in sorted_batches([len(clip) / RATE for clip in clips], BatchConfig()):
            features, counts = extractor(*pad_samples([clips[row] for row in rows]))
            found |= {row: x[:n] for row, x, n in zip(rows, features, counts.tolist(), strict=True)}
        return [found[row] for row in range(len(clips))]

    def theirs() -> list[Tensor]:
        return [fbank(clip, num_mel_bins=80) for clip in scaled]

    difference = (torch.cat(ours()) - torch.cat(theirs())).abs()
    require(bool(difference.mean() < 1e-4 and difference.max() < 0.5), "filter banks")
    yield compare("Filter banks, 1,000 clips", "torchaudio", 3, ours, theirs, 3)


def text_pairs(count: int) -> list[tuple[str, str]]:
    """Sentences of 5 to 30 words, with about 12% errors."""
    draw, words = random.Random(0), [f"word{number}" for number in range(5000)]
    pairs = []
    for _ in range(count):
        reference = draw.choices(words, k=draw.randint(5, 30))
        ways = ([[w], [], ["other"], [w, "extra"]] for w in reference)
        hypothesis = [w for way in ways for w in draw.choices(way, [22, 1, 1, 1])[0]]
        pairs.append((" ".join(reference), " ".join(hypothesis)))
    return pairs


def scoring_rows() -> Iterator[Row]:
    pairs = text_pairs(100_000)
    references, hypotheses = map(list, zip(*pairs, strict=True))

    def ours() -> int:
        return count_edits([align_words(*pair) for pair in pairs]).errors

    def theirs() -> int:
        found = jiwer.process_words(references, hypotheses)
        return found.substitutions + found.deletions + found.insertions

    require(ours() == theirs(), "the number of errors")
    yield compare("WER with alignments, 100,000 pairs", "jiwer", 1, ours, theirs, 3)
