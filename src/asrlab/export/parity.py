"""Checking that an export computes what PyTorch does, on sizes that its trace never saw."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from asrlab.audio.loading import Samples
from asrlab.core.errors import AsrlabError
from asrlab.export.graphs import ctc_heads
from asrlab.models.base import Ctc
from asrlab.models.batch import pad_targets
from asrlab.nn.cache import Cache
from asrlab.nn.encoded import Encoded
from asrlab.nn.losses.ctc import Tokens
from asrlab.runtime.acoustic import AcousticModel
from asrlab.search.capabilities import Capability

TOLERANCE, INT8_TOLERANCE = 1e-3, 0.5
_BRIEF_FRAMES = 10  # on less, a large model's output is too unstable to judge its int8 form by
# In frames, none of them the trace's: under a window, under a kernel, and several chunks.
_BATCHES = ([0.0], [0.4], [1.3, 3.1, 2.2], [75.3], [21.6, 0.1, 47.9, 5.5, 34.0])
_PACKETS = (0, 0.01, 0.7, 0, 2.4, 1, 19.3, 0.2, 1, 1, 17.5, 6.1)  # likewise


class Pair(NamedTuple):
    what: str
    wanted: Tensor
    found: Tensor
    brief: bool = False  # from a very short clip


def check_parity(
    source: AcousticModel, export: AcousticModel, chunk: int | None, int8: bool
) -> float:
    """The largest difference in any result, as a share of that result's norm."""
    worst, tolerance = 0.0, INT8_TOLERANCE if int8 else TOLERANCE
    for what, wanted, found, brief in _results(source, export, chunk):
        if wanted.shape != found.shape:
            raise AsrlabError(f"{what}: has shape {[*found.shape]}, not {[*wanted.shape]}")
        if wanted.numel() and not (int8 and brief and found.isfinite().all()):
            error = float((wanted - found).double().norm() / wanted.double().norm().clamp(min=1))
            if not error <= tolerance * wanted.is_floating_point():
                raise AsrlabError(f"{what}: differs from PyTorch by {error:.2g} of its norm")
            worst = max(worst, error)
    return worst


@torch.inference_mode()
def _results(source: AcousticModel, export: AcousticModel, chunk: int | None) -> Iterator[Pair]:
    draw = np.random.default_rng(0)
    for number, frames in enumerate(_BATCHES):
        clips = [
            _sound(round(size * source.frame_samples) + 1, source.rate, draw) for size in frames
        ]
        limit = [None, chunk, None, 3, None][number] if chunk else None
        wanted, found = source.encode(clips, limit), export.encode(clips, limit)
        for index, clip in enumerate(clips):
            what = f"a clip of {len(clip)} samples in a batch of {len(clips)}"
            yield from _encoded(what, source, export, wanted.clip(index), found.clip(index))
        units = min(map(len, source.vocabularies.values()))
        rows = [{"": draw.integers(1, units, int(size / 3)).tolist()} for size in frames]
        yield from _decoders(
            source.model, export.model, wanted, pad_targets(rows, source.model.device)[""]
        )
    if chunk:
        for size, packets in ((chunk, _PACKETS), (3, _PACKETS[:7]), (1, (5.2, 0))):
            edges = (np.cumsum([0, *packets]) * source.frame_samples).astype(int)
            samples = _sound(edges[-1], source.rate, draw)
            yield from _stream(source, export, [samples[a:b] for a, b in pairwise(edges)], size)


def _sound(size: int, rate: int, draw: np.random.Generator) -> Samples:
    """Noise and a gliding buzz, which swell and fade as syllables do."""
    seconds = np.arange(size) / rate + draw.uniform(0, 1)
    buzz = (140 * seconds + 5 * np.sin(5 * seconds)) % 1 - 0.5
    loudness = 0.003 + 0.1 * np.sin(9 * seconds) ** 4
    return cast(Samples, (loudness * (buzz + draw.normal(0, 0.2, size))).astype(np.float32))


def _encoded(
    what: str, source: AcousticModel, export: AcousticModel, wanted: Encoded, found: Encoded
) -> Iterator[Pair]:
    brief = wanted.frames.shape[1] < _BRIEF_FRAMES
    yield Pair(f"frames of {what}", wanted.frames, found.frames, brief)
    scores = {
        head: [
            cast(Ctc, side.model).ctc_log_probs(clip, head)
            for side, clip in ((source, wanted), (export, found))
        ]
        for head in ctc_heads(source.model.config)
    }
    for head, (ours, theirs) in scores.items():
        own, other = wanted.of(head), found.of(head)
        if own.sources is not None and other.sources is not None:
            if not torch.equal(*(phones.argmax(dim=2) == 0 for phones in scores["phone"])):
                continue  # near a tie, the least difference in a phone's score picks other frames
            yield Pair(f"{head} sources of {what}", own.sources, other.sources)
        yield Pair(f"{head} length of {what}", own.lengths, other.lengths)
        real = slice(int(own.lengths[0]))
        yield Pair(f"{head} scores of {what}", ours[0, real], theirs[0, real], brief)


def _decoders(source: Any, export: Any, encoded: Encoded, texts: Tokens) -> Iterator[Pair]:
    """Both sides read the same frames, so that only the graph in question can differ."""

    def both(method: str, *arguments: object) -> Iterator[Pair]:
        results = (getattr(side, method)(*arguments) for side in (source, export))
        parts = (result if isinstance(result, tuple) else (result,) for result in results)
        for wanted, found in zip(*parts, strict=True):
            yield Pair(f"{method} on a batch of {len(texts.ids)}", wanted, found)

    capabilities = source.config.capabilities()
    if Capability.ATTENTION in capabilities:
        yield from both("next_token", encoded, texts.ids[:, 1:])
        yield from both("score", encoded, texts)
    if Capability.TRANSDUCER in capabilities:
        predictions, state = source.predict(texts.ids, None)
        yield from both("predict", texts.ids, None)
        yield from both("predict", texts.ids[:, :1], state)
        yield from both("join", encoded.frames, predictions[:, :1])
    if Capability.TRANSLATOR in capabilities:
        yield from both("translate", encoded, texts)


def _stream(
    source: AcousticModel, export: AcousticModel, packets: Sequence[Samples], chunk: int
) -> Iterator[Pair]:
    caches, frames = (Cache(), Cache()), []
    for number, packet in enumerate(packets, 1):
        caches[0].final = caches[1].final = number == len(packets)
        wanted, found = (
            side.encoder.encode_chunk(torch.from_numpy(packet).unsqueeze(0), cache, chunk)
            for side, cache in zip((source, export), caches, strict=True)
        )
        yield Pair(f"packet {number} of a stream with chunk {chunk}", wanted, found)
        frames.append(wanted)
    for hidden in (whole := torch.cat(frames, dim=1), whole[:, :1]):
        ours, theirs = (side.encoder.read_stream(hidden).clip(0) for side in (source, export))
        yield from _encoded(f"a stream of {hidden.shape[1]} frames", source, export, ours, theirs)
