"""Optimisers. Muon and NovoGrad normalise each tensor's step, so one `lr` suits every family."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import SGD, Adam, AdamW, Optimizer
from torch.optim.optimizer import ParamsT

from asrlab.nn.layers import Output
from asrlab.training.config import OptimizerConfig

Share = Callable[[str], float]  # from a weight's name to what `lr` is multiplied by for it


def orthogonalize(matrices: Tensor) -> Tensor:
    """Bring the singular values of (count, rows <= columns) near 1 in five Newton-Schulz steps."""
    x: Tensor = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-7)
    for _ in range(5):
        gram = x @ x.mT
        x = x.baddbmm(gram.baddbmm(gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x


class GuardedOptimizer(Optimizer):
    """Like PyTorch's fused optimisers, it is told by two tensors how to treat the gradients."""

    grad_scale = torch.tensor(1.0)  # what to divide them by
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
        go = self.found_inf == 0
        for group in self.param_groups:
            by_shape, lr = defaultdict(list), go * group["lr"]
            shrink = 1 - lr * group["weight_decay"]
            for weight in group["params"]:
                if weight.grad is None:
                    continue
                if not self.state[weight]:
                    self.state[weight]["momentum"] = torch.zeros_like(weight)
                momentum = self.state[weight]["momentum"]
                gradient = torch.where(go, weight.grad / self.grad_scale, momentum)
                momentum.lerp_(gradient, 1 - group["momentum"])
                update = gradient.lerp_(momentum, group["momentum"]).flatten(1)
                by_shape[update.shape].append((weight, update))
            for (rows, columns), pairs in by_shape.items():
                updates = torch.stack([update for _, update in pairs])
                updates = orthogonalize(updates.mT).mT if rows > columns else orthogonalize(updates)
                updates = updates * (lr * max(1, rows / columns) ** 0.5)
                for (weight, _), update in zip(pairs, updates, strict=True):
                    weight.mul_(shrink).sub_(update.reshape(weight.shape))


class NovoGrad(GuardedOptimizer):
    """Momentum on gradients divided by a running norm per tensor (Ginsburg et al., 2019)."""

    def __init__(self, params: ParamsT, lr: float, config: OptimizerConfig) -> None:
        super().__init__(params, {"lr": lr})
        self.config = config

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (first, second), go = self.config.betas, self.found_inf == 0
        share = 1 - first if self.config.grad_averaging else 1
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is None:
                    continue
                state, gradient = self.state[weight], weight.grad / self.grad_scale
                if not state:
                    state.update(momentum=torch.zeros_like(weight), norm=weight.new_zeros(()))
                old, new = state["norm"], gradient.square().sum()
                norm = torch.where(old > 0, old.lerp(new, 1 - second), new)
                update = gradient.div_(norm.sqrt() + self.config.epsilon)
                update.add_(weight, alpha=self.config.weight_decay)
                momentum = update.mul_(share).add_(state["momentum"], alpha=first)
                state["norm"] = torch.where(go, norm, old)
                state["momentum"] = torch.where(go, momentum, state["momentum"])
                weight.addcmul_(state["momentum"], go * -group["lr"])


class Optimizers:
    """The one or two optimisers of a model, moved together."""

    def __init__(self, model: nn.Module, config: OptimizerConfig, lr: float, share: Share) -> None:
        self._parts = _build(model, config, lr, share)

    def step(self, lr_factor: float, divisor: Tensor, finite: Tensor) -> None:
        """Gradients are divided by `divisor`. Unless `finite`, nothing changes."""
        for part in self._parts:
            for group in part.param_groups:
                group["lr"] = part.defaults["lr"] * group["share"] * lr_factor
            vars(part).update(grad_scale=divisor, found_inf=(~finite).float())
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


def _build(model: nn.Module, config: OptimizerConfig, lr: float, share: Share) -> list[Optimizer]:
    shares = {w: share(name) for name, w in model.named_parameters() if w.requires_grad}
    weights = list(shares)

    def groups(chosen: Sequence[nn.Parameter]) -> list[dict[str, Any]]:
        distinct = dict.fromkeys(shares[weight] for weight in chosen)
        return [{"params": [w for w in chosen if shares[w] == s], "share": s} for s in distinct]

    decay, betas = config.weight_decay, (config.betas[0], config.betas[1])
    if config.name == "novograd":
        return [NovoGrad(groups(weights), lr, config)]
    if config.name == "sgd":
        sgd = SGD(groups(weights), lr, config.momentum, weight_decay=decay, fused=True)
        for weight in weights:  # a skipped first step would leave its own buffers unset
            sgd.state[weight]["momentum_buffer"] = torch.zeros_like(weight)
        return [sgd]
    if config.name != "muon":
        kind = Adam if config.name == "adam" else AdamW
        return [kind(groups(weights), lr, betas, config.epsilon, decay, fused=True)]
    # Token tables, and kernels that each see one channel, are not maps between hidden spaces.
    tables = {m.weight for m in model.modules() if isinstance(m, nn.Embedding | Output)}
    matrices = [w for w in weights if w.ndim > 1 and w.shape[1] > 1 and w not in tables]
    chosen = set(matrices)
    rest = [w for w in weights if w not in chosen]
    parts: list[Optimizer] = (
        [Muon(groups(matrices), lr, config.momentum, decay)] if matrices else []
    )
    if rest:
        parts.append(
            AdamW(groups(rest), lr * config.adamw_fraction, betas, config.epsilon, 0, fused=True)
        )
    return parts
