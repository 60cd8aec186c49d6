"""Cutting aligned clips into pieces at word ends."""

from itertools import product
from pathlib import Path

import numpy as np
import pytest

from asrlab import AsrlabError
from asrlab.audio.config import AugmentConfig
from asrlab.data.examples import Example
from asrlab.data.manifest import Utterance
from asrlab.data.splicing import Splicer
from asrlab.stages.params import parse_params
from test_splicing import RATE, Reader, aligned, label, samples_of, words_of

TEXTS = ["a", "b c", " ".join("defghijklmnopqrstu")]  # a second for each word, and two of silence
EXAMPLES = [
    Example(Utterance(text, "", text, "ann", None, len(text.split()) + 2.0, text), *label(text))
    for text in TEXTS
]


def cutter(alignments=None, **settings):
    alignments = aligned(EXAMPLES) if alignments is None else alignments
    config = AugmentConfig(**settings)
    return Splicer(EXAMPLES, alignments, config, label, lambda words: [True] * len(words))


def audio_of(parts):
    request = [([part.audio for part in parts], 0)]
    return Reader(Path(), RATE).read_batch(request).samples[0].numpy()


@pytest.mark.parametrize("seconds", [1, 4, 30])
def test_the_pieces_are_the_whole_clip_and_each_has_the_audio_of_its_words(seconds):
    splicer = cutter(cut_seconds=seconds)
    for seed, example in product(range(10), EXAMPLES):
        pieces = splicer.cut([example], seed)
        joined = np.concatenate([audio_of(piece) for piece in pieces])
        assert np.array_equal(joined, samples_of(example.utterance))
        for piece in pieces:
            heard = [chr(int(code)) for code in dict.fromkeys(audio_of(piece)) if code]
            assert heard == words_of(piece) != []


def test_pieces_are_about_as_long_as_asked_and_differ_by_seed():
    splicer = cutter(cut_seconds=4)
    cuts = [splicer.cut([EXAMPLES[2]], seed) for seed in range(10)]
    assert {len(pieces) for pieces in cuts} == {5}
    assert max(len(audio_of(piece)) for pieces in cuts for piece in pieces) <= 8 * RATE
    assert len({tuple(map(len, pieces)) for pieces in cuts}) > 5


def test_a_spliced_clip_is_cut_too_and_one_without_an_alignment_is_not():
    splicer = cutter(cut_seconds=4, splice_share=1)
    parts = splicer.draw(EXAMPLES[2], 0)
    pieces = splicer.cut(parts, 0)
    assert len(pieces) > 1
    assert [part for piece in pieces for part in piece] == parts
    unaligned = cutter(aligned(EXAMPLES[:2]), cut_seconds=4)
    assert unaligned.cut([EXAMPLES[2]], 0) == [[EXAMPLES[2]]]


def test_cutting_needs_align():
    with pytest.raises(AsrlabError, match=r"augment.cut_seconds: needs word times"):
        parse_params({"augment": {"cut_seconds": 4}})
