"""Which graphs a model has, by its capabilities, and what each takes and gives."""

from typing import cast

import torch
from torch import Tensor

from asrlab.export.caches import GraphCache
from asrlab.export.tracing import Graph, Input
from asrlab.models.backend import TorchEncoder
from asrlab.models.base import Attention, Ctc, Transducer, Translator
from asrlab.models.config import ModelConfig
from asrlab.nn.encoded import Encoded
from asrlab.nn.losses.ctc import Tokens
from asrlab.search.capabilities import Capability

_WHOLE_CLIP = 1 << 30  # frames in a chunk
_EXAMPLE_FRAMES = (13, 9)
_ROWS, _FRAMES, _TOKENS = ("batch",), ("batch", "time"), ("batch", "tokens")
_ENCODED = {"frames": _FRAMES, "frame_lengths": _ROWS} | {
    f"{head}_{part}": _ROWS if part == "lengths" else ("batch", f"{head}_time")
    for head in ("text", "phone")
    for part in ("log_probs", "lengths", "sources")
}

Named = dict[str, Tensor]


def ctc_heads(config: ModelConfig) -> list[str]:
    return [
        head
        for head in config.heads()
        if head == "phone" or Capability.CTC in config.capabilities()
    ]


@torch.no_grad()
def plan_graphs(encoder: TorchEncoder, chunk: int | None) -> dict[str, Graph]:
    """By file name. `chunk` is the usual one of a model that streams."""
    lengths = torch.tensor(_EXAMPLE_FRAMES) * encoder.frame_samples
    samples = torch.arange(2 * int(lengths[0])).square().sin().view(2, -1) / 10
    graphs = {"encoder": _encoder(encoder, samples, lengths, chunk)}
    if chunk:
        graphs |= _streaming(encoder, samples[:1], chunk)
    model, encoded = encoder.model, encoder.encode(samples, lengths)
    heard = {
        "frames": Input(encoded.frames, _FRAMES),
        "frame_lengths": Input(encoded.lengths, _ROWS),
        "tokens": Input(torch.ones(2, 5, dtype=torch.long), _TOKENS),
    }
    with_lengths = heard | {"token_lengths": Input(torch.tensor([5, 3]), _ROWS)}
    capabilities = model.config.capabilities()
    if Capability.ATTENTION in capabilities:
        graphs |= _attention(cast(Attention, model), heard, with_lengths)
    if Capability.TRANSDUCER in capabilities:
        graphs |= _transducer(cast(Transducer, model), encoded.frames[:, 0], heard["tokens"])
    if Capability.TRANSLATOR in capabilities:
        graphs |= _translator(cast(Translator, model), with_lengths)
    return graphs


def _scores(encoder: TorchEncoder, encoded: Encoded) -> Named:
    results = {"frames": encoded.frames, "frame_lengths": encoded.lengths}
    for head in ctc_heads(encoder.model.config):
        results[f"{head}_log_probs"] = cast(Ctc, encoder.model).ctc_log_probs(encoded, head)
        results[f"{head}_lengths"] = encoded.of(head).lengths
        if (sources := encoded.of(head).sources) is not None:
            results[f"{head}_sources"] = sources
    return results


def _encoder(encoder: TorchEncoder, samples: Tensor, lengths: Tensor, chunk: int | None) -> Graph:
    def run(samples: Tensor, lengths: Tensor, chunk: Tensor | None = None) -> Named:
        if chunk is not None:
            chunk = chunk + (chunk == 0) * (encoder.model.config.offline_chunk() or _WHOLE_CLIP)
        return _scores(encoder, encoder.encode(samples, lengths, cast(int | None, chunk)))

    inputs = {"samples": Input(samples, ("batch", "samples")), "lengths": Input(lengths, _ROWS)}
    return Graph(run, inputs | ({"chunk": Input(torch.tensor(0))} if chunk else {}), _ENCODED)


def _streaming(encoder: TorchEncoder, samples: Tensor, chunk: int) -> dict[str, Graph]:
    def stream(samples: Tensor, final: Tensor, chunk: Tensor, **held: Tensor) -> Named:
        cache = GraphCache(encoder, held, final)
        hidden = cache.real(encoder.encode_chunk(samples, cache, cast(int, chunk)))
        return {"hidden": hidden} | {f"next_{name}": x for name, x in cache.outputs.items()}

    def read_stream(hidden: Tensor) -> Named:
        return _scores(encoder, encoder.read_stream(hidden))

    first = GraphCache(encoder, {}, final := torch.tensor(True))
    hidden = encoder.encode_chunk(samples, first, chunk)
    inputs = {
        "samples": Input(samples, (None, "samples")),
        "final": Input(final),
        "chunk": Input(torch.tensor(chunk)),
        **{name: Input(x, (None, f"{name}_time")[: x.ndim]) for name, x in first.inputs.items()},
    }
    outputs = {f"next_{name}": (None, f"next_{name}_time") for name in first.inputs}
    return {
        "stream": Graph(stream, inputs, outputs | {"hidden": (None, "time")}),
        "read_stream": Graph(read_stream, {"hidden": Input(hidden, (None, "steps"))}, _ENCODED),
    }


def _attention(
    model: Attention, heard: dict[str, Input], with_lengths: dict[str, Input]
) -> dict[str, Graph]:
    def next_token(frames: Tensor, frame_lengths: Tensor, tokens: Tensor) -> Named:
        return {"log_probs": model.next_token(Encoded(frames, frame_lengths), tokens)}

    def score(
        frames: Tensor, frame_lengths: Tensor, tokens: Tensor, token_lengths: Tensor
    ) -> Named:
        return {
            "scores": model.score(Encoded(frames, frame_lengths), Tokens(tokens, token_lengths))
        }

    return {
        "next_token": Graph(next_token, heard, {"log_probs": _ROWS}),
        "score": Graph(score, with_lengths, {"scores": _ROWS}),
    }


def _transducer(model: Transducer, frames: Tensor, tokens: Input) -> dict[str, Graph]:
    def predict(tokens: Tensor, state: Tensor) -> Named:
        return dict(zip(("predictions", "next_state"), model.predict(tokens, state), strict=True))

    def join(frame: Tensor, prediction: Tensor) -> Named:
        return {"logits": model.join(frame, prediction)}

    predictions, state = model.predict(tokens.example, None)
    pair = {"frame": Input(frames, _ROWS), "prediction": Input(predictions[:, 0], _ROWS)}
    return {
        "predict": Graph(
            predict,
            {"tokens": tokens, "state": Input(state, _ROWS)},
            {"predictions": _TOKENS, "next_state": _ROWS},
        ),
        "join": Graph(join, pair, {"logits": _ROWS}),
    }


def _translator(model: Translator, inputs: dict[str, Input]) -> dict[str, Graph]:
    def run(frames: Tensor, frame_lengths: Tensor, tokens: Tensor, token_lengths: Tensor) -> Named:
        results = model.translate(Encoded(frames, frame_lengths), Tokens(tokens, token_lengths))
        return dict(zip(("log_probs", "slot_lengths"), results, strict=True))

    return {
        "translate": Graph(run, inputs, {"log_probs": ("batch", "slots"), "slot_lengths": _ROWS})
    }
