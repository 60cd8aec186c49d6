"""The `bundle` stage: gather all that transcribing needs into one folder that can be shipped."""

from collections.abc import Mapping
from typing import Any

from asrlab.core.files import read_json
from asrlab.core.progress import progress
from asrlab.runtime.bundle import Bundle, find_lexicon, parse_bundle_config, write_bundle
from asrlab.stages import paths
from asrlab.stages.job import Job
from asrlab.stages.spec import StageSpec
from asrlab.stages.training_clips import training_sample

SPEC = StageSpec()

_SAMPLE_CLIPS = 100_000  # of a set in shards


def run(job: Job) -> None:
    """Write the trained model, with its tuned decoding settings, to `results/model`."""
    from asrlab.runtime.defaults import usual_piece_seconds, with_tuned_values

    with progress("writing the bundle", None):
        piece_seconds = job.param("decoding.piece_seconds")
        if not piece_seconds:
            clips = training_sample("the length of a piece", None, _SAMPLE_CLIPS)
            piece_seconds = usual_piece_seconds([clip.duration for clip in clips])
        tuning = read_json(paths.TUNING)
        vad = tuning.pop("vad", True)
        decoding = {
            "decoders": job.param("decoders"),
            "searches": with_tuned_values(job.param("searches"), tuning),
            "piece_seconds": piece_seconds,
            "vad": vad,
        }
        write_bundle(paths.BUNDLE, trained_bundle(decoding))


def trained_bundle(decoding: Mapping[str, Any]) -> Bundle:
    """Return the model with its files where earlier stages wrote them.

    `decoding` has the keys of the bundle's config that training does not set.
    """
    config = parse_bundle_config({**read_json(paths.MODEL_CONFIG), **decoding})
    return Bundle(
        config,
        paths.WEIGHTS,
        paths.NORMALIZER,
        paths.VOCAB,
        paths.LM if paths.has_content(paths.LM) else None,
        lexicon=find_lexicon(paths.LEXICON),
        pretrained=paths.PRETRAINED,
    )
