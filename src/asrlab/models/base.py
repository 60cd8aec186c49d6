"""What a model family is, and the capabilities that it can offer to decoders.

A family is one module with a `Config` (a `ModelConfig`) and a `Model` (an `AsrModel`).
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, runtime_checkable

import torch
from torch import Tensor, nn

from asrlab.core import registry
from asrlab.models.batch import Batch
from asrlab.models.config import ModelConfig
from asrlab.nn.cache import Cache
from asrlab.nn.decoder import DecoderCache
from asrlab.nn.encoded import Encoded, StreamUpdate
from asrlab.nn.layers import Output
from asrlab.nn.losses.ctc import Tokens, ctc_loss, frames_needed
from asrlab.nn.tracing import full_length
from asrlab.search.capabilities import Capability
from asrlab.text.vocab import Vocabulary


@runtime_checkable
class Ctc(Protocol):
    def ctc_log_probs(self, encoded: Encoded, head: str) -> Tensor:
        """(batch, time, units), over the frames of `encoded.of(head)`."""


@runtime_checkable
class Attention(Protocol):
    def next_token(self, encoded: Encoded, prefixes: Tensor) -> Tensor:
        """(batch, units) log-probabilities after (batch, n) prefixes; END_ID ends the text."""

    def start_decoding(self, encoded: Encoded) -> DecoderCache:
        """Return the decoder's cache before the first token, with one hypothesis for each clip."""

    def decode_step(self, tokens: Tensor, cache: DecoderCache) -> tuple[Tensor, DecoderCache]:
        """Run the decoder on each hypothesis's latest token, (batch,); the first is START_ID.

        Returns what `next_token` gives for the whole prefixes, and the new cache.
        """

    def score(self, encoded: Encoded, texts: Tokens) -> Tensor:
        """(batch,) log-probabilities of whole texts, mixed with any right-to-left decoder's."""


@runtime_checkable
class Transducer(Protocol):
    def predict(self, tokens: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
        """Predictions (batch, n, width) after (batch, n) tokens, and a batch-first state.

        A text starts with START_ID and no state.
        """

    def join(self, frames: Tensor, predictions: Tensor) -> Tensor:
        """Logits (..., units) of frames and predictions that broadcast together."""


@runtime_checkable
class Translator(Protocol):
    def translate(self, encoded: Encoded, phones: Tokens) -> tuple[Tensor, Tensor]:
        """Log-probabilities (batch, slots, units) and slot counts; END_ID ends the text."""


@runtime_checkable
class Streaming(Protocol):
    def encode_chunk(self, features: Tensor, cache: Cache, chunk: int) -> Tensor:
        """The (1, time, width) frames, perhaps none, that the next features of a stream settle."""

    def read_stream(self, frames: Tensor) -> Encoded:
        """From all the frames so far, what `encode` gives under the same `chunk`."""

    def read_chunk(self, frames: Tensor, cache: Cache) -> StreamUpdate:
        """Run the heads on the new frames from `encode_chunk`: `read_stream`, a chunk at a time.

        The work for a chunk is bounded, unless `config.heads_see_whole_clip()`.
        """


class Network(Protocol):
    """What a search is given, in PyTorch or exported. Its `config` names its capabilities."""

    @property
    def config(self) -> ModelConfig: ...

    @property
    def device(self) -> torch.device: ...


@dataclass(frozen=True)
class Losses:
    total: Tensor  # per clip
    parts: Mapping[str, Tensor]


class AsrModel(nn.Module):
    """Built as `Model(config, feature_dim, vocab_sizes)`, with sizes keyed by head."""

    config: ModelConfig

    def output_lengths(self, lengths: Tensor) -> Tensor:
        """Encoder frames for clips of `lengths` feature frames; at least one each."""
        raise NotImplementedError

    def encode(self, features: Tensor, lengths: Tensor, chunk: int | None = None) -> Encoded:
        """Out of training, a clip's result must not depend on its batch.

        `chunk` limits attention to chunks of that many encoder frames, where the family can.
        """
        raise NotImplementedError

    def read_stream(self, frames: Tensor) -> Encoded:
        return Encoded(frames, full_length(frames, frames.device))

    def read_chunk(self, frames: Tensor, cache: Cache) -> StreamUpdate:
        """Run heads that treat each frame alone. A family whose heads have context overrides it."""
        return StreamUpdate(self.read_stream(frames))

    def losses(self, encoded: Encoded, batch: Batch) -> Losses:
        raise NotImplementedError

    def forward(self, batch: Batch) -> Losses:
        return self.losses(self.encode_batch(batch), batch)

    def encode_batch(self, batch: Batch) -> Encoded:
        return self.encode(batch.features, batch.lengths)

    def frozen_frames(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """What the lower part that never learns gives, for a family that has one."""
        raise NotImplementedError

    def load_pretrained(self, folder: Path, vocabularies: Mapping[str, Vocabulary]) -> None:
        """Take the weights that training starts from, for a family that has some."""

    def lr_share(self, name: str) -> float:
        """What `lr` is multiplied by for the weight of that name."""
        return 1.0

    def frames_needed(self, targets: Mapping[str, Sequence[int]]) -> int:
        """The fewest encoder frames that can be aligned with a clip's targets."""
        if "phone" in targets:
            return frames_needed(targets["phone"])
        return frames_needed(targets["text"]) if Capability.CTC in self.config.capabilities() else 1

    def can_spell(self, targets: Mapping[str, Sequence[int]]) -> bool:
        """False if the model reads text off phones, and these phones are too few for this text."""
        return True

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device


class CtcModel(AsrModel):
    """A model whose `ctc` layer reads the encoder frames. By default that is its only loss."""

    ctc: Output

    def ctc_log_probs(self, encoded: Encoded, head: str) -> Tensor:
        return self.ctc.log_probs(encoded.of(head).frames)

    def losses(self, encoded: Encoded, batch: Batch) -> Losses:
        loss = ctc_loss(self.ctc_log_probs(encoded, "text"), encoded.lengths, batch.targets["text"])
        return Losses(loss, {"ctc": loss})


def build_model(
    name: str, config: ModelConfig, feature_dim: int, vocab_sizes: Mapping[str, int]
) -> AsrModel:
    model: AsrModel = registry.load_network("models", name).Model(config, feature_dim, vocab_sizes)
    return model


def count_parameters(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())
