"""Bundles of small models with random weights. Needs no corpus and no driver."""

from safetensors.torch import save_file

from asrlab.audio.normalizer import Normalizer
from asrlab.data.dataset import pad_samples
from asrlab.models.config import resolve_family
from asrlab.nn.frontend import Frontend
from asrlab.nn.layers import Output
from asrlab.runtime.bundle import Bundle, BundleConfig, write_bundle
from asrlab.text.estimate import VocabConfig, estimate_vocabulary
from asrlab.text.vocab import PHONE_FILE, TEXT_FILE, Vocabulary
from forms import build, configure


def small_vocabulary(unit, text="go left ƙo 10 don't stop"):
    """Return a vocabulary of the unit `char`, `word`, `bpe` or `unigram` for a few words."""
    size = {"bpe": 24, "unigram": 17}.get(unit)
    return estimate_vocabulary([text] * 3, VocabConfig(unit=unit, size=size))


def untrained_bundle(form, features, samples, folder, changes=None, rate=16000, vocabulary=None):
    """Write a bundle with random weights to `folder`/bundle, and return that path.

    Such a model gives a token for most frames, so any difference shows in its text.
    """
    features = resolve_family(configure(form, changes), features, rate, None)[1]
    words = Vocabulary("word", ["<blank>", "a", "b", "c"])
    vocabulary = vocabulary or words
    model = build(form, {"text": len(vocabulary), "phone": 4}, features.dimension(rate), changes)
    for layer in model.modules():
        if isinstance(layer, Output):
            layer.weight.data[0] = 0
            layer.bias.data[:] = 0
    save_file(model.state_dict(), folder / "weights")
    raw = Frontend(features, rate, None)(*pad_samples([samples]))
    Normalizer.estimate(raw[0].numpy()).save(folder / "normalizer", features, rate)
    vocabulary.save(folder / TEXT_FILE)
    words.save(folder / PHONE_FILE)
    config = BundleConfig(
        model=form.split("-")[0],
        model_settings=model.config.model_dump(),
        heads=list(model.config.heads()),
        features=features,
        sample_rate=rate,
        vocab_unit=vocabulary.unit,
        vad=False,  # so that any signal, however short, gives tokens
    )
    parts = Bundle(config, folder / "weights", folder / "normalizer", folder)
    write_bundle(folder / "bundle", parts)
    return folder / "bundle"
