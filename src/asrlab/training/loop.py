"""The one training loop. It knows models only through `AsrModel`."""

import math
import random
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from asrlab.audio.augment import Augmentation, draw_speed
from asrlab.audio.frontend import Frontend
from asrlab.audio.spec_augment import spec_augment
from asrlab.core.console import log
from asrlab.core.errors import AsrlabError
from asrlab.core.seeds import derive_seed
from asrlab.data.batching import Plan, plan_epoch
from asrlab.data.config import SamplerConfig
from asrlab.data.dataset import AudioReader, Example, pad_targets
from asrlab.models.base import AsrModel, Batch
from asrlab.text.normalize import join_words
from asrlab.text.vocab import Vocabulary
from asrlab.training.checkpoint import Progress, load_checkpoint, save_checkpoint
from asrlab.training.config import OptimizerConfig, ScheduleConfig
from asrlab.training.monitor import Monitor
from asrlab.training.optimizers import Optimizers
from asrlab.training.schedules import lr_factor
from asrlab.training.validation import validate

MAX_BAD_BATCHES = 10


@dataclass(frozen=True)
class TrainingSettings:
    """With the model and the data, all that decides the weights."""

    seed: int
    lr: float
    epochs: int
    batching: SamplerConfig
    augment: Augmentation
    optimizer: OptimizerConfig
    schedule: ScheduleConfig


@dataclass(frozen=True)
class TrainingData:
    reader: AudioReader
    vocabularies: Mapping[str, Vocabulary]
    train: Sequence[Example]
    dev: Sequence[Example]
    text_only: Sequence[dict[str, list[int]]] = ()  # each sentence's ids, by head


def seed_torch(device: torch.device, *names: object) -> None:
    seed = derive_seed(*names)
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)


class Trainer:
    """Random draws derive from the seed and the position, so a resumed run is the same run."""

    def __init__(
        self, model: AsrModel, frontend: Frontend, data: TrainingData, settings: TrainingSettings
    ) -> None:
        self.model = model
        self.frontend = frontend
        self.data = data
        self.settings = settings
        self.optimizers = Optimizers(model, settings.optimizer, settings.lr)
        self.progress = Progress()
        self._weights, self._buffers = list(model.parameters()), list(model.buffers())
        self.total_steps = sum(len(self._plan(epoch)[0]) for epoch in range(settings.epochs))

    def run(
        self, checkpoint: Path, checkpoint_minutes: float, tensorboard: Path | None = None
    ) -> list[dict[str, float]]:
        """Train to the end, from `checkpoint` if it exists, and return a row for each epoch."""
        if checkpoint.exists():
            self.progress = load_checkpoint(checkpoint, self.model, self.optimizers)
            log.info("resuming from step %d of %d", self.progress.step, self.total_steps)
        if self.settings.schedule.warmup_steps > self.total_steps:
            log.warning(
                "schedule.warmup_steps is more than the run's %d steps, so lr is never reached",
                self.total_steps,
            )
        progress, epochs = self.progress, self.settings.epochs
        with Monitor(tensorboard, progress.step, self.total_steps, epochs) as monitor:
            while progress.epoch < epochs:
                saved = time.monotonic()
                for batch in self._batches():
                    values = self.step(batch)
                    monitor.step(progress.step, progress.epoch, values)
                    if time.monotonic() - saved >= 60 * checkpoint_minutes:
                        save_checkpoint(checkpoint, self.model, self.optimizers, progress)
                        saved = time.monotonic()
                self._finish_epoch()
                save_checkpoint(checkpoint, self.model, self.optimizers, progress)
                monitor.epoch(progress.step, progress.curves[-1])
        return progress.curves

    def _plan(self, epoch: int) -> tuple[Plan, list[int]]:
        """An epoch's batches, and each clip's augmentation seed."""
        settings, examples = self.settings, self.data.train
        seeds = [derive_seed(settings.seed, epoch, example.utterance.id) for example in examples]
        durations = [
            sum(part.utterance.duration for part in self._row(example, seed))
            / draw_speed(settings.augment.config, seed)
            for example, seed in zip(examples, seeds, strict=True)
        ]
        return plan_epoch(durations, settings.batching, settings.seed, epoch), seeds

    def _row(self, example: Example, seed: int) -> list[Example]:
        """The clip, and any that is joined to it."""
        config, examples = self.settings.augment.config, self.data.train
        if config.join_share and derive_seed(seed, "join") < config.join_share * 2**63:
            other = examples[derive_seed(seed, "partner") % len(examples)]
            if example.utterance.duration + other.utterance.duration <= config.join_seconds:
                return [example, other]
        return [example]

    def _targets(self, row: list[Example]) -> dict[str, list[int]]:
        if len(row) == 1:
            return row[0].targets
        return {
            head: vocabulary.encode(join_words([part.references[head] for part in row]))
            for head, vocabulary in self.data.vocabularies.items()
        }

    def _batches(self) -> Iterator[Batch]:
        """What is left of the current epoch."""
        data, device, augment = self.data, self.model.device, self.settings.augment
        plan, seeds = self._plan(self.progress.epoch)
        plan = plan[self.progress.batch :]

        def rows(indices: Sequence[int]) -> list[tuple[list[Example], int]]:
            return [(self._row(data.train[i], seeds[i]), seeds[i]) for i in indices]

        requests = (
            [([part.utterance for part in row], seed) for row, seed in rows(indices)]
            for indices in plan
        )
        self.frontend.train()
        for indices, samples in zip(plan, data.reader.read(requests, device, augment), strict=True):
            seed_torch(device, self.settings.seed, "step", self.progress.step)
            features, lengths = self.frontend(*samples)
            features = spec_augment(features, lengths, augment.config, [seeds[i] for i in indices])
            targets = pad_targets([self._targets(row) for row, _ in rows(indices)], device)
            text_only = None
            if data.text_only:
                draw = random.Random(derive_seed(self.settings.seed, "text", self.progress.step))
                text_only = pad_targets(draw.choices(data.text_only, k=len(indices)), device)
            yield Batch(features, lengths, targets, text_only)

    def step(self, batch: Batch) -> dict[str, float]:
        """One optimiser step; returns what is worth plotting."""
        progress = self.progress
        progress.step += 1
        progress.batch += 1
        if not self.model.training:
            self.model.train()
        statistics = [(buffer, buffer.clone()) for buffer in self._buffers]
        losses = self.model(batch)
        losses.total.backward()
        limit = self.settings.optimizer.clip_norm or math.inf
        norm = torch.nn.utils.clip_grad_norm_(self._weights, limit, foreach=True).item()
        loss, factor = losses.total.item(), self._lr_factor()
        if math.isfinite(norm + loss):
            self.optimizers.step(factor)
            progress.loss_sum += loss * len(batch.lengths)
            progress.clips += len(batch.lengths)
            progress.bad_batches = 0
        else:
            self._skip_batch(statistics)
        for weight in self._weights:
            weight.grad = None
        parts = {name: part.item() for name, part in losses.parts.items()}
        return {"loss": loss, "lr": self.settings.lr * factor, "gradient_norm": norm, **parts}

    def _lr_factor(self) -> float:
        progress = self.progress
        return lr_factor(self.settings.schedule, progress.step, self.total_steps, progress.epoch)

    def _skip_batch(self, statistics: list[tuple[Tensor, Tensor]]) -> None:
        """Undo what a non-finite batch did to batch norm's running statistics."""
        for buffer, before in statistics:
            buffer.copy_(before)
        self.progress.bad_batches += 1
        log.warning("step %d: the loss or its gradient is not finite; skipped", self.progress.step)
        if self.progress.bad_batches >= min(MAX_BAD_BATCHES, self.total_steps):
            raise AsrlabError(
                f"training diverged: {self.progress.bad_batches} batches in a row were not finite. "
                "Lower lr, or raise schedule.warmup_steps."
            )

    def _finish_epoch(self) -> None:
        progress, data = self.progress, self.data
        dev = validate(
            self.model,
            self.frontend,
            data.vocabularies,
            data.dev,
            data.reader,
            self.settings.batching,
        )
        progress.curves.append(
            {
                "epoch": progress.epoch + 1,
                "step": progress.step,
                "lr": float(f"{self.settings.lr * self._lr_factor():.4g}"),
                "train_loss": round(progress.loss_sum / max(1, progress.clips), 4),
                **dev,
            }
        )
        progress.epoch += 1
        progress.batch, progress.loss_sum, progress.clips = 0, 0.0, 0
