"""Time and memory of a 3-gram model of about 10 million n-grams, from generated text."""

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
from asrlab.search._fusion import build_fusion
from asrlab.search.config import BeamConfig
from asrlab.text.vocab import Vocabulary

LETTERS = list("abcdefghijklmnopqrstuvwxyz")


def report(work: str, started: float, before: int) -> None:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - before
    held = psutil.Process().memory_info().rss - before
    seconds = time.monotonic() - started
    print(f"{work}: {seconds:.0f} s, {peak / 1e9:.2f} GB at the peak, {held / 1e9:.2f} GB after")


def make(path: Path) -> None:
    draw = np.random.default_rng(0)
    words = ["".join(draw.choice(LETTERS, draw.integers(3, 10))) for _ in range(200_000)]
    zipf = 1 / np.arange(1, len(words) + 1)
    rows = draw.choice(len(words), (340_000, 20), p=zipf / zipf.sum())
    started, before = time.monotonic(), psutil.Process().memory_info().rss
    arpa = estimate(([words[i] for i in row.tolist()] for row in rows), LmConfig())
    write_arpa(path, arpa)
    count, size = sum(len(ngrams.words) for ngrams in arpa.orders), path.stat().st_size / 1e6
    report(f"{rows.size:,} words to {count:,} n-grams, {size:.0f} MB", started, before)


def load(path: Path) -> None:
    no_model()  # so that compiling is not counted
    started, before = time.monotonic(), psutil.Process().memory_info().rss
    lm = build_language_model(read_arpa(path))
    fusion = build_fusion(BeamConfig(), Vocabulary("char", ["<blank>", *LETTERS]), lm, ())
    report(f"loading it, with {len(fusion.lexicon.word):,} word starts", started, before)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for step in (make, load):
            context = multiprocessing.get_context("spawn")
            process = context.Process(target=step, args=(Path(folder, "lm.arpa"),))
            process.start()
            process.join()
