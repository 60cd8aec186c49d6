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
from asrlab.nn.losses.ctc import Tokens
from asrlab.nn.masks import AttentionSpan, chunk_span, reverse_each

_LONGEST_CHUNK = 25  # encoder frames
_SEED_RANGE = 2**31


def draw_chunk(seed: int | None) -> int | None:
    """Return a training batch's attention chunk: 1 to 25 frames, or for half of all seeds None.

    None is the whole clip. Without a `seed`, one is drawn from torch's generator.
    """
    if seed is None:
        seed = int(torch.randint(_SEED_RANGE, ()))
    size_draw, is_whole_clip = divmod(seed, 2)
    if is_whole_clip:
        return None
    return size_draw % _LONGEST_CHUNK + 1


def _reversed_texts(texts: Tokens) -> Tokens:
    """Return each text with its tokens in reverse order, and the padding still at the end."""
    return Tokens(reverse_each(texts.ids, texts.lengths), texts.lengths)


class Model(CtcModel):
    """An encoder and a Transformer decoder, and optionally a CTC head and a reverse decoder."""

    config: Config

    def __init__(self, config: Config, feature_dim: int, vocab_sizes: Mapping[str, int]) -> None:
        super().__init__()
        self.config = config
        units = vocab_sizes["text"]
        block = config.encoder.block_config()
        start_id = config.special_tokens().start_id
        self.end_id = config.special_tokens().end_id
        self.encoder = build_encoder(config.encoder, feature_dim)
        if config.ctc_weight:
            self.ctc = Output(block.width, units)
        self.decoder = TransformerDecoder(units, config.decoder_blocks, block, start_id)
        if config.reverse_blocks:
            self.reverse_decoder = TransformerDecoder(units, config.reverse_blocks, block, start_id)

    def output_lengths(self, lengths: Tensor) -> Tensor:
        return self.encoder.output_lengths(lengths)

    def encodes_in_graphs(self) -> bool:
        return True

    def encode(self, features: Tensor, lengths: Tensor, chunk: int | None = None) -> Encoded:
        """Encode whole clips, with attention in chunks of `chunk` frames, or else unlimited."""
        span = chunk_span(chunk, self.config.left_chunks)
        encoded: Encoded = self.encoder(features, lengths, span)
        return encoded

    def encode_batch(self, batch: Batch) -> Encoded:
        """Encode a batch; in training with `dynamic_chunks`, under a chunk drawn for the step."""
        chunk = None
        if self.training and self.config.dynamic_chunks:
            chunk = draw_chunk(batch.seed)
        return self.encode(batch.features, batch.lengths, chunk)

    def encode_chunk(self, features: Tensor, cache: Cache, chunk: int) -> Tensor:
        """Return the encoder frames (1, time, width) that a stream's next features complete."""
        return self.encoder.stream(features, cache, AttentionSpan(chunk, self.config.left_chunks))

    def next_token(self, encoded: Encoded, prefixes: Tensor) -> Tensor:
        """Return the log-probabilities (batch, units) of the token after `prefixes` (batch, n)."""
        log_probs: Tensor = self.decoder(encoded, prefixes)
        return log_probs[:, -1]

    def start_decoding(self, encoded: Encoded) -> DecoderCache:
        """Return the left-to-right decoder's cache before the first token."""
        return self.decoder.start(encoded)

    def decode_step(self, tokens: Tensor, cache: DecoderCache) -> tuple[Tensor, DecoderCache]:
        """Feed `tokens` (batch,); return the next token's log-probabilities and the new cache."""
        return self.decoder.step(tokens, cache)

    def score(self, encoded: Encoded, texts: Tokens) -> Tensor:
        """Return each text's log-probability (batch,), the decoders mixed by `reverse_weight`."""
        left_to_right = text_log_probs(self.decoder(encoded, texts.ids), texts, self.end_id)
        if not self.config.reverse_blocks:
            return left_to_right
        backwards = _reversed_texts(texts)
        log_probs = self.reverse_decoder(encoded, backwards.ids)
        right_to_left = text_log_probs(log_probs, backwards, self.end_id)
        return left_to_right.lerp(right_to_left, self.config.reverse_weight)

    def losses(self, encoded: Encoded, batch: Batch) -> Losses:
        """Mix the two decoders' losses by `reverse_weight`, and that with CTC by `ctc_weight`."""
        config = self.config
        text = batch.targets["text"]
        total = self._decoder_loss(self.decoder, encoded, text)
        parts = {"attention": total}
        if config.reverse_blocks:
            backwards = _reversed_texts(text)
            parts["reverse"] = self._decoder_loss(self.reverse_decoder, encoded, backwards)
            total = total.lerp(parts["reverse"], config.reverse_weight)
        if config.ctc_weight:
            middle_weight = config.encoder.middle_weight
            parts["ctc"] = self.ctc_head_loss("text", self.ctc, encoded, text, middle_weight)
            total = total.lerp(parts["ctc"], config.ctc_weight)
        return Losses(total, parts)

    def _decoder_loss(self, decoder: TransformerDecoder, encoded: Encoded, text: Tokens) -> Tensor:
        """Return the label-smoothed loss per clip of one decoder, under teacher forcing."""
        log_probs = decoder(encoded, text.ids)
        return smoothed_loss(log_probs, text, self.config.label_smoothing, self.end_id)
