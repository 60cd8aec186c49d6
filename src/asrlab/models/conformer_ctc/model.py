"""Conformer-CTC: straight to text, or to phones and through a non-autoregressive translator."""

from collections.abc import Mapping
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from asrlab.core.errors import AsrlabError
from asrlab.data.examples import Targets
from asrlab.models.base import CtcModel, Losses
from asrlab.models.batch import Batch
from asrlab.models.conformer_ctc.config import Config
from asrlab.models.conformer_ctc.translator import PhoneTranslator
from asrlab.models.frame_loss import frame_cross_entropy
from asrlab.models.frame_states import FrameStates, StatePreparer
from asrlab.models.greedy import greedy_phones
from asrlab.models.heads import TOO_FEW_PHONES
from asrlab.models.preparation import BatchPreparer, PreparationContext
from asrlab.nn.cache import Cache
from asrlab.nn.conformer import BlockStack
from asrlab.nn.encoded import Encoded, StreamUpdate
from asrlab.nn.encoders.base import build_encoder
from asrlab.nn.layers import Output
from asrlab.nn.losses.ctc import Tokens, frames_needed
from asrlab.nn.tracing import as_size, full_length, pad_time

_TRANSLATOR_WEIGHT = 2  # of the translator's losses, against CTC's
_TRUE_PHONES_WEIGHT = 2  # of its loss on the true phones, against that on the greedy ones


class Model(CtcModel):
    """An encoder, optional head blocks, and a CTC layer on the units that `ctc_units` names."""

    config: Config

    def __init__(self, config: Config, feature_dim: int, vocab_sizes: Mapping[str, int]) -> None:
        super().__init__()
        self.config = config
        width = config.encoder.width
        pad_left = bool(config.stream_frames)
        self.encoder = build_encoder(config.encoder, feature_dim, pad_left=pad_left)
        self.head_input = nn.Linear(width, width) if config.head_blocks else nn.Identity()
        self.head_blocks = BlockStack(config.encoder.block_config(), config.head_blocks)
        self.ctc = Output(width, vocab_sizes[config.ctc_units])
        if config.ctc_units == "phone":
            self.translator = PhoneTranslator(config, vocab_sizes)
        if config.frame_weight:
            self.frame_head = Output(width, config.frame_classes)

    def output_lengths(self, lengths: Tensor) -> Tensor:
        return self.encoder.output_lengths(lengths)

    def encodes_in_graphs(self) -> bool:
        return True

    def encode(self, features: Tensor, lengths: Tensor, chunk: int | None = None) -> Encoded:
        """Encode whole clips, in pieces if `stream_frames` is set. `chunk` is unused."""
        if self.config.stream_frames:
            encoded = self._encode_pieces(features, lengths, self.config.stream_frames)
        else:
            encoded = self.encoder(features, lengths)
        return self._run_head_blocks(encoded)

    def translate(self, encoded: Encoded, phones: Tokens) -> tuple[Tensor, Tensor]:
        """Return the text's log-probabilities (batch, slots, units), and the slot counts."""
        slots = self.translator.slots(phones)
        return self.translator(encoded, phones, slots), slots

    def _run_head_blocks(self, encoded: Encoded) -> Encoded:
        """Add to `encoded` the frames that the CTC layer reads."""
        frames = self.head_blocks(self.head_input(encoded.frames), encoded.lengths)
        return replace(encoded, heads={self.config.ctc_units: replace(encoded, frames=frames)})

    def _encode_pieces(self, features: Tensor, lengths: Tensor, piece_frames: int) -> Encoded:
        """Cut clips into pieces of `piece_frames` encoder frames, and encode each as its own clip.

        This is block streaming: no frame sees outside its piece.
        """
        piece_size = piece_frames * self.encoder.subsampling  # in feature frames
        padded = F.pad(features, (0, 0, 0, -features.shape[1] % piece_size))
        pieces = padded.unflatten(1, (-1, piece_size))  # (batch, pieces, piece_size, bins)
        starts = torch.arange(pieces.shape[1], device=lengths.device) * piece_size
        piece_lengths = (lengths.unsqueeze(1) - starts).clamp(0, piece_size)
        has_audio = piece_lengths > 0  # (batch, pieces)
        if features.is_cpu:
            encoded = self.encoder(pieces[has_audio], piece_lengths[has_audio])
        else:  # leaving the empty pieces out would make the host wait for their count
            encoded = self.encoder(pieces.flatten(0, 1), piece_lengths.flatten())

        def join(frames: Tensor) -> Tensor:
            """Put the frames (encoded pieces, time, width) back as (batch, time, width)."""
            if not features.is_cpu:
                return torch.unflatten(frames, 0, has_audio.shape).flatten(1, 2)
            all_pieces = frames.new_zeros(has_audio.shape + frames.shape[1:])
            return all_pieces.index_put((has_audio,), frames).flatten(1, 2)

        middle = None
        if encoded.middle is not None:
            middle = join(encoded.middle)
        return Encoded(join(encoded.frames), self.output_lengths(lengths), middle)

    def encode_chunk(self, features: Tensor, cache: Cache, chunk: int) -> Tensor:
        """Encode the pieces that a stream's next features complete, as (1, time, width).

        Pieces have the size that the model was trained on, whatever `chunk` is.
        """
        piece_frames = self.config.stream_chunk()
        piece_size = piece_frames * self.encoder.subsampling
        features = cache.windows(self, features, piece_size, piece_size)
        ready = cache.enough(features, self.encoder.min_features)
        if ready is None:
            return features.new_zeros(1, 0, self.config.encoder.width)
        lengths = full_length(ready, self.device, cache.rows)
        encoded = self._encode_pieces(ready, lengths, piece_frames)
        return encoded.frames[:, : as_size(encoded.lengths[0])]

    def read_stream(self, frames: Tensor) -> Encoded:
        """Run the head blocks over all of a stream's frames so far."""
        return self._run_head_blocks(super().read_stream(frames))

    def read_chunk(self, frames: Tensor, cache: Cache) -> StreamUpdate:
        """Run the head on new frames. Head blocks see the whole clip, so they settle nothing."""
        if not self.config.head_blocks:
            return super().read_chunk(frames, cache)
        head = self.config.ctc_units
        so_far = cache.append((self, "frames"), frames)
        lengths = full_length(frames, frames.device)
        # The blocks need at least one frame, and a stream may have none yet.
        padded = Encoded(pad_time(so_far, 1), full_length(so_far, frames.device).clamp(min=1))
        head_frames = self._run_head_blocks(padded).of(head).frames[:, : so_far.shape[1]]
        provisional = Encoded(head_frames, full_length(so_far, frames.device))
        nothing = Encoded(frames[:, :0], torch.zeros_like(lengths))
        return StreamUpdate(Encoded(frames, lengths, heads={head: nothing}), {head: provisional})

    def batch_preparer(self, context: PreparationContext) -> BatchPreparer:
        preparer = super().batch_preparer(context)
        if not self.config.frame_weight:
            return preparer
        states = FrameStates(context.read_alignments())
        if states.classes > self.config.frame_classes:
            raise AsrlabError(
                f"models.conformer_ctc: frame_classes: is {self.config.frame_classes}, but silence "
                f"and three states for each phone make {states.classes}. Raise it to that, or use "
                "training.frame_weight, which sizes itself."
            )
        return StatePreparer(preparer, states)

    def frames_needed(self, targets: Targets) -> int:
        return frames_needed(targets[self.config.ctc_units])

    def why_unlearnable(self, targets: Targets, frames: int) -> str | None:
        """Also refuse a text with more tokens than the translator has slots for its phones."""
        reason = super().why_unlearnable(targets, frames)
        if reason or self.config.ctc_units == "text":
            return reason
        if len(targets["text"]) > len(targets["phone"]) * self.config.slots_per_phone:
            return TOO_FEW_PHONES
        return None

    def losses(self, encoded: Encoded, batch: Batch) -> Losses:
        """Return the losses of the transcripts, and of `frame_head` if the batch has states."""
        losses = self._transcript_losses(encoded, batch)
        if not self.config.frame_weight or batch.states is None:
            return losses
        targets = batch.states[:, self.frame_centres()]
        frame_loss = frame_cross_entropy(self.frame_head, encoded, targets)
        return losses.plus("frame", frame_loss, self.config.frame_weight)

    def _transcript_losses(self, encoded: Encoded, batch: Batch) -> Losses:
        """Return CTC and, for phone units, the translator's losses.

        The translator learns from the true phones and from the CTC head's greedy ones, whose
        errors it will meet in decoding.
        """
        head = self.config.ctc_units
        middle_weight = self.config.encoder.middle_weight
        targets = batch.targets[head]
        ctc = self.ctc_head_loss(head, self.ctc, encoded.of(head), targets, middle_weight)
        if head == "text":
            return Losses(ctc, {"ctc": ctc})
        with torch.no_grad():
            decoded_phones = greedy_phones(self, encoded)
        from_true = self.translator.loss(encoded, batch.targets["phone"], batch.targets["text"])
        from_greedy = self.translator.loss(encoded, decoded_phones, batch.targets["text"])
        translator_loss = _TRUE_PHONES_WEIGHT * from_true + from_greedy
        parts = {"ctc": ctc, "from_true_phones": from_true, "from_greedy_phones": from_greedy}
        return Losses(ctc + _TRANSLATOR_WEIGHT * translator_loss, parts)
