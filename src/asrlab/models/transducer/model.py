"""A Conformer transducer (RNN-T) with an LSTM or stateless predictor."""

import math
from collections.abc import Mapping

import torch.nn.functional as F
from torch import Tensor, nn

from asrlab.data.examples import Targets
from asrlab.models.base import CtcModel, Losses
from asrlab.models.batch import Batch
from asrlab.models.transducer.config import Config
from asrlab.models.transducer.predictors import PREDICTORS
from asrlab.nn.cache import Cache
from asrlab.nn.encoded import Encoded
from asrlab.nn.encoders.base import build_encoder
from asrlab.nn.layers import Dropout, Output
from asrlab.nn.losses.ctc import Tokens
from asrlab.nn.losses.transducer import pruned_rnnt_loss, rnnt_loss
from asrlab.nn.masks import AttentionSpan, chunk_span


class Model(CtcModel):
    """An encoder, a predictor and a joiner, with an auxiliary CTC head if `ctc_weight` is set.

    Its `Encoded.frames` are projected to the joiner's width. `heads["text"]` holds the encoder's
    own frames, for the CTC head.
    """

    config: Config

    def __init__(self, config: Config, feature_dim: int, vocab_sizes: Mapping[str, int]) -> None:
        super().__init__()
        self.config = config
        units = vocab_sizes["text"]
        self.encoder = build_encoder(config.encoder, feature_dim)
        self.embedding = nn.Embedding(units, config.embedding)
        self.predictor = PREDICTORS[config.predictor](config)
        self.dropout = Dropout(config.encoder.dropout)
        self.from_encoder = nn.Linear(config.encoder.width, config.joint_width)
        self.from_predictor = nn.Linear(config.predictor_width, config.joint_width)
        self.joint = Output(config.joint_width, units)
        if config.ctc_weight:
            self.ctc = Output(config.encoder.width, units)
        if config.band:
            # The simple joiner of the pruned loss adds the logits of these two layers.
            self.simple_sound = Output(config.joint_width, units)
            self.simple_text = Output(config.joint_width, units)

    def output_lengths(self, lengths: Tensor) -> Tensor:
        return self.encoder.output_lengths(lengths)

    def encodes_in_graphs(self) -> bool:
        return True

    def encode(self, features: Tensor, lengths: Tensor, chunk: int | None = None) -> Encoded:
        """Encode whole clips. Without a `chunk`, attention has the chunks it was trained with."""
        if chunk is None:
            chunk = self.config.offline_chunk()
        span = chunk_span(chunk, self.config.left_chunks)
        return self._project(self.encoder(features, lengths, span))

    def encode_chunk(self, features: Tensor, cache: Cache, chunk: int) -> Tensor:
        """Return the encoder frames (1, time, width) that a stream's next features complete."""
        return self.encoder.stream(features, cache, AttentionSpan(chunk, self.config.left_chunks))

    def read_stream(self, frames: Tensor) -> Encoded:
        return self._project(super().read_stream(frames))

    def _project(self, encoded: Encoded) -> Encoded:
        """Project encoder frames for the joiner: once here, and not at every step of a search."""
        return Encoded(self.from_encoder(encoded.frames), encoded.lengths, heads={"text": encoded})

    def acoustic_frames(self, encoded: Encoded) -> Encoded:
        return encoded.of("text")

    def predict(self, tokens: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return the predictions (batch, n, joint_width) after `tokens` (batch, n), and a state."""
        outputs, new_state = self.predictor(self.embedding(tokens), state)
        return self.from_predictor(self.dropout(outputs)), new_state

    def join(self, frames: Tensor, predictions: Tensor) -> Tensor:
        """Return logits (..., units) for projected frames and predictions, which broadcast."""
        logits: Tensor = self.joint((frames + predictions).tanh_())
        return logits

    def frames_needed(self, targets: Targets) -> int:
        """Allow for the pruned loss, which can emit at most `band` - 1 tokens in a frame."""
        for_ctc = super().frames_needed(targets)
        if not self.config.band:
            return max(1, for_ctc)
        for_band = math.ceil(len(targets["text"]) / (self.config.band - 1))
        return max(for_band, for_ctc)

    def losses(self, encoded: Encoded, batch: Batch) -> Losses:
        """Return the RNN-T loss, mixed with CTC by `ctc_weight`."""
        config = self.config
        text = batch.targets["text"]
        inputs = F.pad(text.ids, (1, 0), value=config.special_tokens().start_id)
        predictions, _ = self.predict(inputs, None)
        total, parts = self.transducer_loss(encoded.frames, predictions, encoded.lengths, text)
        if not config.ctc_weight:
            return Losses(total, parts)
        middle_weight = config.encoder.middle_weight
        ctc = self.ctc_head_loss("text", self.ctc, encoded.of("text"), text, middle_weight)
        return Losses(total.lerp(ctc, config.ctc_weight), parts | {"ctc": ctc})

    def transducer_loss(
        self, frames: Tensor, predictions: Tensor, lengths: Tensor, text: Tokens
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the RNN-T loss per clip and its parts: pruned if `band` is set, or else exact.

        `frames` are (batch, time, joint_width), and `predictions` (batch, tokens + 1, joint_width).
        """
        if not self.config.band:
            logits = self.join(frames.unsqueeze(2), predictions.unsqueeze(1))
            exact = rnnt_loss(logits, lengths, text).mean()
            return exact, {"rnnt": exact}
        simple_logits = (self.simple_sound(frames), self.simple_text(predictions))
        pruned_losses, simple_losses = pruned_rnnt_loss(
            self.join, (frames, predictions), simple_logits, lengths, text, self.config.band
        )
        pruned = pruned_losses.mean()
        simple = simple_losses.mean()
        return pruned.lerp(simple, self.config.simple_weight), {"rnnt": pruned, "simple": simple}
