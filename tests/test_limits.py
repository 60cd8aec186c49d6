"""Sizes beyond reason, arguments of the wrong type and damaged statistics are refused in words."""

import re
import shutil

import numpy as np
import pytest
import torch

from asrlab import AsrlabError, Recognizer
from asrlab.audio.config import FeatureConfig
from asrlab.audio.loading import load_audio
from asrlab.audio.normalizer import Normalizer
from asrlab.core import registry
from asrlab.core.config import Settings, merge, parse, walk_fields
from asrlab.core.files import read_json, write_json
from asrlab.core.limits import MAX_SEARCH_WEIGHT
from asrlab.core.machine import MachineConfig
from asrlab.lm.arpa import write_arpa
from asrlab.lm.config import LmConfig
from asrlab.lm.estimate import estimate
from asrlab.models import size_guard
from asrlab.models.config import family_config
from asrlab.runtime.onnx_config import ExportConfig
from asrlab.stages.params import Params, parse_entries, parse_params
from forms import FORMS, build
from untrained import untrained_bundle

CLIP = "wav/train/m1/m1-0.wav"
SOUND = np.random.default_rng(0).normal(0, 0.1, 8000).astype(np.float32)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return untrained_bundle("u2", FeatureConfig(), SOUND, tmp_path_factory.mktemp("limits"))


@pytest.fixture
def bundle(original, tmp_path):
    """A copy without checksums, as from an earlier release."""
    ignore = shutil.ignore_patterns("SHA256SUMS")
    return shutil.copytree(original, tmp_path / "bundle", ignore=ignore)


def sections(section):
    yield section
    for _, value in section:
        for inner in value if isinstance(value, list) else [value]:
            if isinstance(inner, Settings):
                yield from sections(inner)


def test_only_the_seed_and_thresholds_take_a_huge_number():
    entries = [entry for group in parse_entries(Params()).values() for entry in group.values()]
    roots = [Params(), MachineConfig(), ExportConfig(), *entries]
    accepted = set()
    for schema in {type(section) for root in roots for section in sections(root)}:
        for name in schema.model_fields:
            for value in (10**12, -(10**12), 1e308, [10**12], [10**12, 10**12]):
                try:
                    parse(schema, {name: value})
                except AsrlabError as error:
                    assert name in str(error)
                else:
                    accepted.add(name)
    unlimited = {key for root in roots for key, _, about in walk_fields(root) if about.unlimited}
    assert accepted == {key.rpartition(".")[2] for key in unlimited}
    assert {"seed", "clip_norm", "margin", "max_seconds"} <= accepted


@pytest.mark.parametrize("family", registry.names("models"))
def test_no_size_of_a_network_can_be_a_million(family):
    # These only count layers that exist, or scale a value.
    harmless = ("frozen_layers", "lora.frozen_blocks", "lora.alpha")
    for key, value, _ in walk_fields(family_config(family, {})):
        if type(value) is int and key not in harmless:
            changes = 10**6
            for part in reversed(key.split(".")):
                changes = {part: changes}
            with pytest.raises(AsrlabError, match=key.rpartition(".")[2]):
                family_config(family, changes)


def test_other_sizes_have_limits():
    with pytest.raises(AsrlabError, match="processes: 1000000 is not valid"):
        parse_params({"processes": 10**6})
    with pytest.raises(AsrlabError, match="too large for a cache"):
        parse(ExportConfig, {"caches": {"cache_0": [10**5, 10**5]}})
    for family, key in [("whisper", "encoder_layers"), ("pretrained", "num_hidden_layers")]:
        with pytest.raises(AsrlabError, match=f"{key} is 1000000"):
            family_config(family, {"architecture": {key: 10**6}})


@pytest.mark.parametrize(
    ("encoder", "message"),
    [
        ({"feed_forward": 10**12}, "config.json: models.u2.encoder.feed_forward: 1000000000000"),
        ({"blocks": 10**6}, "config.json: models.u2.encoder.blocks: 1000000 is not valid"),
        ({"width": 1024, "feed_forward": 65536}, "the config needs far more"),
        ({"blocks": 256, "width": 4, "heads": 1, "feed_forward": 1}, "the config needs far more"),
    ],
)
def test_a_bundle_that_describes_a_huge_network(bundle, encoder, message):
    config = read_json(bundle / "config.json")
    write_json(bundle / "config.json", merge(config, {"model_settings": {"encoder": encoder}}))
    with pytest.raises(AsrlabError, match=re.escape(message)):
        Recognizer.load(bundle)


@pytest.mark.parametrize(
    ("mean", "std", "message"),
    [
        (np.zeros(13), np.ones(13), "the features have 40 bins"),
        (np.zeros(40), np.full(1, 3.0), "the features have 40 bins"),
        (np.zeros((40, 1)), np.ones((40, 1)), "the features have 40 bins"),
        (np.full(40, np.nan), np.ones(40), "has NaN"),
        (np.zeros(40), np.zeros(40), "not above 0"),
        (np.full(40, "a"), np.ones(40), "not a readable normalizer"),
    ],
)
def test_statistics_that_do_not_fit(bundle, mean, std, message):
    Normalizer(mean, std).save(bundle / "mean_std.npz", FeatureConfig(), 16000)
    with pytest.raises(AsrlabError, match=f"mean_std.npz: .*{message}"):
        Recognizer.load(bundle)


@pytest.mark.parametrize(
    "argument",
    [
        {"bundle": None},
        {"decoder": 1},
        {"device": 0},
        {"precision": 16},
        {"language": ["nl"]},
        {"lm": True},
        {"hotwords": 5},
        {"hotwords": ["a", None]},
        {"hotwords": b"a"},
        {"lm_weight": 1e308},
        {"lm_weight": "1"},
        {"word_bonus": -1e9},
        {"hotword_bonus": 1e9},
        {"blank_penalty": 1e9},
        {"size": 2.5},
    ],
)
def test_a_wrong_argument_of_load_is_named(original, argument):
    with pytest.raises(AsrlabError, match=next(iter(argument))):
        Recognizer.load(**{"bundle": original, "decoder": "beam"} | argument)


def test_a_wrong_argument_of_a_method_is_named(original):
    recognizer = Recognizer.load(original)
    valid = {
        recognizer.transcribe: {"audio": SOUND},
        recognizer.transcribe_many: {"audios": [SOUND]},
        recognizer.align: {"audio": SOUND, "text": "a"},
        recognizer.stream: {},
    }
    for method, name, value in [
        *[(method, "sample_rate", "16000") for method in valid],
        (recognizer.transcribe, "channel", 1.0),
        (recognizer.transcribe, "nbest", 2.5),
        (recognizer.transcribe, "nbest", None),
        (recognizer.transcribe, "audio", None),
        (recognizer.transcribe_many, "audios", None),
        (recognizer.align, "channel", "left"),
        (recognizer.align, "text", ["a"]),
        (recognizer.stream, "endpoint_seconds", "1"),
        (recognizer.stream, "chunk", "4"),
    ]:
        with pytest.raises(AsrlabError, match=f"{name} must be"):
            method(**valid[method] | {name: value})


def test_numbers_of_numpy_and_torch_are_numbers(original, speech):
    recognizer = Recognizer.load(original)
    samples = load_audio(speech / CLIP, 16000)
    wanted = recognizer.transcribe(samples)
    assert wanted.text
    assert recognizer.transcribe(samples, 16000.0, channel=np.int64(0), nbest=np.int32(1)) == wanted
    assert recognizer.transcribe(samples, torch.tensor(16000)) == wanted


@pytest.mark.parametrize("sign", [1, -1])
def test_a_search_runs_at_its_limits(original, speech, tmp_path, sign):
    write_arpa(
        tmp_path / "lm.arpa", estimate([["a", "b"], ["c", "ab", "bc", "abc", "cab"]], LmConfig())
    )
    settings = {
        **dict.fromkeys(["lm_weight", "hotword_bonus"], MAX_SEARCH_WEIGHT),
        **dict.fromkeys(["word_bonus", "blank_penalty"], sign * MAX_SEARCH_WEIGHT),
        **dict.fromkeys(["margin", "text_margin"], 1e308),
    }
    recognizer = Recognizer.load(
        original, decoder="beam", lm=tmp_path / "lm.arpa", hotwords=["a b"], **settings
    )
    nbest = recognizer.transcribe(speech / CLIP, nbest=2).nbest
    assert nbest
    assert np.isfinite([score for _, score in nbest]).all()


@pytest.mark.parametrize("form", [form for form in FORMS if not form.startswith("pretrained")])
def test_the_guard_counts_no_more_than_a_network_keeps(form, monkeypatch):
    """So a large network fits its own weights too, when the spare values no longer matter."""
    weights = build(form).state_dict()
    monkeypatch.setattr(size_guard, "_SPARE_VALUES", 0)
    monkeypatch.setattr(size_guard, "_SPARE_TENSORS", 0)
    with size_guard.SizeGuard(weights, "mismatch"):
        assert build(form).state_dict().keys() == weights.keys()
