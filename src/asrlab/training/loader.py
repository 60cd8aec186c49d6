"""From clips to the batches of each step. Every random draw derives from the seed and the position.

A step's batch is planned for the whole team. Each member takes its share, in one or more passes.
"""

import math
import random
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import torch

from asrlab.audio.augment import draw_speed
from asrlab.core.console import log
from asrlab.core.files import read_json, write_json
from asrlab.core.seeds import derive_seed
from asrlab.data.batching import plan_epoch
from asrlab.data.dataset import AudioReader, Example
from asrlab.data.splicing import Splicer
from asrlab.models.batch import Batch, pad_targets
from asrlab.nn.devices import send
from asrlab.nn.frontend import Frontend
from asrlab.nn.spec_augment import spec_augment
from asrlab.text.normalize import join_words
from asrlab.text.vocab import Vocabulary
from asrlab.training.distributed import DistributedContext
from asrlab.training.frame_states import FrameStates
from asrlab.training.settings import TrainingSettings

_QUICKLY_PLANNED = 500_000  # clips times epochs


@dataclass(frozen=True)
class TrainingData:
    reader: AudioReader
    vocabularies: Mapping[str, Vocabulary]
    train: Sequence[Example]
    dev: Sequence[Example]
    text_only: Sequence[dict[str, list[int]]] = ()  # each sentence's ids, by head
    prepare: Callable[[Batch], Batch] = lambda batch: batch  # the last thing done to a batch
    variants: int = 0  # if set, a clip has only this many augmented forms, and they take turns
    splicer: Splicer | None = None
    states: FrameStates | None = None


class Row(NamedTuple):
    """One training item."""

    parts: list[Example]  # a clip or spliced words, and any clip that is joined on
    seed: int  # of its augmentation
    seconds: float  # at its speed

    @property
    def tokens(self) -> int:
        return sum(len(part.targets["text"]) for part in self.parts)


class MicroBatches(NamedTuple):
    """What one member does in a step."""

    passes: list[tuple[Batch, float]]  # each with its share of the step's clips
    clips: int  # of the whole team, like the seconds
    seconds: float
    waited: float = 0.0  # seconds until its audio was read and augmented


def seed_torch(device: torch.device, *names: object) -> None:
    seed = derive_seed(*names)
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)


def padded_seconds(rows: Sequence[Row]) -> float:
    return len(rows) * max(row.seconds for row in rows)


def lattice_size(rows: Sequence[Row]) -> float:
    """Padded seconds times tokens, which a transducer's or a decoder's memory grows with."""
    return padded_seconds(rows) * max(row.tokens for row in rows)


def cut_into_passes(rows: Sequence[Row], count: int, max_lattice: float | None) -> list[range]:
    """The indices of `rows` for each of `count` passes, or of more if the budget needs that."""
    if max_lattice:
        each = max(1, lattice_size(rows) / len(rows))
        count = max(count, math.ceil(len(rows) / max(1, max_lattice // each)))
    return [range(first, len(rows), count) for first in range(min(count, len(rows)))]


class TrainLoader:
    def __init__(
        self,
        data: TrainingData,
        frontend: Frontend,
        settings: TrainingSettings,
        distributed: DistributedContext,
        folder: Path | None = None,
    ) -> None:
        self._data, self._frontend, self._settings, self._distributed = (
            data,
            frontend,
            settings,
            distributed,
        )
        self._sizes = self._outline(folder)
        self.epoch_steps = [steps for steps, _, _ in self._sizes]

    @cached_property
    def largest(self) -> list[list[Row]]:
        """The batches that take the most memory."""
        outline, found = self._sizes, []
        for column, size in enumerate((padded_seconds, lattice_size) if outline else (), 1):
            epoch = max(range(len(outline)), key=lambda epoch: outline[epoch][column])
            if (rows := max(self.plan(epoch), key=size)) not in found:
                found.append(rows)
        return found

    def _outline(self, folder: Path | None) -> list[Any]:
        """Each epoch's steps and largest sizes. If that takes minutes, a restart is spared it."""
        epochs, path = self._settings.epochs, folder and folder / "outline.json"
        slow = epochs * len(self._data.train) > _QUICKLY_PLANNED
        if path and slow and not self._distributed.highest(not path.is_file())[0]:
            return list(read_json(path)["epochs"])
        if slow:
            log.info("planning the batches of %d epochs", epochs)
        plans = map(self.plan, self._distributed.share(range(epochs)))
        own = [[len(p), max(map(padded_seconds, p)), max(map(lattice_size, p))] for p in plans]
        outline = self._distributed.collect(own)
        if path and slow and self._distributed.is_rank_zero:
            write_json(path, {"epochs": outline})
        return outline

    def plan(self, epoch: int) -> list[list[Row]]:
        settings = self._settings
        rows = [self._row(example, epoch) for example in self._data.train]
        plan = plan_epoch([row.seconds for row in rows], settings.batching, settings.seed, epoch)
        return [[rows[i] for i in indices] for indices in plan]

    def _row(self, example: Example, epoch: int) -> Row:
        config, examples = self._settings.augment.config, self._data.train
        variant = epoch % self._data.variants if self._data.variants else epoch
        seed, parts = derive_seed(self._settings.seed, variant, example.utterance.id), [example]
        if self._data.splicer:
            parts = self._data.splicer.draw(example, derive_seed(seed, "splice"))
        seconds = sum(part.sound.duration for part in parts)
        if config.join_share and derive_seed(seed, "join") < config.join_share * 2**63:
            other = examples[derive_seed(seed, "partner") % len(examples)]
            if seconds + other.utterance.duration <= config.join_seconds:
                parts, seconds = [*parts, other], seconds + other.utterance.duration
        return Row(parts, seed, seconds / draw_speed(config, seed))

    def _passes(self, rows: Sequence[Row]) -> list[Sequence[int]]:
        """Which of `rows` this member takes in each pass. With none left for it, it repeats one."""
        config, own = self._settings.training, self._distributed.share(range(len(rows))) or range(1)
        passes = cut_into_passes([rows[i] for i in own], config.accumulate, config.max_lattice)
        return [[own[i] for i in indices] for indices in passes]

    def read(self, plan: Sequence[Sequence[Row]], first_step: int) -> Iterator[MicroBatches]:
        """Also seeds torch for each step, so the model's draws follow from the position too."""
        distributed, seed = self._distributed, self._settings.seed
        own = [self._passes(rows) for rows in plan]
        requests = (
            [([part.sound for part in rows[i].parts], rows[i].seed) for i in indices]
            for rows, cuts in zip(plan, own, strict=True)
            for indices in cuts
        )
        audio = self._data.reader.read(requests, distributed.device, self._settings.augment)
        for step, (rows, cuts) in enumerate(zip(plan, own, strict=True), first_step):
            started = time.monotonic()
            loaded = [(indices, next(audio)) for indices in cuts]
            waited = time.monotonic() - started
            seed_torch(distributed.device, seed, "step", step, distributed.rank)
            weight = (distributed.rank < len(rows)) / len(rows)  # a repeated row counts for nothing
            passes = [
                (self._batch(rows, indices, samples, step), weight * len(indices))
                for indices, samples in loaded
            ]
            yield MicroBatches(passes, len(rows), sum(row.seconds for row in rows), waited)

    def _batch(
        self,
        rows: Sequence[Row],
        indices: Sequence[int],
        samples: tuple[torch.Tensor, torch.Tensor],
        step: int,
    ) -> Batch:
        own, device = [rows[i] for i in indices], self._distributed.device
        features, lengths = self._frontend.train()(*samples)
        seeds = [row.seed for row in own]
        if not self._frontend.gives_samples:
            features = spec_augment(features, lengths, self._settings.augment.config, seeds)
        seed, text_only = derive_seed(self._settings.seed, "text", step), None
        if self._data.text_only:
            sentences = random.Random(seed).choices(self._data.text_only, k=len(rows))
            text_only = pad_targets([sentences[i] for i in indices], device)
        targets = pad_targets([self._targets(row) for row in own], device)
        states = None
        if self._data.states:
            parts = [row.parts for row in own]
            states = send(self._data.states.pad(parts, lengths.tolist(), features.shape[1]), device)
        return self._data.prepare(Batch(features, lengths, targets, text_only, seed, states=states))

    def _targets(self, row: Row) -> dict[str, list[int]]:
        if len(row.parts) == 1:
            return row.parts[0].targets
        spoken = [part for part in row.parts if part.references["text"]]
        return {
            head: vocabulary.encode(join_words([part.references[head] for part in spoken]))
            for head, vocabulary in self._data.vocabularies.items()
        }
