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
from asrlab.nn.encoded import Encoded, StreamUpdate
from asrlab.nn.encoders.base import build_encoder
from asrlab.nn.layers import Output
from asrlab.nn.losses.ctc import Tokens, ctc_loss, encoder_ctc_loss, frames_needed, move_to_front
from asrlab.nn.masks import AttentionSpan, valid_mask
from asrlab.nn.special_ids import BLANK_ID
from asrlab.nn.tracing import at_least, full_length, pad_time


class Model(AsrModel):
    config: Config

    def __init__(self, config: Config, feature_dim: int, vocab_sizes: Mapping[str, int]) -> None:
        super().__init__()
        self.config = config
        width = config.encoder.width
        block = config.encoder.block_config()
        self.window = AttentionSpan(left_chunks=config.window)
        self.decoder_window = replace(self.window, right_chunks=config.look_ahead)
        self.encoder = build_encoder(config.encoder, feature_dim, pad_left=True)
        self.picker_input = nn.Linear(width, width)
        self.picker = BlockStack(block, config.picker_blocks)
        self.phone_ctc = Output(width, vocab_sizes["phone"])
        self.phone_embedding = nn.Embedding(vocab_sizes["phone"], width)
        self.helper = BlockStack(block, config.helper_blocks)
        self.decoder_input = nn.Linear(width, width)
        self.decoder = BlockStack(block, config.decoder_blocks)
        spread = nn.Sequential(nn.Linear(width, width * config.tokens_per_pick), nn.SiLU())
        self.spread = spread if config.tokens_per_pick > 1 else nn.Identity()
        self.text_ctc = Output(width, vocab_sizes["text"])

    def output_lengths(self, lengths: Tensor) -> Tensor:
        return self.encoder.output_lengths(lengths)

    def can_spell(self, targets: Mapping[str, Sequence[int]]) -> bool:
        return frames_needed(targets["text"]) <= len(targets["phone"]) * self.config.tokens_per_pick

    def encode(self, features: Tensor, lengths: Tensor, chunk: int | None = None) -> Encoded:
        heard = self._hear(features, lengths)
        return replace(heard, heads={"text": self._read_picks(heard)})

    def encode_chunk(self, features: Tensor, cache: Cache, chunk: int) -> Tensor:
        delay = self.config.delay
        features = F.pad(features, (0, 0, 0, cache.final * delay * self.encoder.subsampling))
        x = self.picker_input(self.encoder.stream(features, cache, self.window))
        x = self.picker.stream(x, cache, self.window)
        return x[:, at_least(delay - cache.count(self, x.shape[1]), 0) :]

    def read_stream(self, frames: Tensor) -> Encoded:
        heard = super().read_stream(frames)
        return replace(heard, heads={"text": self._read_picks(heard)})

    def read_chunk(self, frames: Tensor, cache: Cache) -> StreamUpdate:
        """Pick from a stream's new frames (1, time, width), and decode the picks into text frames.

        A pick's text frames depend on a fixed number of picks before and after it. So the text
        decoder runs on the latest picks only, and a pick is settled once its look-ahead is there.
        """
        config = self.config
        look_ahead = config.decoder_blocks * config.look_ahead
        conv_history = max(config.encoder.block_config().kernel - 1, 0)
        history = (config.helper_blocks + config.decoder_blocks) * (config.window + conv_history)

        picked = (self.phone_ctc(frames).argmax(dim=2) != BLANK_ID)[0].nonzero()[:, 0]
        new_sources = picked + cache.count(self, frames.shape[1], "frame_count")
        old_count = cache.count(self, picked.shape[0], "pick_count")
        new_count = old_count + picked.shape[0]

        # These four are indices among all picks of the utterance.
        old_settled = at_least(old_count - look_ahead, 0)
        new_settled = at_least(new_count - look_ahead, 0)
        first = at_least(old_settled - history, 0)
        next_first = at_least(new_settled - history, 0)

        forget = next_first - first
        picks = cache.append((self, "picks"), frames.index_select(1, picked), forget=forget)
        sources = cache.append((self, "sources"), new_sources.unsqueeze(0).float(), forget=forget)
        text = self._read(pad_time(picks, 1), full_length(picks, frames.device), first)
        sources = sources.long().unsqueeze(2).expand(-1, -1, config.tokens_per_pick).flatten(1)

        def text_of_picks(start: int, end: int) -> Encoded:
            part = slice(
                (start - first) * config.tokens_per_pick, (end - first) * config.tokens_per_pick
            )
            part_frames = text.frames[:, part]
            lengths = full_length(part_frames, frames.device)
            return Encoded(part_frames, lengths, sources=sources[:, part])

        heads = {"text": text_of_picks(old_settled, new_settled)}
        settled = Encoded(frames, full_length(frames, frames.device), heads=heads)
        return StreamUpdate(settled, {"text": text_of_picks(new_settled, new_count)})

    def forward(self, batch: Batch) -> Losses:
        heard = self._hear(batch.features, batch.lengths)
        # An untrained picker picks too little for any text to fit, and nothing would be learnt.
        text = self._read_picks(heard, fewest=batch.targets["phone"].lengths)
        return self.losses(replace(heard, heads={"text": text}), batch)

    def _hear(self, features: Tensor, lengths: Tensor) -> Encoded:
        """Frame t is the causal stack's output at t + delay, so it has heard its phone's end."""
        delay = self.config.delay
        subsampling = self.encoder.subsampling
        lengths = lengths.clamp(min=subsampling)  # or nothing would be left after the delay
        extended = F.pad(features, (0, 0, 0, (delay + 1) * subsampling))
        encoded = self.encoder(extended, lengths + delay * subsampling, self.window)
        x = self.picker_input(encoded.frames)
        x = self.picker(x, encoded.lengths, self.window)
        middle = None if encoded.middle is None else encoded.middle[:, delay:]
        return Encoded(x[:, delay:], self.output_lengths(lengths), middle)

    def _read_picks(self, heard: Encoded, fewest: Tensor | None = None) -> Encoded:
        """Keep the frames whose best phone is not blank, padded with zeros to `fewest`."""
        voiced = self.phone_ctc(heard.frames.detach()).argmax(dim=2) != BLANK_ID
        sources, counts = move_to_front(voiced & valid_mask(heard.lengths, voiced.shape[1]))
        lengths = counts if fewest is None else counts.maximum(fewest)
        size = at_least(lengths.max(), 1)
        sources = F.pad(sources, (0, size - sources.shape[1]))
        picks = heard.frames.gather(1, sources.unsqueeze(2).expand(-1, -1, heard.frames.shape[2]))
        text = self._read(picks * valid_mask(counts, size).unsqueeze(2), lengths)
        return replace(text, sources=sources.repeat_interleave(self.config.tokens_per_pick, dim=1))

    def _read(self, x: Tensor, lengths: Tensor, first: int = 0) -> Encoded:
        """Run the context helper and the text decoder over picked frames or embedded phones.

        `first` is the index of `x`'s first pick in its utterance.
        """
        x = self.decoder_input(self.helper(x, lengths, self.window, first))
        x = self.decoder(x, lengths, self.decoder_window, first)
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
