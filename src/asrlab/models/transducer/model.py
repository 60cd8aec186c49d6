"""A Conformer transducer (RNN-T) with an LSTM or stateless predictor."""

from collections.abc import Mapping, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from asrlab.models.base import CtcModel, Losses
from asrlab.models.batch import Batch
from asrlab.models.transducer.config import Config
from asrlab.nn.cache import Cache
from asrlab.nn.encoded import Encoded
from asrlab.nn.encoders.base import build_encoder
from asrlab.nn.layers import Dropout, Output
from asrlab.nn.losses.ctc import Tokens, encoder_ctc_loss
from asrlab.nn.losses.transducer import pruned_rnnt_loss, rnnt_loss
from asrlab.nn.masks import AttentionSpan, chunk_span
from asrlab.nn.special_ids import START_ID


class LstmPredictor(nn.Module):
    """Its state is (batch, 2, width): the hidden and the cell vector."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.lstm = nn.LSTM(config.embedding, config.predictor_width, batch_first=True)

    def forward(self, embedded: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
        pair = None if state is None else state.transpose(0, 1).contiguous().split(1)
        with torch.autocast(embedded.device.type, enabled=False):  # many CPUs lack a 16-bit LSTM
            outputs, pair = self.lstm(embedded, pair)
        return outputs, torch.cat(pair).transpose(0, 1)


class StatelessPredictor(nn.Module):
    """Sees the last `context` tokens only. Its state is the embeddings of all but one of them."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.context = config.context
        self.mix = nn.Linear(config.context * config.embedding, config.predictor_width)

    def forward(self, embedded: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
        if state is None:
            state = embedded.new_zeros(len(embedded), self.context - 1, embedded.shape[2])
        history = torch.cat([state, embedded], dim=1)
        outputs = self.mix(history.unfold(1, self.context, 1).flatten(2)).relu()
        return outputs, history[:, embedded.shape[1] :]


class Model(CtcModel):
    config: Config

    def __init__(self, config: Config, feature_dim: int, vocab_sizes: Mapping[str, int]) -> None:
        super().__init__()
        self.config = config
        units = vocab_sizes["text"]
        self.encoder = build_encoder(config.encoder, feature_dim)
        self.embedding = nn.Embedding(units, config.embedding)
        self.predictor = (LstmPredictor if config.predictor == "lstm" else StatelessPredictor)(
            config
        )
        self.dropout = Dropout(config.encoder.dropout)
        self.from_encoder = nn.Linear(config.encoder.width, config.joint_width)
        self.from_predictor = nn.Linear(config.predictor_width, config.joint_width)
        self.joint = Output(config.joint_width, units)
        if config.ctc_weight:
            self.ctc = Output(config.encoder.width, units)
        if config.band:
            self.simple_sound = Output(config.joint_width, units)
            self.simple_text = Output(config.joint_width, units)

    def frames_needed(self, targets: Mapping[str, Sequence[int]]) -> int:
        climb = -(-len(targets["text"]) // (self.config.band - 1)) if self.config.band else 1
        return max(climb, super().frames_needed(targets))

    def output_lengths(self, lengths: Tensor) -> Tensor:
        return self.encoder.output_lengths(lengths)

    def encode(self, features: Tensor, lengths: Tensor, chunk: int | None = None) -> Encoded:
        chunk = self.config.offline_chunk() if chunk is None else chunk
        span = chunk_span(chunk, self.config.left_chunks)
        return self._project(self.encoder(features, lengths, span))

    def encode_chunk(self, features: Tensor, cache: Cache, chunk: int) -> Tensor:
        return self.encoder.stream(features, cache, AttentionSpan(chunk, self.config.left_chunks))

    def read_stream(self, frames: Tensor) -> Encoded:
        return self._project(super().read_stream(frames))

    def _project(self, encoded: Encoded) -> Encoded:
        # Projected once here, not at every step of a search. The CTC head reads the frames before.
        return Encoded(self.from_encoder(encoded.frames), encoded.lengths, heads={"text": encoded})

    def predict(self, tokens: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
        outputs, new_state = self.predictor(self.embedding(tokens), state)
        return self.from_predictor(self.dropout(outputs)), new_state

    def join(self, frames: Tensor, predictions: Tensor) -> Tensor:
        logits: Tensor = self.joint((frames + predictions).tanh_())
        return logits

    def losses(self, encoded: Encoded, batch: Batch) -> Losses:
        text = batch.targets["text"]
        predictions, _ = self.predict(F.pad(text.ids, (1, 0), value=START_ID), None)
        total, parts = self.transducer_loss(encoded.frames, predictions, encoded.lengths, text)
        if not self.config.ctc_weight:
            return Losses(total, parts)
        ctc = encoder_ctc_loss(
            self.ctc, encoded.of("text"), text, self.config.encoder.middle_weight
        )
        return Losses(total.lerp(ctc, self.config.ctc_weight), parts | {"ctc": ctc})

    def transducer_loss(
        self, frames: Tensor, predictions: Tensor, lengths: Tensor, text: Tokens
    ) -> tuple[Tensor, dict[str, Tensor]]:
        if not self.config.band:
            logits = self.join(frames.unsqueeze(2), predictions.unsqueeze(1))
            exact = rnnt_loss(logits, lengths, text).mean()
            return exact, {"rnnt": exact}
        sides = self.simple_sound(frames), self.simple_text(predictions)
        losses = pruned_rnnt_loss(
            self.join, (frames, predictions), sides, lengths, text, self.config.band
        )
        pruned, simple = (loss.mean() for loss in losses)
        return pruned.lerp(simple, self.config.simple_weight), {"rnnt": pruned, "simple": simple}
