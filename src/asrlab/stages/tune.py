"""The `tune` stage: choose each beam search's language-model weight and word bonus on dev."""

from collections.abc import Mapping
from typing import Any

from asrlab.core.console import log
from asrlab.core.files import write_json
from asrlab.data.manifest import read_manifest
from asrlab.search.base import is_beam_search
from asrlab.search.config import DecodingConfig
from asrlab.stages import paths
from asrlab.stages.bundle import trained_bundle
from asrlab.stages.job import Job
from asrlab.stages.spec import StageSpec

SPEC = StageSpec(uses_torch=True, uses_device=True)


def run(job: Job) -> None:
    """Write `tune.json`, with an entry for each beam search whose params leave a value null."""
    from asrlab.runtime.acoustic import AcousticModel
    from asrlab.runtime.engine import Engine
    from asrlab.runtime.language_model import load_language_model
    from asrlab.runtime.tuning import encode_tuning_clips, tune_search

    searches = job.param("searches")
    untuned = {}
    for name in filter(is_beam_search, job.param("decoders")):
        settings = searches.get(name, {})
        given = (settings.get("lm_weight"), settings.get("word_bonus"))
        if None in given:
            untuned[name] = given
    results = {}
    if untuned:
        config = job.settings("decoding", DecodingConfig)
        bundle = trained_bundle({"searches": searches})
        acoustic = AcousticModel(bundle, job.param("device"), config.precision)
        lm = load_language_model(paths.LM)
        clips = read_manifest(paths.manifest("dev"))
        dev = encode_tuning_clips(acoustic, job.corpus_root, clips, config)
        for name, given in untuned.items():
            results[name] = tune_search(Engine(acoustic, name, lm), dev, *given)
        log.info("; ".join(_summary(name, result) for name, result in results.items()))
    write_json(paths.TUNING, results)


def _summary(name: str, result: Mapping[str, Any]) -> str:
    """Describe the entry of the search `name` in `tune.json`."""
    wer = min(point["wer"] for point in result["tried"])
    return (
        f"{name}: lm_weight {result['lm_weight']:g} and word_bonus {result['word_bonus']:g} "
        f"give dev WER {wer:.2f}%, the best of {len(result['tried'])} tried"
    )
