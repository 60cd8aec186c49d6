"""Every family and form at a small size, and random batches. Needs no corpus and no driver.

A form is a family with some of its settings changed. It is named `family` or `family-variant`.
"""

import pytest
import torch

from asrlab.core import registry
from asrlab.core.config import merge
from asrlab.core.errors import AsrlabError
from asrlab.models.base import build_model
from asrlab.models.batch import Batch, pad_targets
from asrlab.models.config import family_config
from asrlab.search.base import reads_phones

CPU = torch.device("cpu")
# Whisper has tokens and features of its own, and is tested on `tiny_whisper.py`.
FAMILIES = [name for name in registry.names("models") if name != "whisper"]
TINY_ENCODER = {
    "hidden_size": 48,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "conv_dim": [24, 24, 24],
    "conv_kernel": [80, 5, 5],
    "conv_stride": [20, 4, 4],
    "num_conv_pos_embeddings": 16,
    "num_conv_pos_embedding_groups": 4,
}
THAWED = {"freeze_front": False, "frozen_layers": 0, "cached_variants": 0, "encoder_lr": 0.5}
LARGE_KIND = {"do_stable_layer_norm": True, "feat_extract_norm": "layer"}
SMALL_ZIPFORMER = {
    "kind": "zipformer",
    "front_channels": [4, 8, 8],
    "stacks": [{"width_share": 0.5, "kernel": 5}, {"downsampling": 4, "kernel": 3}],
    "middle_stack": 1,
}
FORMS = {name: {} for name in FAMILIES} | {
    "pretrained": THAWED | {"architecture": TINY_ENCODER},
    "pretrained-wavlm": THAWED
    | {"architecture": TINY_ENCODER | LARGE_KIND | {"model_type": "wavlm"}},
    "jasper-dense": {
        "residual": "dense",
        "separable": False,
        "body": [{"kernel": 5, "channels": 32}, {"kernel": 4, "channels": 48}],
        "repeats": 2,
        "epilogue": [{"kernel": 5, "channels": 48, "dilation": 2}],
    },
    "deepspeech2-lstm": {"cell": "lstm", "conv_layers": 1, "recurrent_layers": 1},
    "deepspeech2-rnn": {"cell": "rnn", "conv_layers": 3, "width": 64},
    "deepspeech2-forward": {"bidirectional": False, "width": 64},
    "deepspeech2-standard": {"cell": "standard_gru", "recurrent_layers": 1, "width": 64},
    "u2-published": {
        "encoder": {"macaron": True, "conv_first": False, "positions": "relative", "kernel": 8}
    },
    "u2-transformer": {"encoder": {"kernel": 0, "positions": "absolute"}, "reverse_blocks": 0},
    "u2-attention": {"ctc_weight": 0, "dynamic_chunks": False, "reverse_blocks": 0},
    "transducer-lstm": {"predictor": "lstm", "ctc_weight": 0, "band": None},
    "transducer-causal": {"encoder": {"causal": True}, "chunk": 5, "left_chunks": 2},
    "conformer_ctc-phones": {
        "ctc_units": "phone",
        "head_blocks": 1,
        "translator_blocks": 1,
        "encoder": {"conv_expansion": 2},
    },
    "conformer_ctc-blocks": {"stream_frames": 8, "head_blocks": 1},
    "conformer_ctc-zipformer": {"encoder": SMALL_ZIPFORMER},
    "u2-zipformer": {"encoder": SMALL_ZIPFORMER, "left_chunks": 2, "reverse_blocks": 0},
    "chunk_conformer-published": {"delay": 0, "encoder": {"conv_norm": "batch"}},
}
# `FORMS` as a test's parameters, of which `make test` runs only the families.
FORMS_WITH_SLOW_VARIANTS = [
    pytest.param(form, marks=[] if form in FAMILIES else pytest.mark.slow) for form in FORMS
]
SMALL = {"encoder": {"width": 48, "feed_forward": 64, "blocks": 2, "middle_block": 1}}
SIZES = {"text": 12, "phone": 9}  # of each head's vocabulary


def configure(form, changes=None):
    """Return a form's `Config`, with a small encoder and any further `changes`."""
    name = form.split("-")[0]
    small = SMALL if "encoder" in registry.load("models", name).Config.model_fields else {}
    return family_config(name, merge(merge(small, FORMS[form]), changes or {}))


def build(form, sizes=SIZES, features=40, changes=None):
    """Return a form's model with random weights, for features of `features` bins."""
    return build_model(form.split("-")[0], configure(form, changes), features, sizes)


def random_batch(lengths, heads):
    """Return clips of `lengths` frames of noise, with a token for each 25 frames, up to three."""
    clips = [torch.randn(length, 40) for length in lengths]
    rows = [
        {head: [1 + i, 5, 3][: length // 25] for head in heads} for i, length in enumerate(lengths)
    ]
    features = torch.nn.utils.rnn.pad_sequence(clips, batch_first=True)
    return Batch(features, torch.tensor(lengths), pad_targets(rows, "cpu"))


def searches_of(form):
    """Return the names of the searches that a form can use."""
    capabilities = set(configure(form).capabilities())
    return [
        name
        for name in registry.names("search")
        if all(capabilities.intersection(group) for group in registry.load("search", name).REQUIRES)
        and not reads_phones(name)
    ]


def _can_stream(form):
    try:
        configure(form).stream_chunk()
    except AsrlabError:
        return False
    return True


STREAMING = [form for form in FORMS if _can_stream(form)]
