"""Every family and form at a small size, and training one by heart on eight clips."""

import numpy as np
import torch
from safetensors.torch import save_file

from asrlab.audio.augment import Augmentation
from asrlab.audio.config import AugmentConfig, FeatureConfig
from asrlab.audio.frontend import Frontend
from asrlab.audio.loading import load_audio
from asrlab.audio.normalizer import Normalizer
from asrlab.core import registry
from asrlab.core.config import merge
from asrlab.data.config import SamplerConfig
from asrlab.data.dataset import pad_samples, pad_targets
from asrlab.inference.bundle import Bundle, BundleConfig, write_bundle
from asrlab.lm.arpa import write_arpa
from asrlab.lm.config import LmConfig
from asrlab.lm.estimate import estimate
from asrlab.models.base import Batch, build_model, family_config
from asrlab.models.search import greedy
from asrlab.text.estimate import VocabConfig, estimate_vocabulary
from asrlab.text.normalize import TextConfig
from asrlab.text.phones import PhoneConfig, Phonemizer
from asrlab.text.vocab import PHONE_FILE, TEXT_FILE
from asrlab.training.config import OptimizerConfig, ScheduleConfig
from asrlab.training.loop import Trainer, TrainingData, TrainingSettings
from helpers import SENTENCES

FORMS = {name: {} for name in registry.names("models")} | {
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
    "u2-published": {
        "encoder": {"macaron": True, "conv_first": False, "positions": "relative", "kernel": 8}
    },
    "u2-transformer": {"encoder": {"kernel": 0, "positions": "absolute"}, "reverse_blocks": 0},
    "u2-attention": {"ctc_weight": 0, "dynamic_chunks": False, "reverse_blocks": 0},
    "transducer-lstm": {"predictor": "lstm", "ctc_weight": 0},
    "transducer-causal": {"encoder": {"causal": True}, "chunk": 5, "left_chunks": 2},
    "conformer_ctc-phones": {
        "ctc_units": "phone",
        "head_blocks": 1,
        "translator_blocks": 1,
        "encoder": {"conv_expansion": 2},
    },
    "conformer_ctc-blocks": {"stream_frames": 8, "head_blocks": 1},
    "chunk_conformer-published": {"delay": 0, "encoder": {"conv_norm": "batch"}},
}
SMALL = {"encoder": {"width": 48, "feed_forward": 64, "blocks": 2, "middle_block": 1}}
SIZES = {"text": 12, "phone": 9}
STREAMING = [
    "u2",
    "u2-published",
    "u2-transformer",
    "transducer-causal",
    "chunk_conformer",
    "chunk_conformer-published",
    "conformer_ctc-blocks",
    "deepspeech2-forward",
]


def build(form, sizes=SIZES, features=40):
    name = form.split("-")[0]
    small = SMALL if "encoder" in registry.load("models", name).Config.model_fields else {}
    return build_model(name, family_config(name, merge(small, FORMS[form])), features, sizes)


def overfit(model, next_batch, is_done):
    optimizer, schedule = OptimizerConfig(), ScheduleConfig(warmup_steps=10, decay_share=0.9)
    settings = TrainingSettings(
        1, 0.02, 0, SamplerConfig(), Augmentation(AugmentConfig()), optimizer, schedule
    )
    trainer = Trainer(model, None, TrainingData(None, {}, [], []), settings)
    trainer.total_steps = 300
    for step in range(1, trainer.total_steps + 1):
        trainer.step(next_batch())
        if step % 10 == 0 and is_done():
            return


def train_bundle(form, speech, folder, device="cpu", shifted=False):
    """Writes `folder`/bundle, and returns what the model in memory hears.

    A `shifted` model learns the clips with varying silence around them, which takes longer.
    """
    files = sorted(speech.glob("wav/train/m1/*.wav"))
    clips = [load_audio(file, 16000) for file in files]
    samples = pad_samples(clips)
    raw = zip(*Frontend(FeatureConfig(), 16000, None)(*samples), strict=True)
    normalizer = Normalizer.estimate(values[:length].numpy() for values, length in raw)
    frontend, draw = Frontend(FeatureConfig(), 16000, normalizer), np.random.default_rng(0)
    features, lengths = (x.to(device) for x in frontend(*samples))
    texts = {"text": SENTENCES, "phone": [*map(Phonemizer(PhoneConfig(), TextConfig()), SENTENCES)]}
    vocabs = {
        head: estimate_vocabulary(texts[head], VocabConfig(unit=unit))
        for head, unit in {"text": "char", "phone": "word"}.items()
    }
    model = build(form, {head: len(vocab) for head, vocab in vocabs.items()}).to(device)
    heads = model.config.heads()
    rows = [{head: vocabs[head].encode(texts[head][i]) for head in heads} for i in range(8)]

    @torch.no_grad()
    def hear():
        found = greedy(model, model.eval().encode(features, lengths))
        return [vocabs["text"].decode(hypothesis.tokens) for hypothesis in found]

    def next_batch():
        if not shifted:
            return Batch(features, lengths, pad_targets(rows, device))
        moved = [np.pad(clip[1400:-1400], draw.integers(3000, size=2)) for clip in clips]
        return Batch(*frontend(*pad_samples(moved)), pad_targets(rows, device))

    overfit(model, next_batch, lambda: not shifted and hear() == SENTENCES)

    folder.mkdir(exist_ok=True)
    save_file(model.state_dict(), folder / "weights")
    normalizer.save(folder / "normalizer", FeatureConfig(), 16000)
    vocabs["text"].save(folder / "vocab" / TEXT_FILE)
    vocabs["phone"].save(folder / "vocab" / PHONE_FILE)
    config = BundleConfig(
        model=form.split("-")[0],
        model_settings=model.config.model_dump(),
        heads=list(heads),
        decoders=["beam"],
        piece_seconds=2.0,
    )
    parts = (folder / name for name in ("weights", "normalizer", "vocab"))
    write_arpa(folder / "lm", estimate(map(str.split, SENTENCES), LmConfig()))
    write_bundle(folder / "bundle", Bundle(config, *parts, folder / "lm"))
    return hear()
