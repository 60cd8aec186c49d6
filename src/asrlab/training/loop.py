"""The one training loop. It knows a model only as an `AsrModel`, and clips as a `ClipSource`."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any

from torch import Tensor

from asrlab.core.console import log
from asrlab.core.errors import AsrlabError, blame
from asrlab.core.files import digest_value
from asrlab.core.machine import MachineConfig
from asrlab.core.progress import progress
from asrlab.data.dataset import AudioReader
from asrlab.data.examples import TEXT_HEAD, Example
from asrlab.data.source import ClipSource, SourcePosition
from asrlab.models.base import AsrModel
from asrlab.models.frame_loss import without_frame_loss
from asrlab.models.preparation import BatchPreparer
from asrlab.training.added_losses import add_frame_loss, build_ctc_crf
from asrlab.training.checkpoint import Checkpoints, RunState, open_checkpoint
from asrlab.training.continuing import RunSetup, allowed_changes
from asrlab.training.distributed import DistributedContext
from asrlab.training.interruption import Interruption
from asrlab.training.loader import MicroBatches, TrainLoader
from asrlab.training.memory import explaining_out_of_memory, largest_dev_batches
from asrlab.training.monitor import Monitor, open_monitor
from asrlab.training.schedules import lr_factor
from asrlab.training.selection import (
    average_best,
    is_out_of_patience,
    no_worse_than_start,
    ranked_steps,
)
from asrlab.training.settings import TrainingSettings
from asrlab.training.step import TrainStep
from asrlab.training.validation import transcribe_batch, validate
from asrlab.training.watched_files import WatchedFiles

MAX_BAD_BATCHES = 10  # that are not finite, in a row, before the run counts as diverged
_SIGNAL_EXIT_BASE = 128  # a process that a signal ends exits with this plus the signal's number


@dataclass(frozen=True)
class TrainingData:
    """The clips that a run trains and validates on, and how its family makes batches of them."""

    source: ClipSource
    preparer: BatchPreparer
    dev: Sequence[Example]
    dev_reader: AudioReader
    watched: WatchedFiles = field(default_factory=WatchedFiles)
    ngram_clips: Sequence[Example] = ()  # the training clips that CTC-CRF's n-gram is counted on


class Trainer:
    """Trains a model. Every rank runs one, and rank 0 alone writes checkpoints to `folder`.

    Call `resume` or `continue_from` to take up a checkpoint, then `run`, then `chosen_weights`.
    """

    def __init__(
        self,
        model: AsrModel,
        data: TrainingData,
        settings: TrainingSettings,
        distributed: DistributedContext,
        machine: MachineConfig,
        folder: Path,
        setup: RunSetup | None = None,
    ) -> None:
        self.model = model
        self.data = data
        self.settings = settings
        self._distributed = distributed
        self._machine = machine
        sizes = {head: len(tokens) for head, tokens in data.preparer.context.tokenizers.items()}
        self._ctc_crf = build_ctc_crf(model, settings.training.ctc_crf, sizes, data.ngram_clips)
        preparer = add_frame_loss(model, data.preparer, settings)
        self.loader = TrainLoader(data.source.reader, preparer, settings, distributed)
        self.train_step = TrainStep(model, settings, distributed)
        self.checkpoints = Checkpoints(folder)

        trained = [name for name, weight in model.named_parameters() if weight.requires_grad]
        setup = setup or RunSetup()
        values = {
            **setup.values,
            "processes": distributed.size,
            "precision": self.train_step.precision,
            "trained weights": digest_value(trained),
        }
        self._setup = replace(setup, values=values)
        self.state = RunState(setup=values)
        self._cursor: Any = None  # this rank's place in the source of clips
        self._reported_skips = 0  # skipped batches that the user has been told of

    @property
    def total_steps(self) -> int:
        """The steps that the run will have taken when its last epoch ends."""
        epochs_left = range(self.state.epoch, self.settings.epochs)
        steps_left = sum(map(self.data.source.steps_in_epoch, epochs_left)) - self.state.batch
        return self.state.step + max(0, steps_left)

    def resume(self) -> bool:
        """Take up the newest checkpoint in the run's folder. Returns False if there is none."""
        with progress("loading a checkpoint", None):
            newest = self.checkpoints.newest()
        if newest is None:
            return False
        tensors, state = newest
        for key in ("processes", "precision"):  # `auto` can mean something else on this machine
            if state.setup[key] != self.state.setup[key]:
                raise AsrlabError(
                    f"{key}: the interrupted run had {state.setup[key]}, and here it would be "
                    f"{self.state.setup[key]}. Resume it on a machine like the first, or go on "
                    f"regardless with continue_from: {self.checkpoints.folder}"
                )
        self.train_step.load_state(tensors)
        self._adopt(state)
        self._reported_skips = int(self.train_step.counters.skipped)
        log.info("resuming from step %d of %d", state.step, self.total_steps)
        return True

    def continue_from(self, path: Path) -> None:
        """Take up a checkpoint of a run with other inputs, and note the changes in the lineage.

        `path` is a file or a run's folder. Nothing in it is changed.
        """
        with progress("loading a checkpoint", None):
            tensors, state, folder = open_checkpoint(path)
        with blame(path):
            if "tally" not in tensors:
                raise AsrlabError("holds only weights; name a step-N file")
            changes = allowed_changes(state.setup, self._setup)
            if "precision" in changes:
                tensors["tally"]["scale"] = self.train_step.counters.scale
            self.train_step.load_state(tensors)
        if state.batch and not self._can_finish_epoch(state):
            state.epoch += 1
            state.batch = 0
        if len(state.cursors) != self._distributed.size:
            state.cursors = []
        state.lineage.append({"continued_at_step": state.step, "changed": changes})
        state.setup = self.state.setup
        self._adopt(state)
        if self._distributed.is_rank_zero:
            self.checkpoints.copy_best(Checkpoints(folder), state.step)  # to be averaged
        log.info("continuing %s from step %d of %d", path, state.step, self.total_steps)
        if self._is_done():
            log.warning("that leaves nothing to train; raise epochs or selection.patience")

    def _adopt(self, state: RunState) -> None:
        """Move this run to the position that a checkpoint stored."""
        self.state = state
        if state.cursors:
            self._cursor = state.cursors[self._distributed.rank]

    def _can_finish_epoch(self, state: RunState) -> bool:
        """Return whether this run has the rest of the epoch in which another run stopped."""
        if state.epoch >= self.settings.epochs:
            return False
        if state.cursors and len(state.cursors) != self._distributed.size:
            return False
        return state.batch < self.data.source.steps_in_epoch(state.epoch)

    def run(self, tensorboard: Path | None = None) -> None:
        """Train to the end. SIGTERM or Ctrl-C ends the process, after a checkpoint."""
        state = self.state
        total = self.total_steps
        if 0 < total < self.settings.schedule.warmup_steps:
            log.warning(
                "schedule.warmup_steps is more than the run's %d steps, so lr is never reached",
                total,
            )
        if not self._distributed.is_rank_zero:
            tensorboard = None
        with (
            Interruption() as interruption,
            open_monitor(tensorboard, state.step, total, self.settings.epochs) as monitor,
            explaining_out_of_memory(self.settings),
        ):
            if not self._is_done():
                with monitor.paused():
                    self._probe_memory()
                if state.lineage and not state.step and self.settings.selection.evaluate != "never":
                    self._evaluate(0, monitor)  # the weights that training must not fall behind
                self._train(total, monitor, interruption)
            if not state.curves:
                self._evaluate(0, monitor)
        if state.step < total:
            log.info("stopped early, at step %d of %d: dev has not improved", state.step, total)

    def _is_done(self) -> bool:
        """Return whether the last epoch has ended, or early stopping has set in."""
        if is_out_of_patience(self.state.curves, self.settings.selection):
            return True
        return self.state.epoch >= self.settings.epochs

    def _probe_memory(self) -> None:
        """Run the largest batches first, so that a lack of memory shows at once.

        On a GPU, that includes what runs in fp32: the logged transcripts, and validation.
        """
        on_gpu = self._distributed.device.type != "cpu"
        tokenizer = self.data.preparer.context.tokenizers[TEXT_HEAD]
        steps = self.data.source.largest_steps()
        self.model.ctc_crf = self._ctc_crf  # it needs more memory than CTC
        with progress("trying the largest batches", len(steps)) as report:
            for done, work in enumerate(self.loader.read(steps, 0), 1):
                log.debug("trying a largest batch: %d clips, %.0f s", work.clips, work.seconds)
                self.train_step.probe_memory(work)
                if on_gpu:
                    self.train_step.probe_memory(work)  # again, beside the optimiser's state
                    transcribe_batch(self.model, work.batches[0][0], tokenizer)
                report(done)
        if on_gpu and self.settings.selection.evaluate != "never":
            with self.train_step.evaluation_weights():
                for clips in largest_dev_batches(self.data.dev, self.settings.batching):
                    self._validate(clips)

    def _validate(self, clips: Sequence[Example]) -> dict[str, float]:
        """Return the dev figures of the model's present weights on `clips`."""
        data = self.data
        with explaining_out_of_memory(self.settings, clips):
            return validate(
                self.model, data.preparer, clips, data.dev_reader, self.settings, self._distributed
            )

    def _remaining_steps(self) -> Iterator[MicroBatches]:
        """Yield the work of each step that is left. The caller must advance `state` in between."""
        state = self.state
        source = self.data.source
        while state.epoch < self.settings.epochs:
            position = SourcePosition(state.epoch, state.batch, self._cursor)
            count = source.steps_in_epoch(state.epoch) - state.batch
            yield from self.loader.read(islice(source.steps(position), count), state.step)
            if state.epoch == position.epoch:
                raise RuntimeError(
                    f"the source of clips ended in the middle of epoch {state.epoch}"
                )

    def _train(self, total: int, monitor: Monitor, interruption: Interruption) -> None:
        """Take steps and save checkpoints until the run is done or a signal comes."""
        minutes = self._machine.checkpoint_minutes
        last_saved = time.monotonic()
        for work in self._remaining_steps():
            self._take_step(work, total, monitor)
            is_overdue = minutes is not None and time.monotonic() - last_saved >= 60 * minutes
            # Signals and clocks differ between the ranks, which must all decide alike.
            signal, overdue = self._distributed.all_reduce_max(interruption.signal, is_overdue)
            if signal or overdue or self._is_checkpoint_due():
                with monitor.paused():
                    self._save()
                last_saved = time.monotonic()
            if signal:
                log.info("stopped at step %d; run again to resume", self.state.step)
                self._distributed.barrier()  # no rank exits before rank 0 has written
                raise SystemExit(_SIGNAL_EXIT_BASE + signal)
            if self._is_done():
                return

    def _take_step(self, work: MicroBatches, total: int, monitor: Monitor) -> None:
        """Take one optimiser step, then log and evaluate if either is due."""
        state = self.state
        state.step += 1
        factor = lr_factor(self.settings.schedule, state.step, total, state.epoch)
        is_crf_due = state.step > self.settings.training.ctc_crf.start * total
        self.model.ctc_crf = self._ctc_crf if is_crf_due else None
        values = self.train_step.step(work, factor)
        self._cursor = work.cursor
        state.batch += 1
        if state.batch == self.data.source.steps_in_epoch(state.epoch):
            state.epoch += 1
            state.batch = 0
        monitor.count_step(state.step, work.seconds, work.waited)

        if state.step % self._machine.log_steps == 0 or state.step == total:
            self._check_skipped()
            if self._distributed.is_rank_zero:
                figures = {name: value.item() for name, value in values.items()}
                figures["lr"] = self.settings.lr * factor
                first_batch, _ = work.batches[0]
                tokenizer = self.data.preparer.context.tokenizers[TEXT_HEAD]
                pairs = transcribe_batch(self.model, first_batch, tokenizer)
                monitor.log_step(state.step, figures, pairs)
        if self._is_evaluation_due(total):
            self._evaluate(factor, monitor)

    def _is_evaluation_due(self, total: int) -> bool:
        """Return whether the curves get a row now: every so many steps, or at an epoch's end."""
        every = self.settings.selection.evaluate
        if isinstance(every, int):
            return self.state.step % every == 0 or self.state.step == total
        return self.state.batch == 0

    def _check_skipped(self) -> None:
        """Warn of newly skipped batches, and stop a run that has diverged."""
        counters = self.train_step.counters
        in_a_row = int(counters.most_bad)
        if in_a_row and in_a_row >= min(MAX_BAD_BATCHES, self.total_steps):
            raise AsrlabError(
                f"training diverged: {in_a_row} batches in a row were not finite. Lower lr, raise "
                "schedule.warmup_steps, or in place of fp16 use another precision."
            )
        new_skips = int(counters.skipped) - self._reported_skips
        if new_skips:
            self._reported_skips += new_skips
            log.warning("skipped %d batches whose loss or gradient was not finite", new_skips)

    def _evaluate(self, factor: float, monitor: Monitor) -> None:
        """Add a row to the curves, with dev figures unless `selection.evaluate` is `never`.

        `factor` is the schedule's at the last step. Weights that rank among the best are saved.
        """
        self._check_skipped()
        state = self.state
        settings = self.settings
        epoch: float = state.epoch
        if state.batch:
            epoch = round(epoch + state.batch / self.data.source.steps_in_epoch(state.epoch), 3)
        row = {"epoch": epoch, "step": state.step, "lr": float(f"{settings.lr * factor:.4g}")}
        train_loss = self.train_step.pop_mean_loss()
        if train_loss is not None:
            row["train_loss"] = round(train_loss, 4)
        state.curves.append(row)
        if settings.selection.evaluate != "never":
            data = self.data
            with self.train_step.evaluation_weights(), monitor.paused():
                row |= self._validate(data.dev)
                is_kept = state.step in (0, *self._best_steps(state.step))
                if self._distributed.is_rank_zero and is_kept:
                    data.watched.require_unchanged()
                    self.checkpoints.save("best", {"model": self.model.state_dict()}, state)
        monitor.log_evaluation(row, state.step > settings.schedule.warmup_steps)

    def _best_steps(self, until: int) -> list[int]:
        """Return the steps whose weights were worth keeping at step `until`, best first."""
        selection = self.settings.selection
        curves = [row for row in self.state.curves if row["step"] <= until]
        available = {until, *self.checkpoints.steps("best")}  # a continued run may lack old ones
        ranked = [step for step in ranked_steps(curves, selection) if step in available]
        return ranked[: max(selection.average, self._machine.keep_best)]

    def _is_checkpoint_due(self) -> bool:
        """Return whether the count of steps or epochs, or the run's end, calls for a checkpoint."""
        state = self.state
        every_epochs = self._machine.checkpoint_epochs
        every_steps = self._machine.checkpoint_steps
        if every_epochs and state.batch == 0 and state.epoch % every_epochs == 0:
            return True
        if every_steps and state.step % every_steps == 0:
            return True
        return self._is_done()

    def _save(self) -> None:
        """Write a checkpoint, then delete the files that no kept checkpoint needs."""
        self._check_skipped()
        state = self.state
        if self._cursor is not None:
            state.cursors = self._distributed.collect([self._cursor])
        if not self._distributed.is_rank_zero:
            return
        self.data.watched.require_unchanged()
        checkpoints = self.checkpoints
        with progress("saving a checkpoint", None):
            checkpoints.save("step", self.train_step.state(), state)
        saved = [step for step in checkpoints.steps("step") if step <= state.step]
        kept = saved[-self._machine.keep_last :]
        checkpoints.remove_except("step", set(kept))
        kept_best = {best for step in kept for best in self._best_steps(step)}
        checkpoints.remove_except("best", {0, *kept_best})

    def chosen_weights(self) -> tuple[Mapping[str, Tensor], list[int]]:
        """Return the weights that `selection` asks for, and the steps that they come from.

        They are no worse on dev than any that the run started from. Only rank 0 may call this,
        after `run`.
        """
        selection = self.settings.selection
        saved = self.checkpoints.steps("best")
        candidates = [step for step in self._best_steps(self.state.step) if step in saved]
        weights, steps = average_best(self.checkpoints, candidates, selection.average)
        if not steps:
            tensors = self.train_step.state()
            weights = tensors["average"] or tensors["model"]
            steps = [self.state.step]
        chosen, steps = no_worse_than_start(
            (weights, steps), self.checkpoints, self.state, selection, self._try_alone
        )
        return without_frame_loss(chosen), steps

    def _try_alone(self, weights: Mapping[str, Tensor]) -> dict[str, float]:
        """Give the model `weights`, and return their dev figures without the other ranks' help."""
        self.model.load_state_dict(weights)
        data = self.data
        alone = DistributedContext(self._distributed.device)
        return validate(self.model, data.preparer, data.dev, data.dev_reader, self.settings, alone)
