"""CTC beam search with a word 3-gram, beside pyctcdecode and flashlight."""

import logging
import os
import random
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from asrlab.core.files import read_json
from asrlab.data.clips import load_clip
from asrlab.data.manifest import read_manifest
from asrlab.lm.arpa import write_arpa
from asrlab.lm.config import LmConfig
from asrlab.lm.estimate import estimate
from asrlab.runtime.acoustic import AcousticModel
from asrlab.runtime.bundle import read_bundle
from asrlab.runtime.language_model import load_language_model
from asrlab.scoring.errors import word_errors
from asrlab.search import beam
from asrlab.search.base import SearchContext
from asrlab.search.capabilities import Capability
from asrlab.search.interface.network import ArrayClip, CtcScores
from asrlab.stages import paths
from asrlab.text.vocab import BLANK, SPACE, UNKNOWN, Vocabulary
from speed.timing import Row, compare, require

BEAM = 32

Search = Callable[[Tensor], str]


@dataclass(frozen=True)
class Task:
    """Clips as (time, units) CTC log-probabilities, with their references and a language model."""

    name: str
    vocabulary: Vocabulary
    arpa: Path
    log_probs: Sequence[Tensor]
    texts: Sequence[str]
    weight: float
    bonus: float


def an4_task(project: Path, corpus: Path) -> Task:
    """Return AN4's dev set as a task, with the weights that the run tuned."""
    acoustic = AcousticModel(read_bundle(project / paths.BUNDLE), "cpu")
    clips = read_manifest(project / paths.manifest("dev"))
    encoded = (acoustic.encode([load_clip(corpus, clip, acoustic.rate)])[0] for clip in clips)
    log_probs = [torch.from_numpy(acoustic.text_frames(clip)[0].copy()) for clip in encoded]
    tuned = read_json(project / paths.TUNING)["beam"]
    texts = [clip.text for clip in clips]
    weights = tuned["lm_weight"], tuned["word_bonus"]
    assert isinstance(acoustic.vocab, Vocabulary)  # the recipe spells with characters
    return Task("AN4", acoustic.vocab, project / paths.LM, log_probs, texts, *weights)


def generated_task(folder: Path, count: int = 30) -> Task:
    """Return a task of 1- to 3-piece words in a chain that a 3-gram can learn, with noise."""
    draw = random.Random(0)
    noise = np.random.default_rng(0)
    syllables = ["".join(letters) for letters in product("bdfgklmnprstvwz", "aeiou", "bdgklmnrst")]
    syllables += [f"{a}h{b}" for a, b in product(syllables, "aei")]  # so that a word splits one way
    starts = [f"\u2581{s}" for s in syllables[:2499]]
    rest = [f"y{s}" for s in syllables[:2499]]
    vocabulary = Vocabulary("char", [BLANK, UNKNOWN, *starts, *rest])
    ids = {token: number for number, token in enumerate(vocabulary.tokens)}
    words = [(draw.choice(starts), *draw.choices(rest, k=draw.randrange(3))) for _ in range(8000)]
    follow = {word: draw.choices(words, k=12) for word in words}

    def sentence() -> list[tuple[str, ...]]:
        chain = [draw.choice(words)]
        while len(chain) < 12:
            chain.append(draw.choice(follow[chain[-1]] if draw.random() < 0.9 else words))
        return chain

    def spell(chain: list[tuple[str, ...]]) -> list[str]:
        return ["".join(word)[1:] for word in chain]

    write_arpa(folder / "lm.arpa", estimate((spell(sentence()) for _ in range(20_000)), LmConfig()))
    spoken = [sentence() for _ in range(count)]
    log_probs = []
    for chain in spoken:
        tokens = [ids[piece] for word in chain for piece in word]
        logits = noise.normal(0, 1.5, (5 * len(tokens), len(ids))).astype(np.float32)
        logits[:, 0] = noise.normal(17, 1.5, len(logits))
        for frame, token in zip(logits[2::5], tokens, strict=True):
            frame[0], frame[token] = noise.normal([9, 15], 1.5)
            frame[noise.integers(2, len(ids), 4)] = noise.normal(10.5, 1.5, 4)
        log_probs.append(torch.from_numpy(logits).log_softmax(dim=1))
    texts = [" ".join(spell(chain)) for chain in spoken]
    return Task("5,000 units", vocabulary, folder / "lm.arpa", log_probs, texts, 0.5, 1.0)


def our_search(task: Task, known_words: bool = False) -> Search:
    """Return the search `beam` as a function from one clip's scores to its text."""
    config = beam.Config(
        size=BEAM, lm_weight=task.weight, word_bonus=task.bonus, known_words=known_words
    )
    no_network: Any = None  # CTC search reads only the clip's scores
    tokenizers = {"text": task.vocabulary}
    lm = load_language_model(task.arpa)
    search = beam.build_search(config, SearchContext(no_network, (Capability.CTC,), tokenizers, lm))

    def decode(log_probs: Tensor) -> str:
        scores = CtcScores(log_probs.numpy(), np.arange(len(log_probs)))
        (nbest,) = search.search_clips([ArrayClip(scores.log_probs[:, :0], {"text": scores})])
        return task.vocabulary.decode(nbest[0].tokens)

    return decode


@contextmanager
def quiet() -> Iterator[None]:
    """Silence standard error, where KenLM draws a progress bar each time that it loads a model."""
    usual = os.dup(2)
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(usual, 2)
        os.close(usual)


def _labels(vocabulary: Vocabulary) -> list[str]:
    start = "\u2581" if vocabulary.unit == "word" else ""
    return ["", *(" " if token == SPACE else start + token for token in vocabulary.tokens[1:])]


def _pyctcdecode(task: Task) -> Search:
    """Return pyctcdecode's search with its defaults: it prunes tokens far sooner than ours."""
    from pyctcdecode import build_ctcdecoder

    logging.getLogger("pyctcdecode").setLevel(logging.ERROR)
    labels = [label.replace(UNKNOWN, "\u2047") for label in _labels(task.vocabulary)]
    with quiet():
        decoder = build_ctcdecoder(labels, str(task.arpa), alpha=task.weight, beta=task.bonus)
    return lambda log_probs: str(decoder.decode(log_probs.numpy(), BEAM))


def _flashlight(task: Task, folder: Path) -> Search:
    """Return flashlight's search, which prunes as ours does and allows only a lexicon's words."""
    from torchaudio.models.decoder import ctc_decoder

    labels = [BLANK, *(label.replace(" ", "|") for label in _labels(task.vocabulary)[1:])]
    known = [word for word in load_language_model(task.arpa).words if word[0] != "<"]
    spell: Callable[[str], str] = lambda word: "\u2581" + word.replace("y", " y")  # noqa: E731
    if "|" in labels:
        spell = lambda word: " ".join(f"{word}|")  # noqa: E731
    elif task.vocabulary.unit == "word":
        spell = "\u2581{}".format
    (folder / "lexicon").write_text("".join(f"{w} {spell(w)}\n" for w in known), encoding="utf-8")
    decoder = quiet()(ctc_decoder)(
        *(str(folder / "lexicon"), labels, str(task.arpa)),
        beam_size=BEAM,
        beam_size_token=min(BEAM, len(labels)),
        beam_threshold=beam.Config().text_margin,
        lm_weight=task.weight * np.log(10),  # it takes KenLM's scores in log10
        word_score=task.bonus,
        log_add=True,
        blank_token=BLANK,
        sil_token="|" if "|" in labels else BLANK,
    )
    return lambda log_probs: " ".join(decoder(log_probs.unsqueeze(0))[0][0].words)


def _tuned(build: Callable[[Task], Search], task: Task) -> Search:
    """Return the search with the best weights on these clips, since their meanings differ."""
    grid = product({task.weight, 0.15, 0.5}, {task.bonus, 0.0, 2.0})
    searches = (build(replace(task, weight=weight, bonus=bonus)) for weight, bonus in sorted(grid))
    return min(
        searches,
        key=lambda s: word_errors(zip(task.texts, map(s, task.log_probs), strict=True)).errors,
    )


def search_rows(task: Task) -> Iterator[Row]:
    yield _compare_with(
        task, "pyctcdecode", 10, _tuned(our_search, task), _tuned(_pyctcdecode, task)
    )
    with tempfile.TemporaryDirectory() as folder:
        flashlight = _tuned(partial(_flashlight, folder=Path(folder)), task)
    ours = _tuned(partial(our_search, known_words=True), task)
    yield _compare_with(task, "flashlight", 1.5, ours, flashlight)


def _compare_with(task: Task, peer: str, target: float, ours: Search, theirs: Search) -> Row:
    """Time our search against a peer's, after checking that both give nearly the same words."""
    hypotheses = [list(map(search, task.log_probs)) for search in (ours, theirs)]
    apart = word_errors(zip(*hypotheses, strict=True)).rate
    require(apart < 5, f"{peer} differs in {apart}% of the words")
    own, other = (word_errors(zip(task.texts, texts, strict=True)).rate for texts in hypotheses)
    sides = [lambda s=search: list(map(s, task.log_probs)) for search in (ours, theirs)]
    row = compare(f"CTC beam, {task.name}", peer, target, sides[0], sides[1], 5)
    row.details |= {"wer": own, "peer_wer": other}
    row.sound = own <= other
    return row
