"""ScaledAdam (Yao et al., 2024): Adam whose steps are in proportion to each tensor's size."""

from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from asrlab.training.config import OptimizerConfig
from asrlab.training.guarded_optimizer import GuardedOptimizer
from asrlab.training.tensor_lists import TensorTable

_SCALE_LR_SHARE = 0.1  # of `lr`, for a tensor's scale, and for a tensor of one element
_LEAST_RMS = 1e-5  # so that a tensor of zeros can move
_MOST_RMS = 3.0
_MOST_GROWTH = 0.1  # of a tensor's scale in one step, up or down
_RECENT_STEPS = 128  # whose gradients' median norm decides the clipping
_CLIP_FACTOR = 2.0  # on that median


class ScaledAdam(GuardedOptimizer):
    """Adam's step times the tensor's root mean square, plus a step on the tensor's scale.

    Momentum applies to the sum of the two. There is no weight decay. A group's weights are stepped
    together as one `TensorTable`, and its first weight holds the state of all.
    """

    def __init__(self, params: ParamsT, lr: float, config: OptimizerConfig) -> None:
        super().__init__(params, {"lr": lr})
        self.config = config
        self._tables = [TensorTable(group["params"]) for group in self.param_groups]

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        """Update the weights, unless `found_inf` is set. A missing gradient counts as zeros."""
        finite = self.found_inf == 0
        for group, table in zip(self.param_groups, self._tables, strict=True):
            weights = group["params"]
            values = table.pack(weights)
            state = self.state[weights[0]]
            if not state:
                state.update(_first_state(values, len(weights)))
            gradient = table.pack([weight.grad for weight in weights]).div_(self.grad_scale)
            new_state = self._advance(state, table, values, gradient, group["lr"])
            for name, value in new_state.items():
                torch.where(finite, value, state[name], out=state[name])
            torch._foreach_add_(weights, table.unpack(state["momentum"] * finite))

    def _advance(
        self, state: Any, table: TensorTable, values: Tensor, gradient: Tensor, lr: float
    ) -> dict[str, Tensor]:
        """Return the state after a step. Its `momentum` is what to add to the weights."""
        beta1, beta2 = self.config.betas
        epsilon = self.config.epsilon
        steps = state["steps"] + 1
        norm = torch.linalg.vector_norm(gradient)
        recent_norms = torch.cat([norm.view(1), state["recent_norms"][:-1]])
        gradient /= (norm / (_CLIP_FACTOR * _median(recent_norms, steps) + epsilon)).clamp(min=1)
        bias_correction = 1 - beta2**steps

        # Each of these has one entry for each tensor.
        is_scalar = table.sizes == 1
        rms = (table.sums(values.square()) / table.sizes).sqrt().clamp(min=_LEAST_RMS)
        step_size = -lr * torch.where(is_scalar, _SCALE_LR_SHARE, rms)
        scale_gradient = table.sums(values * gradient)
        scale_square = state["scale_square"].lerp(scale_gradient.square(), 1 - beta2)
        scale_step = scale_gradient / ((scale_square / bias_correction).sqrt() + epsilon)
        growth = (-lr * _SCALE_LR_SHARE * scale_step).minimum(_MOST_RMS / rms - 1)
        growth = growth.clamp(-_MOST_GROWTH, _MOST_GROWTH).masked_fill(is_scalar, 0)

        square = state["square"].lerp(gradient.square(), 1 - beta2)
        change = gradient.div_((square / bias_correction).sqrt_().add_(epsilon))
        change.mul_(table.by_row(step_size)).addcmul_(values, table.by_row(growth))
        return {
            "steps": steps,
            "recent_norms": recent_norms,
            "scale_square": scale_square,
            "square": square,
            "momentum": change.lerp_(state["momentum"], beta1),
        }


def _first_state(values: Tensor, tensor_count: int) -> dict[str, Tensor]:
    """Return the state before any step, for a table of `values` that holds so many tensors."""
    return {
        "steps": values.new_zeros(()),
        "recent_norms": values.new_full((_RECENT_STEPS,), torch.inf),  # the newest first
        "scale_square": values.new_zeros(tensor_count),  # Adam's second moment, of the scales
        "square": torch.zeros_like(values),  # and of the weights
        "momentum": torch.zeros_like(values),
    }


def _median(recent_norms: Tensor, steps: Tensor) -> Tensor:
    """Return the median (1,) of the norms of the last `steps` steps, without waiting for a GPU."""
    middle = steps.clamp(max=_RECENT_STEPS).long().view(1) // 2
    return recent_norms.sort().values.gather(0, middle)
