"""Reading the audio of planned batches into padded tensors, ahead of their use."""

import signal
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from asrlab.audio.augment import Augmentation, perturb
from asrlab.audio.loading import Samples
from asrlab.core.errors import AsrlabError
from asrlab.core.threads import read_ahead
from asrlab.data.audio_cache import AudioCache
from asrlab.data.clips import load_clip
from asrlab.data.examples import Excerpt
from asrlab.data.manifest import Utterance

# For each row of a batch: the audio to join end to end, and the seed of its augmentation.
AudioRequest = Sequence[tuple[Sequence[Utterance | Excerpt], int]]


def pad_samples(clips: Sequence[Samples]) -> tuple[Tensor, Tensor]:
    """Return the clips as zero-padded samples (batch, longest), and their lengths (batch,)."""
    # With numpy, since torch would start a second set of threads in the thread that reads ahead.
    samples = np.zeros((len(clips), max(map(len, clips))), np.float32)
    for row, clip in zip(samples, clips, strict=True):
        row[: len(clip)] = clip
    return torch.from_numpy(samples), torch.tensor([len(clip) for clip in clips])


class AudioReader(Dataset[tuple[Tensor, Tensor] | AsrlabError]):
    """Loads, joins, augments and pads the audio of batches, at `rate` Hz.

    A request describes a whole batch, so a worker process needs no copy of the manifest. With no
    `workers`, a thread reads one batch ahead. Audio that is not in files under `root` takes a
    subclass that overrides `load`.
    """

    def __init__(
        self, root: Path, rate: int, workers: int = 0, cache: AudioCache | None = None
    ) -> None:
        self.root = root
        self.rate = rate
        self.workers = workers
        self.cache = cache

    def load(self, clip: Utterance) -> Samples:
        """Return the samples of a whole clip."""
        if self.cache:
            return self.cache.read(clip)
        return load_clip(self.root, clip, self.rate)

    def _load_part(self, part: Utterance | Excerpt) -> Samples:
        """Return the samples of a clip or an excerpt. From the cache, only those are read."""
        if isinstance(part, Utterance):
            return self.load(part)
        span = slice(round(part.start * self.rate), round(part.end * self.rate))
        if self.cache:
            return self.cache.read(part.clip, span)
        return self.load(part.clip)[span]

    def __getitem__(
        self, task: tuple[AudioRequest, Augmentation | None]
    ) -> tuple[Tensor, Tensor] | AsrlabError:
        """Return one batch as `pad_samples` does, or the error that reading it gave.

        An error that was raised in a worker process would reach the user inside a traceback.
        """
        request, augment = task
        rows = []
        for parts, seed in request:
            try:
                samples = np.concatenate([self._load_part(part) for part in parts])
                if augment:
                    samples = perturb(samples, self.rate, augment, seed)
            except AsrlabError as error:
                return error
            rows.append(samples)
        return pad_samples(rows)

    def read(
        self,
        requests: Iterable[AudioRequest],
        device: torch.device,
        augment: Augmentation | None = None,
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield samples (batch, longest) and lengths (batch,) on `device` for each request.

        `requests` is consumed a few batches ahead of the caller, perhaps in another thread.
        """
        loader = DataLoader(
            self,
            sampler=((request, augment) for request in requests),
            batch_size=None,
            num_workers=self.workers,
            pin_memory=device.type == "cuda",
            worker_init_fn=_ignore_stop_signals,
            generator=torch.Generator(),  # or starting a loader would use up a global draw
        )
        batches = loader if self.workers else read_ahead(loader)
        for batch in batches:
            if isinstance(batch, AsrlabError):
                raise batch
            samples, lengths = batch
            yield samples.to(device, non_blocking=True), lengths.to(device, non_blocking=True)


def _ignore_stop_signals(worker_id: int) -> None:
    """Keep a worker alive on Ctrl-C and SIGTERM, so that its parent can save a checkpoint."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
