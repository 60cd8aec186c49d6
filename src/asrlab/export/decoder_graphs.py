"""The graphs that lead from encoder frames to text, chosen by the model's capabilities.

docs/export.md lists each graph's inputs and outputs. Their names and order are a stored format.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from asrlab.export.tracing import Axes, Graph, Input, Outputs
from asrlab.models.base import AsrModel, Attention, Ctc, Transducer, Translator
from asrlab.nn.decoder import DecoderCache
from asrlab.nn.encoded import Encoded
from asrlab.nn.losses.ctc import Tokens
from asrlab.search.capabilities import ByCapability

_EXAMPLE_TOKENS = (5, 3)  # the lengths of the two texts that graphs are traced with
_BATCH = ("batch",)
_BATCH_AND_TOKENS = ("batch", "tokens")


def decoder_graphs(model: AsrModel, encoded: Encoded) -> dict[str, Graph]:
    """Return the graphs of every capability by name. `encoded` holds two clips to trace with."""
    # Each case takes the model as the protocol that its capability promises.
    builders = ByCapability[Callable[[Any, Encoded], dict[str, Graph]]](
        ctc=_ctc_graphs,
        attention=_attention_graphs,
        transducer=_transducer_graphs,
        translator=_translator_graphs,
        multitask=lambda model, encoded: {},  # `export_bundle` refuses such a model
    )
    graphs: dict[str, Graph] = {}
    for build in builders.each(model.config.capabilities()):
        graphs |= build(model, encoded)
    return graphs


def _frame_inputs(encoded: Encoded) -> dict[str, Input]:
    return {
        "frames": Input(encoded.frames, ("batch", "time")),
        "frame_lengths": Input(encoded.lengths, _BATCH),
    }


def _tokens_input() -> Input:
    shape = (len(_EXAMPLE_TOKENS), max(_EXAMPLE_TOKENS))
    return Input(torch.ones(shape, dtype=torch.long), _BATCH_AND_TOKENS)


def _text_inputs() -> dict[str, Input]:
    """Declare a padded batch of texts, with their lengths."""
    lengths = torch.tensor(_EXAMPLE_TOKENS)
    return {"tokens": _tokens_input(), "token_lengths": Input(lengths, _BATCH)}


def _ctc_graphs(model: Ctc, encoded: Encoded) -> dict[str, Graph]:
    """Return no graph, since CTC scores are outputs of the encoder's graphs."""
    return {}


def _attention_graphs(model: Attention, encoded: Encoded) -> dict[str, Graph]:
    """Return `next_token` and `score`, which take whole texts, and the decoder with a cache."""

    def next_token(frames: Tensor, frame_lengths: Tensor, tokens: Tensor) -> Outputs:
        return {"log_probs": model.next_token(Encoded(frames, frame_lengths), tokens)}

    def score(
        frames: Tensor, frame_lengths: Tensor, tokens: Tensor, token_lengths: Tensor
    ) -> Outputs:
        texts = Tokens(tokens, token_lengths)
        return {"scores": model.score(Encoded(frames, frame_lengths), texts)}

    frames = _frame_inputs(encoded)
    return {
        "next_token": Graph(
            next_token, frames | {"tokens": _tokens_input()}, {"log_probs": _BATCH}
        ),
        "score": Graph(score, frames | _text_inputs(), {"scores": _BATCH}),
        **_cached_decoder_graphs(model, encoded),
    }


def _cached_decoder_graphs(model: Attention, encoded: Encoded) -> dict[str, Graph]:
    """Return `decoder_start`, which makes the decoder's cache, and `decoder_step`."""

    def start(frames: Tensor, frame_lengths: Tensor) -> Outputs:
        return model.start_decoding(Encoded(frames, frame_lengths))._asdict()

    def step(tokens: Tensor, past: Tensor, memory: Tensor, memory_lengths: Tensor) -> Outputs:
        log_probs, cache = model.decode_step(tokens, DecoderCache(past, memory, memory_lengths))
        return {"log_probs": log_probs, "next_past": cache.past}

    tokens = _tokens_input().example[:, 0]
    _, cache = model.decode_step(tokens, model.start_decoding(encoded))  # so `past` is not empty
    start_axes: dict[str, Axes] = {
        "past": _BATCH,
        "memory": ("batch", None, "time"),
        "memory_lengths": _BATCH,
    }
    # `batch` is a multiple of `clips`: each clip has equally many hypotheses, in a row.
    step_inputs = {
        "tokens": Input(tokens, _BATCH),
        "past": Input(cache.past, ("batch", None, "tokens")),
        "memory": Input(cache.memory, ("clips", None, "time")),
        "memory_lengths": Input(cache.memory_lengths, ("clips",)),
    }
    step_axes: dict[str, Axes] = {"log_probs": _BATCH, "next_past": ("batch", None, "next_tokens")}
    return {
        "decoder_start": Graph(start, _frame_inputs(encoded), start_axes),
        "decoder_step": Graph(step, step_inputs, step_axes),
    }


def _transducer_graphs(model: Transducer, encoded: Encoded) -> dict[str, Graph]:
    """Return `predict`, the prediction network, and `join`, the joiner."""

    def predict(tokens: Tensor, state: Tensor) -> Outputs:
        predictions, next_state = model.predict(tokens, state)
        return {"predictions": predictions, "next_state": next_state}

    def join(frame: Tensor, prediction: Tensor) -> Outputs:
        return {"logits": model.join(frame, prediction)}

    tokens = _tokens_input()
    predictions, state = model.predict(tokens.example, None)
    predict_inputs = {"tokens": tokens, "state": Input(state, _BATCH)}
    predict_axes = {"predictions": _BATCH_AND_TOKENS, "next_state": _BATCH}
    join_inputs = {
        "frame": Input(encoded.frames[:, 0], _BATCH),
        "prediction": Input(predictions[:, 0], _BATCH),
    }
    return {
        "predict": Graph(predict, predict_inputs, predict_axes),
        "join": Graph(join, join_inputs, {"logits": _BATCH}),
    }


def _translator_graphs(model: Translator, encoded: Encoded) -> dict[str, Graph]:
    """Return `translate`, which turns a clip's phones into scores for the tokens of its text."""

    def translate(
        frames: Tensor, frame_lengths: Tensor, tokens: Tensor, token_lengths: Tensor
    ) -> Outputs:
        phones = Tokens(tokens, token_lengths)
        log_probs, slot_lengths = model.translate(Encoded(frames, frame_lengths), phones)
        return {"log_probs": log_probs, "slot_lengths": slot_lengths}

    axes = {"log_probs": ("batch", "slots"), "slot_lengths": _BATCH}
    return {"translate": Graph(translate, _frame_inputs(encoded) | _text_inputs(), axes)}
