"""U2++ from ESPnet's parts, with the weights of one of our models."""

import re
from typing import cast

import torch
import torch.nn.functional as F
from espnet.nets.pytorch_backend.transformer.label_smoothing_loss import LabelSmoothingLoss
from espnet2.asr.ctc import CTC
from espnet2.asr.decoder.transformer_decoder import TransformerDecoder
from espnet2.asr.encoder.conformer_encoder import ConformerEncoder
from torch import Tensor, nn

from asrlab.models.batch import Batch
from asrlab.models.u2 import model as u2
from asrlab.nn.encoders.conformer.config import Config as ConformerConfig
from asrlab.nn.layers import sinusoids
from asrlab.nn.masks import reverse_each, valid_mask

_PADDING_ID = -1  # the target that ESPnet's loss ignores

# Substitutions that turn the name of one of our weights into ESPnet's, applied in order.
_RENAMES = {
    r"^encoder\.first": "encoder.embed.conv.0",
    r"^encoder\.second": "encoder.embed.conv.2",
    r"^encoder\.project": "encoder.embed.out.0",
    r"^encoder\.blocks\.(\d+)\.before\.0": r"encoder.encoders.\1.norm_ff_macaron",
    r"^encoder\.blocks\.(\d+)\.after\.0": r"encoder.encoders.\1.norm_ff",
    r"^encoder\.blocks\.(\d+)\.norm": r"encoder.encoders.\1.norm_final",
    r"^encoder\.blocks": "encoder.encoders",
    r"decoder\.blocks": "decoder.decoders",
    r"coder\.norm": "coder.after_norm",
    r"\.embedding": ".embed.0",
    r"\.output": ".output_layer",
    r"^ctc": "ctc.ctc_lo",
    r"\.attention_norm": ".norm_mha",
    r"\.own_norm": ".norm1",
    r"\.source_norm": ".norm2",
    r"\.after\.0": ".norm3",
    r"\.before\.": ".feed_forward_macaron.w_",
    r"\.after\.": ".feed_forward.w_",
    r"w_4": "w_2",
    r"\.conv\.norm": ".norm_conv",
    r"\.conv\.gate": ".conv_module.pointwise_conv1",
    r"\.conv\.depthwise": ".conv_module.depthwise_conv",
    r"\.conv\.inner_norm": ".conv_module.norm",
    r"\.conv\.out": ".conv_module.pointwise_conv2",
    r"\.(attention|own)\.": ".self_attn.",
    r"\.source\.": ".src_attn.",
    r"attn\.query": "attn.linear_q",
    r"attn\.out": "attn.linear_out",
    r"attn\.position\.": "attn.linear_pos.",
    r"content_bias": "pos_bias_u",
    r"position_bias": "pos_bias_v",
}


class EspnetU2(nn.Module):
    """ESPnet's Conformer, CTC and two decoders, set up to compute the same loss as `ours`."""

    def __init__(self, ours: u2.Model, feature_dim: int) -> None:
        super().__init__()
        self.config = ours.config
        units = ours.ctc.out_features
        shape = cast(ConformerConfig, ours.config.encoder)
        self.encoder = ConformerEncoder(
            feature_dim,
            output_size=shape.width,
            attention_heads=shape.heads,
            linear_units=shape.feed_forward,
            num_blocks=shape.blocks,
            dropout_rate=shape.dropout,
            positional_dropout_rate=shape.dropout,
            macaron_style=True,
            cnn_module_kernel=shape.kernel,
            use_flash_attn=False,
        )
        self.ctc = CTC(units, shape.width)
        self.decoder = _build_decoder(units, shape, self.config.decoder_blocks)
        self.reverse_decoder = _build_decoder(units, shape, self.config.reverse_blocks)
        self.smoothed_loss = LabelSmoothingLoss(units, _PADDING_ID, self.config.label_smoothing)
        self._copy_weights(ours, subsampling_channels=shape.subsampling_channels[1])
        self._use_our_positions()

    def _copy_weights(self, ours: u2.Model, subsampling_channels: int) -> None:
        """Load every weight of `ours`, under ESPnet's name and in its layout."""
        shapes = {name: value.shape for name, value in self.state_dict().items()}
        weights = {}
        for name, value in ours.state_dict().items():
            if name == "encoder.project.weight":  # ESPnet flattens channels before bins
                value = value.unflatten(1, (-1, subsampling_channels)).mT
            if ".embedding." in name:  # ESPnet multiplies embeddings by the root of their width
                value = value / value.shape[1] ** 0.5
            for pattern, replacement in _RENAMES.items():
                name = re.sub(pattern, replacement, name)
            if "key_value" in name:  # one matrix here, two there
                keys, values = value.chunk(2)
                weights[name.replace("key_value", "linear_k")] = keys
                weights[name.replace("key_value", "linear_v")] = values
            else:
                weights[name] = value.reshape(shapes[name])
        self.load_state_dict(weights)

    def _use_our_positions(self) -> None:
        """Make relative attention count positions forwards and skip its shift, as U2's does.

        That spares ESPnet a little work.
        """
        positions = self.encoder.embed.out[1]
        positions.pe = sinusoids(positions.pe).unsqueeze(0)
        for layer in self.encoder.encoders:
            layer.self_attn.rel_shift = lambda scores: scores

    def forward(self, batch: Batch) -> Tensor:
        """Return U2++'s loss per clip: the two decoders' and CTC, mixed by our weights."""
        frames, frame_counts, _ = self.encoder(batch.features, batch.lengths)
        ids, token_counts = batch.targets["text"]
        memory = frames + sinusoids(frames)

        def decoder_loss(decoder: nn.Module, texts: Tensor) -> Tensor:
            """Return the loss of `texts` (batch, tokens). Id 0 is the start and the end token."""
            logits, _ = decoder(memory, frame_counts, F.pad(texts, (1, 0)), token_counts + 1)
            is_target = valid_mask(token_counts + 1, texts.shape[1] + 1)
            targets = torch.where(is_target, F.pad(texts, (0, 1)), _PADDING_ID)
            loss: Tensor = self.smoothed_loss(logits, targets)
            return loss

        left_to_right = decoder_loss(self.decoder, ids)
        right_to_left = decoder_loss(self.reverse_decoder, reverse_each(ids, token_counts))
        attention = left_to_right.lerp(right_to_left, self.config.reverse_weight)
        ctc = self.ctc(frames, frame_counts, ids, token_counts)
        return attention.lerp(ctc, self.config.ctc_weight)


def _build_decoder(units: int, shape: ConformerConfig, blocks: int) -> TransformerDecoder:
    """Return ESPnet's Transformer decoder, with our SiLU in place of its ReLU."""
    decoder = TransformerDecoder(
        units,
        shape.width,
        attention_heads=shape.heads,
        linear_units=shape.feed_forward,
        num_blocks=blocks,
        dropout_rate=shape.dropout,
        positional_dropout_rate=shape.dropout,
        use_flash_attn=False,
    )
    for layer in decoder.decoders:
        layer.feed_forward.activation = nn.SiLU()
    return decoder
