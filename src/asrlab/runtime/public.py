"""Opening whatever a user names as a model: a bundle, an export or a public model.

A *public model* is a checkpoint in Hugging Face's layout, named by its id or its folder. It is
described as a `Bundle` whose files stay where they are, so it takes the same path as any other.
"""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from asrlab.audio.config import FeatureConfig
from asrlab.core import registry
from asrlab.core.errors import AsrlabError, blame, first_few
from asrlab.core.files import read_json
from asrlab.runtime.bundle import (
    CONFIG_FILE,
    NORMALIZER_FILE,
    WEIGHTS_FILE,
    Bundle,
    BundleConfig,
    read_bundle,
)
from asrlab.runtime.hub import HubModel, download, hub_model, require_safetensors
from asrlab.runtime.model_card import CARD_FILE, read_languages, warn_of_other_language
from asrlab.text.language import check_language


def is_checkpoint(folder: Path) -> bool:
    """Tell whether `folder` has the config.json of a Hugging Face model, and not a bundle's."""
    if not os.path.isfile(folder / CONFIG_FILE):
        return False
    values = read_json(folder / CONFIG_FILE)
    return "model_type" in values and "format_version" not in values


def open_model(
    name: str | os.PathLike[str], language: str | None = None, vad: bool | None = None
) -> Bundle:
    """Read the settings of the model `name`, and locate its files, downloading them if need be.

    `language` and `vad` take the place of those that a bundle states.
    """
    check_language(language)
    on_hub = hub_model(name)
    folder = Path(name)
    if on_hub:
        with blame(name):
            bundle = _download_checkpoint(on_hub)
    elif is_checkpoint(folder):
        with blame(name):
            bundle = _describe_checkpoint(folder, lineage=[])
    elif os.path.exists(folder):
        bundle = read_bundle(folder)
    else:
        raise AsrlabError(
            f"{name}: not a model bundle, as there is no such folder. The pipeline writes one to "
            "results/model. A public model is named by its Hugging Face id, such as "
            "openai/whisper-base, whose first part must not be a folder here."
        )
    if language and bundle.checkpoint:
        warn_of_other_language(language, read_languages(bundle.checkpoint), str(name))
    if language:
        bundle = replace(bundle, config=bundle.config.model_copy(update={"language": language}))
    if vad is not None:
        bundle = replace(bundle, config=bundle.config.model_copy(update={"vad": bool(vad)}))
    if bundle.checkpoint:  # a bundle keeps the rules that its vocabulary was made with
        text = bundle.config.text.for_language(bundle.config.language)
        bundle = replace(bundle, config=bundle.config.model_copy(update={"text": text}))
    return bundle


def _download_checkpoint(model: HubModel) -> Bundle:
    """Describe a model on Hugging Face, whose files go to that library's cache."""
    # The config alone comes first, so that a wrong kind of model costs no large download.
    _, family = _find_family(download(model.id, model.revision, [CONFIG_FILE]))
    folder = download(model.id, model.revision, [*family.file_patterns, CARD_FILE])
    return _describe_checkpoint(folder, [{"pretrained": {"id": model.id, "commit": folder.name}}])


def _find_family(folder: Path) -> tuple[str, Any]:
    """Return the name and the default `CheckpointConfig` of the family that runs a checkpoint."""
    if not (folder / CONFIG_FILE).is_file():
        raise AsrlabError(f"has no {CONFIG_FILE}, so it is not a model of `transformers`")
    model_type = read_json(folder / CONFIG_FILE).get("model_type")
    supported: list[str] = []
    for name in registry.names("models"):
        schema = registry.load("models", name).Config
        model_types: Sequence[str] = getattr(schema, "model_types", ())
        if model_type in model_types:
            family = schema()
            family.check_checkpoint(folder)
            return name, family
        supported += model_types
    raise AsrlabError(
        f"its model_type is {model_type!r}; it must be one of {first_few(supported, limit=20)}"
    )


def _describe_checkpoint(folder: Path, lineage: list[dict[str, Any]]) -> Bundle:
    """Return the bundle that stands for the checkpoint in `folder`, untrained."""
    name, family = _find_family(folder)
    require_safetensors(folder, family.checkpoint_files(folder))
    family = family.as_published(folder)
    features, rate = family.audio(FeatureConfig(), BundleConfig().sample_rate)
    config = BundleConfig(
        model=name,
        model_settings=family.model_dump(),
        heads=list(family.heads()),
        sample_rate=rate,
        features=features,
        language=family.forced_language(),
        decoders=list(family.published_decoders),
        piece_seconds=family.published_piece_seconds,
        lineage=lineage,
    )
    weights = folder / WEIGHTS_FILE
    return Bundle(config, weights, folder / NORMALIZER_FILE, vocab=folder, checkpoint=folder)
