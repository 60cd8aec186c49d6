"""A fetched encoder under a new CTC layer."""

from safetensors.torch import load_file

from asrlab.models.base import CtcModel, FineTuned
from asrlab.nn.encoders.base import build_encoder
from asrlab.nn.layers import Output


class Model(CtcModel, FineTuned):
    def __init__(self, config, feature_dim, vocab_sizes):
        super().__init__()
        self.config = config
        self.encoder = build_encoder(config.encoder, feature_dim)
        self.ctc = Output(config.encoder.width, vocab_sizes["text"])

    def load_checkpoint(self, folder, tokenizers):
        self.encoder.load_state_dict(load_file(folder / "model.safetensors"))

    def output_lengths(self, lengths):
        return self.encoder.output_lengths(lengths)

    def encode(self, features, lengths, chunk=None):
        return self.encoder(features, lengths)
