"""U2 and U2++: one encoder under both CTC and attention decoders, trained on varying chunks."""

from collections.abc import Mapping
from typing import Self

import torch
from pydantic import model_validator
from torch import Tensor

from asrlab.core.config import option
from asrlab.core.errors import AsrlabError
from asrlab.models.base import Attention, Batch, Ctc, CtcModel, Losses, ModelConfig
from asrlab.nn.cache import Cache
from asrlab.nn.ctc import Tokens, encoder_ctc_loss
from asrlab.nn.decoder import TransformerDecoder, smoothed_loss, text_log_probs
from asrlab.nn.encoder import Encoded, Encoder, EncoderConfig
from asrlab.nn.layers import Output
from asrlab.nn.masks import chunk_pattern, reverse_each

_LONGEST_CHUNK = 25


class Config(ModelConfig):
    encoder: EncoderConfig = EncoderConfig(causal=True, conv_norm="layer")
    dynamic_chunks: bool = option(True, "train on random chunk sizes; needs a causal encoder")
    left_chunks: int | None = option(None, "earlier chunks that attention sees; null: all", ge=0)
    decoder_blocks: int = option(1, ge=1)
    reverse_blocks: int = option(1, "the right-to-left decoder of U2++; 0: none", ge=0)
    ctc_weight: float = option(0.5, "the rest goes to the decoders", ge=0, lt=1)
    reverse_weight: float = option(0.3, "the right-to-left share of that rest", ge=0, lt=1)
    label_smoothing: float = option(0.1, ge=0, lt=1)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.dynamic_chunks and self.encoder.kernel and not self.encoder.causal:
            raise ValueError("dynamic_chunks needs encoder.causal, or chunks would see ahead")
        if self.reverse_blocks and not self.reverse_weight:
            raise ValueError("reverse_weight is 0, so set reverse_blocks to 0 too")
        return self

    def capabilities(self) -> tuple[type, ...]:
        return (Ctc, Attention) if self.ctc_weight else (Attention,)

    def stream_chunk(self) -> int:
        if not self.dynamic_chunks:
            raise AsrlabError("it was trained on whole clips; train it with dynamic_chunks: true")
        if not self.ctc_weight:
            raise AsrlabError("it has no CTC head to follow the audio; train it with a ctc_weight")
        return 16


def draw_chunk(seed: int | None) -> int | None:
    """Full context for half of the batches, and 1 to 25 frames for the others."""
    drawn = int(torch.randint(2**31, ())) if seed is None else seed
    return None if drawn % 2 else drawn // 2 % _LONGEST_CHUNK + 1


class Model(CtcModel):
    config: Config

    def __init__(self, config: Config, feature_dim: int, vocab_sizes: Mapping[str, int]) -> None:
        super().__init__()
        self.config = config
        units, block = vocab_sizes["text"], config.encoder
        sizes = (block.width, block.heads, block.feed_forward, block.dropout)
        self.encoder = Encoder(block, feature_dim)
        if config.ctc_weight:
            self.ctc = Output(block.width, units)
        self.decoder = TransformerDecoder(units, config.decoder_blocks, *sizes)
        if config.reverse_blocks:
            self.reverse_decoder = TransformerDecoder(units, config.reverse_blocks, *sizes)

    def output_lengths(self, lengths: Tensor) -> Tensor:
        return self.encoder.output_lengths(lengths)

    def encode(self, features: Tensor, lengths: Tensor, chunk: int | None = None) -> Encoded:
        pattern = chunk_pattern(chunk, self.config.left_chunks, self.device)
        encoded: Encoded = self.encoder(features, lengths, pattern)
        return encoded

    def encode_batch(self, batch: Batch) -> Encoded:
        chunk = draw_chunk(batch.seed) if self.training and self.config.dynamic_chunks else None
        return self.encode(batch.features, batch.lengths, chunk)

    def encode_chunk(self, features: Tensor, cache: Cache, chunk: int) -> Tensor:
        pattern = chunk_pattern(chunk, self.config.left_chunks, self.device)
        return self.encoder.stream(features, cache, chunk, pattern)

    def next_token(self, encoded: Encoded, prefixes: Tensor) -> Tensor:
        log_probs: Tensor = self.decoder(encoded, prefixes)
        return log_probs[:, -1]

    def score(self, encoded: Encoded, texts: Tokens) -> Tensor:
        forwards = text_log_probs(self.decoder(encoded, texts.ids), texts)
        if not self.config.reverse_blocks:
            return forwards
        texts = Tokens(reverse_each(*texts), texts.lengths)
        backwards = text_log_probs(self.reverse_decoder(encoded, texts.ids), texts)
        return forwards.lerp(backwards, self.config.reverse_weight)

    def losses(self, encoded: Encoded, batch: Batch) -> Losses:
        config, text = self.config, batch.targets["text"]
        total = smoothed_loss(self.decoder(encoded, text.ids), text, config.label_smoothing)
        parts = {"attention": total}
        if config.reverse_blocks:
            backwards = Tokens(reverse_each(*text), text.lengths)
            log_probs = self.reverse_decoder(encoded, backwards.ids)
            parts["reverse"] = smoothed_loss(log_probs, backwards, config.label_smoothing)
            total = total.lerp(parts["reverse"], config.reverse_weight)
        if config.ctc_weight:
            parts["ctc"] = encoder_ctc_loss(self.ctc, encoded, text, config.encoder.middle_weight)
            total = total.lerp(parts["ctc"], config.ctc_weight)
        return Losses(total, parts)
