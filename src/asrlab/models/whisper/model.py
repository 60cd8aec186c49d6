"""Whisper as a family. Without adapters, its weights have the names that a checkpoint has."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from asrlab.core.config import parse
from asrlab.data.examples import TEXT_HEAD, Targets
from asrlab.models.base import FineTuned, Losses
from asrlab.models.batch import Batch
from asrlab.models.preparation import PreparationContext
from asrlab.models.whisper import lora
from asrlab.models.whisper.checkpoint import build_network, read_checkpoint_weights
from asrlab.models.whisper.config import Config
from asrlab.models.whisper.decoder import output_logits, run_decoder, start_state
from asrlab.models.whisper.preparation import NO_LABEL, WindowBatch, WindowPreparer
from asrlab.models.whisper.prompts import start_prompts
from asrlab.models.whisper.saving import save_whisper
from asrlab.models.whisper.search import align_window, search_windows
from asrlab.models.whisper.tuning_config import LoraConfig
from asrlab.models.whisper.windows import WindowSize
from asrlab.nn.encoded import Encoded
from asrlab.nn.features import whisper_silence
from asrlab.nn.masks import valid_mask
from asrlab.nn.weights import load_weights
from asrlab.search.interface.hypothesis import Hypothesis
from asrlab.search.interface.windows import WindowOptions, WindowWord
from asrlab.text.tokenizer import Tokenizer

_SUBSAMPLING = 2  # feature frames to an encoder frame


class Model(FineTuned):
    """The encoder always reads one whole window, which is a clip followed by silence."""

    config: Config

    def __init__(self, config: Config, feature_dim: int, vocab_sizes: Mapping[str, int]) -> None:
        super().__init__()
        self.config = config
        architecture = config.full_architecture() | {"num_mel_bins": feature_dim}
        self.model = build_network(architecture)
        self.window_frames: int = architecture["max_source_positions"]  # of the encoder
        self.max_tokens: int = architecture["max_target_positions"]  # with the start and prompt
        self._size = WindowSize(config.window_seconds(), self.max_tokens)
        lora.add_adapters(self.model, config.lora)

    def load_checkpoint(self, folder: Path, tokenizers: Mapping[str, Tokenizer]) -> None:
        state = self.state_dict()
        names = [lora.plain_name(name) for name in state if not lora.is_adapter(name)]
        weights = lora.with_plain_weights(state, read_checkpoint_weights(folder, names))
        load_weights(self, weights, f"{folder}: its weights do not fit its config.json")

    def save_checkpoint(self, folder: Path, tokenizers: Mapping[str, Tokenizer]) -> None:
        save_whisper(folder, self.config, self.state_dict())

    def convert_weights(
        self, weights: Mapping[str, Tensor], settings: Mapping[str, Any]
    ) -> Mapping[str, Tensor]:
        """Keep adapters that are like this model's own. Fold any others into the layers."""
        stored = parse(LoraConfig, settings.get("lora", {"rank": 0}), "models.whisper.lora")
        if stored.model_copy(update={"dropout": self.config.lora.dropout}) == self.config.lora:
            return weights
        return lora.with_plain_weights(self.state_dict(), lora.merge_adapters(weights, stored))

    def lr_share(self, name: str) -> float:
        return self.config.lr_share

    def batch_preparer(self, context: PreparationContext) -> WindowPreparer:
        return WindowPreparer(context, self.config.tokenizer(), self._size, self.config.windows)

    def why_unlearnable(self, targets: Targets, frames: int) -> str | None:
        if frames > self.window_frames + 1:  # the last frame only reaches back into the clip
            return f"longer than Whisper's window of {self._size.seconds:g} s"
        if len(targets[TEXT_HEAD]) > self._size.clip_tokens:
            return f"more than the {self._size.clip_tokens} tokens that Whisper's window holds"
        return None

    def output_lengths(self, lengths: Tensor) -> Tensor:
        return (lengths + _SUBSAMPLING - 1) // _SUBSAMPLING

    def encode(self, features: Tensor, lengths: Tensor, chunk: int | None = None) -> Encoded:
        """Encode `features` (batch, time, mels). What is past a window's end is left out.

        The result has all frames of the window, and the decoder reads them all. Its `lengths` count
        those that hold the clip.
        """
        size = self.window_frames * _SUBSAMPLING
        features = F.pad(features, (0, 0, 0, size - features.shape[1]))
        is_real = valid_mask(lengths, size).unsqueeze(2)
        window = torch.where(is_real, features, whisper_silence(features, is_real))
        frames = self.model.encoder(window.transpose(1, 2)).last_hidden_state
        return Encoded(frames, self.output_lengths(lengths).clamp(max=self.window_frames))

    def token_logits(self, encoded: Encoded, inputs: Tensor) -> Tensor:
        decoder = self.model.decoder
        output = run_decoder(decoder, inputs, start_state(decoder, encoded.frames))
        return output_logits(decoder, output)

    def token_loss(self, encoded: Encoded, inputs: Tensor, labels: Tensor) -> Tensor:
        """Return the teacher-forced cross-entropy, summed over tokens and averaged over rows.

        `inputs` (batch, n) begin with the start token, and may be padded with any id. `labels` has
        the token that should follow each, or `NO_LABEL`.
        """
        decoder = self.model.decoder
        output = run_decoder(decoder, inputs, start_state(decoder, encoded.frames)).flatten(0, 1)
        labels = labels.flatten()
        if labels.is_cpu:  # a GPU would have to be waited for
            has_label = labels != NO_LABEL
            output = output[has_label]
            labels = labels[has_label]
        logits = output_logits(decoder, output).float()
        return F.cross_entropy(logits, labels, ignore_index=NO_LABEL, reduction="sum") / len(inputs)

    def losses(self, encoded: Encoded, batch: Batch) -> Losses:
        """Return the loss per window. A dev clip is a window by itself, without times."""
        if isinstance(batch, WindowBatch):
            loss = self.token_loss(
                encoded, self._with_language(batch.inputs, encoded), batch.labels
            )
        else:
            loss = self._clip_loss(encoded, batch)
        return Losses(loss, {"attention": loss})

    def _with_language(self, inputs: Tensor, encoded: Encoded) -> Tensor:
        """Return the decoder's `inputs`, with each window's language detected if none is set."""
        tokenizer = self.config.tokenizer()
        if tokenizer.language or not tokenizer.language_ids:
            return inputs
        prompts = start_prompts(self.model.decoder, tokenizer, encoded.frames)
        return torch.cat([prompts[:, :2], inputs[:, 2:]], dim=1)

    def _clip_loss(self, encoded: Encoded, batch: Batch) -> Tensor:
        """Return the loss of each clip's text and end token, after a prompt without times."""
        end_id = self.config.tokenizer().end_id
        prompts = start_prompts(self.model.decoder, self.config.tokenizer(), encoded.frames)
        ids, lengths = batch.targets["text"]
        ids = F.pad(ids, (0, 1))[:, : self.max_tokens - prompts.shape[1]]
        text = ids.masked_fill(~valid_mask(lengths, ids.shape[1]), end_id)
        labels = text.masked_fill(~valid_mask(lengths + 1, ids.shape[1]), NO_LABEL)
        labels = F.pad(labels, (prompts.shape[1] - 1, 0), value=NO_LABEL)
        return self.token_loss(encoded, torch.cat([prompts, text[:, :-1]], dim=1), labels)

    def search_windows(self, encoded: Encoded, options: WindowOptions) -> list[list[Hypothesis]]:
        return search_windows(self.model.decoder, self.config, encoded, options)

    def align_window(self, encoded: Encoded, words: Sequence[str]) -> list[WindowWord] | None:
        return align_window(self.model.decoder, self.config, encoded, words)
