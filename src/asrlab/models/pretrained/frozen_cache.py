"""Caching the output of the encoder's frozen part on disk, so that it runs once for each clip."""

import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from asrlab.core.files import digest_bytes, write_bytes
from asrlab.data.examples import Example
from asrlab.models.batch import Batch
from asrlab.models.preparation import AudioBatch, BatchPreparer, PreparationContext

# From features (batch, time, bins) and their lengths, to frames (batch, time, width) and theirs.
FrozenPart = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]

_FLOAT16_MAX = torch.finfo(torch.float16).max


@dataclass(frozen=True)
class FrozenBatch(Batch):
    """A batch whose `features` and `lengths` are already the output of the frozen part."""


class CachingPreparer(BatchPreparer):
    """Replaces each clip's features by the frozen part's frames, kept in `folder` as float16.

    A file is named after the digest of its input. A clip is computed alone and used as it is
    stored, so a hit and a miss give the same bits. Each clip has only `variants` augmented forms,
    or no input would ever come again. This is for training on a CPU.
    """

    def __init__(
        self, context: PreparationContext, frozen_part: FrozenPart, folder: Path, variants: int
    ) -> None:
        super().__init__(context)
        self.augmentation_variants = variants
        self._frozen_part = frozen_part
        self._folder = folder

    def training_batch(self, audio: AudioBatch) -> FrozenBatch:
        return self._run_frozen_part(super().training_batch(audio))

    def evaluation_batch(
        self, examples: Sequence[Example], samples: Tensor, lengths: Tensor
    ) -> FrozenBatch:
        return self._run_frozen_part(super().evaluation_batch(examples, samples, lengths))

    def _run_frozen_part(self, batch: Batch) -> FrozenBatch:
        """Return `batch` with the frozen part's frames in place of its features."""
        rows = zip(batch.features, batch.lengths.tolist(), strict=True)
        clips = [self._clip_frames(features[:length]) for features, length in rows]
        frames = pad_sequence(clips, batch_first=True)
        lengths = torch.tensor([len(clip) for clip in clips])
        return FrozenBatch(frames.float(), lengths, batch.targets, batch.seed)

    @torch.no_grad()
    def _clip_frames(self, features: Tensor) -> Tensor:
        """Return the frames (time, width) for one clip's `features`."""
        path = self._folder / f"{digest_bytes(features.numpy().tobytes())}.npy"
        try:
            return torch.from_numpy(np.load(path, allow_pickle=False))
        except (OSError, ValueError, EOFError):
            pass  # the file is missing or damaged
        length = torch.tensor([len(features)])
        batch_of_one, _ = self._frozen_part(features.unsqueeze(0), length)
        frames = batch_of_one[0].clamp(-_FLOAT16_MAX, _FLOAT16_MAX).half()
        buffer = io.BytesIO()
        np.save(buffer, frames.numpy())
        write_bytes(path, buffer.getvalue())
        return frames
