"""Optimisers. Muon and NovoGrad normalise each tensor's step, so one `lr` suits every family."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import SGD, Adam, AdamW, Optimizer

from asrlab.nn.layers import Output
from asrlab.training.config import OptimizerConfig


def orthogonalize(matrices: Tensor) -> Tensor:
    """Bring the singular values of (count, rows <= columns) near 1 in five Newton-Schulz steps."""
    x: Tensor = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-7)
    for _ in range(5):
        gram = x @ x.mT
        x = x.baddbmm(gram.baddbmm(gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x


class Muon(Optimizer):
    """Nesterov momentum whose update is orthogonalised, with decoupled weight decay.

    `torch.optim.Muon` takes no convolution kernels and computes in bfloat16, which most CPUs only
    emulate. This one stays in float32 and handles equal shapes in one batch.
    """

    def __init__(self, params: Iterable[Tensor], lr: float, momentum: float, decay: float) -> None:
        super().__init__(params, {"lr": lr, "momentum": momentum, "weight_decay": decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            by_shape = defaultdict(list)
            for weight in group["params"]:
                if weight.grad is None:
                    continue
                if not self.state[weight]:
                    self.state[weight]["momentum"] = torch.zeros_like(weight)
                momentum = self.state[weight]["momentum"].lerp_(weight.grad, 1 - group["momentum"])
                update = weight.grad.lerp(momentum, group["momentum"]).flatten(1)
                by_shape[update.shape].append((weight, update))
            for (rows, columns), pairs in by_shape.items():
                updates = torch.stack([update for _, update in pairs])
                updates = orthogonalize(updates.mT).mT if rows > columns else orthogonalize(updates)
                size = group["lr"] * max(1, rows / columns) ** 0.5
                for (weight, _), update in zip(pairs, updates, strict=True):
                    weight.mul_(1 - group["lr"] * group["weight_decay"])
                    weight.sub_(update.reshape(weight.shape), alpha=size)


class NovoGrad(Optimizer):
    """Momentum on gradients divided by a running norm per tensor (Ginsburg et al., 2019)."""

    def __init__(self, params: Iterable[Tensor], lr: float, config: OptimizerConfig) -> None:
        super().__init__(params, {"lr": lr})
        self.config = config

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        first, second = self.config.betas
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is None:
                    continue
                state, squared_norm = self.state[weight], weight.grad.square().sum()
                if not state:
                    state.update(momentum=torch.zeros_like(weight), norm=squared_norm.clone())
                state["norm"].lerp_(squared_norm, 1 - second)
                update = weight.grad / (state["norm"].sqrt() + self.config.epsilon)
                update.add_(weight, alpha=self.config.weight_decay)
                share = 1 - first if self.config.grad_averaging else 1
                weight.sub_(
                    state["momentum"].mul_(first).add_(update, alpha=share), alpha=group["lr"]
                )


class Optimizers:
    """The one or two optimisers of a model, moved together."""

    def __init__(self, model: nn.Module, config: OptimizerConfig, lr: float) -> None:
        self._parts = _build(model, config, lr)

    def step(self, lr_factor: float) -> None:
        for part in self._parts:
            for group in part.param_groups:
                group["lr"] = part.defaults["lr"] * lr_factor
            part.step()

    def state_tensors(self) -> dict[str, Tensor]:
        return {
            f"{number}.{index}.{name}": value
            for number, part in enumerate(self._parts)
            for index, state in part.state_dict()["state"].items()
            for name, value in state.items()
            if value is not None
        }

    def load_state_tensors(self, tensors: dict[str, Tensor]) -> None:
        states: list[Any] = [
            part.state_dict() | {"state": defaultdict(dict)} for part in self._parts
        ]
        for key, value in tensors.items():
            number, index, name = key.split(".")
            states[int(number)]["state"][int(index)][name] = value
        for part, state in zip(self._parts, states, strict=True):
            part.load_state_dict(state)


def _build(model: nn.Module, config: OptimizerConfig, lr: float) -> list[Optimizer]:
    weights = list(model.parameters())
    decay, betas = config.weight_decay, (config.betas[0], config.betas[1])
    if config.name == "novograd":
        return [NovoGrad(weights, lr, config)]
    if config.name == "sgd":
        return [SGD(weights, lr, config.momentum, weight_decay=decay)]
    if config.name != "muon":
        kind = Adam if config.name == "adam" else AdamW
        return [kind(weights, lr, betas, config.epsilon, decay, fused=True)]
    # Token tables, and kernels that each see one channel, are not maps between hidden spaces.
    tables = {m.weight for m in model.modules() if isinstance(m, nn.Embedding | Output)}
    matrices = [w for w in weights if w.ndim > 1 and w.shape[1] > 1 and w not in tables]
    chosen = set(matrices)
    rest = [w for w in weights if w not in chosen]
    adamw = AdamW(rest, lr * config.adamw_fraction, betas, config.epsilon, 0.0, fused=True)
    return [Muon(matrices, lr, config.momentum, decay), adamw] if matrices else [adamw]
