"""ChunkConformer: a causal encoder picks frames that hold phones, and text is read off those.

    features -> encoder -> picker -> phone CTC
                             |  the picks: the frames whose best phone is not the blank
                             v
    embedded phones -> context helper -> text decoder -> text CTC

The embedded phones are a second input in training, so that text without audio teaches the context
helper and the text decoder.
"""

from collections.abc import Mapping
from dataclasses import replace

import torch.nn.functional as F
from torch import Tensor, nn

from asrlab.data.examples import Targets
from asrlab.models.base import AsrModel, Losses
from asrlab.models.batch import Batch
from asrlab.models.chunk_conformer.config import Config
from asrlab.models.chunk_conformer.text_only import TextOnlyBatch, TextOnlyPreparer
from asrlab.models.heads import TOO_FEW_PHONES
from asrlab.models.preparation import BatchPreparer, PreparationContext
from asrlab.nn.cache import Cache
from asrlab.nn.conformer import BlockStack
from asrlab.nn.encoded import Encoded, StreamUpdate
from asrlab.nn.encoders.base import build_encoder
from asrlab.nn.layers import Output
from asrlab.nn.losses.ctc import Tokens, frames_needed, move_to_front
from asrlab.nn.masks import AttentionSpan, valid_mask
from asrlab.nn.shapes import TOKEN_STEP, pad_to_round_size, round_size
from asrlab.nn.tracing import at_least, full_length, pad_time


class Model(AsrModel):
    """Its `Encoded.frames` are the picker's, for the phone head; `heads["text"]` the decoder's."""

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
        # Turns a pick into `tokens_per_pick` text frames. It is built even if it is not kept,
        # because its random draws decide the initial weights of the next layer.
        spread = nn.Sequential(nn.Linear(width, width * config.tokens_per_pick), nn.SiLU())
        self.spread = spread if config.tokens_per_pick > 1 else nn.Identity()
        self.text_ctc = Output(width, vocab_sizes["text"])

    def output_lengths(self, lengths: Tensor) -> Tensor:
        return self.encoder.output_lengths(lengths)

    def encode(self, features: Tensor, lengths: Tensor, chunk: int | None = None) -> Encoded:
        """Encode and decode whole clips. Attention has a sliding window, so `chunk` is unused."""
        return self._add_text_frames(self._run_picker(features, lengths))

    def ctc_log_probs(self, encoded: Encoded, head: str) -> Tensor:
        """Return the log-probabilities (batch, time, units) of the `phone` or the `text` head."""
        layer = self.phone_ctc if head == "phone" else self.text_ctc
        return layer.log_probs(encoded.of(head).frames)

    def _run_picker(self, features: Tensor, lengths: Tensor) -> Encoded:
        """Run the encoder and the picker on `features` (batch, time, bins).

        Both are causal. Frame t of the result is their output at t + `delay`, so that it has seen
        the end of its phone. The clip is extended with zeros to supply those later frames.
        """
        delay = self.config.delay
        subsampling = self.encoder.subsampling
        lengths = lengths.clamp(min=subsampling)  # or nothing would be left after the delay
        extended = F.pad(features, (0, 0, 0, (delay + 1) * subsampling))
        encoded = self.encoder(extended, lengths + delay * subsampling, self.window)
        x = self.picker_input(encoded.frames)
        x = self.picker(x, encoded.lengths, self.window)
        middle = None
        if encoded.middle is not None:
            middle = encoded.middle[:, delay:]
        return Encoded(x[:, delay:], self.output_lengths(lengths), middle)

    def _has_phone(self, frames: Tensor) -> Tensor:
        """Return (batch, time): true for the picker's frames whose best phone is not the blank."""
        blank_id = self.config.special_tokens("phone").blank_id
        best_phones: Tensor = self.phone_ctc(frames).argmax(dim=2)
        return best_phones != blank_id

    def _add_text_frames(self, encoded: Encoded, min_picks: Tensor | None = None) -> Encoded:
        """Pick from the picker's frames, decode the picks, and add those as the `text` head's.

        A clip with fewer picks than its entry of `min_picks` (batch,) is padded with zero frames.
        """
        has_phone = self._has_phone(encoded.frames.detach())
        is_picked = has_phone & valid_mask(encoded.lengths, has_phone.shape[1])
        sources, counts = move_to_front(is_picked)  # the picks' indices among the frames
        lengths = counts if min_picks is None else counts.maximum(min_picks)
        size = at_least(lengths.max(), 1)  # on a GPU, the one wait of a training step
        if self.training and not lengths.is_cpu:
            size = round_size(size, TOKEN_STEP)
        sources = F.pad(sources, (0, size - sources.shape[1]))  # negative padding crops
        width = encoded.frames.shape[2]
        picks = encoded.frames.gather(1, sources.unsqueeze(2).expand(-1, -1, width))
        picks = picks * valid_mask(counts, size).unsqueeze(2)
        text = self._decode_picks(picks, lengths)
        text_sources = sources.repeat_interleave(self.config.tokens_per_pick, dim=1)
        return replace(encoded, heads={"text": replace(text, sources=text_sources)})

    def _decode_picks(self, picks: Tensor, lengths: Tensor, first: int = 0) -> Encoded:
        """Run the context helper and the text decoder over picked frames or embedded phones.

        `picks` are (batch, picks, width), and `first` is the index of the first one in its
        utterance. The result has `tokens_per_pick` frames for each pick.
        """
        x = self.decoder_input(self.helper(picks, lengths, self.window, first))
        x = self.decoder(x, lengths, self.decoder_window, first)
        frames = self.spread(x).reshape(x.shape[0], -1, x.shape[2])
        return Encoded(frames, lengths * self.config.tokens_per_pick)

    def encode_chunk(self, features: Tensor, cache: Cache, chunk: int) -> Tensor:
        """Return the picker's frames (1, time, width) that a stream's next features complete.

        As in `_run_picker`, the stream's first `delay` frames are dropped, and its last chunk is
        extended with zeros to make up for them.
        """
        delay = self.config.delay
        extension = cache.final * delay * self.encoder.subsampling  # 0 before the last chunk
        features = F.pad(features, (0, 0, 0, extension))
        x = self.picker_input(self.encoder.stream(features, cache, self.window))
        x = self.picker.stream(x, cache, self.window)
        earlier_frames = cache.count(self, x.shape[1])
        return x[:, at_least(delay - earlier_frames, 0) :]

    def read_stream(self, frames: Tensor) -> Encoded:
        """Pick from all of a stream's frames so far, and decode the picks."""
        return self._add_text_frames(super().read_stream(frames))

    def read_chunk(self, frames: Tensor, cache: Cache) -> StreamUpdate:
        """Pick from a stream's new frames (1, time, width), and decode the picks into text frames.

        A pick's text frames depend on a fixed number of picks before and after it. So the text
        decoder runs on the latest picks only, and a pick is settled once its look-ahead is there.
        """
        config = self.config
        look_ahead = config.decoder_blocks * config.look_ahead
        conv_history = max(config.encoder.block_config().kernel - 1, 0)
        history = (config.helper_blocks + config.decoder_blocks) * (config.window + conv_history)

        picked = self._has_phone(frames)[0].nonzero()[:, 0]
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
        text = self._decode_picks(pad_time(picks, 1), full_length(picks, frames.device), first)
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

    def batch_preparer(self, context: PreparationContext) -> BatchPreparer:
        if self.config.text_file:
            return TextOnlyPreparer(context, self.config.text_file)
        return super().batch_preparer(context)

    def frames_needed(self, targets: Targets) -> int:
        """Count for the phones. The text is aligned with the picks, not with encoder frames."""
        return frames_needed(targets["phone"])

    def why_unlearnable(self, targets: Targets, frames: int) -> str | None:
        """Also refuse a text that would not fit if the picker picked one frame for each phone."""
        reason = super().why_unlearnable(targets, frames)
        text_frames = len(targets["phone"]) * self.config.tokens_per_pick
        if not reason and frames_needed(targets["text"]) > text_frames:
            return TOO_FEW_PHONES
        return reason

    def forward(self, batch: Batch) -> Losses:
        """Return the training losses, with at least one pick for each phone of a transcript.

        An untrained picker picks too little for any text to fit, and nothing would be learnt.
        """
        encoded = self._run_picker(batch.features, batch.lengths)
        encoded = self._add_text_frames(encoded, min_picks=batch.targets["phone"].lengths)
        return self.training_losses(encoded, batch)

    def losses(self, encoded: Encoded, batch: Batch) -> Losses:
        """Sum three CTC losses: of phones, of text from picks, and of text from embedded phones.

        The last uses the batch's sentences without audio if it has any, or else its transcripts.
        """
        sentences = batch.text_only if isinstance(batch, TextOnlyBatch) else batch.targets
        phones = sentences["phone"]
        embedded = self.phone_embedding(pad_to_round_size(phones.ids, TOKEN_STEP))
        from_phones = self._decode_picks(embedded, phones.lengths)
        weight = self.config.encoder.middle_weight
        true_phones = batch.targets["phone"]
        parts = {
            "phone_ctc": self.ctc_head_loss("phone", self.phone_ctc, encoded, true_phones, weight),
            "text_ctc": self._text_loss(encoded.of("text"), batch.targets["text"]),
            "text_only_ctc": self._text_loss(from_phones, sentences["text"]),
        }
        return Losses(parts["phone_ctc"] + parts["text_ctc"] + parts["text_only_ctc"], parts)

    def _text_loss(self, decoded: Encoded, text: Tokens) -> Tensor:
        """Return the CTC loss of `text` on the text decoder's frames."""
        return self.ctc_head_loss("text", self.text_ctc, decoded, text)
