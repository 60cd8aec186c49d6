"""Writing ONNX graphs to disk, with the weights of them all in one file."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

from onnx import ModelProto
from onnx.external_data_helper import set_external_data

WEIGHTS_FILE = "weights.bin"
# Smaller tensors stay inside the graph: a runtime reads shapes and indices before any other file.
_INLINE_BYTES = 1024
_ALIGNMENT_BYTES = 64


def write_graphs(folder: Path, graphs: Iterable[tuple[str, ModelProto]]) -> None:
    """Write each (name, graph) to `folder` as NAME.onnx, and move its weights to `WEIGHTS_FILE`.

    A weight that several graphs use, as the whole-clip and streaming encoders do, is stored once.
    """
    offsets: dict[bytes, int] = {}  # in the file, by the digest of a tensor's bytes
    with (folder / WEIGHTS_FILE).open("wb") as file:
        for name, model in graphs:
            for tensor in model.graph.initializer:
                content = tensor.raw_data
                if len(content) < _INLINE_BYTES:
                    continue
                digest = hashlib.sha256(content).digest()
                if digest not in offsets:
                    offsets[digest] = file.tell()
                    padding = bytes(-len(content) % _ALIGNMENT_BYTES)
                    file.write(content + padding)
                set_external_data(tensor, WEIGHTS_FILE, offsets[digest], len(content))
                tensor.ClearField("raw_data")
            (folder / f"{name}.onnx").write_bytes(model.SerializeToString())
