"""Gather all that transcribing needs into one folder that can be shipped."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from asrlab.core.config import merge, parse
from asrlab.core.files import read_json
from asrlab.data.manifest import read_manifest
from asrlab.runtime.bundle import Bundle, BundleConfig, write_bundle
from asrlab.stages import paths
from asrlab.stages.job import Job
from asrlab.stages.spec import StageSpec

_PIECE_SECONDS = (5.0, 30.0)


SPEC = StageSpec()


def run(job: Job) -> None:
    tuned = {
        name: {key: found[key] for key in ("lm_weight", "word_bonus")}
        for name, found in read_json(paths.TUNING).items()
    }
    decoding = {
        "decoders": job.param("decoders"),
        "searches": merge(job.param("searches"), tuned),
        "piece_seconds": job.param("decoding.piece_seconds") or _usual_length(),
    }
    write_bundle(paths.BUNDLE, trained_parts(decoding))


def trained_parts(decoding: Mapping[str, Any]) -> Bundle:
    """The model where earlier stages left its parts."""
    config = parse(BundleConfig, {**read_json(paths.MODEL_CONFIG), **decoding})
    return Bundle(config, paths.WEIGHTS, paths.NORMALIZER, paths.VOCAB, paths.LM)


def _usual_length() -> float:
    """A model does best on clips no longer than those it learnt from."""
    durations = [clip.duration for clip in read_manifest(paths.manifest("train"))]
    return float(np.ceil(np.percentile(durations, 99)).clip(*_PIECE_SECONDS))
