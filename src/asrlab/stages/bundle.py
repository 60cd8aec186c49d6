"""The `bundle` stage: gather all that transcribing needs into one folder that can be shipped."""

from asrlab.core.files import atomic, read_json
from asrlab.core.progress import progress
from asrlab.runtime.bundle import write_bundle
from asrlab.runtime.card import describe_model, write_card
from asrlab.runtime.card_facts import as_figure
from asrlab.stages import paths
from asrlab.stages.card_sources import card_params, list_sources
from asrlab.stages.job import Job
from asrlab.stages.spec import StageSpec
from asrlab.stages.trained import trained_bundle
from asrlab.stages.training_clips import training_sample

SPEC = StageSpec(derived_params=card_params)

_SAMPLE_CLIPS = 100_000  # of a set in shards
_DEV_NOTE = "A sample of the set that chose the weights and the search's settings, so optimistic"


def run(job: Job) -> None:
    """Write the trained model, with its tuned settings and its card, to `results/model`."""
    from asrlab.runtime.defaults import usual_piece_seconds, with_tuned_values

    with progress("writing the bundle", None):
        piece_seconds = job.param("decoding.piece_seconds")
        if not piece_seconds:
            clips = training_sample("the length of a piece", None, _SAMPLE_CLIPS)
            piece_seconds = usual_piece_seconds([clip.duration for clip in clips])
        tuning = read_json(paths.TUNING)
        vad = tuning.pop("vad", True)
        dev_scores = tuning.pop("dev", {})  # by decoder; no other set has been scored yet
        decoding = {
            "decoders": job.param("decoders"),
            "searches": with_tuned_values(job.param("searches"), tuning),
            "piece_seconds": piece_seconds,
            "vad": vad,
        }
        bundle = trained_bundle(decoding)
        figures = [
            as_figure(scores, set="dev", decoder=decoder, note=_DEV_NOTE)
            for decoder, scores in dev_scores.items()
        ]
        card = describe_model(bundle.config, list_sources(job.param("card"), bundle), figures)
        with atomic(paths.BUNDLE) as partial:
            write_bundle(partial, bundle)
            write_card(partial, card)
