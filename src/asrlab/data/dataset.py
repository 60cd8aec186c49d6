"""Reading the audio of planned batches into padded tensors, ahead of their use."""

import signal
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from asrlab.audio.augment import Augmentation, draw_effects, length_at_speed, perturb
from asrlab.audio.loading import Samples
from asrlab.audio.non_speech import generate_non_speech
from asrlab.audio.shards import Member
from asrlab.core.errors import AsrlabError
from asrlab.core.threads import read_ahead
from asrlab.data.audio_cache import AudioCache
from asrlab.data.clips import load_training_clip
from asrlab.data.deferred_effects import DeferredEffects, apply_host_effects, collate_effects
from asrlab.data.examples import Excerpt, Pause
from asrlab.data.manifest import Utterance
from asrlab.data.padding import pad_samples

__all__ = ["AudioReader", "AudioRequest", "HostAudio", "pad_samples"]

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)

# For each row of a batch: the audio to join end to end, and the seed of its augmentation.
AudioRequest = Sequence[tuple[Sequence[Utterance | Excerpt | Pause], int]]


class FetchedRequest(list[tuple[Sequence[Utterance | Excerpt | Pause], int]]):
    """An `AudioRequest` that brings audio from shards along, so that no worker opens a shard."""

    members: Sequence[Member] = ()  # the loader finds them by their paths for as long as they live


class HostAudio(NamedTuple):
    """The audio of a batch as a loader worker leaves it, in the host's memory."""

    samples: Tensor  # (batch, time), zero where padded
    lengths: Tensor  # (batch,) in samples, once all effects are applied
    deferred: DeferredEffects | None = None  # the effects that `samples` still lacks


class AudioReader:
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
        return load_training_clip(self.root, clip, self.rate)

    def _load_part(self, part: Utterance | Excerpt | Pause) -> Samples:
        """Return the samples of one part of a row. From the cache, only those are read."""
        if isinstance(part, Utterance):
            return self.load(part)
        if isinstance(part, Pause):
            length = round(part.duration * self.rate)
            if part.noise_seed is None:
                return np.zeros(length, np.float32)
            return generate_non_speech(length, self.rate, part.noise_seed)
        span = slice(round(part.start * self.rate), round(part.end * self.rate))
        if self.cache:
            return self.cache.read(part.clip, span)
        return self.load(part.clip)[span]

    def _join(self, parts: Sequence[Utterance | Excerpt | Pause]) -> Samples:
        """Return the samples of a row's parts, end to end."""
        if len(parts) == 1:
            return self._load_part(parts[0])
        return np.concatenate([self._load_part(part) for part in parts])

    def read_batch(self, request: AudioRequest, augment: Augmentation | None = None) -> HostAudio:
        """Return one batch with all its effects applied."""
        rows = []
        for parts, seed in request:
            samples = self._join(parts)
            if augment:
                samples = perturb(samples, self.rate, augment, seed)
            rows.append(samples)
        return HostAudio(*pad_samples(rows))

    def read_batch_deferring(self, request: AudioRequest, augment: Augmentation) -> HostAudio:
        """Return one batch with the effects of `read_batch`, leaving a GPU those that it offers."""
        rows = []
        lengths = []
        deferred = []
        for parts, seed in request:
            samples = self._join(parts)
            effects = draw_effects(len(samples), self.rate, augment, seed)
            lengths.append(length_at_speed(len(samples), self.rate, effects.speed))
            samples, effects = apply_host_effects(samples, self.rate, effects, augment.config)
            rows.append(samples)
            deferred.append(effects)
        padded, _ = pad_samples(rows)
        return HostAudio(padded, torch.tensor(lengths), collate_effects(deferred))

    def read(
        self, requests: Iterable[AudioRequest], device: torch.device
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield unaugmented samples (batch, longest) and lengths (batch,) on `device`."""
        for samples, lengths, _ in self.prefetch(requests, device):
            yield samples.to(device, non_blocking=True), lengths.to(device, non_blocking=True)

    def prefetch(
        self,
        requests: Iterable[AudioRequest],
        device: torch.device,
        augment: Augmentation | None = None,
    ) -> Iterator[HostAudio]:
        """Yield the audio of each request. If `device` is a GPU, it is pinned, with effects left.

        `requests` is consumed a few batches ahead of the caller, perhaps in another thread.
        """
        is_for_gpu = device.type == "cuda"
        read_batch = partial(self.read_batch, augment=augment)
        if augment and is_for_gpu:
            read_batch = partial(self.read_batch_deferring, augment=augment)
        loader = DataLoader(
            _Batches(read_batch),
            sampler=requests,
            batch_size=None,
            num_workers=self.workers,
            pin_memory=is_for_gpu,
            worker_init_fn=_ignore_stop_signals,
            generator=torch.Generator(),  # or starting a loader would use up a global draw
        )
        batches = _start_workers(loader) if self.workers else read_ahead(loader)
        try:
            for batch in batches:
                if isinstance(batch, AsrlabError):
                    raise batch
                yield batch
        finally:
            # This ends the workers. A traceback would keep them, and Python waits for them at exit.
            del batches


class _Batches(Dataset[HostAudio | AsrlabError]):
    """Maps a request to its audio. A worker gets this once, and then only the requests."""

    def __init__(self, read_batch: Callable[[AudioRequest], HostAudio]) -> None:
        self._read_batch = read_batch

    def __getitem__(self, request: AudioRequest) -> HostAudio | AsrlabError:
        """Return the batch, or its error, which if raised would reach the user in a traceback."""
        try:
            return self._read_batch(request)
        except AsrlabError as error:
            return error


def _start_workers(loader: DataLoader[HostAudio | AsrlabError]) -> Iterator[Any]:
    """Start the loader's workers, and return its batches.

    A new worker inherits the blocked stop signals, so none can end it before it ignores them.
    """
    old_mask = signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
    try:
        return iter(loader)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, old_mask)


def _ignore_stop_signals(worker_id: int) -> None:
    """Keep a worker alive on Ctrl-C and SIGTERM, so that its parent can save a checkpoint."""
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)
