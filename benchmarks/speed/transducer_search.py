"""Transducer beam search on a trained model, beside torchaudio's `RNNTBeamSearch`."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torchaudio.models import RNNTBeamSearch

from asrlab.audio.loading import Samples
from asrlab.data.clips import load_clip
from asrlab.data.manifest import read_manifest
from asrlab.models.backend import TorchBackend
from asrlab.models.base import Transducer
from asrlab.runtime.acoustic import AcousticModel
from asrlab.runtime.bundle import read_bundle
from asrlab.runtime.engine import Engine
from asrlab.scoring.errors import word_errors
from asrlab.search.interface.hypothesis import MAX_SYMBOLS
from asrlab.search.interface.network import EncodedClip
from asrlab.stages import paths
from speed.timing import Row, compare, require

BEAM = 16
CLIP_COUNT = 16
TARGET = 5

State = list[list[Tensor]]  # a predictor's state, as torchaudio holds it


class _AsRnnt:
    """A transducer with the methods that `RNNTBeamSearch` calls on `torchaudio.models.RNNT`.

    That search wants the blank to be the last unit, and here it is the first. So ids move by one.
    """

    def __init__(self, model: Transducer, units: int) -> None:
        self._model = model
        self._units = units

    def transcribe(self, frames: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        return frames, lengths  # they are encoded already

    def predict(
        self, tokens: Tensor, lengths: Tensor, state: State | None
    ) -> tuple[Tensor, Tensor, State]:
        old_state = state[0][0] if state else None
        predictions, new_state = self._model.predict((tokens + 1) % self._units, old_state)
        return predictions, lengths, [[new_state]]

    def join(
        self, frames: Tensor, frame_counts: Tensor, predictions: Tensor, lengths: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        logits = self._model.join(frames.unsqueeze(2), predictions.unsqueeze(1))
        return logits.roll(-1, dims=3), frame_counts, lengths


def an4_rows(project: Path, corpus: Path) -> Iterator[Row]:
    """Yield `search_rows` for the model of a run, on its first dev clips."""
    acoustic = AcousticModel(read_bundle(project / paths.BUNDLE), "cpu")
    clips = read_manifest(project / paths.manifest("dev"))[:CLIP_COUNT]
    return search_rows(acoustic, [load_clip(corpus, clip, acoustic.rate) for clip in clips])


def search_rows(acoustic: AcousticModel, waveforms: Sequence[Samples]) -> Iterator[Row]:
    """Yield the speed of the search on these clips as one batch, and on one clip at a time.

    torchaudio's search has no language model and no margins, so asrlab's runs without them too.
    """
    backend = acoustic.backend
    assert isinstance(backend, TorchBackend) and isinstance(backend.model, Transducer)
    clips = acoustic.encode(waveforms)
    units = len(acoustic.vocab)
    model: Any = _AsRnnt(backend.model, units)
    peer = RNNTBeamSearch(
        model,
        units - 1,
        hypo_sort_key=lambda hypothesis: hypothesis[3],
        step_max_tokens=MAX_SYMBOLS,
    )
    settings = {"size": BEAM, "margin": 1000, "text_margin": None, "word_bonus": 0}
    search = Engine(acoustic, "beam", settings=settings).search

    @torch.inference_mode()
    def theirs() -> list[str]:
        texts = []
        for clip in clips:
            best = peer(torch.from_numpy(clip.frames), torch.tensor(clip.frame_count), BEAM)[0]
            texts.append(acoustic.vocab.decode([token + 1 for token in best[0][1:]]))
        return texts

    def ours(batch: Sequence[EncodedClip]) -> list[str]:
        return [acoustic.vocab.decode(nbest[0].tokens) for nbest in search.search_clips(batch)]

    apart = word_errors(zip(theirs(), ours(clips), strict=True)).rate
    require(apart < 5, f"torchaudio differs in {apart}% of the words")
    workloads = {
        f"Transducer beam, batch of {len(clips)}": lambda: ours(clips),
        "Transducer beam, batch of 1": lambda: [ours([clip]) for clip in clips],
    }
    for work, workload in workloads.items():
        yield compare(work, "torchaudio", TARGET, workload, theirs, 3)
