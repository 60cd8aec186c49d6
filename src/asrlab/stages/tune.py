"""The `tune` stage: choose each search's LM weight, word bonus and blank penalty on dev."""

from collections.abc import Mapping
from typing import Any

from asrlab.core import registry
from asrlab.core.config import Settings, parse
from asrlab.core.console import log
from asrlab.core.files import write_json
from asrlab.data.manifest import Utterance, read_manifest
from asrlab.search.capabilities import Capability
from asrlab.search.config import DecodingConfig
from asrlab.stages import paths
from asrlab.stages.job import Job
from asrlab.stages.spec import StageSpec
from asrlab.stages.trained import trained_bundle

SPEC = StageSpec(uses_torch=True, uses_device=True)


def run(job: Job) -> None:
    """Write `tune.json`, with an entry for each search whose params leave a value null.

    Its entry `dev` has the first decoder's error rates, for the model card. It also has
    `"vad": false` if the bundle is to do without the voice detector.
    """
    from asrlab.runtime.tuning import choose_vad

    clips = read_manifest(paths.manifest("dev"))  # a corpus of only scored sets may have none
    config = job.settings("decoding", DecodingConfig)
    vad = config.vad
    if vad is None:
        vad = choose_vad(job.corpus_root, clips, trained_bundle({}).config.sample_rate)
    results = _tune_and_score(job, clips, config, vad) if clips else {}
    if not vad:
        results["vad"] = False
    write_json(paths.TUNING, results)


def _tune_and_score(
    job: Job, clips: list[Utterance], config: DecodingConfig, vad: bool
) -> dict[str, Any]:
    """Return the entries of `tune.json` that come from decoding a sample of the dev `clips`."""
    from asrlab.runtime.acoustic import AcousticModel
    from asrlab.runtime.defaults import TUNED_KEYS, usual_piece_seconds
    from asrlab.runtime.engine import Engine
    from asrlab.runtime.language_model import load_language_model
    from asrlab.runtime.tuning import encode_tuning_clips, score_tuning_clips, tune_search
    from asrlab.search.base import is_beam_search

    piece_seconds = config.piece_seconds or usual_piece_seconds([clip.duration for clip in clips])
    decoding = {"searches": job.param("searches"), "vad": vad, "piece_seconds": piece_seconds}
    bundle = trained_bundle(decoding)
    acoustic = AcousticModel(bundle, job.param("device"), config.precision)
    first = job.param("decoders")[0]
    untuned = {}
    lm = None
    # A multitask decoder has no blank, and takes no language model.
    if Capability.MULTITASK not in acoustic.capabilities:
        untuned = _untuned_searches(job)
        if bundle.lm and any(is_beam_search(name) for name in (first, *untuned)):
            lm = load_language_model(bundle.lm)
    first_engine = Engine(acoustic, first, lm)
    results = {}
    if untuned:
        dev = encode_tuning_clips(acoustic, job.corpus_root, clips, config)
        for name, settings in untuned.items():
            engine = first_engine if name == first else Engine(acoustic, name, lm)
            results[name] = tune_search(engine, dev, settings)
        log.info("; ".join(_summary(name, result) for name, result in results.items()))
    chosen = {key: value for key, value in results.get(first, {}).items() if key in TUNED_KEYS}
    scores = score_tuning_clips(first_engine.with_settings(chosen), job.corpus_root, clips, config)
    return results | {"dev": {first: scores}}


def _untuned_searches(job: Job) -> dict[str, Settings]:
    """Return the settings of each decoder that leaves a value to tuning, by its name."""
    from asrlab.runtime.tuning import open_settings

    untuned = {}
    for name in job.param("decoders"):
        schema = registry.load("search", name).Config
        settings = parse(schema, job.param("searches").get(name, {}), f"searches.{name}")
        if open_settings(settings):
            untuned[name] = settings
    return untuned


def _summary(name: str, result: Mapping[str, Any]) -> str:
    """Describe the entry of the search `name` in `tune.json`."""
    wer = min(point["wer"] for point in result["tried"])
    values = ", ".join(f"{key} {value:g}" for key, value in result.items() if key != "tried")
    values = values or "its settings"
    return f"{name}: dev WER {wer:.2f}% with {values}, the best of {len(result['tried'])} tried"
