"""Loading one ONNX graph in onnxruntime, an optional dependency, and calling it with arrays."""

import os
import sys
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from numpy.typing import NDArray

from asrlab.core.errors import AsrlabError, needs_extra
from asrlab.core.machine import MachineConfig

_LOG_FATAL_ONLY = 4  # onnxruntime would otherwise also print each error that it raises
_SLOWER_FUSIONS = ["SkipLayerNormFusion"]  # its kernel takes 5 times as long as the two it replaces

Arrays = dict[str, NDArray[Any]]  # the inputs or outputs of a graph, by name


def require_package(name: str) -> ModuleType:
    """Import `onnx` or `onnxruntime`, or tell the user how to install it."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or onnxruntime reports to its makers
    try:
        return import_module(name)
    except ImportError:
        raise AsrlabError(f"without {name}, ONNX export {needs_extra('export')}") from None


def open_session(graph: Path | bytes) -> Any:
    """Return an onnxruntime `InferenceSession` on the CPU, for a file or a serialised model."""
    runtime = require_package("onnxruntime")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = thread_count()
    options.log_severity_level = _LOG_FATAL_ONLY
    # Each graph has threads of its own, which would spin while another graph works.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return runtime.InferenceSession(
        graph, options, ["CPUExecutionProvider"], disabled_optimizers=_SLOWER_FUSIONS
    )


def thread_count() -> int:
    """Return torch's thread count if torch is in use, else OMP_NUM_THREADS, else all our cores."""
    torch = sys.modules.get("torch")
    if torch is not None:
        return int(torch.get_num_threads())
    requested = os.environ.get("OMP_NUM_THREADS", "")
    if requested.isdecimal() and int(requested) > 0:
        return int(requested)
    return MachineConfig().thread_count()


class Session:
    """One graph of an export. Call it with its inputs by name, and it returns all its outputs."""

    def __init__(self, path: Path) -> None:
        require_package("onnxruntime")  # outside `try`, since its absence is no fault of the file
        try:
            self._session = open_session(path)
        except Exception as error:  # onnxruntime's errors have no base class of their own
            detail = str(error).splitlines()[0][-200:]
            raise AsrlabError(f"{path}: cannot be loaded ({detail}); export it again") from None
        # An entry of a shape is a size, or the name of an axis whose size varies.
        self.input_shapes: dict[str, list[Any]] = {
            declared.name: declared.shape for declared in self._session.get_inputs()
        }
        self._output_names = [declared.name for declared in self._session.get_outputs()]

    def __call__(self, **inputs: NDArray[Any]) -> Arrays:
        outputs = self._session.run(None, inputs)
        return dict(zip(self._output_names, outputs, strict=True))
