"""Optimisers. Muon and NovoGrad normalise each tensor's step, so one `lr` suits every family."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import SGD, Adam, AdamW, Optimizer
from torch.optim.optimizer import ParamsT

from asrlab.nn.layers import Output
from asrlab.training.config import OptimizerConfig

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


class GuardedOptimizer(Optimizer):
    """An optimiser that, like PyTorch's fused ones, can skip a step without waiting for a GPU."""

    grad_scale = torch.tensor(1.0)  # what to divide the gradients by
    found_inf = torch.tensor(0.0)  # 1 if the step must change nothing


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
            lr = finite * group["lr"]
            decay_factor = 1 - lr * group["weight_decay"]
            by_shape = defaultdict(list)
            for weight in group["params"]:
                if weight.grad is not None:
                    update = self._nesterov_update(weight, group["momentum"], finite).flatten(1)
                    by_shape[update.shape].append((weight, update))
            for (rows, columns), pairs in by_shape.items():
                updates = torch.stack([update for _, update in pairs])
                updates = orthogonalize(updates)
                updates = updates * (lr * max(1, rows / columns) ** 0.5)
                for (weight, _), update in zip(pairs, updates, strict=True):
                    weight.mul_(decay_factor).sub_(update.reshape(weight.shape))

    def _nesterov_update(self, weight: Any, beta: float, finite: Tensor) -> Tensor:
        """Advance a weight's momentum, unless the step is skipped, and return its update."""
        if not self.state[weight]:
            self.state[weight]["momentum"] = torch.zeros_like(weight)
        momentum = self.state[weight]["momentum"]
        gradient = torch.where(finite, weight.grad / self.grad_scale, momentum)
        momentum.lerp_(gradient, 1 - beta)
        return gradient.lerp_(momentum, beta)


class NovoGrad(GuardedOptimizer):
    """Momentum on gradients divided by a running norm per tensor (Ginsburg et al., 2019)."""

    def __init__(self, params: ParamsT, lr: float, config: OptimizerConfig) -> None:
        super().__init__(params, {"lr": lr})
        self.config = config

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        """Update the weights, unless `found_inf` is set."""
        beta1, beta2 = self.config.betas
        finite = self.found_inf == 0
        update_share = 1 - beta1 if self.config.grad_averaging else 1
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is None:
                    continue
                state = self.state[weight]
                if not state:
                    state.update(momentum=torch.zeros_like(weight), norm=weight.new_zeros(()))
                gradient = weight.grad / self.grad_scale
                # "norm" is the running mean of the squared norm. It starts at the first one.
                old_norm = state["norm"]
                squared_norm = gradient.square().sum()
                norm = torch.where(
                    old_norm > 0, old_norm.lerp(squared_norm, 1 - beta2), squared_norm
                )
                update = gradient.div_(norm.sqrt() + self.config.epsilon)
                update.add_(weight, alpha=self.config.weight_decay)
                momentum = update.mul_(update_share).add_(state["momentum"], alpha=beta1)
                state["norm"] = torch.where(finite, norm, old_norm)
                state["momentum"] = torch.where(finite, momentum, state["momentum"])
                weight.addcmul_(state["momentum"], finite * -group["lr"])


class Optimizers:
    """The optimisers of a model, stepped together: Muon with AdamW, or any other alone."""

    def __init__(
        self, model: nn.Module, config: OptimizerConfig, lr: float, lr_share: LrShare
    ) -> None:
        self._optimizers = _build(model, config, lr, lr_share)

    def step(self, lr_factor: float, divisor: Tensor, finite: Tensor) -> None:
        """Apply the gradients, divided by `divisor`. Unless `finite` is true, nothing changes."""
        for optimizer in self._optimizers:
            for group in optimizer.param_groups:
                group["lr"] = optimizer.defaults["lr"] * group["share"] * lr_factor
            vars(optimizer).update(grad_scale=divisor, found_inf=(~finite).float())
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
    if config.name == "sgd":
        sgd = SGD(groups, lr, config.momentum, weight_decay=config.weight_decay, fused=True)
        for weight in shares:  # a skipped first step would leave SGD's own buffers unset
            sgd.state[weight]["momentum_buffer"] = torch.zeros_like(weight)
        return [sgd]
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
