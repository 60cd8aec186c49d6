"""An exported model on onnxruntime, behind the protocols that the searches know."""

import os
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from pydantic import NonNegativeInt
from torch import Tensor

from asrlab.core.config import Settings, option, parse
from asrlab.core.errors import AsrlabError, blame, check_version, needs_extra
from asrlab.core.files import read_json
from asrlab.models.base import Streaming
from asrlab.models.config import ModelConfig
from asrlab.nn.cache import Cache
from asrlab.nn.encoded import Encoded
from asrlab.nn.losses.ctc import Tokens
from asrlab.search.capabilities import Capability

FORMAT_VERSION = 1
_GRAPHS: dict[object, tuple[str, ...]] = {
    Streaming: ("stream", "read_stream"),
    Capability.ATTENTION: ("next_token", "score"),
    Capability.TRANSDUCER: ("predict", "join"),
    Capability.TRANSLATOR: ("translate",),
}
_FATAL_ONLY = 4  # onnxruntime would also print each error that it raises


class ExportConfig(Settings):
    """`export.json`: what running the graphs takes, beyond the bundle's `config.json`."""

    format_version: int = FORMAT_VERSION
    int8: bool = False
    frame_samples: int = option(1, ge=1)
    units: dict[str, int] = option({}, "the size of each vocabulary")
    chunk: int | None = option(None, "a stream's usual one", ge=1)
    caches: dict[str, list[NonNegativeInt]] = option({}, "the shape of each one's first zeros")


def read_export(path: Path) -> ExportConfig:
    values = read_json(path)
    check_version(values.get("format_version"), FORMAT_VERSION, path)
    with blame(path):
        return parse(ExportConfig, values)


def require_package(name: str) -> ModuleType:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or onnxruntime reports to its makers
    try:
        return import_module(name)
    except ImportError:
        raise AsrlabError(f"without {name}, ONNX export {needs_extra('export')}") from None


def open_session(graph: Path | bytes) -> Any:
    runtime = require_package("onnxruntime")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.log_severity_level = _FATAL_ONLY
    # Each graph has threads of its own, which would spin while another graph works.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return runtime.InferenceSession(graph, options, ["CPUExecutionProvider"])


class Session:
    """One graph, called with tensors by name."""

    def __init__(self, path: Path) -> None:
        require_package("onnxruntime")  # its absence is no fault of the file
        try:
            self._session = open_session(path)
        except Exception as error:  # its kinds have no base of their own
            detail = str(error).splitlines()[0][-200:]
            raise AsrlabError(f"{path}: cannot be loaded ({detail}); export it again") from None
        self.shapes: dict[str, list[Any]] = {i.name: i.shape for i in self._session.get_inputs()}
        self._outputs = [output.name for output in self._session.get_outputs()]

    def __call__(self, **inputs: Tensor) -> dict[str, Tensor]:
        results = self._session.run(None, {name: x.numpy() for name, x in inputs.items()})
        return dict(zip(self._outputs, map(torch.from_numpy, results), strict=True))


class ExportedModel:
    """An `AudioEncoder`, and a `Network` with the capabilities of its config.

    The frames of each CTC head are its log-probabilities already.
    """

    device = torch.device("cpu")

    def __init__(self, path: Path, config: ModelConfig, units: Mapping[str, int]) -> None:
        self.config = config
        self._export = export = read_export(path)
        self.frame_samples = export.frame_samples
        if export.units != units:
            raise AsrlabError(f"{path}: is for vocabularies of {export.units}, not of {units}")
        offered = [*config.capabilities(), *[Streaming] * bool(export.chunk)]
        names = ["encoder", *(name for offer in offered for name in _GRAPHS.get(offer, ()))]
        self._graphs = {name: Session(path.with_name(f"{name}.onnx")) for name in names}

    def encode(self, samples: Tensor, lengths: Tensor, chunk: int | None = None) -> Encoded:
        limit = {"chunk": torch.tensor(chunk or 0)} if self._export.chunk else {}
        return _encoded(self._graphs["encoder"](samples=samples, lengths=lengths, **limit))

    def encode_chunk(self, samples: Tensor, cache: Cache, chunk: int) -> Tensor:
        held = {  # a scalar is a count
            name: cache.get(name, torch.zeros(shape, dtype=torch.float32 if shape else torch.long))
            for name, shape in self._export.caches.items()
        }
        results = self._graphs["stream"](
            samples=samples, final=torch.tensor(cache.final), chunk=torch.tensor(chunk), **held
        )
        for name in held:
            cache.put(name, results[f"next_{name}"])
        return results["hidden"]

    def read_stream(self, frames: Tensor) -> Encoded:
        return _encoded(self._graphs["read_stream"](hidden=frames))

    def ctc_log_probs(self, encoded: Encoded, head: str) -> Tensor:
        return encoded.heads[head].frames

    def next_token(self, encoded: Encoded, prefixes: Tensor) -> Tensor:
        return self._graphs["next_token"](**_heard(encoded), tokens=prefixes)["log_probs"]

    def score(self, encoded: Encoded, texts: Tokens) -> Tensor:
        run = self._graphs["score"]
        return run(**_heard(encoded), tokens=texts.ids, token_lengths=texts.lengths)["scores"]

    def predict(self, tokens: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
        run = self._graphs["predict"]
        if state is None:
            state = torch.zeros(len(tokens), *run.shapes["state"][1:])
        results = run(tokens=tokens, state=state)
        return results["predictions"], results["next_state"]

    def join(self, frames: Tensor, predictions: Tensor) -> Tensor:
        pair = torch.broadcast_tensors(frames, predictions)
        frames, predictions = (x.reshape(-1, x.shape[-1]) for x in pair)
        logits = self._graphs["join"](frame=frames, prediction=predictions)["logits"]
        return logits.view(*pair[0].shape[:-1], -1)

    def translate(self, encoded: Encoded, phones: Tokens) -> tuple[Tensor, Tensor]:
        run = self._graphs["translate"]
        results = run(**_heard(encoded), tokens=phones.ids, token_lengths=phones.lengths)
        return results["log_probs"], results["slot_lengths"]


def _heard(encoded: Encoded) -> dict[str, Tensor]:
    return {"frames": encoded.frames, "frame_lengths": encoded.lengths}


def _encoded(results: Mapping[str, Tensor]) -> Encoded:
    heads = {
        head: Encoded(
            results[f"{head}_log_probs"],
            results[f"{head}_lengths"],
            sources=results.get(f"{head}_sources"),
        )
        for head in ("text", "phone")
        if f"{head}_log_probs" in results
    }
    return Encoded(results["frames"], results["frame_lengths"], heads=heads)
