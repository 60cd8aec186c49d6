"""Reading planned batches of clips into tensors."""

import signal
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from asrlab.audio.augment import Augmentation, perturb
from asrlab.audio.loading import Samples
from asrlab.core.errors import AsrlabError
from asrlab.core.progress import read_ahead
from asrlab.data.audio_cache import AudioCache
from asrlab.data.clips import load_clip as load_clip
from asrlab.data.manifest import Utterance
from asrlab.nn.devices import send


class Piece(NamedTuple):
    """Part of a clip, in seconds from its start."""

    clip: Utterance
    start: float
    end: float

    @property
    def duration(self) -> float:
        return self.end - self.start


# For each row of a batch: its clip, or the sounds to join, and its augmentation seed.
Request = Sequence[tuple[Sequence[Utterance | Piece], int]]


@dataclass(frozen=True, slots=True)
class Example:
    """A clip with what each head should give for it, as text and as ids."""

    utterance: Utterance
    references: dict[str, str]
    targets: dict[str, list[int]]
    piece: Piece | None = None  # if the references are those of only this part

    @property
    def sound(self) -> Utterance | Piece:
        return self.piece or self.utterance


def pad_samples(clips: Sequence[Samples]) -> tuple[Tensor, Tensor]:
    """(batch, longest) samples and (batch,) lengths."""
    # With numpy, since torch would start a second set of threads in the thread that reads ahead.
    samples = np.zeros((len(clips), max(map(len, clips))), np.float32)
    for row, clip in zip(samples, clips, strict=True):
        row[: len(clip)] = clip
    return torch.from_numpy(samples), torch.tensor([len(clip) for clip in clips])


class AudioReader(Dataset[tuple[Tensor, Tensor] | AsrlabError]):
    """Reads one batch per request, so a worker process needs no copy of the manifest."""

    def __init__(
        self, root: Path, rate: int, workers: int = 0, shard: AudioCache | None = None
    ) -> None:
        self.root = root
        self.rate = rate
        self.workers = workers
        self.shard = shard

    def _load(self, clip: Utterance) -> Samples:
        return self.shard.read(clip) if self.shard else load_clip(self.root, clip, self.rate)

    def _load_sound(self, sound: Utterance | Piece) -> Samples:
        if isinstance(sound, Utterance):
            return self._load(sound)
        part = slice(round(sound.start * self.rate), round(sound.end * self.rate))
        return self.shard.read(sound.clip, part) if self.shard else self._load(sound.clip)[part]

    def __getitem__(
        self, item: tuple[Request, Augmentation | None]
    ) -> tuple[Tensor, Tensor] | AsrlabError:
        request, augment = item
        clips = []
        for sounds, seed in request:
            try:
                clip = np.concatenate([self._load_sound(sound) for sound in sounds])
                clips.append(perturb(clip, self.rate, augment, seed) if augment else clip)
            except AsrlabError as error:
                return error  # raised in a worker, it would reach the user inside a traceback
        return pad_samples(clips)

    def read(
        self,
        requests: Iterable[Request],
        device: torch.device,
        augment: Augmentation | None = None,
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Samples and lengths on `device`, in the order asked for."""
        loader = DataLoader(
            self,
            sampler=[(request, augment) for request in requests],
            batch_size=None,
            num_workers=self.workers,
            pin_memory=device.type == "cuda",
            worker_init_fn=_leave_signals_to_the_parent,
            generator=torch.Generator(),  # or starting a loader would use up a global draw
        )
        for batch in loader if self.workers else read_ahead(loader):
            if isinstance(batch, AsrlabError):
                raise batch
            yield send(batch[0], device), send(batch[1], device)


def _leave_signals_to_the_parent(worker: int) -> None:
    """It saves a checkpoint first, which a loader that died under it would prevent."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
