"""The Triton kernels compile for the A100 and the H100. That needs no GPU.

tests/gpu/test_losses.py checks their results, in a process where Triton may be an interpreter.
"""

import contextlib
import re

import numpy as np
import pytest
import torch

from asrlab.nn.crf_graph import DenominatorGraph
from asrlab.nn.kernels.guard import MAX_TOKENS

triton = pytest.importorskip("triton")

SHARED_MEMORY_BYTES = 48 * 1024  # what a block may use on any GPU
TYPES = {
    torch.float16: "*fp16",
    torch.bfloat16: "*bf16",
    torch.float32: "*fp32",
    torch.float64: "*fp64",
    torch.int64: "*i64",
}


def record_launches(monkeypatch, tokens, units, dtype):
    """Return each launch that the losses make, as (kernel, arguments by name). None is run."""
    from asrlab.nn.kernels import arcs, crf, ctc, transducer

    launches = []

    def record(kernel, *args, grid, warmup, **constants):
        launches.append((kernel, dict(zip(kernel.arg_names, args, strict=False)) | constants))

    monkeypatch.setattr(triton.JITFunction, "run", record)
    monkeypatch.setattr(torch.cuda, "device", contextlib.nullcontext)
    logits = torch.zeros(1, 2, units, dtype=dtype, requires_grad=True)
    counts = torch.ones(1, dtype=torch.int32)
    ids = torch.ones(1, tokens, dtype=torch.int32)
    ctc.ctc_losses(logits, counts, ids, counts, 0).sum().backward()
    arcs.arc_log_probs(logits, ids[:, :2], 0).sum().backward()
    transducer.forward_backward(*torch.zeros(2, 1, 2, tokens + 1), counts, counts)
    graph = DenominatorGraph.from_ngram(np.ones((41**2, 41)), 3, 0, logits.device)
    crf.forward_backward(graph, torch.zeros(1, tokens, 41), counts, needs_gradient=True)
    assert len(launches) == 7
    return launches


def compile_launch(kernel, arguments, architecture):
    """Compile a kernel as Triton would for these arguments, with aligned tensors."""
    from triton.backends.compiler import GPUTarget

    signature = {}
    constants = {}
    attributes = {}
    for parameter in kernel.params:
        value = arguments[parameter.name]
        if parameter.is_constexpr:
            signature[parameter.name] = "constexpr"
            constants[parameter.name] = value
        elif isinstance(value, torch.Tensor):
            signature[parameter.name] = TYPES[value.dtype]
            attributes[(parameter.num,)] = [["tt.divisibility", 16]]
        else:
            signature[parameter.name] = "i32"
    return triton.compile(
        triton.compiler.ASTSource(kernel, signature, constants, attributes),
        target=GPUTarget("cuda", architecture, 32),
        options={"num_warps": arguments.get("num_warps", 4)},
    )


@pytest.mark.parametrize("architecture", [80, 90])
@pytest.mark.parametrize(
    ("tokens", "units", "dtype"),
    [
        (100, 5000, torch.bfloat16),
        pytest.param(2, 29, torch.float32, marks=pytest.mark.slow),
        pytest.param(MAX_TOKENS, 512, torch.float16, marks=pytest.mark.slow),
    ],
)
def test_the_kernels_compile_without_atomics(
    tmp_path, monkeypatch, architecture, tokens, units, dtype
):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    for kernel, arguments in record_launches(monkeypatch, tokens, units, dtype):
        compiled = compile_launch(kernel, arguments, architecture)
        assembly = compiled.asm["ptx"]
        assert compiled.asm["cubin"]
        assert f".target sm_{architecture}" in assembly
        assert not re.search(r"\b(atom|red)\.", assembly), kernel
        assert compiled.metadata.shared <= SHARED_MEMORY_BYTES, kernel


def test_a_new_shape_of_batch_compiles_nothing_until_a_text_outgrows_the_block(monkeypatch):
    def constants(tokens):
        """Return the arguments whose values Triton builds into each kernel."""
        return [
            {
                parameter.name: arguments[parameter.name]
                for parameter in kernel.params
                if not parameter.do_not_specialize
                and not isinstance(arguments[parameter.name], torch.Tensor)
            }
            for kernel, arguments in record_launches(monkeypatch, tokens, 30, torch.float32)
        ]

    assert constants(64) == constants(127) != constants(128)
    assert all(name.isupper() for launch in constants(64) for name in launch)
