"""Keeping what a model's frozen lower part gives for each clip, so that it runs only once."""

import io
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from asrlab.core.files import digest_bytes, write_bytes
from asrlab.models.base import AsrModel
from asrlab.models.batch import Batch
from asrlab.nn.devices import send

_LARGEST = torch.finfo(torch.float16).max


class FrozenCache:
    """A clip is computed alone and used as it is stored, so a hit and a miss give the same bits."""

    def __init__(self, model: AsrModel, folder: Path) -> None:
        self._model, self._folder = model, folder

    def __call__(self, batch: Batch) -> Batch:
        rows = zip(batch.features.cpu(), batch.lengths.tolist(), strict=True)
        clips = [self._frames(features[:length]) for features, length in rows]
        padded, lengths = pad_sequence(clips, batch_first=True), torch.tensor([*map(len, clips)])
        features, lengths = (send(x, self._model.device) for x in (padded, lengths))
        return replace(batch, features=features.float(), lengths=lengths, past_frozen=True)

    @torch.no_grad()
    def _frames(self, features: Tensor) -> Tensor:
        path = self._folder / f"{digest_bytes(features.numpy().tobytes())}.npy"
        try:
            return torch.from_numpy(np.load(path, allow_pickle=False))
        except (OSError, ValueError, EOFError):
            inputs = features.unsqueeze(0), torch.tensor([len(features)])
        frames = self._model.frozen_frames(*(x.to(self._model.device) for x in inputs))[0][0]
        frames, stored = frames.clamp(-_LARGEST, _LARGEST).half().cpu(), io.BytesIO()
        np.save(stored, frames.numpy())
        write_bytes(path, stored.getvalue())
        return frames
