"""Graphs on disk, with the weights of them all in one file."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

from onnx import ModelProto
from onnx.external_data_helper import set_external_data

WEIGHTS_FILE = "weights.bin"
_INLINE_BYTES = 1024  # a runtime reads shapes and indices before it opens any other file
_ALIGNMENT = 64


def write_graphs(folder: Path, graphs: Iterable[tuple[str, ModelProto]]) -> None:
    """A weight that several graphs use, as the whole-clip and streaming ones do, is stored once."""
    offsets: dict[bytes, int] = {}
    with (folder / WEIGHTS_FILE).open("wb") as file:
        for name, model in graphs:
            for tensor in model.graph.initializer:
                if len(content := tensor.raw_data) < _INLINE_BYTES:
                    continue
                if (digest := hashlib.sha256(content).digest()) not in offsets:
                    offsets[digest] = file.tell()
                    file.write(content + bytes(-len(content) % _ALIGNMENT))
                set_external_data(tensor, WEIGHTS_FILE, offsets[digest], len(content))
                tensor.ClearField("raw_data")
            (folder / f"{name}.onnx").write_bytes(model.SerializeToString())
