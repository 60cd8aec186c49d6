"""The lexicon search beside flashlight's, on one thread, with the same scores, lexicon and LM.

It needs a trained model, which these environment variables name:

- `PHONE_BUNDLE`: the bundle of a model that gives phones, such as `PROJECT/results/model`.
- `CORPUS_DIR`: the folder that the manifest's audio paths are relative to.
- `DEV_MANIFEST`: by default `data/manifests/dev.jsonl` of the bundle's project.
- `DEV_CLIPS`: how many of its clips are searched; 150 by default.
"""

import math
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from asrlab.data.manifest import read_manifest
from asrlab.lm.arpa import UNKNOWN
from asrlab.runtime.bundle import read_bundle
from asrlab.runtime.engine import Engine
from asrlab.runtime.recognizer import load_engine
from asrlab.runtime.tuning import encode_tuning_clips
from asrlab.scoring.errors import word_errors
from asrlab.search.config import UNTUNED_LM_WEIGHT, DecodingConfig
from asrlab.search.interface.network import ArrayClip, penalize_blank
from asrlab.stages import paths
from asrlab.text.normalize import join_words
from speed.searches import quiet
from speed.timing import Row, compare, require

TOLERANCE = 0.2  # points of WER above a search's own best
_DEFAULT_CLIPS = 150
_MOST_WORDS_APART = 20  # percent, between the texts of the two searches

# Each limit of a search, from its widest value to its narrowest.
_SIZES = (2000, 1400, 1000, 700, 500, 350, 250, 175, 125, 90, 60, 40, 25)
_MARGINS = (16.0, 14.0, 12.0, 11.0, 10.0, 9.0, 8.0, 7.0, 6.0, 5.0)
_OUR_LIMITS = {"margin": _MARGINS, "text_margin": _MARGINS, "size": _SIZES}
_PEER_LIMITS = {"tokens": (30, 20, 14, 10, 7, 5, 3), "threshold": _MARGINS, "size": _SIZES}

Decode = Callable[[], list[str]]  # searches all clips, and returns their texts


class Task(NamedTuple):
    """Encoded clips with their references, and the model and weights to search them with."""

    engine: Engine
    arpa: Path
    clips: Sequence[ArrayClip]
    references: Sequence[str]
    lm_weight: float
    word_bonus: float
    blank_penalty: float


class _Trial(NamedTuple):
    seconds: float
    wer: float
    limits: Mapping[str, float]


def lexicon_rows() -> Iterator[Row]:
    """Yield the comparison for the model that the environment names, if it names one."""
    if not os.environ.get("PHONE_BUNDLE") or not os.environ.get("CORPUS_DIR"):
        print("lexicon: left out, since PHONE_BUNDLE and CORPUS_DIR do not name a trained model")
        return
    bundle = Path(os.environ["PHONE_BUNDLE"]).resolve()
    manifest = os.environ.get("DEV_MANIFEST") or bundle.parent.parent / paths.manifest("dev")
    clip_count = int(os.environ.get("DEV_CLIPS") or _DEFAULT_CLIPS)
    task = load_task(bundle, Path(os.environ["CORPUS_DIR"]), Path(manifest), clip_count)
    yield compare_searches(task)


def load_task(folder: Path, corpus: Path, manifest: Path, clip_count: int) -> Task:
    """Encode a fixed sample of a manifest's clips. The weights are those of the bundle."""
    bundle = read_bundle(folder)
    if bundle.lm is None:
        raise SystemExit(f"{folder}: has no language model")
    engine = load_engine(folder, "cpu", "lexicon")
    config = DecodingConfig(tune_clips=clip_count)
    encoded = encode_tuning_clips(engine.acoustic, corpus, read_manifest(manifest), config)
    head = engine.search.head
    clips = [
        ArrayClip(clip.frames, {head: clip.ctc_scores(head)})
        for batch in encoded.batches
        for clip in batch
    ]
    tuned = bundle.config.searches.get("lexicon", {})
    return Task(
        engine,
        bundle.lm,
        clips,
        encoded.references,
        lm_weight=tuned.get("lm_weight") or UNTUNED_LM_WEIGHT,
        word_bonus=tuned.get("word_bonus") or 0.0,
        blank_penalty=tuned.get("blank_penalty") or 0.0,
    )


def compare_searches(task: Task) -> Row:
    """Time each search at its fastest limits within `TOLERANCE` of its own best WER."""
    ours = partial(our_search, task)
    ours(size=1)()  # compiles
    flashlight = _Flashlight(task)
    # flashlight can sum the paths of a text or take the best, and gets whichever serves it better.
    both_ways: list[Callable[..., Decode]] = [
        partial(flashlight.search, log_add=log_add) for log_add in (False, True)
    ]
    middling = {"tokens": 14, "threshold": 12.0, "size": 250}
    theirs = min(both_ways, key=lambda build: _try("flashlight", build, middling, task).wer)

    own, own_best = _fastest("asrlab", ours, _OUR_LIMITS, task)
    peer, peer_best = _fastest("flashlight", theirs, _PEER_LIMITS, task)
    sides = ours(**own.limits), theirs(**peer.limits)
    apart = word_errors(zip(sides[0](), sides[1](), strict=True)).rate
    require(apart < _MOST_WORDS_APART, f"flashlight differs in {apart}% of the words")
    row = compare("Lexicon search", "flashlight", 3, *sides, rounds=3)
    row.details |= {"wer": own.wer, "best_wer": own_best, **own.limits}
    row.details |= {"peer_wer": peer.wer, "peer_best_wer": peer_best}
    row.details |= {f"peer_{name}": value for name, value in peer.limits.items()}
    row.details["peer_log_add"] = int(theirs is both_ways[1])
    return row


def _fastest(
    name: str, build: Callable[..., Decode], grids: Mapping[str, Sequence[float]], task: Task
) -> tuple[_Trial, float]:
    """Return the fastest trial within `TOLERANCE` of the best WER, and that WER.

    From the widest setting, the limits take turns to narrow by a step. One that fails stays put.
    """
    limits = {key: grid[0] for key, grid in grids.items()}
    trials = [_try(name, build, limits, task)]
    narrower = {key: list(grid[1:]) for key, grid in grids.items()}
    while any(narrower.values()):
        for key, values in narrower.items():
            if not values:
                continue
            trials.append(_try(name, build, limits | {key: values.pop(0)}, task))
            if trials[-1] in _near_best(trials):
                limits = dict(trials[-1].limits)
            else:
                values.clear()
    fastest = min(_near_best(trials), key=lambda trial: trial.seconds)
    return fastest, min(trial.wer for trial in trials)


def _near_best(trials: Sequence[_Trial]) -> list[_Trial]:
    best = min(trial.wer for trial in trials)
    return [trial for trial in trials if round(trial.wer - best, 2) <= TOLERANCE]


def _try(
    name: str, build: Callable[..., Decode], limits: Mapping[str, float], task: Task
) -> _Trial:
    """Search all clips with these limits, and print the WER and the time."""
    decode = build(**limits)
    started = time.process_time()
    texts = decode()
    seconds = time.process_time() - started
    wer = word_errors(zip(task.references, texts, strict=True)).rate
    setting = ", ".join(f"{key} {value:g}" for key, value in limits.items())
    print(f"  {name} with {setting}: WER {wer:.2f} in {seconds:.2f} s", flush=True)
    return _Trial(seconds, wer, limits)


def our_search(task: Task, **limits: float) -> Decode:
    """Return the search `lexicon`. Each run starts with no part of the decoding graph built."""
    weights = {key: getattr(task, key) for key in ("lm_weight", "word_bonus", "blank_penalty")}
    engine = task.engine.with_settings(weights | limits)

    def decode() -> list[str]:
        engine.context.lexicon_graphs.clear()
        # A clip at a time, so that no other thread helps.
        return [engine.text(engine.search.search_clips([clip])[0][0]) for clip in task.clips]

    return decode


class _Flashlight:
    """flashlight's lexicon decoder with KenLM, set up as in torchaudio, on our pronunciations."""

    def __init__(self, task: Task) -> None:
        from flashlight.lib.text import decoder, dictionary  # type: ignore[import-untyped]
        from flashlight.lib.text.decoder.kenlm import KenLM  # type: ignore[import-untyped]

        self._library = decoder
        self._task = task
        head = task.engine.search.head
        phones = task.engine.acoustic.vocabularies[head]
        self._blank = phones.blank_id
        self._scores = [
            np.ascontiguousarray(
                penalize_blank(clip.ctc_scores(head).log_probs, self._blank, task.blank_penalty)
            )
            for clip in task.clips
        ]
        pronunciations = task.engine.context.lexicon_graphs.pronunciations
        self._words = [UNKNOWN, *dict.fromkeys(pronunciations.words)]
        word_ids = {word: i for i, word in enumerate(self._words)}
        ids = [word_ids[word] for word in pronunciations.words]
        with quiet():  # it also reports each homophone beyond the six that a node can hold
            self._lm = KenLM(str(task.arpa), dictionary.Dictionary(self._words))
            start = self._lm.start(False)
            unigrams = [self._lm.score(start, i)[1] for i in range(len(self._words))]
            self._trie = decoder.Trie(len(phones), self._blank)
            entries = zip(ids, pronunciations.phones, strict=True)
            for word, sounds in sorted(entries, key=lambda entry: -unigrams[entry[0]]):
                self._trie.insert(list(sounds), word, unigrams[word])  # the likeliest first
        self._trie.smear(decoder.SmearingMode.MAX)

    def search(self, size: int, tokens: int, threshold: float, log_add: bool) -> Decode:
        """Return its search with these limits. There is no silence token, so the blank is one."""
        options = self._library.LexiconDecoderOptions(
            beam_size=size,
            beam_size_token=min(tokens, self._scores[0].shape[1]),
            beam_threshold=threshold,
            lm_weight=self._task.lm_weight * math.log(10),  # it takes KenLM's scores in log10
            word_score=self._task.word_bonus,
            unk_score=-math.inf,
            sil_score=0.0,
            log_add=log_add,
            criterion_type=self._library.CriterionType.CTC,
        )
        decoder = self._library.LexiconDecoder(
            options, self._trie, self._lm, self._blank, self._blank, 0, [], False
        )
        return lambda: [self._decode(decoder, scores) for scores in self._scores]

    def _decode(self, decoder: Any, scores: Any) -> str:
        decoder.decode_begin()
        decoder.decode_step(scores.ctypes.data, *scores.shape)
        decoder.decode_end()
        return join_words([self._words[i] for i in decoder.get_best_hypothesis(0).words if i >= 0])
