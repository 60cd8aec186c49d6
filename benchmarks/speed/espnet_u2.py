"""U2++ from ESPnet's parts, with the weights of one of our models."""

import re

import torch
import torch.nn.functional as F
from espnet.nets.pytorch_backend.transformer.label_smoothing_loss import LabelSmoothingLoss
from espnet2.asr.ctc import CTC
from espnet2.asr.decoder.transformer_decoder import TransformerDecoder
from espnet2.asr.encoder.conformer_encoder import ConformerEncoder
from torch import Tensor, nn

from asrlab.models.batch import Batch
from asrlab.models.u2 import model as u2
from asrlab.nn.layers import sinusoids
from asrlab.nn.masks import reverse_each, valid_mask

# From our names to theirs, applied in order.
_NAMES = {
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
    def __init__(self, ours: u2.Model, features: int) -> None:
        super().__init__()
        self.config, units = ours.config, ours.ctc.out_features
        block = ours.config.encoder
        self.encoder = ConformerEncoder(
            *(features, block.width, block.heads, block.feed_forward, block.blocks),
            *(block.dropout, block.dropout),
            macaron_style=True,
            cnn_module_kernel=block.kernel,
            use_flash_attn=False,
        )
        self.ctc = CTC(units, block.width)
        self.decoder, self.reverse_decoder = (
            TransformerDecoder(
                *(units, block.width, block.heads, block.feed_forward, blocks),
                *(block.dropout, block.dropout),
                use_flash_attn=False,
            )
            for blocks in (self.config.decoder_blocks, self.config.reverse_blocks)
        )
        self.smoothed = LabelSmoothingLoss(units, -1, self.config.label_smoothing)
        self._copy(ours)
        self._count_positions_as_u2_does()

    def _copy(self, ours: u2.Model) -> None:
        shapes, state = {n: v.shape for n, v in self.state_dict().items()}, {}
        for name, value in ours.state_dict().items():
            if name == "encoder.project.weight":  # they flatten channels first
                value = value.unflatten(1, (-1, ours.encoder.second.out_channels)).mT
            if ".embedding." in name:  # they scale what it gives
                value = value / value.shape[1] ** 0.5
            for pattern, replacement in _NAMES.items():
                name = re.sub(pattern, replacement, name)
            if "key_value" in name:
                for part, half in zip(("linear_k", "linear_v"), value.chunk(2), strict=True):
                    state[name.replace("key_value", part)] = half
            else:
                state[name] = value.reshape(shapes[name])
        self.load_state_dict(state)
        for decoder in (self.decoder, self.reverse_decoder):
            for layer in decoder.decoders:
                layer.feed_forward.activation = nn.SiLU()

    def _count_positions_as_u2_does(self) -> None:
        """Forwards, and without the shift step, which spares ESPnet a little work."""
        positions = self.encoder.embed.out[1]
        positions.pe = sinusoids(positions.pe).unsqueeze(0)
        for layer in self.encoder.encoders:
            layer.self_attn.rel_shift = lambda scores: scores

    def forward(self, batch: Batch) -> Tensor:
        frames, lengths, _ = self.encoder(batch.features, batch.lengths)
        ids, sizes = batch.targets["text"]
        memory, losses = frames + sinusoids(frames), []
        for decoder, text in (
            (self.decoder, ids),
            (self.reverse_decoder, reverse_each(ids, sizes)),
        ):
            logits, _ = decoder(memory, lengths, F.pad(text, (1, 0)), sizes + 1)
            wanted = torch.where(valid_mask(sizes + 1, ids.shape[1] + 1), F.pad(text, (0, 1)), -1)
            losses.append(self.smoothed(logits, wanted))
        attention = losses[0].lerp(losses[1], self.config.reverse_weight)
        total: Tensor = attention.lerp(
            self.ctc(frames, lengths, ids, sizes), self.config.ctc_weight
        )
        return total
