"""The `tune` stage: choose each search's LM weight, word bonus and blank penalty on dev."""

from collections.abc import Mapping
from typing import Any

from asrlab.core import registry
from asrlab.core.config import parse
from asrlab.core.console import log
from asrlab.core.files import write_json
from asrlab.data.manifest import read_manifest
from asrlab.models.config import family_config
from asrlab.search.capabilities import Capability
from asrlab.search.config import DecodingConfig
from asrlab.stages import paths
from asrlab.stages.bundle import trained_bundle
from asrlab.stages.job import Job
from asrlab.stages.spec import StageSpec

SPEC = StageSpec(uses_torch=True, uses_device=True)


def run(job: Job) -> None:
    """Write `tune.json`, with an entry for each search whose params leave a value null.

    It also has `"vad": false` if the bundle is to do without the voice detector.
    """
    from asrlab.runtime.acoustic import AcousticModel
    from asrlab.runtime.engine import Engine
    from asrlab.runtime.language_model import load_language_model
    from asrlab.runtime.tuning import choose_vad, encode_tuning_clips, open_settings, tune_search

    searches = job.param("searches")
    untuned = {}
    for name in job.param("decoders"):
        schema = registry.load("search", name).Config
        settings = parse(schema, searches.get(name, {}), f"searches.{name}")
        if open_settings(settings):
            untuned[name] = settings
    results: dict[str, Any] = {}
    bundle = trained_bundle({"searches": searches})
    family = family_config(bundle.config.model, bundle.config.model_settings)
    clips = read_manifest(paths.manifest("dev"))  # a corpus of only scored sets may have none
    config = job.settings("decoding", DecodingConfig)
    # A multitask decoder has no blank, and takes no language model.
    if untuned and clips and Capability.MULTITASK not in family.capabilities():
        acoustic = AcousticModel(bundle, job.param("device"), config.precision)
        lm = load_language_model(bundle.lm) if bundle.lm else None
        dev = encode_tuning_clips(acoustic, job.corpus_root, clips, config)
        for name, settings in untuned.items():
            results[name] = tune_search(Engine(acoustic, name, lm), dev, settings)
        log.info("; ".join(_summary(name, result) for name, result in results.items()))
    vad = config.vad
    if vad is None:
        vad = choose_vad(job.corpus_root, clips, bundle.config.sample_rate)
    if not vad:
        results["vad"] = False
    write_json(paths.TUNING, results)


def _summary(name: str, result: Mapping[str, Any]) -> str:
    """Describe the entry of the search `name` in `tune.json`."""
    wer = min(point["wer"] for point in result["tried"])
    values = ", ".join(f"{key} {value:g}" for key, value in result.items() if key != "tried")
    values = values or "its settings"
    return f"{name}: dev WER {wer:.2f}% with {values}, the best of {len(result['tried'])} tried"
