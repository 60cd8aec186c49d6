"""Gather weights, settings, vocabularies and normalizer into one folder that can be shipped."""

from asrlab.core.config import parse
from asrlab.core.files import read_json
from asrlab.inference.bundle import BundleConfig, write_bundle
from asrlab.stages import paths
from asrlab.stages.job import Job


def run(job: Job) -> None:
    decoding = {"decoders": job.param("decoders"), "searches": job.param("searches")}
    config = parse(BundleConfig, read_json(paths.MODEL_CONFIG) | decoding)
    write_bundle(paths.BUNDLE, config, paths.WEIGHTS, paths.NORMALIZER, paths.VOCAB)
