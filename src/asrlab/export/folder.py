"""The export of a bundle: traced, written, checked, and only then put in its place."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path
from typing import cast

import onnx

from asrlab.core.console import log
from asrlab.core.errors import AsrlabError
from asrlab.core.files import atomic, write_json
from asrlab.export.graphs import plan_graphs
from asrlab.export.int8 import quantize
from asrlab.export.int8_check import check_layers
from asrlab.export.parity import check_parity
from asrlab.export.storage import write_graphs
from asrlab.export.tracing import Graph, trace
from asrlab.models.backend import TorchEncoder
from asrlab.runtime.acoustic import AcousticModel
from asrlab.runtime.bundle import EXPORT_FILE, read_bundle, require_free, write_bundle
from asrlab.runtime.onnx_backend import ExportConfig
from asrlab.search.base import stream_chunk


def export_bundle(model: Path, out: Path, int8: bool = False) -> float:
    """Returns the largest relative difference from PyTorch that the check found."""
    require_free(out)
    bundle = read_bundle(model, exports=False)
    source = AcousticModel(bundle, "cpu")
    encoder, chunk = cast(TorchEncoder, source.encoder), _usual_chunk(source)
    graphs = plan_graphs(encoder, chunk)
    inputs = graphs["stream"].inputs if chunk else {}
    config = ExportConfig(
        int8=int8,
        frame_samples=source.frame_samples,
        units={head: len(vocabulary) for head, vocabulary in source.vocabularies.items()},
        chunk=chunk,
        caches={
            name: [*x.example.shape] for name, x in inputs.items() if name.startswith("cache_")
        },
    )
    with atomic(out.resolve()) as partial:
        write_bundle(partial, bundle, with_weights=False)
        write_json(partial / EXPORT_FILE, config.model_dump())
        with _failing(model, "export"):
            write_graphs(partial, _trace_all(graphs, encoder))
            difference = _check(source, partial, chunk, int8=False)
        if int8:  # after the exact check, since its own would let a small mistake through
            with _failing(model, "int8 form"):
                exact = {name: onnx.load(partial / f"{name}.onnx") for name in graphs}
                write_graphs(partial, ((name, _to_int8(exact.pop(name))) for name in graphs))
                difference = _check(source, partial, chunk, int8=True)
        require_free(out)  # what was put there meanwhile is not ours to replace
    return difference


def _usual_chunk(source: AcousticModel) -> int | None:
    try:
        return stream_chunk(source.config.model, source.model.config, source.config.features)
    except AsrlabError:
        return None


def _trace_all(
    graphs: Mapping[str, Graph], encoder: TorchEncoder
) -> Iterator[tuple[str, onnx.ModelProto]]:
    for name, graph in graphs.items():
        log.info("tracing %s.onnx", name)
        yield name, trace(graph, encoder)


def _to_int8(exact: onnx.ModelProto) -> onnx.ModelProto:
    check_layers(exact, rounded := quantize(deepcopy(exact)))
    return rounded


def _check(source: AcousticModel, folder: Path, chunk: int | None, int8: bool) -> float:
    log.info("checking the %s graphs against PyTorch", "int8" if int8 else "float")
    return check_parity(source, AcousticModel(read_bundle(folder), "cpu"), chunk, int8)


@contextmanager
def _failing(model: Path, what: str) -> Iterator[None]:
    try:
        yield
    except OSError:
        raise
    except Exception as error:  # the exporter and onnxruntime raise many kinds
        detail = str(error).partition("\n")[0][:400]
        raise AsrlabError(
            f"{model}: its {what} failed, and nothing was written: {detail}"
        ) from error
