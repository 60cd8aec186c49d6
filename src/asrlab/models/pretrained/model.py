"""A public wav2vec2, HuBERT or WavLM encoder, from `transformers`, under a CTC head of ours."""

from collections.abc import Mapping
from pathlib import Path
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from asrlab.core.errors import AsrlabError
from asrlab.models.base import CtcModel
from asrlab.models.batch import Batch
from asrlab.models.pretrained import checkpoint
from asrlab.models.pretrained.config import Config
from asrlab.nn.encoded import Encoded
from asrlab.nn.layers import Dropout, Output
from asrlab.nn.linear import Linear
from asrlab.nn.masks import attention_mask, valid_mask
from asrlab.nn.tracing import Tensors, as_size, loop_over, pad_time
from asrlab.text.vocab import Vocabulary

_MASK_FRAMES = 10


class Model(CtcModel):
    """Its features are rows of samples. The frozen part always runs as in inference."""

    config: Config

    def __init__(self, config: Config, feature_dim: int, vocab_sizes: Mapping[str, int]) -> None:
        super().__init__()
        self.config, self._row_samples = config, feature_dim
        parts = checkpoint.build_encoder(config.architecture, config.dropout)
        self._shape = shape = parts.config
        if (
            not config.frozen_layers
            <= (count := config.layers or shape.num_hidden_layers)
            <= len(parts.encoder.layers)
        ):
            raise AsrlabError(
                f"models.pretrained: the checkpoint has {len(parts.encoder.layers)} layers, so "
                "`layers` can be at most that, and frozen_layers at most `layers`"
            )
        self.convolutions = parts.feature_extractor.conv_layers
        self.projection, self.positions = parts.feature_projection, parts.encoder.pos_conv_embed
        self.norm, self.layers = parts.encoder.layer_norm, parts.encoder.layers[:count]
        for layer in self.modules():
            if type(layer) is nn.Linear:
                layer.__class__ = Linear
        self.dropout = Dropout(config.dropout)
        self.ctc = Output(shape.hidden_size, vocab_sizes["text"])
        for part in self._frozen_parts():
            part.requires_grad_(False).eval()

    def _frozen_parts(self) -> list[nn.Module]:
        front = [self.convolutions, self.projection, self.positions]
        front += [] if self._shape.do_stable_layer_norm else [self.norm]
        return [*front, *self.layers[: self.config.frozen_layers]] * self.config.freeze_front

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for part in self._frozen_parts():
            part.eval()
        return self

    def load_pretrained(self, folder: Path, vocabularies: Mapping[str, Vocabulary]) -> None:
        names = {
            "feature_extractor.conv_layers.": "convolutions.",
            "feature_projection.": "projection.",
            "encoder.pos_conv_embed.": "positions.",
            "encoder.layer_norm.": "norm.",
            "encoder.layers.": "layers.",
        }
        weights = {
            ours + name.removeprefix(theirs): value
            for name, value in checkpoint.read_encoder(folder, self._shape).items()
            for theirs, ours in names.items()
            if name.startswith(theirs)
        }
        if len(self.layers) == self._shape.num_hidden_layers:  # else its head reads another layer
            checkpoint.copy_head(folder, self.ctc, vocabularies["text"])
        own = self.state_dict()
        self.load_state_dict(own | {name: weights[name] for name in own if name[:4] != "ctc."})

    def lr_share(self, name: str) -> float:
        return 1.0 if name.startswith("ctc.") else self.config.encoder_lr

    def output_lengths(self, lengths: Tensor) -> Tensor:
        lengths = lengths * self._row_samples
        for kernel, stride in zip(self._shape.conv_kernel, self._shape.conv_stride, strict=True):
            lengths = (lengths - kernel) // stride + 1
        return lengths.clamp(min=1)

    def encode(self, features: Tensor, lengths: Tensor, chunk: int | None = None) -> Encoded:
        return self._finish(*self.frozen_frames(features, lengths))

    def encode_batch(self, batch: Batch) -> Encoded:
        return (self._finish if batch.past_frozen else self.encode)(batch.features, batch.lengths)

    def frozen_frames(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Each clip goes through the front alone, since its norms would take padding in."""
        counts = self.output_lengths(lengths)
        size = as_size(counts.max())

        def front(_: Tensors, clip: Tensors) -> tuple[Tensors, Tensor]:
            rows, length = clip
            return (), pad_time(self._front(rows[: as_size(length)].flatten()), size)[0]

        _, x = loop_over(front, (), (features, lengths.cpu()), 0)
        return self._run_layers(x, counts, slice(self.config.frozen_layers)), counts

    def _front(self, samples: Tensor) -> Tensor:
        if self.config.architecture.get("do_normalize", True):
            samples = F.layer_norm(samples, samples.shape, eps=1e-7)
        least = 1
        for layer in reversed(self.convolutions):
            least = (least - 1) * layer.conv.stride[0] + layer.conv.kernel_size[0]
        x = pad_time(samples.unsqueeze(0), least).unsqueeze(1)
        for layer in self.convolutions:
            x = layer(x)
        x = _first(self.projection(x.transpose(1, 2)))
        x = x + self.positions(x)
        result: Tensor = x if self._shape.do_stable_layer_norm else self.norm(x)
        return result

    def _finish(self, x: Tensor, lengths: Tensor) -> Encoded:
        if self.training and self.config.mask_share:
            starts = torch.rand_like(x[..., 0]) < self.config.mask_share / _MASK_FRAMES
            spans = F.max_pool1d(F.pad(starts.float(), (_MASK_FRAMES - 1, 0)), _MASK_FRAMES, 1)
            x = x * (1 - spans).unsqueeze(2)
        x = self._run_layers(x, lengths, slice(self.config.frozen_layers, None))
        return Encoded(
            self.dropout(self.norm(x) if self._shape.do_stable_layer_norm else x), lengths
        )

    def _run_layers(self, x: Tensor, lengths: Tensor, which: slice) -> Tensor:
        valid = valid_mask(lengths, size := x.shape[1])
        arguments = {"attention_mask": attention_mask(valid)}
        if self._shape.model_type == "wavlm":  # all its layers use the first one's distances
            bias = self.layers[0].attention.compute_bias(size, size).repeat(x.shape[0], 1, 1)
            arguments = {"attention_mask": valid, "position_bias": bias}
        for layer in self.layers[which]:
            x = _first(layer(x, **arguments))
        return x


def _first(result: Tensor | tuple[Tensor, ...]) -> Tensor:
    """Some of these layers also return what only pretraining or the next layer needs."""
    return result[0] if isinstance(result, tuple) else result
