"""Tensors that report `cuda:0`, and CUDA's rules for the operations on them."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

from simulated_gpu import graphs
from simulated_gpu.counts import count_operation, count_plan, count_storage, count_wait, source_line
from simulated_gpu.foreach import operation_count
from simulated_gpu.strict import check_deterministic

DEVICE = torch.device("cuda", 0)
COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd

# Operators that only allocate or relabel memory, though their schema does not call them views.
LAUNCH_NOTHING = {
    *("empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"),
    *("_unsafe_view", "unsafe_split", "lift_fresh", "_local_scalar_dense", "record_stream"),
}
# Operators that read device memory on the host, for their result or for the shape of it.
READ_ON_HOST = {
    *("_local_scalar_dense", "equal", "is_nonzero", "nonzero", "masked_select", "bincount"),
    *("_unique2", "unique_dim", "unique_consecutive", "_ctc_loss", "_ctc_loss_backward"),
}
# Operators for which cuDNN or cuFFT makes a plan whenever the shapes are new.
PLANNED = {"convolution", "_fft_r2c", "_fft_c2r"}
INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
COPYING = {"copy_", "_to_copy", "_foreach_copy_"}


class DeviceTensor(torch.Tensor):
    """A tensor without memory of its own, whose values are those of the CPU tensor `values_`."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, values):
        tensor = torch.Tensor._make_wrapper_subclass(
            cls,
            values.shape,
            strides=values.stride(),
            storage_offset=values.storage_offset(),
            dtype=values.dtype,
            device=DEVICE,
        )
        tensor.values_ = values
        count_storage(values.untyped_storage())
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        return dispatch(operator, args, kwargs or {})

    def tolist(self):
        count_wait("tolist")
        return self.values_.tolist()

    def numpy(self, force=False):
        if not force:
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        count_wait("numpy")
        return self.values_.numpy(force=True)

    def __format__(self, spec):
        return format(self.item(), spec) if self.ndim == 0 else repr(self)

    def __repr__(self):
        return f"DeviceTensor({self.values_})"


class DeviceMode(TorchDispatchMode):
    """Catches the operations that make a device tensor from none, such as `zeros(device=...)`."""

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        return dispatch(operator, args, kwargs or {})


def on_device(value):
    return isinstance(value, DeviceTensor)


def pin_memory(tensor):
    """Return a copy in memory that counts as pinned, as do its views."""
    if on_device(tensor):
        raise RuntimeError("cannot pin a cuda tensor, only dense CPU tensors can be pinned")
    if _is_pinned(tensor):
        return tensor
    pinned = tensor.clone()
    pinned.untyped_storage().simulates_pinning = True
    return pinned


def _is_pinned(tensor):
    return hasattr(tensor.untyped_storage(), "simulates_pinning")


def unwrap(tree):
    """Replace each device tensor in nested lists and dicts by the CPU tensor of its values."""
    return tree_map_only(DeviceTensor, lambda tensor: tensor.values_, tree)


def dispatch(operator, args, kwargs):
    """Run one ATen operator as CUDA would: check its devices, count it, and compute on the CPU."""
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    reads_device = any(map(on_device, tensors))
    target = kwargs.get("device")
    gives_device = reads_device if target is None else torch.device(target).type == "cuda"
    if kwargs.get("pin_memory"):
        kwargs = kwargs | {"pin_memory": False}
    if not reads_device and not gives_device:
        return graphs.compute(operator, args, kwargs)

    name = operator.overloadpacket.__name__
    if name in ("_use_cudnn_ctc_loss", "_use_miopen_ctc_loss"):
        return False  # they take only flat int32 targets
    if torch._C._dispatch_has_kernel_for_dispatch_key(operator.name(), COMPOSITE):
        with DeviceMode():  # under inference_mode, autograd has not split it into its parts
            return operator._op_dk(COMPOSITE, *args, **kwargs)
    if reads_device and name not in COPYING:
        _check_devices(operator, args, tensors)
    check_deterministic(operator, args)
    cause = _cause_of_wait(operator, args, kwargs, gives_device)
    if cause:
        count_wait(cause)
    changes_only_shape = torch.Tag.inplace_view in operator.tags
    if not operator.is_view and not changes_only_shape and name not in LAUNCH_NOTHING:
        for _ in range(operation_count(operator, args)):
            count_operation(name)
    if name in PLANNED:
        count_plan(name, [tuple(tensor.shape) for tensor in tensors])
    if name == "record_stream":
        return None

    host_kwargs = unwrap(kwargs) if target is None else unwrap(kwargs) | {"device": "cpu"}
    with torch._C._DisableAutocast():
        result = graphs.compute(operator, _without_half_to_float(name, unwrap(args)), host_kwargs)
    if not gives_device:
        return result
    if changes_only_shape:
        return return_and_correct_aliasing(operator, args, kwargs, DeviceTensor(result))
    if operator._schema.is_mutable:
        return _wrap_keeping_identity(result, tensors)
    if operator.is_view and torch.is_inference_mode_enabled() and not args[0].is_inference():
        with torch.inference_mode(False):  # a view of a weight is no inference tensor
            return tree_map_only(torch.Tensor, DeviceTensor, result)
    return tree_map_only(torch.Tensor, DeviceTensor, result)


def _without_half_to_float(name, args):
    """Rewrite the arguments of a softmax from fp16 to fp32, which only CUDA does in one step."""
    if name in ("_softmax", "_log_softmax") and args[2]:
        return args[0].float(), args[1], False
    if name in ("_softmax_backward_data", "_log_softmax_backward_data"):
        return *args[:3], args[0].dtype  # the backward pass casts the result
    return args


def _wrap_keeping_identity(result, inputs):
    """Wrap the result of an in-place operator, which must return the very tensors that it got."""
    input_of = {id(unwrap(tensor)): tensor for tensor in inputs}

    def wrap(values):
        return input_of[id(values)] if id(values) in input_of else DeviceTensor(values)

    return tree_map_only(torch.Tensor, wrap, result)


def _check_devices(operator, args, tensors):
    """Refuse CPU tensors beside device ones, but for scalars that are only read, and indices."""
    if operator.namespace == "mkldnn" or "mkldnn" in operator.name():
        raise RuntimeError(f"{operator} has no CUDA kernel, at {source_line()}")
    allowed = []
    if operator.overloadpacket.__name__ in INDEXING and on_device(args[0]):
        allowed = args[1]
    for tensor in tensors:
        if on_device(tensor) or any(tensor is index for index in allowed):
            continue
        is_written = operator._schema.is_mutable and tensor is args[0]
        if tensor.ndim > 0 or is_written:
            raise RuntimeError(
                f"Expected all tensors to be on the same device, but {operator} got cuda:0 and "
                f"cpu, at {source_line()}"
            )


def _cause_of_wait(operator, args, kwargs, gives_device):
    """Return why the host would wait for the device in this operation, or None if it would not."""
    name = operator.overloadpacket.__name__
    if name in READ_ON_HOST:
        return name
    if name == "repeat_interleave" and kwargs.get("output_size") is None:
        return name
    if name == "_to_copy" and on_device(args[0]) != gives_device:
        return _cause_in_copy(args[0], kwargs.get("non_blocking"))
    if name == "copy_" and on_device(args[0]) != on_device(args[1]):
        return _cause_in_copy(args[1], len(args) > 2 and args[2])
    if name in INDEXING:
        indices = [index for index in args[1] if index is not None]
        if any(index.dtype == torch.bool for index in indices):
            return "indexing by a mask"
        if not all(map(on_device, indices)):
            return "indexing by a host tensor"
    return None


def _cause_in_copy(source, is_non_blocking):
    """Return why a copy between the host and the device would wait, or None."""
    if not is_non_blocking:
        return "blocking copy"
    if graphs.is_capturing():
        return "copy from or to the host"
    if not on_device(source) and not _is_pinned(source):
        return "copy from pageable memory"
    return None
