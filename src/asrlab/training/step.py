"""One optimiser step, for any team and precision.

Nothing here reads a value back from the device: whether a batch is skipped, and the loss scale,
are decided by tensor operations. The loop looks at `TrainStep.tally` only when it logs.
"""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from asrlab.models.base import AsrModel
from asrlab.nn.weights import load_weights
from asrlab.training.checkpoint import State
from asrlab.training.distributed import DistributedContext
from asrlab.training.loader import MicroBatches
from asrlab.training.optimizers import Optimizers
from asrlab.training.preparation import DTYPES, choose_precision, prepare_model
from asrlab.training.settings import TrainingSettings

_FIRST_SCALE, _STEPS_TO_DOUBLE_SCALE = 2.0**16, 2000


@dataclass
class Tally:
    """Scalars on the device."""

    scale: Tensor  # of the loss; 1 except in fp16
    steps: Tensor  # that moved the weights
    good: Tensor  # the same, since the last overflow
    skipped: Tensor  # batches that were not finite, apart from those that only set the scale
    bad: Tensor  # the same, in a row
    most_bad: Tensor
    loss_sum: Tensor  # over clips, since the last row of the curves
    clips: Tensor


class TrainStep:
    def __init__(
        self, model: AsrModel, settings: TrainingSettings, distributed: DistributedContext
    ) -> None:
        self.model, self._settings, self._distributed = model, settings, distributed
        self.precision = choose_precision(settings.precision, distributed.device)
        self._frozen_norms = prepare_model(model, settings.training)
        self._weights = [weight for weight in model.parameters() if weight.requires_grad]
        norms = (module for module in model.modules() if isinstance(module, nn.BatchNorm1d))
        self._statistics = [buffer for norm in norms for buffer in norm.buffers()]
        self._network: nn.Module = model
        if distributed.size > 1:
            self._network = DistributedDataParallel(model, gradient_as_bucket_view=True)
        self._optimizers = Optimizers(model, settings.optimizer, settings.lr, model.lr_share)
        self._average = _copy(model.state_dict()) if settings.selection.ema else {}
        zeros = torch.zeros(
            len(Tally.__annotations__), dtype=torch.float64, device=distributed.device
        )
        self.tally = Tally(*(zero.clone() for zero in zeros))
        self.tally.scale += _FIRST_SCALE if self.precision == "fp16" else 1

    def step(self, work: MicroBatches, lr_factor: float) -> dict[str, Tensor]:
        """Returns the team's loss per clip, its parts, and the gradient's norm."""
        before = [statistic.clone() for statistic in self._statistics]
        losses, scale = self._gradients(work), self.tally.scale.float()
        gradients = [weight.grad for weight in self._weights if weight.grad is not None]
        norm = nn.utils.get_total_norm(gradients, foreach=True) / scale
        finite = (norm + losses["loss"]).isfinite()
        if limit := self._settings.optimizer.clip_norm:
            scale = scale * (norm / limit).clamp(min=1)
        self._optimizers.step(lr_factor, scale, finite)
        for statistic, old in zip(self._statistics, before, strict=True):
            torch.where(finite, statistic, old, out=statistic)
        self._forget_gradients()
        self._count(finite, losses["loss"], work.clips)
        self._update_average(finite)
        return losses | {"gradient_norm": norm}

    def probe_memory(self, work: MicroBatches) -> None:
        """Take a step's memory, and change nothing.

        DDP also settles its buckets in the first pass, so a resumed run sums in the same order.
        """
        before = [statistic.clone() for statistic in self._statistics]
        self._gradients(work)
        one = torch.ones((), device=self._distributed.device)
        self._optimizers.step(0, one, finite=one < 0)  # a skipped step still makes their state
        self._forget_gradients()
        for statistic, old in zip(self._statistics, before, strict=True):
            statistic.copy_(old)

    def _gradients(self, work: MicroBatches) -> dict[str, Tensor]:
        if not self.model.training or any(norm.training for norm in self._frozen_norms):
            self.model.train()
            for norm in self._frozen_norms:
                norm.eval()
        distributed, network, values = self._distributed, self._network, []
        for number, (batch, share) in enumerate(work.passes, 1):
            with contextlib.ExitStack() as stack:
                if number < len(work.passes) and isinstance(network, DistributedDataParallel):
                    stack.enter_context(network.no_sync())
                dtype = DTYPES[self.precision]
                with torch.autocast(
                    distributed.device.type, dtype, enabled=self.precision != "fp32"
                ):
                    losses = network(batch)
                stack.enter_context(self._counting_once())
                # DDP takes the mean over the members.
                (losses.total * self.tally.scale.float() * (share * distributed.size)).backward()
            values.append(share * torch.stack([losses.total, *losses.parts.values()]).detach())
        totals = distributed.add_up(torch.stack(values).sum(dim=0))
        return dict(zip(["loss", *losses.parts], totals, strict=True))

    @contextlib.contextmanager
    def _counting_once(self) -> Iterator[None]:
        """Recomputing activations would put the batch into batch norm's statistics again."""
        recomputes = self._settings.training.recompute
        kept = [(value, value.clone()) for value in self._statistics if recomputes]
        yield
        for statistic, value in kept:
            statistic.copy_(value)

    def _forget_gradients(self) -> None:
        for weight in self._weights:
            weight.grad = None

    def _count(self, finite: Tensor, loss: Tensor, clips: int) -> None:
        tally = self.tally
        bad = ~finite & ((tally.scale == 1) | ~loss.isfinite())
        tally.steps += finite
        tally.skipped += bad
        tally.bad = (tally.bad + bad) * ~finite
        tally.most_bad = tally.most_bad.maximum(tally.bad)
        tally.loss_sum += torch.where(finite, loss.double() * clips, 0)
        tally.clips += finite * clips
        if self.precision == "fp16":
            tally.good = (tally.good + 1) * finite
            grown = tally.scale * (1 + (tally.good % _STEPS_TO_DOUBLE_SCALE == 0))
            tally.scale = torch.where(finite, grown, tally.scale / 2).clamp(1, 2.0**32)

    def _update_average(self, finite: Tensor) -> None:
        if not (decay := self._settings.selection.ema):
            return
        steps = self.tally.steps  # early on it follows more closely, or it would keep the start
        pull = (finite * (1 - ((1 + steps) / (10 + steps)).clamp(max=decay))).float()
        for name, value in self.model.state_dict().items():
            if value.is_floating_point():
                self._average[name].lerp_(value, pull)

    @contextlib.contextmanager
    def evaluation_weights(self) -> Iterator[None]:
        """Give every member the weights that are evaluated: the leader's, or their average."""
        trained = _copy(self.model.state_dict()) if self._average else None
        if trained:
            self.model.load_state_dict(self._average)
        self._distributed.broadcast(self._statistics)
        yield
        if trained:
            self.model.load_state_dict(trained)

    def state(self) -> State:
        return {
            "model": self.model.state_dict(),
            "average": self._average,
            "optimizer": self._optimizers.state_tensors(),
            "tally": vars(self.tally),
        }

    def load_state(self, state: State) -> None:
        load_weights(self.model, state["model"], "it is of another model")
        self._optimizers.load_state_tensors(state.get("optimizer", {}))
        for name, value in self._average.items():
            value.copy_(state.get("average", state["model"])[name])
        for name, value in vars(self.tally).items():
            value.copy_(state["tally"][name])


def _copy(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: value.clone() for name, value in weights.items()}
