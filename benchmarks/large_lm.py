"""Time and memory to estimate and to load a 3-gram model of about 10 million n-grams."""

import multiprocessing
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from asrlab.lm.arpa import read_arpa, write_arpa
from asrlab.lm.config import LmConfig
from asrlab.lm.estimate import estimate
from asrlab.lm.model import build_language_model, no_model
from asrlab.search.config import BeamConfig
from asrlab.search.fusion.tables import build_fusion
from asrlab.text.vocab import Vocabulary

LETTERS = list("abcdefghijklmnopqrstuvwxyz")
VOCABULARY_SIZE = 200_000
SENTENCES = 340_000
WORDS_PER_SENTENCE = 20


def report(work: str, started: float, before: int) -> None:
    """Print the time since `started`, and the rise in resident memory from `before` bytes."""
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - before
    held = psutil.Process().memory_info().rss - before
    seconds = time.monotonic() - started
    print(f"{work}: {seconds:.0f} s, {peak / 1e9:.2f} GB at the peak, {held / 1e9:.2f} GB after")


def estimate_and_write(path: Path) -> None:
    """Measure the `lm` stage's work, on random words whose frequencies follow Zipf's law."""
    rng = np.random.default_rng(0)
    words = ["".join(rng.choice(LETTERS, rng.integers(3, 10))) for _ in range(VOCABULARY_SIZE)]
    zipf = 1 / np.arange(1, len(words) + 1)
    sentences = rng.choice(len(words), (SENTENCES, WORDS_PER_SENTENCE), p=zipf / zipf.sum())
    started = time.monotonic()
    before = psutil.Process().memory_info().rss
    arpa = estimate(([words[i] for i in ids.tolist()] for ids in sentences), LmConfig())
    write_arpa(path, arpa)
    count = sum(len(ngrams.words) for ngrams in arpa.orders)
    megabytes = path.stat().st_size / 1e6
    report(f"{sentences.size:,} words to {count:,} n-grams, {megabytes:.0f} MB", started, before)


def load(path: Path) -> None:
    """Measure the work before a beam search can start: reading, indexing and the lexicon."""
    no_model()  # so that compiling is not counted
    started = time.monotonic()
    before = psutil.Process().memory_info().rss
    lm = build_language_model(read_arpa(path))
    fusion = build_fusion(BeamConfig(), Vocabulary("char", ["<blank>", *LETTERS]), lm, ())
    report(f"loading it, with {len(fusion.lexicon.word):,} word starts", started, before)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for step in (estimate_and_write, load):  # each in its own process, for its own peak
            context = multiprocessing.get_context("spawn")
            process = context.Process(target=step, args=(Path(folder, "lm.arpa"),))
            process.start()
            process.join()
