"""Bundles of small models: overfitted to eight clips."""

import numpy as np
import torch
from safetensors.torch import save_file

from asrlab.audio.config import FeatureConfig
from asrlab.audio.loading import load_audio
from asrlab.audio.normalizer import Normalizer
from asrlab.data.dataset import pad_samples
from asrlab.lm.arpa import write_arpa
from asrlab.lm.config import LmConfig
from asrlab.lm.estimate import estimate
from asrlab.models.batch import Batch, pad_targets
from asrlab.models.config import resolve_family
from asrlab.models.greedy import greedy
from asrlab.nn.frontend import Frontend
from asrlab.runtime.bundle import Bundle, BundleConfig, write_bundle
from asrlab.text.estimate import VocabConfig, estimate_vocabulary
from asrlab.text.normalize import TextConfig
from asrlab.text.phones import PhoneConfig, Phonemizer
from asrlab.text.vocab import PHONE_FILE, TEXT_FILE
from asrlab.training.config import ScheduleConfig
from asrlab.training.distributed import DistributedContext
from asrlab.training.loader import MicroBatches
from asrlab.training.schedules import lr_factor
from asrlab.training.settings import TrainingSettings
from asrlab.training.step import TrainStep
from forms import build, configure
from helpers import SENTENCES


def overfit(model, next_batch, is_done):
    """Train for 300 steps, or until `is_done()`, which is asked at every tenth."""
    train_step = TrainStep(model, TrainingSettings(1, 0.02, 0), DistributedContext(model.device))
    schedule = ScheduleConfig(warmup_steps=10, decay_share=0.9)
    for step in range(1, 301):
        work = MicroBatches([(next_batch(), 1.0)], 8, 0)
        train_step.step(work, lr_factor(schedule, step, 300, 0))
        if step % 10 == 0 and is_done():
            return


def train_bundle(form, speech, folder, device="cpu", shifted=False):
    """Overfit a model, write it to `folder`/bundle, and return its greedy hypotheses.

    A `shifted` model learns the clips with varying silence around them, which takes longer.
    """
    files = sorted(speech.glob("wav/train/m1/*.wav"))
    clips = [load_audio(file, 16000) for file in files]
    samples = pad_samples(clips)
    _, feature_config, _ = resolve_family(configure(form), FeatureConfig(), 16000, None)
    raw = zip(*Frontend(feature_config, 16000, None)(*samples), strict=True)
    normalizer = Normalizer.estimate(values[:length].numpy() for values, length in raw)
    frontend = Frontend(feature_config, 16000, normalizer)
    rng = np.random.default_rng(0)
    features, lengths = (x.to(device) for x in frontend(*samples))
    texts = {"text": SENTENCES, "phone": [*map(Phonemizer(PhoneConfig(), TextConfig()), SENTENCES)]}
    vocabs = {
        head: estimate_vocabulary(texts[head], VocabConfig(unit=unit))
        for head, unit in {"text": "char", "phone": "word"}.items()
    }
    sizes = {head: len(vocab) for head, vocab in vocabs.items()}
    model = build(form, sizes, features.shape[2]).to(device)
    heads = model.config.heads()
    rows = [{head: vocabs[head].encode(texts[head][i]) for head in heads} for i in range(8)]

    @torch.no_grad()
    def decode():
        hypotheses = greedy(model, model.eval().encode(features, lengths))
        return [vocabs["text"].decode(hypothesis.tokens) for hypothesis in hypotheses]

    def next_batch():
        if not shifted:
            return Batch(features, lengths, pad_targets(rows, device))
        moved = [np.pad(clip[1400:-1400], rng.integers(3000, size=2)) for clip in clips]
        return Batch(*frontend(*pad_samples(moved)), pad_targets(rows, device))

    overfit(model, next_batch, lambda: not shifted and decode() == SENTENCES)

    folder.mkdir(exist_ok=True)
    save_file(model.state_dict(), folder / "weights")
    normalizer.save(folder / "normalizer", feature_config, 16000)
    vocabs["text"].save(folder / "vocab" / TEXT_FILE)
    vocabs["phone"].save(folder / "vocab" / PHONE_FILE)
    config = BundleConfig(
        model=form.split("-")[0],
        model_settings=model.config.model_dump(),
        heads=list(heads),
        features=feature_config,
        decoders=["beam"],
        piece_seconds=2.0,
    )
    parts = (folder / name for name in ("weights", "normalizer", "vocab"))
    write_arpa(folder / "lm", estimate(map(str.split, SENTENCES), LmConfig()))
    write_bundle(folder / "bundle", Bundle(config, *parts, folder / "lm"))
    return decode()
