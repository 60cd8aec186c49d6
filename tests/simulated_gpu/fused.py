"""Work that a GPU does in one launch: fused attention, cuDNN's recurrent layers, Triton kernels."""

import importlib.util

import torch
import torch.nn.functional as F

from simulated_gpu.backward import engine_grad
from simulated_gpu.counts import count_attention, count_operation
from simulated_gpu.tensors import DeviceTensor, on_device, unwrap

cpu_attention = F.scaled_dot_product_attention
cpu_lstm = torch._VF.lstm
cpu_gru = torch._VF.gru


def install():
    F.scaled_dot_product_attention = _attention
    torch._VF.lstm = _lstm
    torch._VF.gru = _gru
    if importlib.util.find_spec("triton"):
        _install_triton()


class _OneLaunch(torch.autograd.Function):
    """Computes `function(*tensors)` on the CPU in fp32, and counts one operation each way."""

    @staticmethod
    def forward(context, name, function, *tensors):
        count_operation(name)
        context.name = name
        context.dtypes = [tensor.dtype for tensor in tensors]
        context.inputs = []
        for tensor, needs_gradient in zip(tensors, context.needs_input_grad[2:], strict=True):
            values = unwrap(tensor).detach()
            if values.is_floating_point():
                values = values.float()
            if needs_gradient and not torch.is_inference_mode_enabled():
                values.requires_grad_()
            context.inputs.append(values)
        with torch.enable_grad(), torch._C._DisableAutocast():
            context.outputs = function(*context.inputs)
        return tuple(DeviceTensor(each.detach().to(tensors[0].dtype)) for each in context.outputs)

    @staticmethod
    def backward(context, *gradients):
        if context.name == "cudnn_rnn_inference":
            raise RuntimeError("cudnn RNN backward can only be called in training mode")
        count_operation(f"{context.name}_backward")
        wanted = [values for values in context.inputs if values.requires_grad]
        output_gradients = [unwrap(gradient).float() for gradient in gradients]
        found = iter(engine_grad(context.outputs, wanted, output_gradients))
        input_gradients = [
            DeviceTensor(next(found).to(dtype)) if values.requires_grad else None
            for values, dtype in zip(context.inputs, context.dtypes, strict=True)
        ]
        return None, None, *input_gradients


def _autocast(tensors, dtype=None):
    """Cast floating-point tensors as CUDA's autocast does for an operator on its 16-bit list."""
    if not torch.is_autocast_enabled("cuda"):
        return tensors
    dtype = dtype or torch.get_autocast_dtype("cuda")
    return [tensor.to(dtype) if tensor.is_floating_point() else tensor for tensor in tensors]


def _attention(query, key, value, attn_mask=None, dropout_p=0.0, is_causal=False, **options):
    if not on_device(query):
        return cpu_attention(query, key, value, attn_mask, dropout_p, is_causal, **options)
    masks = [] if attn_mask is None else [attn_mask]
    query, key, value, *masks = _autocast([query, key, value, *masks])
    if not all(map(on_device, [key, value, *masks])):
        raise RuntimeError("Expected all of attention's tensors to be on the same device")
    if key.dtype != query.dtype or value.dtype != query.dtype:
        raise RuntimeError("Expected query, key, and value to have the same dtype")
    if masks and masks[0].dtype not in (torch.bool, query.dtype):
        raise RuntimeError("Expected attn_mask dtype to be bool or to match query dtype")
    count_attention(_attention_kernel(query, key, value, masks))

    def attend(query, key, value, mask=None):
        return (cpu_attention(query, key, value, mask, dropout_p, is_causal, **options),)

    return _OneLaunch.apply("attention", attend, query, key, value, *masks)[0]


def _attention_kernel(query, key, value, masks):
    """Return the kernel that PyTorch picks on sm_90, by the rules of its `sdp_utils.cpp`.

    "cudnn" makes a plan for each new shape, and "math" is not fused.
    """
    backends = torch.backends.cuda
    is_16_bit = query.element_size() == 2
    is_contiguous = all(tensor.stride(-1) == 1 for tensor in [query, key, value, *masks])
    is_aligned = query.shape[-1] * query.element_size() % 16 == 0
    mask_needs_gradient = any(mask.requires_grad for mask in masks)
    fits_cudnn = is_16_bit and is_contiguous and is_aligned and not mask_needs_gradient
    if fits_cudnn and backends.cudnn_sdp_enabled():
        return "cudnn"
    if is_16_bit and is_contiguous and not masks and backends.flash_sdp_enabled():
        return "flash"
    if is_contiguous and is_aligned and backends.mem_efficient_sdp_enabled():
        return "efficient"
    return "math"


def _lstm(inputs, state, weights, *options):
    if not on_device(inputs):
        return cpu_lstm(inputs, state, weights, *options)

    def run(inputs, hidden, cell, *weights):
        return cpu_lstm(inputs, (hidden, cell), weights, *options)

    return _cudnn_rnn(run, inputs, state, weights, options)


def _gru(inputs, hidden, weights, *options):
    if not on_device(inputs):
        return cpu_gru(inputs, hidden, weights, *options)

    def run(inputs, hidden, *weights):
        return cpu_gru(inputs, hidden, weights, *options)

    return _cudnn_rnn(run, inputs, [hidden], weights, options)


def _cudnn_rnn(function, inputs, state, weights, options):
    if not all(map(on_device, [*state, *weights])):
        raise RuntimeError("Input, hidden and parameter tensors are not at the same device")
    if not all(tensor.is_contiguous() for tensor in state):
        raise RuntimeError("rnn: hx is not contiguous")
    # Autocast runs cuDNN's recurrent layers in fp16, even where it is set to bf16.
    tensors = _autocast([inputs, *state, *weights], torch.float16)
    _, _, _, is_training, _, _ = options
    name = "cudnn_rnn" if is_training else "cudnn_rnn_inference"
    return _OneLaunch.apply(name, function, *tensors)


def _install_triton():
    """Make Triton's interpreter take device tensors, and count a kernel as one operation."""
    from triton.runtime.interpreter import InterpretedFunction

    interpret = InterpretedFunction.run
    call_patching = InterpretedFunction.__call__

    def launch(kernel, *args, **kwargs):
        if not all(on_device(each) for each in args if isinstance(each, torch.Tensor)):
            raise ValueError("Pointer argument cannot be accessed from Triton (cpu tensor?)")
        count_operation(kernel.__name__)
        return interpret(kernel, *unwrap(args), **kwargs)

    def call(function, *args, **kwargs):
        # The interpreter would patch `triton.language` again at each call of a helper, which takes
        # most of a kernel's time. The launch has done that for all but Triton's own helpers.
        if function.fn.__module__.startswith("triton."):
            return call_patching(function, *args, **kwargs)
        return function.rewrite()(*args, **kwargs)

    InterpretedFunction.run = launch
    InterpretedFunction.__call__ = call
