"""The one training loop. It knows models only through `AsrModel`."""

import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import Tensor

from asrlab.core.console import log
from asrlab.core.errors import AsrlabError, blame
from asrlab.core.files import digest_value
from asrlab.core.machine import MachineConfig
from asrlab.models.base import AsrModel
from asrlab.nn.frontend import Frontend
from asrlab.training.checkpoint import (
    Checkpoints,
    Progress,
    load_checkpoint,
    open_checkpoint,
    save_checkpoint,
)
from asrlab.training.continuing import allowed_changes
from asrlab.training.distributed import DistributedContext
from asrlab.training.interruption import Interruption
from asrlab.training.loader import MicroBatches, TrainingData, TrainLoader, padded_seconds
from asrlab.training.monitor import Monitor
from asrlab.training.schedules import lr_factor
from asrlab.training.selection import average_weights, is_out_of_patience, ranked_steps
from asrlab.training.settings import TrainingSettings
from asrlab.training.step import TrainStep
from asrlab.training.validation import hear_batch, validate

MAX_BAD_BATCHES = 10


class Trainer:
    """Every member of the team runs this. The leader alone writes, to `folder`."""

    def __init__(
        self,
        model: AsrModel,
        frontend: Frontend,
        data: TrainingData,
        settings: TrainingSettings,
        distributed: DistributedContext,
        machine: MachineConfig,
        folder: Path,
    ) -> None:
        self.model, self._frontend, self._data = model, frontend, data
        self._settings, self._distributed, self._machine = settings, distributed, machine
        self.loader = TrainLoader(data, frontend, settings, distributed, folder)
        self.train_step = TrainStep(model, settings, distributed)
        self.checkpoints = Checkpoints(folder)
        self.progress = Progress(
            setup={"processes": distributed.size, "precision": self.train_step.precision}
        )
        trained = [name for name, weight in model.named_parameters() if weight.requires_grad]
        self.progress.setup["trained weights"] = digest_value(trained)
        self._skipped = 0  # batches that the user has been told of

    @property
    def total_steps(self) -> int:
        progress = self.progress
        left = sum(self.loader.epoch_steps[progress.epoch :]) - progress.batch
        return progress.step + max(0, left)

    def resume(self) -> bool:
        """Take up the newest checkpoint in the folder, if there is one."""
        if not (found := self.checkpoints.newest()):
            return False
        state, progress = found
        for key in ("processes", "precision"):  # `auto` can mean something else on this machine
            if (old := progress.setup[key]) != self.progress.setup[key]:
                raise AsrlabError(
                    f"{key}: the interrupted run had {old}, and here it would be "
                    f"{self.progress.setup[key]}. Resume it on a machine like the first, or go on "
                    f"regardless with continue_from: {self.checkpoints.folder}"
                )
        self.train_step.load_state(state)
        self.progress, self._skipped = progress, int(self.train_step.tally.skipped)
        log.info("resuming from step %d of %d", progress.step, self.total_steps)
        return True

    def continue_from(self, path: Path) -> None:
        """Take up the checkpoint of a run with other inputs, and note that. It is left as it is."""
        state, progress, folder = open_checkpoint(path)
        with blame(path):
            changes = allowed_changes(state, progress.setup, self.progress.setup)
            if "precision" in changes:
                state["tally"]["scale"] = self.train_step.tally.scale
            self.train_step.load_state(state)
        steps = self.loader.epoch_steps[progress.epoch :]
        if progress.batch and not (steps and progress.batch < steps[0]):
            progress.epoch, progress.batch = progress.epoch + 1, 0
        progress.lineage.append({"continued_at_step": progress.step, "changed": changes})
        progress.setup, self.progress = self.progress.setup, progress
        source = Checkpoints(folder)
        for step in source.steps("best") if self._distributed.is_rank_zero else ():
            if step <= progress.step:
                self.checkpoints.folder.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(source.path("best", step), self.checkpoints.path("best", step))
        log.info("continuing %s from step %d of %d", path, progress.step, self.total_steps)
        if self._is_done():
            log.warning("that leaves nothing to train; raise epochs or selection.patience")

    def run(self, tensorboard: Path | None = None) -> None:
        """Train to the end, or until a signal, which ends the process after a checkpoint."""
        progress, total = self.progress, self.total_steps
        if 0 < total < self._settings.schedule.warmup_steps:
            log.warning(
                "schedule.warmup_steps is more than the run's %d steps, so lr is never reached",
                total,
            )
        monitor = Monitor(
            tensorboard, progress.step, total, self._settings.epochs, self._distributed.is_rank_zero
        )
        with Interruption() as interruption, monitor, naming_what_to_lower(self._settings):
            if not self._is_done():
                with monitor.paused():
                    self._try_largest_batches()
            saved = time.monotonic()
            while not self._is_done():
                plan = self.loader.plan(progress.epoch)[progress.batch :]
                for work in self.loader.read(plan, progress.step):
                    self._advance(work, total, monitor)
                    minutes = self._machine.checkpoint_minutes
                    late = minutes is not None and time.monotonic() - saved >= 60 * minutes
                    stop, due = self._distributed.highest(interruption.signal, late)
                    if stop or due or self._is_checkpoint_due():
                        with monitor.paused():
                            self._save()
                        saved = time.monotonic()
                    if stop:
                        log.info("stopped at step %d; run again to resume", progress.step)
                        self._distributed.highest(0)  # nobody leaves before the leader has written
                        raise SystemExit(128 + stop)
                    if self._is_done():
                        break
            if not progress.curves:
                self._add_row(0, monitor)
        if progress.step < total:
            log.info("stopped early, at step %d of %d: dev has not improved", progress.step, total)

    def _is_done(self) -> bool:
        progress, settings = self.progress, self._settings
        tired = is_out_of_patience(progress.curves, settings.selection)
        return tired or progress.epoch >= settings.epochs

    def _try_largest_batches(self) -> None:
        for rows, work in zip(
            self.loader.largest, self.loader.read(self.loader.largest, 0), strict=True
        ):
            log.info("trying a largest batch: %d clips, %.0f s", len(rows), padded_seconds(rows))
            self.train_step.probe_memory(work)
            if self._distributed.device.type != "cpu":  # again, now beside the optimiser's state
                self.train_step.probe_memory(work)

    def _advance(self, work: MicroBatches, total: int, monitor: Monitor) -> None:
        progress, every = self.progress, self._settings.selection.evaluate
        progress.step += 1
        factor = lr_factor(self._settings.schedule, progress.step, total, progress.epoch)
        values = self.train_step.step(work, factor)
        progress.batch += 1
        if progress.batch == self.loader.epoch_steps[progress.epoch]:
            progress.epoch, progress.batch = progress.epoch + 1, 0
        monitor.step(progress.step, work.seconds, work.waited)
        if progress.step % self._machine.log_steps == 0 or progress.step == total:
            self._check_skipped()
            if self._distributed.is_rank_zero:
                figures = {name: value.item() for name, value in values.items()}
                heard = hear_batch(self.model, work.passes[0][0], self._data.vocabularies["text"])
                monitor.report(progress.step, figures | {"lr": self._settings.lr * factor}, heard)
        by_steps = isinstance(every, int) and (progress.step % every == 0 or progress.step == total)
        if by_steps or not (isinstance(every, int) or progress.batch):
            self._add_row(factor, monitor)

    def _check_skipped(self) -> None:
        tally = self.train_step.tally
        if (bad := int(tally.most_bad)) and bad >= min(MAX_BAD_BATCHES, self.total_steps):
            raise AsrlabError(
                f"training diverged: {bad} batches in a row were not finite. Lower lr, raise "
                "schedule.warmup_steps, or in place of fp16 use another precision."
            )
        if new := int(tally.skipped) - self._skipped:
            self._skipped += new
            log.warning("skipped %d batches whose loss or gradient was not finite", new)

    def _add_row(self, factor: float, monitor: Monitor) -> None:
        self._check_skipped()
        progress, tally, settings = self.progress, self.train_step.tally, self._settings
        epoch: float = progress.epoch
        if progress.batch:
            epoch = round(epoch + progress.batch / self.loader.epoch_steps[progress.epoch], 3)
        row = {"epoch": epoch, "step": progress.step, "lr": float(f"{settings.lr * factor:.4g}")}
        if tally.clips:
            row["train_loss"] = round(float(tally.loss_sum / tally.clips), 4)
        tally.loss_sum.zero_()
        tally.clips.zero_()
        progress.curves.append(row)
        if settings.selection.evaluate != "never":
            with self.train_step.evaluation_weights(), monitor.paused():
                row |= validate(self.model, self._frontend, self._data, settings, self._distributed)
                if self._distributed.is_rank_zero and progress.step in self._best(progress.step):
                    path = self.checkpoints.path("best", progress.step)
                    save_checkpoint(path, {"model": self.model.state_dict()}, progress)
        monitor.row(row, progress.step > settings.schedule.warmup_steps)

    def _best(self, until: int) -> list[int]:
        """The steps whose weights are worth keeping, as it looked at step `until`."""
        config = self._settings.selection
        ranked = ranked_steps([r for r in self.progress.curves if r["step"] <= until], config)
        present = {until, *self.checkpoints.steps("best")}  # a continued run may lack old ones
        return [s for s in ranked if s in present][: max(config.average, self._machine.keep_best)]

    def _is_checkpoint_due(self) -> bool:
        progress, machine = self.progress, self._machine
        steps, epochs = machine.checkpoint_steps, machine.checkpoint_epochs
        by_epoch = epochs and not progress.batch and progress.epoch % epochs == 0
        return bool(by_epoch or (steps and progress.step % steps == 0) or self._is_done())

    def _save(self) -> None:
        self._check_skipped()
        if not self._distributed.is_rank_zero:
            return
        checkpoints, step = self.checkpoints, self.progress.step
        save_checkpoint(checkpoints.path("step", step), self.train_step.state(), self.progress)
        kept = [s for s in checkpoints.steps("step") if s <= step][-self._machine.keep_last :]
        checkpoints.remove_except("step", set(kept))
        checkpoints.remove_except("best", {best for s in kept for best in self._best(s)})

    def chosen_weights(self) -> tuple[Mapping[str, Tensor], list[int]]:
        """For the leader, after `run`: the result, and the steps that it comes from."""
        count, state = self._settings.selection.average, self.train_step.state()
        present = [
            s for s in self.checkpoints.steps("best") if self.checkpoints.is_whole("best", s)
        ]
        if not (steps := [s for s in self._best(self.progress.step) if s in present][:count]):
            return state["average"] or state["model"], [self.progress.step]
        files = (self.checkpoints.path("best", step) for step in sorted(steps))
        return average_weights(load_checkpoint(file)[0]["model"] for file in files), sorted(steps)


@contextmanager
def naming_what_to_lower(settings: TrainingSettings) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        full = isinstance(error, torch.OutOfMemoryError | MemoryError)
        if not full and "can't allocate memory" not in str(error):
            raise
        raise AsrlabError(
            f"out of memory. Lower batching.size (now {settings.batching.size:g}) or "
            f"filters.max_seconds; or keep the batch, and raise training.accumulate (now "
            f"{settings.training.accumulate}) or set training.recompute. For a transducer, set "
            "training.max_lattice."
        ) from None
