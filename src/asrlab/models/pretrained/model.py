"""A public wav2vec2, HuBERT or WavLM encoder, from `transformers`, under a CTC head of ours.

The encoder is a front (convolutions, a projection and a position embedding) and then Transformer
layers. It has one more layer norm: before the layers in a post-norm encoder, and after them in a
pre-norm one, which `transformers` calls `do_stable_layer_norm`.
"""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from asrlab.core.errors import AsrlabError
from asrlab.models.base import CtcModel, FineTuned
from asrlab.models.batch import Batch
from asrlab.models.preparation import BatchPreparer, PreparationContext
from asrlab.models.pretrained.checkpoint import build_encoder, read_encoder_weights
from asrlab.models.pretrained.config import Config
from asrlab.models.pretrained.ctc_head import copy_head
from asrlab.models.pretrained.frozen_cache import CachingPreparer, FrozenBatch
from asrlab.models.pretrained.saving import save_ctc_model
from asrlab.nn.encoded import Encoded
from asrlab.nn.layers import Dropout, Output
from asrlab.nn.linear import Linear
from asrlab.nn.masks import attention_mask, valid_mask, zero_padding
from asrlab.nn.tracing import Tensors, as_size, loop_over, pad_time
from asrlab.text.tokenizer import Tokenizer

_MASK_FRAMES = 10  # the length of a masked span
_WAVEFORM_EPSILON = 1e-7  # added to a clip's variance, as in `transformers`
_HEAD_PREFIX = "ctc."
# For each part of the encoder, the prefix of its weights here and in `transformers`.
_CHECKPOINT_PREFIXES = {
    "convolutions": "feature_extractor.conv_layers",
    "projection": "feature_projection",
    "positions": "encoder.pos_conv_embed",
    "norm": "encoder.layer_norm",
    "layers": "encoder.layers",
}


class Model(CtcModel, FineTuned):
    """Its features are the waveform, cut into frames of `feature_dim` samples that do not overlap.

    The frozen part, which is the front and the lowest layers, always runs in evaluation mode.
    """

    config: Config

    def __init__(self, config: Config, feature_dim: int, vocab_sizes: Mapping[str, int]) -> None:
        super().__init__()
        self.config = config
        self._frame_samples = feature_dim
        network = build_encoder(config.architecture, config.dropout)
        self._network_config = network.config
        self._is_pre_norm = network.config.do_stable_layer_norm
        all_layers = network.encoder.layers
        kept_layers = config.layers or len(all_layers)
        if not config.frozen_layers <= kept_layers <= len(all_layers):
            raise AsrlabError(
                f"models.pretrained: the checkpoint has {len(all_layers)} layers, so "
                "`layers` can be at most that, and frozen_layers at most `layers`"
            )
        self.convolutions = network.feature_extractor.conv_layers
        self.projection = network.feature_projection
        self.positions = network.encoder.pos_conv_embed
        self.norm = network.encoder.layer_norm
        self.layers = all_layers[:kept_layers]
        for module in self.modules():
            if type(module) is nn.Linear:
                module.__class__ = Linear  # the same weights, with a faster product on a CPU
        self.dropout = Dropout(config.dropout)
        self.ctc = Output(network.config.hidden_size, vocab_sizes["text"])
        for part in self._frozen_parts():
            part.requires_grad_(False).eval()

    def _frozen_parts(self) -> list[nn.Module]:
        """Return the modules that do not learn."""
        if not self.config.freeze_front:
            return []
        front = [self.convolutions, self.projection, self.positions]
        if not self._is_pre_norm:
            front.append(self.norm)
        return [*front, *self.layers[: self.config.frozen_layers]]

    def train(self, mode: bool = True) -> Self:
        """Set the mode of the parts that learn. The frozen ones stay without dropout."""
        super().train(mode)
        for part in self._frozen_parts():
            part.eval()
        return self

    def load_checkpoint(self, folder: Path, tokenizers: Mapping[str, Tokenizer]) -> None:
        """Load the encoder's weights, and what fits of the checkpoint's CTC layer."""
        stored = read_encoder_weights(folder, self._network_config)
        # Without its top layers, the encoder does not give the frames that the stored head read.
        if len(self.layers) == self._network_config.num_hidden_layers:
            copy_head(folder, self.ctc, tokenizers["text"])
        weights = self.state_dict()
        for name in weights:
            if not name.startswith(_HEAD_PREFIX):
                weights[name] = stored[_checkpoint_name(name)]
        self.load_state_dict(weights)

    def save_checkpoint(self, folder: Path, tokenizers: Mapping[str, Tokenizer]) -> None:
        encoder = {
            _checkpoint_name(name): weight
            for name, weight in self.state_dict().items()
            if not name.startswith(_HEAD_PREFIX)
        }
        architecture = self.config.architecture | {"num_hidden_layers": len(self.layers)}
        save_ctc_model(folder, architecture, encoder, self.ctc.state_dict(), tokenizers["text"])

    def lr_share(self, name: str) -> float:
        """Return 1 for a parameter of the CTC layer, and `encoder_lr` for any other."""
        return 1.0 if name.startswith(_HEAD_PREFIX) else self.config.encoder_lr

    def batch_preparer(self, context: PreparationContext) -> BatchPreparer:
        """Cache the frozen part's output, if `cached_variants` is set and the run has a folder.

        A GPU trains on the same augmented forms, but computes the frozen part in every step: the
        cache would have the host wait for the device, and then the device for the disk.
        """
        variants = self.config.cached_variants
        if not variants or not context.cache_dir:
            return super().batch_preparer(context)
        if self.device.type == "cpu":
            return CachingPreparer(context, self.frozen_frames, context.cache_dir, variants)
        preparer = super().batch_preparer(context)
        preparer.augmentation_variants = variants
        return preparer

    def output_lengths(self, lengths: Tensor) -> Tensor:
        """Return the frames, at least one each, that the unpadded convolutions leave."""
        network = self._network_config
        lengths = lengths * self._frame_samples
        for kernel, stride in zip(network.conv_kernel, network.conv_stride, strict=True):
            lengths = (lengths - kernel) // stride + 1
        return lengths.clamp(min=1)

    def frame_centres(self) -> slice:
        first = self._receptive_field() // 2 // self._frame_samples
        stride_samples = math.prod(self._network_config.conv_stride)
        return slice(first, None, stride_samples // self._frame_samples)

    def encode(self, features: Tensor, lengths: Tensor, chunk: int | None = None) -> Encoded:
        """Encode `features` (batch, time, samples). Attention is unlimited; `chunk` is unused."""
        return self._run_trained_layers(*self.frozen_frames(features, lengths))

    def encode_batch(self, batch: Batch) -> Encoded:
        """Encode a batch, skipping the frozen part if the batch comes from its cache."""
        if isinstance(batch, FrozenBatch):
            return self._run_trained_layers(batch.features, batch.lengths)
        return super().encode_batch(batch)

    def frozen_frames(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Run the front and the frozen layers. Returns frames (batch, time, width) and lengths."""
        frame_counts = self.output_lengths(lengths)
        if features.is_cpu:
            x = self._run_front_by_clip(features, lengths, as_size(frame_counts.max()))
        else:
            x = self._run_front_on_batch(features, lengths, frame_counts)
        x = self._run_layers(x, frame_counts, slice(self.config.frozen_layers))
        return x, frame_counts

    def _run_front_by_clip(self, features: Tensor, lengths: Tensor, longest: int) -> Tensor:
        """Return the first layer's input (batch, longest, width), computed for each clip alone.

        That keeps padding out of the front's norms, and spends no time on it.
        """

        def run_clip(state: Tensors, clip: Tensors) -> tuple[Tensors, Tensor]:
            """One pass of `loop_over`, the loop that an export can trace. It carries no state."""
            clip_features, length = clip
            samples = clip_features[: as_size(length)].flatten()
            return (), pad_time(self._run_front(samples), longest)[0]

        _, x = loop_over(run_clip, (), (features, lengths), 0)
        return x

    def _run_front(self, samples: Tensor) -> Tensor:
        """Turn one clip's samples (time,) into the first layer's input (1, frames, width)."""
        if self.config.architecture.get("do_normalize", True):
            samples = F.layer_norm(samples, samples.shape, eps=_WAVEFORM_EPSILON)
        x: Tensor = pad_time(samples.unsqueeze(0), self._receptive_field()).unsqueeze(1)
        for layer in self.convolutions:
            x = layer(x)
        return self._add_positions(_hidden_states(self.projection(x.transpose(1, 2))))

    def _run_front_on_batch(
        self, features: Tensor, lengths: Tensor, frame_counts: Tensor
    ) -> Tensor:
        """Compute `_run_front` for all clips at once, as (batch, frames, width). It is for a GPU.

        The convolutions have no padding, so a real frame reads only real samples. The norms over
        time take their statistics from those alone.
        """
        samples = features.flatten(1)
        counts = lengths * self._frame_samples  # of each clip's real steps in `x`
        if self.config.architecture.get("do_normalize", True):
            samples = _standardize(samples.unsqueeze(1), counts, _WAVEFORM_EPSILON).squeeze(1)
        x = pad_time(samples, self._receptive_field()).unsqueeze(1)
        counts = counts.clamp(min=self._receptive_field())
        first_layer, *later_layers = self.convolutions
        if self._network_config.feat_extract_norm == "group":  # each channel is a group
            convolution = first_layer.conv
            norm = first_layer.layer_norm
            counts = (counts - convolution.kernel_size[0]) // convolution.stride[0] + 1
            x = convolution(x)
            standardized = _standardize(x, counts, norm.eps)
            scaled = norm.bias.unsqueeze(1).addcmul(standardized, norm.weight.unsqueeze(1))
            x = first_layer.activation(scaled.to(x.dtype))
        else:
            x = first_layer(x)
        for layer in later_layers:
            x = layer(x)
        x = _hidden_states(self.projection(x.transpose(1, 2)))
        return self._add_positions(zero_padding(x, frame_counts))

    def _add_positions(self, x: Tensor) -> Tensor:
        """Finish the front: add the position embedding to (batch, frames, width), zero-padded."""
        positions: Tensor = self.positions(x)
        x = x + positions
        if not self._is_pre_norm:
            x = self.norm(x)
        return x

    def _receptive_field(self) -> int:
        """Return the samples that the convolutions need to give one frame."""
        samples = 1
        for layer in reversed(self.convolutions):
            samples = (samples - 1) * layer.conv.stride[0] + layer.conv.kernel_size[0]
        return samples

    def _run_trained_layers(self, x: Tensor, lengths: Tensor) -> Encoded:
        """Run the layers above the frozen ones on the result of `frozen_frames`."""
        if self.training and self.config.mask_share:
            x = _mask_spans(x, self.config.mask_share)
        x = self._run_layers(x, lengths, slice(self.config.frozen_layers, None))
        if self._is_pre_norm:
            x = self.norm(x)
        return Encoded(self.dropout(x), lengths)

    def _run_layers(self, x: Tensor, lengths: Tensor, layer_range: slice) -> Tensor:
        """Run some of the Transformer layers on `x` (batch, time, width)."""
        size = x.shape[1]
        valid = valid_mask(lengths, size)
        if self._network_config.model_type == "wavlm":
            # All of WavLM's layers use the relative position bias that the first one holds.
            bias = self.layers[0].attention.compute_bias(size, size).repeat(x.shape[0], 1, 1)
            arguments = {"attention_mask": valid, "position_bias": bias}
        else:
            arguments = {"attention_mask": attention_mask(valid)}
        for layer in self.layers[layer_range]:
            x = _hidden_states(layer(x, **arguments))
        return x


def _checkpoint_name(name: str) -> str:
    """Return the name that a weight of the encoder has in `transformers`."""
    part, _, name_in_part = name.partition(".")
    return f"{_CHECKPOINT_PREFIXES[part]}.{name_in_part}"


def _standardize(x: Tensor, lengths: Tensor, epsilon: float) -> Tensor:
    """Give each channel of (batch, channels, time) mean 0 and variance 1 over its clip's length.

    The result is in float32, and zero past `lengths` (batch,).
    """
    valid = valid_mask(lengths, x.shape[2]).unsqueeze(1)
    counts = lengths.view(-1, 1, 1)
    mean = (x * valid).sum(dim=2, keepdim=True, dtype=torch.float32) / counts
    centred = (x - mean) * valid
    variance = centred.square().sum(dim=2, keepdim=True) / counts
    return centred * (variance + epsilon).rsqrt()


def _mask_spans(x: Tensor, share: float) -> Tensor:
    """Zero random spans of frames in `x` (batch, time, width), about `share` of all frames."""
    is_start = torch.rand_like(x[..., 0]) < share / _MASK_FRAMES
    # A frame is masked if a span starts at it, or less than a span's length before it.
    padded_starts = F.pad(is_start.float(), (_MASK_FRAMES - 1, 0))
    is_masked = F.max_pool1d(padded_starts, _MASK_FRAMES, 1)
    return x * (1 - is_masked).unsqueeze(2)


def _hidden_states(result: Tensor | tuple[Tensor, ...]) -> Tensor:
    """Return the frames from a `transformers` module. Some return them first in a tuple."""
    return result[0] if isinstance(result, tuple) else result
