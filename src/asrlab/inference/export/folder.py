"""The export of a bundle: traced, written, checked, and only then put in its place."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import cast

from onnx import ModelProto

from asrlab.core.console import log
from asrlab.core.errors import AsrlabError
from asrlab.core.files import atomic, write_json
from asrlab.decoding.base import stream_chunk
from asrlab.inference.acoustic import AcousticModel
from asrlab.inference.bundle import EXPORT_FILE, read_bundle, require_free, write_bundle
from asrlab.inference.encoder import TorchEncoder
from asrlab.inference.export.graphs import plan_graphs
from asrlab.inference.export.parity import TOLERANCE, check_parity
from asrlab.inference.export.storage import write_graphs
from asrlab.inference.export.tracing import Graph, trace
from asrlab.inference.exported import ExportConfig


def export_bundle(model: Path, out: Path) -> float:
    """Returns the largest difference from PyTorch that the check found."""
    require_free(out)
    bundle = read_bundle(model)
    if bundle.export:
        raise AsrlabError(f"{model}: is an export already; name the bundle that it was made from")
    source = AcousticModel(bundle, "cpu")
    encoder, chunk = cast(TorchEncoder, source.encoder), _usual_chunk(source)
    graphs = plan_graphs(encoder, chunk)
    inputs = graphs["stream"].inputs if chunk else {}
    config = ExportConfig(
        frame_samples=source.frame_samples,
        graphs=list(graphs),
        chunk=chunk,
        caches={
            name: [*x.example.shape] for name, x in inputs.items() if name.startswith("cache_")
        },
    )
    with atomic(out) as partial:
        write_bundle(partial, bundle, with_weights=False)
        write_json(partial / EXPORT_FILE, config.model_dump())
        with _failing(model):
            write_graphs(partial, _trace_all(graphs, encoder))
            log.info("checking against PyTorch")
            export = AcousticModel(read_bundle(partial), "cpu")
            difference = check_parity(source, export, chunk, TOLERANCE)
        require_free(out)  # what was put there meanwhile is not ours to replace
    return difference


def _usual_chunk(source: AcousticModel) -> int | None:
    try:
        return stream_chunk(source.config.model, source.model.config, source.config.features)
    except AsrlabError:
        return None


def _trace_all(
    graphs: Mapping[str, Graph], encoder: TorchEncoder
) -> Iterator[tuple[str, ModelProto]]:
    for name, graph in graphs.items():
        log.info("tracing %s.onnx", name)
        yield name, trace(graph, encoder)


@contextmanager
def _failing(model: Path) -> Iterator[None]:
    try:
        yield
    except OSError:
        raise
    except Exception as error:  # the exporter and onnxruntime raise many kinds
        detail = str(error).partition("\n")[0][:400]
        raise AsrlabError(
            f"{model}: the export failed, and nothing was written: {detail}"
        ) from error
