"""ChunkConformer: a causal encoder picks frames that hold phones, and text is read off those."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import torch.nn.functional as F
from torch import Tensor, nn

from asrlab.models.base import AsrModel, Losses
from asrlab.models.batch import Batch
from asrlab.models.chunk_conformer.config import Config
from asrlab.nn.cache import Cache
from asrlab.nn.conformer import BlockStack
from asrlab.nn.encoded import Encoded
from asrlab.nn.encoders.conformer.model import SUBSAMPLING, Encoder
from asrlab.nn.layers import Output
from asrlab.nn.losses.ctc import Tokens, ctc_loss, encoder_ctc_loss, frames_needed, move_to_front
from asrlab.nn.masks import valid_mask, window_mask
from asrlab.nn.tracing import at_least


class Model(AsrModel):
    config: Config

    def __init__(self, config: Config, feature_dim: int, vocab_sizes: Mapping[str, int]) -> None:
        super().__init__()
        self.config = config
        width = config.encoder.width
        self.encoder = Encoder(config.encoder, feature_dim, left_padding=SUBSAMPLING)
        self.picker_input = nn.Linear(width, width)
        self.picker = BlockStack(config.encoder, config.picker_blocks)
        self.phone_ctc = Output(width, vocab_sizes["phone"])
        self.phone_embedding = nn.Embedding(vocab_sizes["phone"], width)
        self.helper = BlockStack(config.encoder, config.helper_blocks)
        self.decoder_input = nn.Linear(width, width)
        self.decoder = BlockStack(config.encoder, config.decoder_blocks)
        spread = nn.Sequential(nn.Linear(width, width * config.tokens_per_pick), nn.SiLU())
        self.spread = spread if config.tokens_per_pick > 1 else nn.Identity()
        self.text_ctc = Output(width, vocab_sizes["text"])

    def output_lengths(self, lengths: Tensor) -> Tensor:
        return self.encoder.output_lengths(lengths)

    def can_spell(self, targets: Mapping[str, Sequence[int]]) -> bool:
        return frames_needed(targets["text"]) <= len(targets["phone"]) * self.config.tokens_per_pick

    def _window(self, size: int, ahead: int = 0) -> Tensor:
        return window_mask(size, self.config.window, ahead, self.device)

    def encode(self, features: Tensor, lengths: Tensor, chunk: int | None = None) -> Encoded:
        heard = self._hear(features, lengths)
        return replace(heard, heads={"text": self._read_picks(heard)})

    def encode_chunk(self, features: Tensor, cache: Cache, chunk: int) -> Tensor:
        delay = self.config.delay
        features = F.pad(features, (0, 0, 0, cache.final * delay * SUBSAMPLING))
        x = self.picker_input(self.encoder.stream(features, cache, 1, self._window))
        x = self.picker.stream(x, cache, self._window)
        return x[:, at_least(delay - cache.count(self, x.shape[1]), 0) :]

    def read_stream(self, frames: Tensor) -> Encoded:
        heard = super().read_stream(frames)
        return replace(heard, heads={"text": self._read_picks(heard)})

    def forward(self, batch: Batch) -> Losses:
        heard = self._hear(batch.features, batch.lengths)
        # An untrained picker picks too little for any text to fit, and nothing would be learnt.
        text = self._read_picks(heard, fewest=batch.targets["phone"].lengths)
        return self.losses(replace(heard, heads={"text": text}), batch)

    def _hear(self, features: Tensor, lengths: Tensor) -> Encoded:
        """Frame t is the causal stack's output at t + delay, so it has heard its phone's end."""
        delay = self.config.delay
        lengths = lengths.clamp(min=SUBSAMPLING)  # or nothing would be left after the delay
        extended = F.pad(features, (0, 0, 0, (delay + 1) * SUBSAMPLING))
        encoded = self.encoder(extended, lengths + delay * SUBSAMPLING, self._window)
        x = self.picker_input(encoded.frames)
        x = self.picker(x, encoded.lengths, self._window(x.shape[1]))
        middle = None if encoded.middle is None else encoded.middle[:, delay:]
        return Encoded(x[:, delay:], self.output_lengths(lengths), middle)

    def _read_picks(self, heard: Encoded, fewest: Tensor | None = None) -> Encoded:
        """Keep the frames whose best phone is not blank, padded with zeros to `fewest`."""
        voiced = self.phone_ctc(heard.frames.detach()).argmax(dim=2) != 0
        sources, counts = move_to_front(voiced & valid_mask(heard.lengths, voiced.shape[1]))
        lengths = counts if fewest is None else counts.maximum(fewest)
        size = at_least(lengths.max(), 1)
        sources = F.pad(sources, (0, size - sources.shape[1]))
        picks = heard.frames.gather(1, sources.unsqueeze(2).expand(-1, -1, heard.frames.shape[2]))
        text = self._read(picks * valid_mask(counts, size).unsqueeze(2), lengths)
        return replace(text, sources=sources.repeat_interleave(self.config.tokens_per_pick, dim=1))

    def _read(self, x: Tensor, lengths: Tensor) -> Encoded:
        """The context helper and the text decoder, over picked frames or embedded phones."""
        size = x.shape[1]
        x = self.decoder_input(self.helper(x, lengths, self._window(size)))
        x = self.decoder(x, lengths, self._window(size, self.config.look_ahead))
        frames = self.spread(x).reshape(x.shape[0], -1, x.shape[2])
        return Encoded(frames, lengths * self.config.tokens_per_pick)

    def ctc_log_probs(self, encoded: Encoded, head: str) -> Tensor:
        layer = self.phone_ctc if head == "phone" else self.text_ctc
        return layer.log_probs(encoded.of(head).frames)

    def losses(self, encoded: Encoded, batch: Batch) -> Losses:
        sentences = batch.text_only or batch.targets
        read = self._read(self.phone_embedding(sentences["phone"].ids), sentences["phone"].lengths)
        weight = self.config.encoder.middle_weight
        parts = {
            "phone_ctc": encoder_ctc_loss(self.phone_ctc, encoded, batch.targets["phone"], weight),
            "text_ctc": self._text_loss(encoded.of("text"), batch.targets["text"]),
            "text_only_ctc": self._text_loss(read, sentences["text"]),
        }
        return Losses(parts["phone_ctc"] + parts["text_ctc"] + parts["text_only_ctc"], parts)

    def _text_loss(self, read: Encoded, text: Tokens) -> Tensor:
        return ctc_loss(self.text_ctc.log_probs(read.frames), read.lengths, text)
