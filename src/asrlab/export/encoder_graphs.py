"""The graphs from samples to encoder frames and CTC scores: for whole clips, and for streams.

docs/export.md lists each graph's inputs and outputs. Their names and order are a stored format.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from asrlab.export.caches import GraphCache
from asrlab.export.tracing import Axes, Graph, Input, Outputs
from asrlab.models.backend import TorchEncoder
from asrlab.nn.encoded import Encoded
from asrlab.nn.tracing import as_size
from asrlab.search.capabilities import ctc_heads

_WHOLE_CLIP = 1 << 30  # frames in a chunk that limits nothing
_EXAMPLE_FRAMES = (13, 9)  # of the two clips that graphs are traced with


def example_batch(encoder: TorchEncoder) -> tuple[Tensor, Tensor]:
    """Return the noise to trace with, as (2, samples), and the two clips' lengths."""
    lengths = torch.tensor(_EXAMPLE_FRAMES) * encoder.frame_samples
    noise = torch.arange(2 * int(lengths[0])).square().sin() / 10  # uses no random state
    return noise.view(2, -1), lengths


def encoder_graphs(encoder: TorchEncoder, chunk: int | None) -> dict[str, Graph]:
    """Return the graphs by name. `chunk` is the model's default, or None if it cannot stream."""
    samples, lengths = example_batch(encoder)
    graphs = {"encoder": _whole_clip_graph(encoder, samples, lengths, streams=chunk is not None)}
    if chunk is None:
        return graphs
    first_call = GraphCache(encoder, {}, final=torch.tensor(True))
    hidden = encoder.encode_chunk(samples[:1], first_call, chunk)
    graphs["stream"] = _stream_graph(encoder, samples[:1], chunk, first_call.inputs)
    graphs["read_stream"] = _read_stream_graph(encoder, hidden)
    # Heads that read each frame alone need no cache, and one of the whole clip would save nothing.
    config = encoder.model.config
    if not config.reads_frame_by_frame() and not config.heads_see_whole_clip():
        graphs["read_chunk"] = _read_chunk_graph(encoder, hidden)
    return graphs


def cache_shapes(graph: Graph | None) -> dict[str, list[int]]:
    """Return the shape that each cache of a graph has at the start of a stream."""
    if graph is None:
        return {}
    return {
        name: list(given.example.shape)
        for name, given in graph.inputs.items()
        if name.startswith("cache_")
    }


def _whole_clip_graph(
    encoder: TorchEncoder, samples: Tensor, lengths: Tensor, streams: bool
) -> Graph:
    """Return `encoder`. If the model `streams`, it takes a `chunk`, where 0 is the offline pass."""
    offline_chunk = encoder.model.config.offline_chunk() or _WHOLE_CLIP

    def run(samples: Tensor, lengths: Tensor, chunk: Tensor | None = None) -> Outputs:
        limit = None
        if chunk is not None:
            limit = as_size(chunk + (chunk == 0) * offline_chunk)
        return _encoder_outputs(encoder, encoder.encode(samples, lengths, limit))

    inputs = {
        "samples": Input(samples, ("batch", "samples")),
        "lengths": Input(lengths, ("batch",)),
    }
    if streams:
        inputs["chunk"] = Input(torch.tensor(0))
    return Graph(run, inputs, _encoder_axes(encoder))


def _stream_graph(
    encoder: TorchEncoder, samples: Tensor, chunk: int, empty_caches: Mapping[str, Tensor]
) -> Graph:
    """Return `stream`: the next samples and the caches in, new hidden frames and caches out."""

    def run(samples: Tensor, final: Tensor, chunk: Tensor, **caches: Tensor) -> Outputs:
        cache = GraphCache(encoder, caches, final)
        hidden = encoder.encode_chunk(samples, cache, as_size(chunk))
        return {"hidden": cache.unless_idle(hidden)} | _cache_outputs(cache)

    inputs = {
        "samples": Input(samples, (None, "samples")),
        "final": Input(torch.tensor(True)),
        "chunk": Input(torch.tensor(chunk)),
    }
    axes: dict[str, Axes] = {"hidden": (None, "time")}
    return Graph(run, inputs | _cache_inputs(empty_caches), axes | _cache_axes(empty_caches))


def _read_stream_graph(encoder: TorchEncoder, hidden: Tensor) -> Graph:
    """Return `read_stream`: the heads on all hidden frames of an utterance."""

    def run(hidden: Tensor) -> Outputs:
        return _encoder_outputs(encoder, encoder.read_stream(hidden))

    return Graph(run, {"hidden": Input(hidden, (None, "steps"))}, _encoder_axes(encoder))


def _read_chunk_graph(encoder: TorchEncoder, hidden: Tensor) -> Graph:
    """Return `read_chunk`: the heads on new hidden frames only, with caches for their context.

    Each CTC head gives the steps that are now settled, and the provisional ones after those.
    """
    not_final = torch.tensor(False)

    def run(hidden: Tensor, **caches: Tensor) -> Outputs:
        cache = GraphCache(encoder, caches, not_final)
        update = encoder.model.read_chunk(hidden, cache)
        outputs = {"frames": update.settled.frames}
        for head in _ctc_heads(encoder):
            settled = _ctc_outputs(encoder.model, update.settled, head)
            del settled["lengths"]  # one stream has no padding
            if head in update.provisional:
                provisional = _ctc_outputs(encoder.model, update.provisional[head], head)
            else:
                provisional = {part: x[:, :0] for part, x in settled.items()}
            for part in settled:
                outputs[f"{head}_{part}"] = settled[part]
                outputs[f"provisional_{head}_{part}"] = provisional[part]
        return outputs | _cache_outputs(cache)

    first_call = GraphCache(encoder, {}, not_final)
    encoder.model.read_chunk(hidden, first_call)
    inputs = {"hidden": Input(hidden, (None, "steps"))} | _cache_inputs(first_call.inputs)
    axes = {"frames": (None, "time")} | _cache_axes(first_call.inputs)
    for head in _ctc_heads(encoder):
        for prefix in (head, f"provisional_{head}"):
            axes[f"{prefix}_log_probs"] = (None, f"{prefix}_time")
            axes[f"{prefix}_sources"] = (None, f"{prefix}_time")
    return Graph(run, inputs, axes)


def _ctc_heads(encoder: TorchEncoder) -> list[str]:
    config = encoder.model.config
    return ctc_heads(config.heads(), config.capabilities())


def _ctc_outputs(model: Any, encoded: Encoded, head: str) -> Outputs:
    """Return a CTC head's `log_probs` and `lengths`, and its `sources` if it picks frames."""
    head_input = encoded.of(head)
    outputs = {"log_probs": model.ctc_log_probs(encoded, head), "lengths": head_input.lengths}
    if head_input.sources is not None:
        outputs["sources"] = head_input.sources
    return outputs


def _encoder_outputs(encoder: TorchEncoder, encoded: Encoded) -> Outputs:
    """Return the outputs that `encoder` and `read_stream` share: frames, and CTC scores by head."""
    outputs = {"frames": encoded.frames, "frame_lengths": encoded.lengths}
    for head in _ctc_heads(encoder):
        for part, x in _ctc_outputs(encoder.model, encoded, head).items():
            outputs[f"{head}_{part}"] = x
    return outputs


def _encoder_axes(encoder: TorchEncoder) -> dict[str, Axes]:
    """Return the ONNX dynamic axes of each of `_encoder_outputs`. Any later axis is fixed.

    `{head}_sources` gives the encoder frame of each CTC step. It is an output only of a head that
    drops frames, and for any other its entry here is ignored.
    """
    axes: dict[str, Axes] = {"frames": ("batch", "time"), "frame_lengths": ("batch",)}
    for head in _ctc_heads(encoder):
        axes[f"{head}_log_probs"] = ("batch", f"{head}_time")
        axes[f"{head}_lengths"] = ("batch",)
        axes[f"{head}_sources"] = ("batch", f"{head}_time")
    return axes


def _cache_inputs(empty_caches: Mapping[str, Tensor]) -> dict[str, Input]:
    """Declare caches as inputs. One is either a scalar count, or (1, time, ...)."""
    inputs = {}
    for name, zeros in empty_caches.items():
        axes = (None, f"{name}_time") if zeros.ndim else ()
        inputs[name] = Input(zeros, axes)
    return inputs


def _cache_outputs(cache: GraphCache) -> Outputs:
    return {f"next_{name}": x for name, x in cache.outputs.items()}


def _cache_axes(caches: Mapping[str, Tensor]) -> dict[str, Axes]:
    """Return the varying axes of what `_cache_outputs` gives."""
    return {f"next_{name}": (None, f"next_{name}_time") for name in caches}
