"""Decoding speed, from samples in the host's memory to texts, with published-size models.

Weights are random. A search's time depends on how many tokens it emits, so the bias of the blank
is set to give as many tokens as speech has.
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from asrlab import AsrlabError, Recognizer
from asrlab.audio.config import FeatureConfig
from asrlab.audio.loading import Samples
from asrlab.audio.normalizer import Normalizer
from asrlab.data.dataset import pad_samples
from asrlab.models.greedy import greedy
from asrlab.nn.layers import Output
from asrlab.nn.weights import write_weights
from asrlab.runtime.bundle import Bundle, BundleConfig, write_bundle
from asrlab.runtime.recognizer import load_engine
from asrlab.stages.bench import build_workload
from asrlab.text.vocab import BLANK, TEXT_FILE, Vocabulary
from asrlab.training.generated import Workload, tokens_per_second
from gpu.measuring import GPU, median_seconds, sized, start_afresh
from gpu.recipes import recipe_job
from gpu.runner import Figure

_TARGET = 6400
_RATE = 16000
_BATCH_CLIPS = 64
_MAX_BLANK_BIAS = 4.0  # well above the logits of random weights


def ctc_figures() -> Iterator[Figure]:
    """Yield the speed of greedy search with `librispeech_u2`: alone, and behind `Recognizer`."""
    clips = _generate_clips(sized(512, 2))
    with tempfile.TemporaryDirectory() as folder:
        bundle = _write_bundle("librispeech_u2", Path(folder), clips)
        yield _search_figure(bundle, "greedy", clips, _TARGET)
        recognizer = Recognizer.load(bundle, device="cuda")

    def transcribe() -> None:
        for result in recognizer.transcribe_many(clips):
            if isinstance(result, AsrlabError):
                raise result

    (seconds,) = median_seconds([transcribe], rounds=2)
    speed = _audio_seconds(clips) / seconds
    yield Figure("greedy: transcribe_many, with word times", speed, "times real time")


def transducer_figures() -> Iterator[Figure]:
    """Yield the speed of greedy and beam search with `librispeech_transducer`."""
    clips = _generate_clips(sized(128, 2))
    with tempfile.TemporaryDirectory() as folder:
        bundle = _write_bundle("librispeech_transducer", Path(folder), clips)
        yield _search_figure(bundle, "greedy", clips)
        yield _search_figure(bundle, "beam", clips[-_BATCH_CLIPS:])


def _search_figure(
    bundle: Path, decoder: str, clips: list[Samples], target: float | None = None
) -> Figure:
    """Time the front end, the encoder and a search, on batches of clips of like length."""
    engine = load_engine(bundle, "cuda", decoder)
    texts: list[str] = []

    def decode() -> None:
        texts.clear()
        for first in range(0, len(clips), _BATCH_CLIPS):
            encoded = engine.acoustic.encode(clips[first : first + _BATCH_CLIPS])
            for hypotheses in engine.search.search_clips(encoded, False):
                texts.append(engine.acoustic.vocab.decode(hypotheses[0].tokens))

    (seconds,) = median_seconds([decode], rounds=2)
    audio_seconds = _audio_seconds(clips)
    tokens = sum(len(text.split()) for text in texts)  # each token is a word
    details = {"tokens_per_audio_second": tokens / audio_seconds, "batch_clips": _BATCH_CLIPS}
    name = f"{decoder}: samples to text"
    return Figure(name, audio_seconds / seconds, "times real time", target, details)


def _audio_seconds(clips: list[Samples]) -> float:
    return sum(map(len, clips)) / _RATE


def _generate_clips(count: int) -> list[Samples]:
    """Return clips of 4 to 15 s, shortest first, of noise whose level changes as syllables do."""
    rng = np.random.default_rng(0)
    sizes = np.linspace(sized(4, 0.5) * _RATE, sized(15, 0.6) * _RATE, count).astype(int)
    syllable = _RATE // 8
    levels = 10 ** rng.uniform(-3, -1, 1 + 2 * sizes[-1] // syllable)
    noise = rng.normal(0, np.repeat(levels, syllable)).astype(np.float32)
    starts = rng.integers(sizes[-1], size=count)
    return [noise[start : start + size] for start, size in zip(starts, sizes, strict=True)]


def _write_bundle(recipe: str, folder: Path, clips: list[Samples]) -> Path:
    """Write a bundle of the recipe's model below `folder`, and return its path."""
    start_afresh()
    job = recipe_job(recipe)
    workload = build_workload(job, GPU)
    _set_blank_bias(workload, clips[:: sized(len(clips) // 8, 1)])
    features = job.settings("features", FeatureConfig).model_copy(update={"normalize": "utterance"})
    weights = {name: value.cpu() for name, value in workload.model.state_dict().items()}
    write_weights(folder / "weights", weights)
    frames = np.random.default_rng(0).normal(size=(1000, features.dimension(_RATE)))
    Normalizer.estimate([frames.astype(np.float32)]).save(folder / "normalizer", features, _RATE)
    words = [f"w{token}" for token in range(1, workload.vocab_sizes["text"])]
    Vocabulary("word", [BLANK, *words]).save(folder / TEXT_FILE)
    config = BundleConfig(
        model=job.param("model"),
        model_settings=workload.model.config.model_dump(),
        features=features,
        vocab_unit="word",
        vad=False,  # the clips are noise, which the detector would leave out
    )
    parts = Bundle(config, folder / "weights", folder / "normalizer", folder)
    write_bundle(folder / "bundle", parts)
    return folder / "bundle"


@torch.no_grad()
def _set_blank_bias(workload: Workload, clips: list[Samples]) -> None:
    """Bisect the blank's bias in the output layers, until greedy search has the pace of speech."""
    model = workload.model.eval()
    samples, lengths = pad_samples(clips)
    encoded = model.encode(*workload.frontend.eval()(samples.to(GPU), lengths.to(GPU)))
    wanted_tokens = tokens_per_second(workload.vocab_sizes["text"]) * _audio_seconds(clips)
    outputs = [layer for layer in model.modules() if isinstance(layer, Output)]
    low = -_MAX_BLANK_BIAS
    high = _MAX_BLANK_BIAS
    for _ in range(sized(12, 2)):
        middle = (low + high) / 2
        for layer in outputs:
            layer.bias[0] = middle
        if sum(len(best.tokens) for best in greedy(model, encoded)) > wanted_tokens:
            low = middle
        else:
            high = middle
