"""The base classes of a family's `Model`, and the protocols through which searches use one.

A family is a folder. Its `config.py` has a `Config`, a `ModelConfig`, and its `model.py` has a
`Model`, an `AsrModel`. In shapes, `units` is the size of a head's vocabulary.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

import torch
from torch import Tensor, nn

from asrlab.core import registry
from asrlab.core.errors import AsrlabError
from asrlab.data.examples import Targets
from asrlab.models.batch import Batch
from asrlab.models.config import ModelConfig
from asrlab.models.frame_loss import FrameLoss
from asrlab.models.preparation import BatchPreparer, PreparationContext
from asrlab.nn.cache import Cache
from asrlab.nn.decoder import DecoderCache
from asrlab.nn.encoded import Encoded, StreamUpdate
from asrlab.nn.encoders.base import AcousticEncoder
from asrlab.nn.layers import Output
from asrlab.nn.losses.consistency import consistency_loss
from asrlab.nn.losses.ctc import Tokens, ctc_loss, frames_needed
from asrlab.nn.tracing import full_length
from asrlab.search.capabilities import Capability
from asrlab.search.interface.hypothesis import Hypothesis
from asrlab.search.interface.windows import WindowOptions, WindowWord
from asrlab.text.tokenizer import Tokenizer

if TYPE_CHECKING:  # it imports numba, which a model that only transcribes does not need
    from asrlab.models.ctc_crf import CtcCrf

TOO_SHORT = "too few encoder frames for its text"


@runtime_checkable
class Ctc(Protocol):
    """A model with a CTC head."""

    def ctc_log_probs(self, encoded: Encoded, head: str) -> Tensor:
        """Return log-probabilities (batch, time, units) for the frames of `encoded.of(head)`."""


@runtime_checkable
class Attention(Protocol):
    """A model with an autoregressive decoder. The tokenizer's end token ends a text."""

    def next_token(self, encoded: Encoded, prefixes: Tensor) -> Tensor:
        """Return the log-probabilities (batch, units) of the token after `prefixes` (batch, n).

        The prefixes do not include the start token.
        """

    def start_decoding(self, encoded: Encoded) -> DecoderCache:
        """Return the decoder's cache before the first token, with one hypothesis for each clip."""

    def decode_step(self, tokens: Tensor, cache: DecoderCache) -> tuple[Tensor, DecoderCache]:
        """Run the decoder on each hypothesis's latest token, (batch,), the start token at first.

        Returns what `next_token` gives for the whole prefixes, and the new cache.
        """

    def score(self, encoded: Encoded, texts: Tokens) -> Tensor:
        """Return each text's log-probability (batch,), mixed with any right-to-left decoder's.

        Each clip of `encoded` has equally many texts, in a row.
        """


@runtime_checkable
class Transducer(Protocol):
    """A model with the predictor and the joiner of an RNN-T."""

    def predict(self, tokens: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return the predictions (batch, n, width) after `tokens` (batch, n), and the new state.

        A text begins with the start token and no state. A state's first dimension is the batch.
        """

    def join(self, frames: Tensor, predictions: Tensor) -> Tensor:
        """Return logits (..., units) for encoder frames and predictions that broadcast together."""


@runtime_checkable
class Translator(Protocol):
    """A model that turns the phones of its CTC head into text, in one non-autoregressive pass."""

    def translate(self, encoded: Encoded, phones: Tokens) -> tuple[Tensor, Tensor]:
        """Return log-probabilities (batch, slots, units), and each clip's count of slots (batch,).

        A slot holds one token. The tokenizer's end token ends a text.
        """


@runtime_checkable
class Multitask(Protocol):
    """A model whose decoder reads a window of fixed length, with language and time tokens."""

    def search_windows(self, encoded: Encoded, options: WindowOptions) -> list[list[Hypothesis]]:
        """Return each window's hypotheses, best first, under the model's own rules of decoding."""

    def align_window(self, encoded: Encoded, words: Sequence[str]) -> list[WindowWord] | None:
        """Time the known words of a batch's one window, or return None if they are too many."""

    def token_logits(self, encoded: Encoded, inputs: Tensor) -> Tensor:
        """Return the logits (batch, n, tokens) after each of the decoder's `inputs` (batch, n)."""


@runtime_checkable
class Streaming(Protocol):
    """A model that can take one clip in chunks. Its `Config.stream_chunk` says if it may."""

    def encode_chunk(self, features: Tensor, cache: Cache, chunk: int) -> Tensor:
        """Take a stream's next features (1, time, bins), and return the frames that they complete.

        The frames are (1, time, width), possibly none. `chunk` is in encoder frames.
        """

    def read_stream(self, frames: Tensor) -> Encoded:
        """Turn all frames from `encode_chunk` so far into what `encode` gives for that `chunk`."""

    def read_chunk(self, frames: Tensor, cache: Cache) -> StreamUpdate:
        """Run the heads on the new frames from `encode_chunk`: `read_stream`, a chunk at a time.

        The work for a chunk is bounded, unless `config.heads_see_whole_clip()`.
        """


class Network(Protocol):
    """A model whose `config.capabilities()` says which of the protocols above it offers."""

    @property
    def config(self) -> ModelConfig: ...

    @property
    def device(self) -> torch.device: ...


@dataclass(frozen=True)
class Losses:
    """Scalar losses, each a mean over the rows of a batch."""

    total: Tensor  # the loss that training minimises
    parts: Mapping[str, Tensor]  # its terms by name, for the logs

    def plus(self, name: str, loss: Tensor, weight: float) -> "Losses":
        """Return these losses with one more term, which counts `weight` times in the total."""
        return Losses(self.total + weight * loss, {**self.parts, name: loss})


class AsrModel(nn.Module):
    """A speech recogniser's network, built as `Model(config, feature_dim, vocab_sizes)`.

    `vocab_sizes` is keyed by head. A family must write `output_lengths`, `encode` and `losses`.
    """

    config: ModelConfig
    ctc_crf: "CtcCrf | None" = None  # set by the training loop, while that loss applies

    def __init__(self) -> None:
        super().__init__()
        self.frame_loss: FrameLoss | None = None  # likewise; a bundle does not hold its weights

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def output_lengths(self, lengths: Tensor) -> Tensor:
        """Return the encoder frames, at least one each, of clips of `lengths` feature frames."""
        raise NotImplementedError

    def encode(self, features: Tensor, lengths: Tensor, chunk: int | None = None) -> Encoded:
        """Encode `features` (batch, time, bins), which are zero past each clip's length.

        Out of training, a clip's result must not depend on the rest of its batch. `chunk` limits
        attention to chunks of that many encoder frames, in families that can do so.
        """
        raise NotImplementedError

    def encodes_in_graphs(self) -> bool:
        """Return whether `training.cuda_graphs` applies to `encode`.

        For that, `encode` must launch the same kernels for all batches of one shape. It may not
        wait for the device, copy from the host, or draw random numbers on the host.
        """
        return False

    def read_stream(self, frames: Tensor) -> Encoded:
        """Wrap a stream's frames (1, time, width). A family with layers after them overrides it."""
        return Encoded(frames, full_length(frames, frames.device))

    def read_chunk(self, frames: Tensor, cache: Cache) -> StreamUpdate:
        """Run heads that treat each frame alone. A family whose heads have context overrides it."""
        return StreamUpdate(self.read_stream(frames))

    def convert_weights(
        self, weights: Mapping[str, Tensor], settings: Mapping[str, Any]
    ) -> Mapping[str, Tensor]:
        """Return, in this model's form, the weights of one of its family that had `settings`."""
        return weights

    def batch_preparer(self, context: PreparationContext) -> BatchPreparer:
        """Return the object that turns clips into this model's training and dev batches."""
        return BatchPreparer(context)

    def encode_batch(self, batch: Batch) -> Encoded:
        """Encode a batch from `batch_preparer`, in training or in validation."""
        return self.encode(batch.features, batch.lengths)

    def losses(self, encoded: Encoded, batch: Batch) -> Losses:
        """Return the losses of `batch`, given the result of `encode_batch` for it."""
        raise NotImplementedError

    def forward(self, batch: Batch) -> Losses:
        """Return the losses of a training batch."""
        return self.training_losses(self.encode_batch(batch), batch)

    def training_losses(self, encoded: Encoded, batch: Batch) -> Losses:
        """Return the family's `losses`, and the frame and consistency losses if they apply."""
        losses = self.losses(encoded, batch)
        if self.frame_loss is not None and batch.states is not None:
            frame_loss = self.frame_loss(self.acoustic_frames(encoded), batch.states)
            losses = losses.plus("frame", frame_loss, self.frame_loss.loss_weight)
        if batch.consistency_weight:
            assert isinstance(self, Ctc)
            head = self.config.ctc_heads()[0]
            consistency = consistency_loss(
                self.ctc_log_probs(encoded, head), encoded.of(head).lengths
            )
            losses = losses.plus("consistency", consistency, batch.consistency_weight)
        return losses

    def acoustic_frames(self, encoded: Encoded) -> Encoded:
        """Return the part of `encoded` that holds the encoder's own frames, for the frame loss."""
        return encoded

    def frame_centres(self) -> slice:
        """Return the slice of a clip's feature frames that are in the middle of its encoder frames.

        A family without an `AcousticEncoder` named `encoder` overrides it, to have a frame loss.
        """
        encoder = getattr(self, "encoder", None)
        if not isinstance(encoder, AcousticEncoder):
            raise AsrlabError("this family defines no `frame_centres`, so it has no frame loss")
        return slice(encoder.first_centre, None, encoder.subsampling)

    def ctc_head_loss(
        self, head: str, layer: Output, encoded: Encoded, targets: Tokens, middle_weight: float = 0
    ) -> Tensor:
        """Return the loss per clip of the CTC head `head`, whose output `layer` reads `encoded`.

        That is CTC, or CTC-CRF while the run applies it to this head. If the encoder gives an inner
        block's frames too, plain CTC on those takes the share `middle_weight` of the result.
        """
        blank_id = self.config.special_tokens(head).blank_id
        log_probs = layer.log_probs(encoded.frames)
        if self.ctc_crf and self.ctc_crf.head == head:
            loss = self.ctc_crf.loss(log_probs, encoded.lengths, targets)
        else:
            loss = ctc_loss(log_probs, encoded.lengths, targets, blank_id)
        if encoded.middle is None or not middle_weight:
            return loss
        middle_loss = ctc_loss(layer.log_probs(encoded.middle), encoded.lengths, targets, blank_id)
        return loss.lerp(middle_loss, middle_weight)

    def frames_needed(self, targets: Targets) -> int:
        """Return the fewest encoder frames that the losses can align with a clip's targets."""
        if Capability.CTC in self.config.capabilities():
            return frames_needed(targets["text"])
        return 1

    def why_unlearnable(self, targets: Targets, frames: int) -> str | None:
        """Return why a clip of `frames` encoder frames cannot be trained on, or None if it can."""
        if self.frames_needed(targets) > frames:
            return TOO_SHORT
        return None


class CtcModel(AsrModel):
    """A model whose `ctc` layer reads the encoder frames. By default CTC is its only loss."""

    ctc: Output

    def ctc_log_probs(self, encoded: Encoded, head: str) -> Tensor:
        """Return log-probabilities (batch, time, units) for the frames of `encoded.of(head)`."""
        return self.ctc.log_probs(encoded.of(head).frames)

    def losses(self, encoded: Encoded, batch: Batch) -> Losses:
        loss = self.ctc_head_loss("text", self.ctc, encoded.of("text"), batch.targets["text"])
        return Losses(loss, {"ctc": loss})


class FineTuned(AsrModel):
    """A model that starts from fetched weights. Its `Config` is a `CheckpointConfig`."""

    def load_checkpoint(self, folder: Path, tokenizers: Mapping[str, Tokenizer]) -> None:
        """Load the initial weights from the checkpoint that the `fetch` stage put in `folder`."""
        raise NotImplementedError

    def save_checkpoint(self, folder: Path, tokenizers: Mapping[str, Tokenizer]) -> None:
        """Write the model, as loaded for inference, to `folder` as `transformers` saves one."""
        raise AsrlabError("its family has no counterpart in transformers")

    def lr_share(self, name: str) -> float:
        """Return the factor on the learning rate of the parameter with this dotted name."""
        return 1.0


def build_model(
    name: str, config: ModelConfig, feature_dim: int, vocab_sizes: Mapping[str, int]
) -> AsrModel:
    """Build the family `name` with random weights, for features of `feature_dim` bins."""
    model: AsrModel = registry.load_network("models", name).Model(config, feature_dim, vocab_sizes)
    return model


def count_parameters(module: nn.Module) -> int:
    """Return the number of weights in `module`, frozen ones included."""
    return sum(parameter.numel() for parameter in module.parameters())
