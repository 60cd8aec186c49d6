"""One optimiser step, for any number of ranks and any precision.

A step reads no value back from the device: tensor operations decide the loss scale, and whether a
batch is skipped. The loop looks at `TrainStep.counters` only when it logs, evaluates or saves.
"""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from asrlab.models.base import AsrModel, FineTuned
from asrlab.nn.encoders.base import AcousticEncoder
from asrlab.nn.weights import load_weights
from asrlab.training.checkpoint import TensorGroups
from asrlab.training.distributed import DistributedContext
from asrlab.training.loader import MicroBatches
from asrlab.training.model_setup import DTYPES, choose_precision, set_up_model
from asrlab.training.optimizers import Optimizers
from asrlab.training.settings import TrainingSettings
from asrlab.training.tensor_lists import Snapshot, move_towards

# Dynamic loss scaling in fp16.
_FIRST_SCALE = 2.0**16
_MAX_SCALE = 2.0**32
_STEPS_TO_DOUBLE_SCALE = 2000


@dataclass
class StepCounters:
    """Scalars on the device. Checkpoints store them under these names."""

    scale: Tensor  # the loss scale; 1 except in fp16
    steps: Tensor  # steps that moved the weights
    good: Tensor  # such steps since the last overflow in fp16
    skipped: Tensor  # batches that were not finite, apart from overflows that only lower the scale
    bad: Tensor  # skipped batches since the last step that moved the weights
    most_bad: Tensor  # the highest that `bad` has been
    loss_sum: Tensor  # the loss summed over clips, since the last row of the curves
    clips: Tensor  # the clips in that sum


class TrainStep:
    """Owns the optimisers, the loss scale and the moving average of the weights."""

    def __init__(
        self, model: AsrModel, settings: TrainingSettings, distributed: DistributedContext
    ) -> None:
        self.model = model
        self._settings = settings
        self._distributed = distributed
        self.precision = choose_precision(settings.precision, distributed.device)
        self._frozen_norms = set_up_model(model, settings.training)
        self._weights = [weight for weight in model.parameters() if weight.requires_grad]
        norms = [module for module in model.modules() if isinstance(module, nn.BatchNorm1d)]
        self._norm_statistics = [buffer for norm in norms for buffer in norm.buffers()]
        self._encoders = [part for part in model.modules() if isinstance(part, AcousticEncoder)]
        self._network: nn.Module = model
        if distributed.size > 1:
            self._network = DistributedDataParallel(model, gradient_as_bucket_view=True)
        lr_share = model.lr_share if isinstance(model, FineTuned) else lambda name: 1.0
        self._optimizers = Optimizers(model, settings.optimizer, settings.lr, lr_share)
        self._average: dict[str, Tensor] = {}
        if settings.selection.ema:
            self._average = _copy(model.state_dict())
        zero = torch.zeros((), dtype=torch.float64, device=distributed.device)
        self.counters = StepCounters(*(zero.clone() for _ in fields(StepCounters)))
        self.counters.scale += _FIRST_SCALE if self.precision == "fp16" else 1

    def step(self, work: MicroBatches, lr_factor: float) -> dict[str, Tensor]:
        """Update the weights, unless the loss or the gradient is not finite.

        Returns the global batch's loss per clip, the parts of that loss, and the gradient's norm.
        """
        old_statistics = Snapshot(self._norm_statistics)
        losses = self._backward(work)
        divisor = self.counters.scale.float()
        gradients = [weight.grad for weight in self._weights if weight.grad is not None]
        norm = nn.utils.get_total_norm(gradients, foreach=True) / divisor
        finite = (norm + losses["loss"]).isfinite()
        clip_norm = self._settings.optimizer.clip_norm
        if clip_norm:
            divisor = divisor * (norm / clip_norm).clamp(min=1)
        self._optimizers.step(lr_factor, divisor, finite)
        old_statistics.restore(unless=finite)
        self._clear_gradients()
        self._update_counters(finite, losses["loss"], work.clips)
        self._update_average(finite)
        return losses | {"gradient_norm": norm}

    def probe_memory(self, work: MicroBatches) -> None:
        """Allocate all that a step allocates, and change nothing.

        DDP also settles its buckets in its first backward pass. After this probe, a resumed run
        therefore sums gradients in the same order as an unbroken one.
        """
        with self._keeping_norm_statistics():
            self._backward(work)
            one = torch.ones((), device=self._distributed.device)
            self._optimizers.step(0, one, finite=one < 0)  # a skipped step still makes their state
            self._clear_gradients()

    def pop_mean_loss(self) -> float | None:
        """Return the loss per clip since the last call, or None if no step has counted."""
        counters = self.counters
        if not counters.clips:
            return None
        mean = float(counters.loss_sum / counters.clips)
        counters.loss_sum.zero_()
        counters.clips.zero_()
        return mean

    def _backward(self, work: MicroBatches) -> dict[str, Tensor]:
        """Accumulate the scaled gradient of all micro-batches. Returns the loss and its parts."""
        if not self.model.training or any(norm.training for norm in self._frozen_norms):
            self.model.train()
            for norm in self._frozen_norms:
                norm.eval()
        for encoder in self._encoders:
            encoder.set_step(work.earlier_steps)
        distributed = self._distributed
        network = self._network
        dtype = DTYPES[self.precision]
        weighted_losses = []
        for number, (batch, weight) in enumerate(work.batches, 1):
            with contextlib.ExitStack() as stack:
                if number < len(work.batches) and isinstance(network, DistributedDataParallel):
                    stack.enter_context(network.no_sync())
                with torch.autocast(distributed.device.type, dtype, enabled=dtype != torch.float32):
                    losses = network(batch)
                if self._settings.training.recompute:
                    # Recomputing would put the batch into batch norm's statistics a second time.
                    stack.enter_context(self._keeping_norm_statistics())
                # DDP takes the mean over the ranks, and the weights are meant for a sum.
                rank_weight = weight * distributed.size
                (losses.total * self.counters.scale.float() * rank_weight).backward()
            values = torch.stack([losses.total, *losses.parts.values()]).detach()
            weighted_losses.append(weight * values)
        totals = distributed.all_reduce_sum(torch.stack(weighted_losses).sum(dim=0))
        return dict(zip(["loss", *losses.parts], totals, strict=True))

    @contextlib.contextmanager
    def _keeping_norm_statistics(self) -> Iterator[None]:
        """Undo whatever the block does to the running statistics of batch norms."""
        old_statistics = Snapshot(self._norm_statistics)
        yield
        old_statistics.restore()

    def _clear_gradients(self) -> None:
        for weight in self._weights:
            weight.grad = None

    def _update_counters(self, finite: Tensor, loss: Tensor, clips: int) -> None:
        """Count a step. In fp16, halve the scale on an overflow and double it after many steps."""
        counters = self.counters
        # A finite loss whose scaled gradient overflows only shows that the scale is too high.
        is_bad = ~finite & ((counters.scale == 1) | ~loss.isfinite())
        counters.steps += finite
        counters.skipped += is_bad
        counters.bad = (counters.bad + is_bad) * ~finite
        counters.most_bad = counters.most_bad.maximum(counters.bad)
        counters.loss_sum += torch.where(finite, loss.double() * clips, 0)
        counters.clips += finite * clips
        if self.precision == "fp16":
            counters.good = (counters.good + 1) * finite
            should_double = counters.good % _STEPS_TO_DOUBLE_SCALE == 0
            grown = torch.where(should_double, 2 * counters.scale, counters.scale)
            counters.scale = torch.where(finite, grown, counters.scale / 2).clamp(1, _MAX_SCALE)

    def _update_average(self, finite: Tensor) -> None:
        """Move the exponential moving average towards the weights, unless the step was skipped."""
        max_decay = self._settings.selection.ema
        if not max_decay:
            return
        # The decay starts low, or the average would keep the initial weights for long.
        steps = self.counters.steps
        decay = ((1 + steps) / (10 + steps)).clamp(max=max_decay)
        fraction = (finite * (1 - decay)).float()
        weights = self.model.state_dict()
        names = [name for name, weight in weights.items() if weight.is_floating_point()]
        averages = [self._average[name] for name in names]
        move_towards(averages, [weights[name] for name in names], fraction)

    @contextlib.contextmanager
    def evaluation_weights(self) -> Iterator[None]:
        """Give the model the weights to evaluate, until the block ends.

        Those are the moving average if the run keeps one. All ranks take rank 0's batch-norm
        statistics.
        """
        trained = {}
        if self._average:
            trained = _copy(self.model.state_dict())
            self.model.load_state_dict(self._average)
        self._distributed.broadcast(self._norm_statistics)
        yield
        if trained:
            self.model.load_state_dict(trained)

    def state(self) -> TensorGroups:
        """Return the tensors that a checkpoint must hold."""
        return {
            "model": self.model.state_dict(),
            "average": self._average,
            "optimizer": self._optimizers.state_tensors(),
            "tally": vars(self.counters),
        }

    def load_state(self, state: TensorGroups) -> None:
        """Restore what `state` returned. An average that it lacks starts at the weights."""
        load_weights(self.model, state["model"], "it is of another model")
        self._optimizers.load_state_tensors(state.get("optimizer", {}))
        stored_average = state.get("average", state["model"])
        for name, value in self._average.items():
            value.copy_(stored_average[name])
        for name, value in vars(self.counters).items():
            value.copy_(state["tally"][name])


def _copy(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: value.clone() for name, value in weights.items()}
