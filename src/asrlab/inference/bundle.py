"""The model bundle: a folder with everything that transcribing needs, under relative names."""

import shutil
from pathlib import Path
from typing import Any

from asrlab.audio.config import FeatureConfig
from asrlab.core.config import Settings, option, parse
from asrlab.core.errors import AsrlabError, blame, check_version
from asrlab.core.files import atomic, read_json, write_json
from asrlab.text.normalize import TextConfig
from asrlab.text.vocab import PHONE_FILE, Unit

FORMAT_VERSION = 1
CONFIG_FILE = "config.json"
WEIGHTS_FILE = "model.safetensors"
NORMALIZER_FILE = "mean_std.npz"


class BundleConfig(Settings):
    format_version: int = FORMAT_VERSION
    model: str = ""
    model_settings: dict[str, Any] = option({})
    heads: list[str] = option(["text"])
    vocab_unit: Unit = "char"
    sample_rate: int = option(16000, ge=4000)
    features: FeatureConfig = FeatureConfig()
    text: TextConfig = TextConfig()
    decoders: list[str] = option(["greedy"], min_length=1)
    searches: dict[str, Any] = option({})


def write_bundle(
    folder: Path, config: BundleConfig, weights: Path, normalizer: Path, vocab: Path
) -> None:
    with atomic(folder) as partial:
        write_json(partial / CONFIG_FILE, config.model_dump())
        shutil.copyfile(weights, partial / WEIGHTS_FILE)
        shutil.copyfile(normalizer, partial / NORMALIZER_FILE)
        for file in vocab.glob("[!.]*"):
            if file.name != PHONE_FILE or "phone" in config.heads:
                shutil.copyfile(file, partial / file.name)


def read_bundle_config(folder: Path) -> BundleConfig:
    path = folder / CONFIG_FILE
    if not path.is_file():
        raise AsrlabError(
            f"{folder}: not a model bundle, which is a folder with a {CONFIG_FILE}. "
            "The pipeline writes one to results/model."
        )
    values = read_json(path)
    check_version(values.get("format_version"), FORMAT_VERSION, path)
    with blame(path):
        return parse(BundleConfig, values)
