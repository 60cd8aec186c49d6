"""Exporting a bundle: its graphs are traced, written and checked, and only then put in place."""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from pathlib import Path

import onnx
import torch
from onnx import ModelProto

from asrlab.core.errors import AsrlabError
from asrlab.core.files import atomic, write_json
from asrlab.core.progress import progress
from asrlab.export.decoder_graphs import decoder_graphs
from asrlab.export.encoder_graphs import cache_shapes, encoder_graphs, example_batch
from asrlab.export.int8 import quantize
from asrlab.export.int8_check import check_layers
from asrlab.export.parity import check_parity
from asrlab.export.source import explain_failure, torch_encoder
from asrlab.export.storage import write_graphs
from asrlab.export.tracing import Graph, trace
from asrlab.models.backend import TorchEncoder
from asrlab.runtime.acoustic import AcousticModel
from asrlab.runtime.bundle import EXPORT_FILE, read_bundle, require_free, write_bundle
from asrlab.runtime.card import write_export_card
from asrlab.runtime.checksums import write_checksums
from asrlab.runtime.onnx_config import ExportConfig
from asrlab.runtime.public import is_checkpoint
from asrlab.search.base import stream_chunk
from asrlab.search.capabilities import Capability


def export_bundle(model: Path, out: Path, int8: bool = False) -> float:
    """Write the bundle in `model` as ONNX graphs to the new folder `out`, or write nothing.

    Returns the largest relative difference from PyTorch that the parity check found.
    """
    require_free(out)
    if is_checkpoint(model) or not model.exists():
        raise AsrlabError(
            f"{model}: not a model bundle. An ONNX export needs a bundle, which the pipeline "
            "writes to results/model, even with epochs=0. A public model from Hugging Face takes "
            "--format ctranslate2 if it is Whisper, and else --format sherpa."
        )
    bundle = read_bundle(model, exports=False)
    source = AcousticModel(bundle, "cpu")
    if Capability.MULTITASK in source.capabilities:
        raise AsrlabError(
            f"{model}: a {bundle.config.model} model has no ONNX export, since its searches run in "
            "PyTorch. Use --format ctranslate2 or --format transformers."
        )
    encoder = torch_encoder(source)
    chunk = _default_chunk(source)
    graphs = _plan_graphs(encoder, chunk)
    config = ExportConfig(
        int8=int8,
        frame_samples=source.frame_samples,
        units={head: len(vocabulary) for head, vocabulary in source.vocabularies.items()},
        chunk=chunk,
        caches=cache_shapes(graphs.get("stream")),
        head_caches=cache_shapes(graphs.get("read_chunk")),
    )
    with atomic(out.resolve()) as partial:
        write_bundle(partial, bundle, with_weights=False)
        write_json(partial / EXPORT_FILE, config.model_dump())
        with explain_failure(model, "export"):
            write_graphs(partial, _trace_graphs(graphs, encoder))
            with progress("checking the float graphs against PyTorch", None):
                difference = check_parity(source, graphs, partial, chunk, int8=False)
        if int8:  # after the float check, since the int8 one would let a small mistake through
            with explain_failure(model, "int8 form"):
                # All are read first, because writing replaces the file of weights.
                exact = {name: onnx.load(partial / f"{name}.onnx") for name in graphs}
                write_graphs(partial, _quantize_graphs(exact))
                with progress("checking the int8 graphs against PyTorch", None):
                    difference = check_parity(source, graphs, partial, chunk, int8=True)
        write_export_card(partial, bundle, "onnx", int8)
        write_checksums(partial)  # again, now with the graphs
        require_free(out)  # what was put there meanwhile is not ours to replace
    return difference


def _default_chunk(source: AcousticModel) -> int | None:
    """Return the chunk that the model streams with, in frames, or None if it cannot stream."""
    try:
        return stream_chunk(source.config.model, source.family, source.config.features)
    except AsrlabError:
        return None


@torch.no_grad()
def _plan_graphs(encoder: TorchEncoder, chunk: int | None) -> dict[str, Graph]:
    """Return all of a model's graphs, ready to be traced, by the stems of their files."""
    encoded = encoder.encode(*example_batch(encoder))
    return encoder_graphs(encoder, chunk) | decoder_graphs(encoder.model, encoded)


def _trace_graphs(
    graphs: Mapping[str, Graph], encoder: TorchEncoder
) -> Iterator[tuple[str, ModelProto]]:
    """Yield each graph's name and ONNX model. One is traced at a time, which saves memory."""
    for name, graph in graphs.items():
        with progress(f"tracing {name}.onnx", None):
            traced = trace(graph, encoder)
        yield name, traced


def _quantize_graphs(exact: dict[str, ModelProto]) -> Iterator[tuple[str, ModelProto]]:
    """Yield each graph's name and checked int8 form. This empties `exact`, to free its memory."""
    for name in list(exact):
        float_model = exact.pop(name)
        with progress(f"quantising {name}.onnx", None):
            quantized = quantize(deepcopy(float_model))
            check_layers(float_model, quantized)
        yield name, quantized
