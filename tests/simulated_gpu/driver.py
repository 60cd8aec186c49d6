"""What `torch.cuda` answers for the simulated GPU, which passes for one H100."""

import contextlib
from types import SimpleNamespace

import torch

from simulated_gpu import counts, graphs
from simulated_gpu.tensors import DeviceTensor, pin_memory

NAME = "simulated GPU"
CAPABILITY = (9, 0)
MEMORY_BYTES = 80 * 2**30


class _Event:
    def __init__(self, *args, **kwargs):
        pass

    def record(self, stream=None):
        pass

    def query(self):
        return True

    def synchronize(self):
        counts.count_wait("event")


def install():
    properties = SimpleNamespace(
        name=NAME, major=CAPABILITY[0], minor=CAPABILITY[1], total_memory=MEMORY_BYTES
    )
    answers = {
        "_lazy_init": lambda: None,
        "is_available": lambda: True,
        "device_count": lambda: 1,
        "current_device": lambda: 0,
        "set_device": lambda device: None,
        "device": lambda device: contextlib.nullcontext(),
        "get_device_name": lambda device=None: NAME,
        "get_device_capability": lambda device=None: CAPABILITY,
        "get_device_properties": lambda device=None: properties,
        "get_arch_list": lambda: ["sm_80", "sm_90"],
        "is_bf16_supported": lambda including_emulation=True: True,
        "is_current_stream_capturing": graphs.is_capturing,
        "CUDAGraph": graphs.Graph,
        "graph": graphs.capture,
        "graph_pool_handle": object,
        "Stream": object,
        "stream": lambda stream: contextlib.nullcontext(),
        "synchronize": lambda device=None: counts.count_wait("synchronize"),
        "Event": _Event,
        "empty_cache": lambda: None,
        "memory_allocated": lambda device=None: counts.allocated_bytes(),
        "max_memory_allocated": lambda device=None: counts.peak_allocated_bytes(),
        "reset_peak_memory_stats": lambda device=None: counts.reset_peak(),
        # Random numbers come from the CPU's generator, since the CPU does the computing.
        "manual_seed": torch.default_generator.manual_seed,
        "manual_seed_all": lambda seed: None,
        "get_rng_state": lambda device="cuda": torch.get_rng_state(),
        "set_rng_state": lambda state, device="cuda": torch.set_rng_state(state),
    }
    for name, answer in answers.items():
        setattr(torch.cuda, name, answer)
    torch.cuda.amp.common.amp_definitely_not_available = lambda: False
    torch.Tensor.pin_memory = pin_memory

    torch._C._ensureCUDADeviceGuardSet()  # a device guard that needs no driver
    torch._C._set_only_lift_cpu_tensors(True)  # `torch.tensor(..., device=)` copies from the host
    # `Module.to` otherwise assigns to `.data`, which cannot change a parameter's class.
    torch.__future__.set_overwrite_module_params_on_conversion(True)
    torch.backends.cudnn.enabled = False  # or convolutions would ask the real cuDNN
    torch.autograd.set_multithreading_enabled(False)
    _allow_foreach()


def _allow_foreach():
    """Let torch's optimisers and clipping treat device tensors as they treat plain ones."""
    from torch.optim.optimizer import _foreach_supported_types as optimizer_types
    from torch.utils._foreach_utils import _foreach_supported_types as clipping_types

    optimizer_types.append(DeviceTensor)
    clipping_types.append(DeviceTensor)
