"""U2 and U2++: one encoder under both CTC and attention decoders, trained on varying chunks."""

from collections.abc import Mapping

import torch
from torch import Tensor

from asrlab.models.base import CtcModel, Losses
from asrlab.models.batch import Batch
from asrlab.models.u2.config import Config
from asrlab.nn.cache import Cache
from asrlab.nn.decoder import DecoderCache, TransformerDecoder, smoothed_loss, text_log_probs
from asrlab.nn.encoded import Encoded
from asrlab.nn.encoders.base import build_encoder
from asrlab.nn.layers import Output
from asrlab.nn.losses.ctc import Tokens, encoder_ctc_loss
from asrlab.nn.masks import AttentionSpan, chunk_span, reverse_each

_LONGEST_CHUNK = 25


def draw_chunk(seed: int | None) -> int | None:
    """Full context for half of the batches, and 1 to 25 frames for the others."""
    drawn = int(torch.randint(2**31, ())) if seed is None else seed
    return None if drawn % 2 else drawn // 2 % _LONGEST_CHUNK + 1


class Model(CtcModel):
    config: Config

    def __init__(self, config: Config, feature_dim: int, vocab_sizes: Mapping[str, int]) -> None:
        super().__init__()
        self.config = config
        units = vocab_sizes["text"]
        block = config.encoder.block_config()
        self.encoder = build_encoder(config.encoder, feature_dim)
        if config.ctc_weight:
            self.ctc = Output(block.width, units)
        self.decoder = TransformerDecoder(units, config.decoder_blocks, block)
        if config.reverse_blocks:
            self.reverse_decoder = TransformerDecoder(units, config.reverse_blocks, block)

    def output_lengths(self, lengths: Tensor) -> Tensor:
        return self.encoder.output_lengths(lengths)

    def encode(self, features: Tensor, lengths: Tensor, chunk: int | None = None) -> Encoded:
        span = chunk_span(chunk, self.config.left_chunks)
        encoded: Encoded = self.encoder(features, lengths, span)
        return encoded

    def encode_batch(self, batch: Batch) -> Encoded:
        chunk = draw_chunk(batch.seed) if self.training and self.config.dynamic_chunks else None
        return self.encode(batch.features, batch.lengths, chunk)

    def encode_chunk(self, features: Tensor, cache: Cache, chunk: int) -> Tensor:
        return self.encoder.stream(features, cache, AttentionSpan(chunk, self.config.left_chunks))

    def next_token(self, encoded: Encoded, prefixes: Tensor) -> Tensor:
        log_probs: Tensor = self.decoder(encoded, prefixes)
        return log_probs[:, -1]

    def start_decoding(self, encoded: Encoded) -> DecoderCache:
        return self.decoder.start(encoded)

    def decode_step(self, tokens: Tensor, cache: DecoderCache) -> tuple[Tensor, DecoderCache]:
        return self.decoder.step(tokens, cache)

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
