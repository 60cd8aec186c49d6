"""The parity check of the decoder graphs, chosen by the model's capabilities.

Each graph and the PyTorch function that it was traced from are given the same inputs, so that only
the graph in question can differ.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import torch

from asrlab.export.comparison import Comparison
from asrlab.export.tracing import Graph
from asrlab.runtime.onnx_session import Arrays, Session
from asrlab.search.capabilities import ByCapability, Capability
from asrlab.search.interface.network import Floats, pad_arrays, pad_tokens

_DECODER_STEPS = 3  # the most tokens that `decoder_step` is fed in a row

Call = tuple[str, Arrays]  # a graph's name, and inputs for it


class DecoderParity:
    """Compares the decoder graphs in `folder` with the `graphs` that they were traced from.

    The methods that list calls take a `batch`: padded `frames` (batch, time, width) and `tokens`
    (batch, n), with their `frame_lengths` and `token_lengths`.
    """

    def __init__(
        self, graphs: Mapping[str, Graph], folder: Path, capabilities: Sequence[Capability]
    ) -> None:
        self._graphs = graphs
        self._folder = folder
        self._sessions: dict[str, Session] = {}
        self._call_lists = ByCapability[Callable[[Arrays], Iterator[Call]]](
            ctc=lambda batch: iter(()),  # CTC scores are compared with the encoder's outputs
            attention=self._attention_calls,
            transducer=self._transducer_calls,
            translator=self._translator_calls,
            multitask=lambda batch: iter(()),  # such a model has no export
        ).each(capabilities)

    def compare(
        self, frames: Sequence[Floats], texts: Sequence[Sequence[int]]
    ) -> Iterator[Comparison]:
        """Yield every output of every decoder graph, for clips' (time, width) frames and texts."""
        batch: Arrays = {}
        batch["frames"], batch["frame_lengths"] = pad_arrays(frames, np.float32)
        batch["tokens"], batch["token_lengths"] = pad_tokens(texts)
        for list_calls in self._call_lists:
            for name, inputs in list_calls(batch):
                actual = self._run_export(name, inputs)
                for output, expected in self._run_torch(name, inputs).items():
                    subject = f"{output} of {name} on a batch of {len(frames)}"
                    yield Comparison(subject, expected, actual[output])

    def _run_export(self, name: str, inputs: Arrays) -> Arrays:
        if name not in self._sessions:
            self._sessions[name] = Session(self._folder / f"{name}.onnx")
        return self._sessions[name](**inputs)

    @torch.inference_mode()
    def _run_torch(self, name: str, inputs: Arrays) -> Arrays:
        tensors = {key: torch.tensor(array) for key, array in inputs.items()}
        return {key: tensor.numpy() for key, tensor in self._graphs[name].run(**tensors).items()}

    def _attention_calls(self, batch: Arrays) -> Iterator[Call]:
        """Yield calls with whole texts, and then some steps of the decoder with a cache."""
        frames = {"frames": batch["frames"], "frame_lengths": batch["frame_lengths"]}
        yield "next_token", frames | {"tokens": batch["tokens"][:, 1:]}  # which may be none
        yield "score", batch
        yield "decoder_start", frames
        cache = self._run_torch("decoder_start", frames)
        for tokens in batch["tokens"].T[:_DECODER_STEPS]:
            inputs = cache | {"tokens": tokens}
            yield "decoder_step", inputs
            # In a beam, all hypotheses share the memory of one clip.
            one_clip = {name: cache[name][:1] for name in ("memory", "memory_lengths")}
            yield "decoder_step", inputs | one_clip
            # In a batch of beams, each clip's hypotheses follow each other. Here a clip has two.
            beams = {name: np.repeat(inputs[name], 2, axis=0) for name in ("past", "tokens")}
            yield "decoder_step", inputs | beams
            cache["past"] = self._run_torch("decoder_step", inputs)["next_past"]

    def _transducer_calls(self, batch: Arrays) -> Iterator[Call]:
        """Yield `predict` on whole texts and on one more token, and `join` on every frame."""
        tokens = batch["tokens"]
        state_shape = self._graphs["predict"].inputs["state"].example.shape[1:]
        start = {"tokens": tokens, "state": np.zeros((len(tokens), *state_shape), np.float32)}
        yield "predict", start
        predicted = self._run_torch("predict", start)
        yield "predict", {"tokens": tokens[:, :1], "state": predicted["next_state"]}
        _, time, width = batch["frames"].shape
        predictions = np.repeat(predicted["predictions"][:, 0], time, axis=0)
        yield "join", {"frame": batch["frames"].reshape(-1, width), "prediction": predictions}

    def _translator_calls(self, batch: Arrays) -> Iterator[Call]:
        yield "translate", batch
