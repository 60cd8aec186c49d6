"""When an operator over lists of tensors is one operation, by the rules of `ForeachUtils.h`."""

import torch


def operation_count(operator, args):
    """Return the operations that a call amounts to on CUDA.

    A `_foreach_` operator whose lists miss the fast path falls back to one for each tensor. A fused
    optimiser has no such fallback, and raises.
    """
    name = operator.overloadpacket.__name__
    if name.startswith("_foreach_") and not _takes_fast_path(name, args):
        return len(args[0])
    if name.startswith(("_fused_sgd", "_fused_adam")) and not _are_alike(_tensor_lists(args[:4])):
        raise RuntimeError(f"{name}: the lists must have same dtype, device, and layout")
    return 1


def _takes_fast_path(name, args):
    dtype = args[0][0].dtype
    scalars = [each for each in args if isinstance(each, torch.Tensor) and each.is_cuda]
    if any(scalar.dtype != dtype for scalar in scalars):
        return False
    if not dtype.is_floating_point and any(isinstance(each, float) for each in args):
        return False
    return _are_alike(_tensor_lists(args), may_convert=name == "_foreach_copy_")


def _tensor_lists(args):
    lists = [each for each in args if isinstance(each, list | tuple) and each]
    return [each for each in lists if isinstance(each[0], torch.Tensor)]


def _are_alike(lists, may_convert=False):
    """Whether all tensors are dense, of one type and device, and laid out like the first list's."""
    first = lists[0]
    for tensors in lists:
        dtype = tensors[0].dtype if may_convert else first[0].dtype
        for tensor, model in zip(tensors, first, strict=True):
            if tensor.dtype != dtype or tensor.device != first[0].device:
                return False
            if tensor.shape != model.shape or _layout(tensor) != _layout(model):
                return False
            if not _is_dense(tensor):
                return False
    return True


def _layout(tensor):
    """Return (stride, size) for each axis that is longer than 1."""
    axes = zip(tensor.stride(), tensor.shape, strict=True)
    return [(stride, size) for stride, size in axes if size > 1]


def _is_dense(tensor):
    """Whether the elements fill a stretch of memory, with no gap and no overlap."""
    filled = 1
    for stride, size in sorted(_layout(tensor)):
        if stride != filled:
            return False
        filled *= size
    return True
