"""The operators that CUDA refuses under `torch.use_deterministic_algorithms(True)`.

They are those that the docstring of that function lists, under their ATen names.
"""

import torch

from simulated_gpu.counts import source_line

ALWAYS_REFUSED = {
    *("_ctc_loss_backward", "histc", "put", "put_", "max_unpool2d", "max_unpool3d"),
    *("avg_pool3d_backward", "_adaptive_avg_pool2d_backward", "_adaptive_avg_pool3d_backward"),
    *("adaptive_max_pool2d_backward", "grid_sampler_2d_backward", "grid_sampler_3d_backward"),
    *("fractional_max_pool2d_backward", "fractional_max_pool3d_backward"),
    *("upsample_linear1d_backward", "upsample_bilinear2d_backward"),
    *("upsample_bicubic2d_backward", "upsample_trilinear3d_backward"),
    *("reflection_pad1d_backward", "reflection_pad2d_backward", "reflection_pad3d_backward"),
}
NO_REDUCTION = 0


def check_deterministic(operator, args):
    """Raise as CUDA does, if only deterministic algorithms are allowed and this has none."""
    if torch.are_deterministic_algorithms_enabled() and _is_refused(operator, args):
        raise RuntimeError(
            f"{operator} does not have a deterministic implementation, at {source_line()}"
        )


def _is_refused(operator, args):
    name = operator.overloadpacket.__name__
    if name == "nll_loss2d_forward":  # the loss of (batch, classes, time); it sums with atomics
        return args[3] != NO_REDUCTION
    if name == "bincount":
        return len(args) > 1 and args[1] is not None  # with weights
    if name == "median":
        return len(args) > 1  # along an axis, with indices
    if name in ("scatter_reduce", "scatter_reduce_"):
        return args[4] == "prod"
    return name in ALWAYS_REFUSED
