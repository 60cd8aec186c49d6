"""Optimisers. Muon and NovoGrad normalise each tensor's step, so one `lr` suits every family.

On a GPU, the operations of a step do not grow with the number of tensors, and none of them waits.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import SGD, Adam, AdamW, Optimizer
from torch.optim.optimizer import ParamsT
from torch.optim.sgd import sgd

from asrlab.nn.layers import Output
from asrlab.training.config import OptimizerConfig
from asrlab.training.guarded_optimizer import GuardedOptimizer
from asrlab.training.scaled_adam import ScaledAdam
from asrlab.training.tensor_lists import divide_each

LrShare = Callable[[str], float]  # from a weight's name to its factor on the learning rate

# Muon's iteration: X <- a X + (b G + c G G) X, where G is X times its transpose.
_NEWTON_SCHULZ_STEPS = 5
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)
_NORM_FLOOR = 1e-7


def orthogonalize(matrices: Tensor) -> Tensor:
    """Bring the singular values of matrices (count, rows, columns) near 1, by Newton-Schulz."""
    _, rows, columns = matrices.shape
    if rows > columns:  # the transposes have smaller Gram matrices
        return orthogonalize(matrices.mT).mT
    a, b, c = _NEWTON_SCHULZ_COEFFICIENTS
    x: Tensor = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + _NORM_FLOOR)
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = x @ x.mT
        polynomial = gram.baddbmm(gram, gram, beta=b, alpha=c)
        x = x.baddbmm(polynomial, x, beta=a)
    return x


class Muon(GuardedOptimizer):
    """Nesterov momentum whose update is orthogonalised, with decoupled weight decay.

    `torch.optim.Muon` takes no convolution kernels and computes in bfloat16, which most CPUs only
    emulate. This one stays in float32 and handles equal shapes in one batch.
    """

    def __init__(self, params: ParamsT, lr: float, momentum: float, decay: float) -> None:
        super().__init__(params, {"lr": lr, "momentum": momentum, "weight_decay": decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        """Update the weights. A kernel counts as a matrix with a row for each output channel."""
        finite = self.found_inf == 0
        for group in self.param_groups:
            by_shape = defaultdict(list)
            for weight in group["params"]:
                if weight.grad is not None:
                    by_shape[weight.flatten(1).shape].append(weight)
            lr = finite * group["lr"]
            decay_factor = 1 - lr * group["weight_decay"]
            for (rows, columns), weights in by_shape.items():
                matrices, updates = self._nesterov_updates(weights, group["momentum"], finite)
                step_size = lr * max(1, rows / columns) ** 0.5
                torch.mul(orthogonalize(matrices), step_size, out=matrices)  # and so to `updates`
                torch._foreach_mul_(weights, decay_factor)
                torch._foreach_sub_(weights, updates)

    def _nesterov_updates(
        self, weights: list[Any], beta: float, finite: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        """Advance the momenta of weights that are matrices of one shape, unless a step is skipped.

        Returns their updates twice: as (count, rows, columns), and as views of that tensor which
        have the weights' own shapes.
        """
        for weight in weights:
            if not self.state[weight]:
                self.state[weight]["momentum"] = torch.zeros_like(weight)
        momenta = [self.state[weight]["momentum"] for weight in weights]
        matrices = _stack_as_matrices([weight.grad for weight in weights]).div_(self.grad_scale)
        # In a skipped step each momentum stands in for its gradient, and so stays as it is.
        torch.where(finite, matrices, _stack_as_matrices(momenta), out=matrices)
        pairs = zip(matrices.unbind(), weights, strict=True)
        gradients = [matrix.view_as(weight) for matrix, weight in pairs]
        torch._foreach_lerp_(momenta, gradients, 1 - beta)
        torch._foreach_lerp_(gradients, momenta, beta)
        return matrices, gradients


def _stack_as_matrices(tensors: list[Tensor]) -> Tensor:
    """Return (count, rows, columns). A tensor's first axis gives the rows."""
    return torch.stack([tensor.flatten(1) for tensor in tensors])


class NovoGrad(GuardedOptimizer):
    """Momentum on gradients divided by a running norm per tensor (Ginsburg et al., 2019)."""

    def __init__(self, params: ParamsT, lr: float, config: OptimizerConfig) -> None:
        super().__init__(params, {"lr": lr})
        self.config = config

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        """Update the weights, unless `found_inf` is set."""
        for group in self.param_groups:
            weights = [weight for weight in group["params"] if weight.grad is not None]
            for weight in weights:
                state = self.state[weight]
                if not state:  # "norm" is the running mean of the gradient's squared norm
                    state.update(momentum=torch.zeros_like(weight), norm=weight.new_zeros(()))
            if any(weight.is_cuda for weight in weights):
                self._step_together(weights, group["lr"])
            else:
                self._step_one_by_one(weights, group["lr"])

    def _step_one_by_one(self, weights: list[Any], lr: float) -> None:
        """Take the step on a CPU, where a tensor stays in the cache between its operations."""
        beta1 = self.config.betas[0]
        finite = self.found_inf == 0
        update_share = 1 - beta1 if self.config.grad_averaging else 1
        for weight in weights:
            state = self.state[weight]
            gradient = weight.grad / self.grad_scale
            norm = self._running_norm(state["norm"], gradient.square().sum())
            update = gradient.div_(norm.sqrt() + self.config.epsilon)
            update.add_(weight, alpha=self.config.weight_decay)
            momentum = update.mul_(update_share).add_(state["momentum"], alpha=beta1)
            state["norm"] = torch.where(finite, norm, state["norm"])
            state["momentum"] = torch.where(finite, momentum, state["momentum"])
            weight.addcmul_(state["momentum"], finite * -lr)

    def _step_together(self, weights: list[Any], lr: float) -> None:
        """Take the same step on a GPU: normalise the gradients, and give them to fused SGD."""
        beta1 = self.config.betas[0]
        gradients = [weight.grad for weight in weights]
        stored_norms = [self.state[weight]["norm"] for weight in weights]
        old_norms = torch.stack(stored_norms)
        gradient_norms = torch.stack(torch._foreach_norm(gradients)) / self.grad_scale
        norms = self._running_norm(old_norms, gradient_norms.square())
        kept_norms = torch.where(self.found_inf == 0, norms, old_norms)
        torch._foreach_copy_(stored_norms, kept_norms.unbind())
        divisors = (norms.sqrt() + self.config.epsilon) * self.grad_scale
        sgd(
            weights,
            divide_each(gradients, divisors),
            [self.state[weight]["momentum"] for weight in weights],
            fused=True,
            found_inf=self.found_inf,
            weight_decay=self.config.weight_decay,
            momentum=beta1,
            lr=lr,
            dampening=beta1 if self.config.grad_averaging else 0,
            nesterov=False,
            maximize=False,
        )

    def _running_norm(self, old_norm: Tensor, squared_norm: Tensor) -> Tensor:
        """Return the running mean after one more squared norm. It starts at the first one."""
        beta2 = self.config.betas[1]
        return torch.where(old_norm > 0, old_norm.lerp(squared_norm, 1 - beta2), squared_norm)


class Optimizers:
    """The optimisers of a model, stepped together: Muon with AdamW, or any other alone."""

    def __init__(
        self, model: nn.Module, config: OptimizerConfig, lr: float, lr_share: LrShare
    ) -> None:
        self._optimizers = _build(model, config, lr, lr_share)

    def step(self, lr_factor: float, divisor: Tensor, finite: Tensor) -> None:
        """Apply the gradients, divided by `divisor`. Unless `finite` is true, nothing changes."""
        found_inf = (~finite).float()
        for optimizer in self._optimizers:
            for group in optimizer.param_groups:
                group["lr"] = optimizer.defaults["lr"] * group["share"] * lr_factor
            vars(optimizer).update(grad_scale=divisor, found_inf=found_inf)
            optimizer.step()

    def state_tensors(self) -> dict[str, Tensor]:
        """Return all state, under keys of the form `<optimiser>.<weight index>.<name>`."""
        return {
            f"{number}.{index}.{name}": value
            for number, optimizer in enumerate(self._optimizers)
            for index, state in optimizer.state_dict()["state"].items()
            for name, value in state.items()
            if value is not None
        }

    def load_state_tensors(self, tensors: dict[str, Tensor]) -> None:
        """Restore what `state_tensors` returned. Hyperparameters stay those of this run."""
        states: list[Any] = [defaultdict(dict) for _ in self._optimizers]
        for key, value in tensors.items():
            number, index, name = key.split(".")
            states[int(number)][int(index)][name] = value
        for optimizer, state in zip(self._optimizers, states, strict=True):
            optimizer.load_state_dict(optimizer.state_dict() | {"state": state})


def _build(
    model: nn.Module, config: OptimizerConfig, lr: float, lr_share: LrShare
) -> list[Optimizer]:
    """Return the optimisers that `config` names, over the weights that are not frozen."""
    shares = {
        weight: lr_share(name) for name, weight in model.named_parameters() if weight.requires_grad
    }
    if config.name == "muon":
        return _build_muon(model, config, lr, shares)
    groups = _group_by_share(list(shares), shares)
    if config.name == "novograd":
        return [NovoGrad(groups, lr, config)]
    if config.name == "scaled_adam":
        return [ScaledAdam(groups, lr, config)]
    if config.name == "sgd":
        optimizer = SGD(groups, lr, config.momentum, weight_decay=config.weight_decay, fused=True)
        for weight in shares:  # a skipped first step would leave SGD's own buffers unset
            optimizer.state[weight]["momentum_buffer"] = torch.zeros_like(weight)
        return [optimizer]
    adam = {"adam": Adam, "adamw": AdamW}[config.name]
    betas = (config.betas[0], config.betas[1])
    return [adam(groups, lr, betas, config.epsilon, config.weight_decay, fused=True)]


def _build_muon(
    model: nn.Module, config: OptimizerConfig, lr: float, shares: Mapping[nn.Parameter, float]
) -> list[Optimizer]:
    """Return Muon for the matrices between hidden layers, and AdamW without decay for the rest.

    The rest are vectors, tables with a row for each token, and depthwise kernels.
    """
    tables = {layer.weight for layer in model.modules() if isinstance(layer, nn.Embedding | Output)}
    matrices = []
    others = []
    for weight in shares:
        if weight.ndim > 1 and weight.shape[1] > 1 and weight not in tables:
            matrices.append(weight)
        else:
            others.append(weight)
    optimizers: list[Optimizer] = []
    if matrices:
        groups = _group_by_share(matrices, shares)
        optimizers.append(Muon(groups, lr, config.momentum, config.weight_decay))
    if others:
        groups = _group_by_share(others, shares)
        betas = (config.betas[0], config.betas[1])
        adamw_lr = lr * config.adamw_fraction
        optimizers.append(AdamW(groups, adamw_lr, betas, config.epsilon, 0, fused=True))
    return optimizers


def _group_by_share(
    weights: Sequence[nn.Parameter], shares: Mapping[nn.Parameter, float]
) -> list[dict[str, Any]]:
    """Return a parameter group for each distinct share of the learning rate."""
    by_share = defaultdict(list)
    for weight in weights:
        by_share[shares[weight]].append(weight)
    return [{"params": group, "share": share} for share, group in by_share.items()]
