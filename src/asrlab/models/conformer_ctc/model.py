"""Conformer-CTC: straight to text, or to phones and through a non-autoregressive translator."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from asrlab.models.base import CtcModel, Losses
from asrlab.models.batch import NO_STATE, Batch
from asrlab.models.conformer_ctc.config import Config
from asrlab.models.greedy import greedy_phones
from asrlab.nn.cache import Cache
from asrlab.nn.conformer import BlockStack
from asrlab.nn.encoded import Encoded, StreamUpdate
from asrlab.nn.encoders.base import build_encoder
from asrlab.nn.layers import Output, sinusoids
from asrlab.nn.losses.ctc import Tokens, encoder_ctc_loss
from asrlab.nn.masks import valid_mask
from asrlab.nn.special_ids import END_ID
from asrlab.nn.tracing import as_size, full_length, pad_time


class PhoneTranslator(nn.Module):
    """Blocks over phones that attend to the encoder and give one text token per slot."""

    def __init__(self, config: Config, vocab_sizes: Mapping[str, int]) -> None:
        super().__init__()
        self.slots_per_phone = config.slots_per_phone
        self.embedding = nn.Embedding(vocab_sizes["phone"], config.encoder.width)
        self.blocks = BlockStack(config.encoder.block_config(), config.translator_blocks)
        self.output = Output(config.encoder.width, vocab_sizes["text"])

    def slots(self, phones: Tokens) -> Tensor:
        return phones.lengths * self.slots_per_phone + 1

    def forward(self, encoded: Encoded, phones: Tokens, slots: Tensor) -> Tensor:
        ids = phones.ids.repeat_interleave(self.slots_per_phone, dim=1)
        x = self.embedding(F.pad(ids, (0, as_size(slots.max()) - ids.shape[1])))
        x = x + sinusoids(x)
        x = self.blocks.cross_attend(x, slots, encoded.frames, encoded.lengths)
        return self.output.log_probs(x)

    def loss(self, encoded: Encoded, phones: Tokens, text: Tokens) -> Tensor:
        """Cross-entropy as three means: over all slots, the text with its end, and those after."""
        slots = self.slots(phones).maximum(text.lengths + 1)
        log_probs = self(encoded, phones, slots)
        size = log_probs.shape[1]
        wanted = F.pad(text.ids, (0, size - text.ids.shape[1]))
        wanted = wanted.masked_fill(~valid_mask(text.lengths, size), END_ID)
        losses = F.nll_loss(log_probs.transpose(1, 2), wanted, reduction="none")
        every, real = valid_mask(slots, size), valid_mask(text.lengths + 1, size)
        groups = torch.stack([every, real, every & ~real])
        return ((losses * groups).sum(dim=2) / groups.sum(dim=2).clamp(min=1)).sum(dim=0).mean()


class Model(CtcModel):
    config: Config

    def __init__(self, config: Config, feature_dim: int, vocab_sizes: Mapping[str, int]) -> None:
        super().__init__()
        self.config = config
        width = config.encoder.width
        self.encoder = build_encoder(
            config.encoder, feature_dim, pad_left=bool(config.stream_frames)
        )
        self.head_input = nn.Linear(width, width) if config.head_blocks else nn.Identity()
        self.head_blocks = BlockStack(config.encoder.block_config(), config.head_blocks)
        self.ctc = Output(width, vocab_sizes[config.ctc_units])
        if config.ctc_units == "phone":
            self.translator = PhoneTranslator(config, vocab_sizes)
        if config.frame_weight:
            self.frame_head = Output(width, config.frame_classes)

    def output_lengths(self, lengths: Tensor) -> Tensor:
        return self.encoder.output_lengths(lengths)

    def can_spell(self, targets: Mapping[str, Sequence[int]]) -> bool:
        if self.config.ctc_units == "text":
            return True
        return len(targets["text"]) <= len(targets["phone"]) * self.config.slots_per_phone

    def encode(self, features: Tensor, lengths: Tensor, chunk: int | None = None) -> Encoded:
        if frames := self.config.stream_frames:
            return self._add_head(self._encode_pieces(features, lengths, frames))
        return self._add_head(self.encoder(features, lengths))

    def encode_chunk(self, features: Tensor, cache: Cache, chunk: int) -> Tensor:
        frames = self.config.stream_chunk()  # the size that it was trained on, whatever `chunk` is
        piece = frames * self.encoder.subsampling
        features = cache.windows(self, features, piece, piece)
        ready = cache.enough(features, self.encoder.min_features)
        if ready is None:
            return features.new_zeros(1, 0, self.config.encoder.width)
        encoded = self._encode_pieces(ready, full_length(ready, self.device), frames)
        return encoded.frames[:, : as_size(encoded.lengths[0])]

    def read_stream(self, frames: Tensor) -> Encoded:
        return self._add_head(super().read_stream(frames))

    def read_chunk(self, frames: Tensor, cache: Cache) -> StreamUpdate:
        """Run the head on new frames. Head blocks see the whole clip, so they settle nothing."""
        if not self.config.head_blocks:
            return super().read_chunk(frames, cache)
        head = self.config.ctc_units
        so_far = cache.append((self, "frames"), frames)
        lengths = full_length(frames, frames.device)
        # The blocks need at least one frame, and a stream may have none yet.
        padded = Encoded(pad_time(so_far, 1), full_length(so_far, frames.device).clamp(min=1))
        head_frames = self._add_head(padded).of(head).frames[:, : so_far.shape[1]]
        provisional = Encoded(head_frames, full_length(so_far, frames.device))
        nothing = Encoded(frames[:, :0], torch.zeros_like(lengths))
        return StreamUpdate(Encoded(frames, lengths, heads={head: nothing}), {head: provisional})

    def _add_head(self, encoded: Encoded) -> Encoded:
        head = self.head_blocks(self.head_input(encoded.frames), encoded.lengths)
        return replace(encoded, heads={self.config.ctc_units: replace(encoded, frames=head)})

    def _encode_pieces(self, features: Tensor, lengths: Tensor, frames: int) -> Encoded:
        """The block-streaming form: each piece goes through the encoder as a clip of its own."""
        size = frames * self.encoder.subsampling
        pieces = F.pad(features, (0, 0, 0, -features.shape[1] % size)).unflatten(1, (-1, size))
        starts = torch.arange(pieces.shape[1], device=lengths.device) * size
        piece_lengths = (lengths.unsqueeze(1) - starts).clamp(0, size)
        real = piece_lengths > 0
        encoded = self.encoder(pieces[real], piece_lengths[real])

        def join(x: Tensor) -> Tensor:
            return x.new_zeros(real.shape + x.shape[1:]).index_put((real,), x).flatten(1, 2)

        middle = None if encoded.middle is None else join(encoded.middle)
        return Encoded(join(encoded.frames), self.output_lengths(lengths), middle)

    def translate(self, encoded: Encoded, phones: Tokens) -> tuple[Tensor, Tensor]:
        slots = self.translator.slots(phones)
        return self.translator(encoded, phones, slots), slots

    def losses(self, encoded: Encoded, batch: Batch) -> Losses:
        losses = self._text_losses(encoded, batch)
        if batch.states is None:
            return losses
        frame = self._frame_loss(encoded, batch.states)
        total = losses.total + self.config.frame_weight * frame
        return Losses(total, {**losses.parts, "frame": frame})

    def _frame_loss(self, encoded: Encoded, states: Tensor) -> Tensor:
        """Cross-entropy at the middle block, if there is one. It says at once where each sound is,
        which CTC takes many steps to find out."""
        frames = encoded.frames if encoded.middle is None else encoded.middle
        middles = states[:, self.encoder.first_centre :: self.encoder.subsampling]
        wanted = F.pad(middles, (0, frames.shape[1] - middles.shape[1]), value=NO_STATE)
        wanted = wanted.masked_fill(~valid_mask(encoded.lengths, frames.shape[1]), NO_STATE)
        log_probs = self.frame_head.log_probs(frames).flatten(0, 1)
        total = F.nll_loss(log_probs, wanted.flatten(), ignore_index=NO_STATE, reduction="sum")
        return total / len(frames)

    def _text_losses(self, encoded: Encoded, batch: Batch) -> Losses:
        head, weight = self.config.ctc_units, self.config.encoder.middle_weight
        ctc = encoder_ctc_loss(self.ctc, encoded.of(head), batch.targets[head], weight)
        if head == "text":
            return Losses(ctc, {"ctc": ctc})
        with torch.no_grad():
            heard = greedy_phones(self, encoded)
        true = self.translator.loss(encoded, batch.targets["phone"], batch.targets["text"])
        greedy = self.translator.loss(encoded, heard, batch.targets["text"])
        parts = {"ctc": ctc, "from_true_phones": true, "from_greedy_phones": greedy}
        return Losses(ctc + 2 * (2 * true + greedy), parts)
