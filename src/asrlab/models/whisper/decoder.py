"""Running the layers of a `transformers` Whisper decoder, for training and for searches.

The decoder's own `forward` copies its whole cache at each token, and needs a copy of a window's
keys and values for each hypothesis. Here the cache is written in place, and the hypotheses of a
window share one copy. Layers are called as modules, so any LoRA adapters take part.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from asrlab.nn.attention_kernel import fused_attention
from asrlab.nn.linear import linear

_POSITIONS_PER_BLOCK = 32  # a cache grows by this many at a time


class KeysValues(NamedTuple):
    """What one attention layer attends to. Each is (rows, heads, positions, head size)."""

    keys: Tensor
    values: Tensor

    def select(self, rows: Tensor) -> "KeysValues":
        return KeysValues(self.keys.index_select(0, rows), self.values.index_select(0, rows))


@dataclass
class DecoderState:
    """A search's cache, by layer. Each window has equally many hypotheses, in a row."""

    audio: list[KeysValues]  # a row for each window
    text: list[KeysValues]  # a row for each hypothesis, with room for further positions
    length: int = 0  # the positions of `text` that are filled

    def select(self, hypotheses: Tensor, windows: Tensor | None = None) -> None:
        """Keep these rows of `text`, and these of `audio` (None: all). A row may be repeated."""
        self.text = [layer.select(hypotheses) for layer in self.text]
        if windows is not None:
            self.audio = [layer.select(windows) for layer in self.audio]

    def append(self, layer: int, new: KeysValues) -> KeysValues:
        """Store a layer's new positions after the first `length`, and return all so far."""
        end = self.length + new.keys.shape[2]
        if layer == len(self.text):
            self.text.append(KeysValues(new.keys[:, :, :0], new.values[:, :, :0]))
        missing = end - self.text[layer].keys.shape[2]
        if missing > 0:
            room = (0, 0, 0, max(missing, _POSITIONS_PER_BLOCK))
            self.text[layer] = KeysValues(*(F.pad(part, room) for part in self.text[layer]))
        keys, values = self.text[layer]
        keys[:, :, self.length : end] = new.keys
        values[:, :, self.length : end] = new.values
        return KeysValues(keys[:, :, :end], values[:, :, :end])


def start_state(decoder: Any, frames: Tensor) -> DecoderState:
    """Return the cache before the first token, for encoder `frames` (windows, time, width)."""
    audio = []
    for layer in decoder.layers:
        keys, values = _project(layer.encoder_attn, frames)
        audio.append(KeysValues(keys.contiguous(), values.contiguous()))
    return DecoderState(audio, [])


def run_decoder(
    decoder: Any, tokens: Tensor, state: DecoderState, queries: list[Tensor] | None = None
) -> Tensor:
    """Feed `tokens` (rows, n) after those in `state`, and return the output (rows, n, width).

    Under inference mode the tokens are added to `state`; otherwise they must be a whole sequence.
    Each layer appends its queries of the audio, (windows, heads, n, head size), to `queries`.
    """
    end = state.length + tokens.shape[1]
    x = decoder.embed_tokens(tokens) + decoder.embed_positions.weight[state.length : end]
    mask = None
    if tokens.shape[1] > 1:
        mask = tokens.new_ones((tokens.shape[1], end), dtype=torch.bool).tril(state.length)
    is_cached = torch.is_inference_mode_enabled()
    for index, layer in enumerate(decoder.layers):
        normed = layer.self_attn_layer_norm(x)
        text = _project(layer.self_attn, normed)
        if is_cached:
            text = state.append(index, text)
        x = x + _attend(layer.self_attn, normed, text, mask)
        audio = state.audio[index]
        # The hypotheses of a window read its audio as the positions of one row do.
        normed = layer.encoder_attn_layer_norm(x).reshape(len(audio.keys), -1, x.shape[2])
        x = x + _attend(layer.encoder_attn, normed, audio, None, queries).view(x.shape)
        x = x + layer.fc2(layer.activation_fn(layer.fc1(layer.final_layer_norm(x))))
    if is_cached:
        state.length = end
    output: Tensor = decoder.layer_norm(x)
    return output


def output_logits(decoder: Any, output: Tensor) -> Tensor:
    """Turn the decoder's output (..., width) into logits (..., tokens)."""
    return linear(output, decoder.embed_tokens.weight, None)


def _project(attention: Any, x: Tensor) -> KeysValues:
    keys = _split_heads(attention, attention.k_proj(x))
    return KeysValues(keys, _split_heads(attention, attention.v_proj(x)))


def _attend(
    attention: Any,
    x: Tensor,
    memory: KeysValues,
    mask: Tensor | None,
    kept_queries: list[Tensor] | None = None,
) -> Tensor:
    """Return the output (rows, n, width) of an attention layer whose queries come from `x`."""
    queries = _split_heads(attention, attention.q_proj(x))
    if kept_queries is not None:
        kept_queries.append(queries)
    context = fused_attention(queries, memory.keys, memory.values, mask)
    output: Tensor = attention.out_proj(context.transpose(1, 2).flatten(2))
    return output


def _split_heads(attention: Any, x: Tensor) -> Tensor:
    """Turn (rows, positions, width) into (rows, heads, positions, head size)."""
    return x.view(*x.shape[:2], attention.num_heads, -1).transpose(1, 2)
