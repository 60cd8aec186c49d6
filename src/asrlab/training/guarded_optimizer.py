"""The base class of the optimisers that are written here."""

import torch
from torch.optim import Optimizer


class GuardedOptimizer(Optimizer):
    """An optimiser that, like PyTorch's fused ones, can skip a step without waiting for a GPU."""

    grad_scale = torch.tensor(1.0)  # what to divide the gradients by
    found_inf = torch.tensor(0.0)  # 1 if the step must change nothing
