"""The `train` stage of a corpus without training clips: its starting weights become the model."""

from asrlab.core.console import log
from asrlab.core.files import write_json, write_text
from asrlab.models.base import AsrModel, count_parameters
from asrlab.nn.weights import FetchedWeights, write_weights
from asrlab.runtime.bundle import DECODING_KEYS, BundleConfig
from asrlab.stages import paths
from asrlab.training.initial_weights import Lineage


def write_untrained(model: AsrModel, description: BundleConfig, lineage: Lineage) -> None:
    """Write all of the stage's outputs for a model that has taken no step."""
    log.info("there are no training clips, so the model is scored as it is")
    write_weights(paths.WEIGHTS, model.state_dict(), FetchedWeights(paths.PRETRAINED))
    write_text(paths.CURVES, "epoch\n")
    facts = {"model": description.model, "parameters": count_parameters(model)}
    nothing_done = {"clips": 0, "hours": 0, "epochs": 0, "steps": 0, "dropped": []}
    write_json(paths.TRAINING_SUMMARY, facts | nothing_done)
    stored = description.model_dump(exclude=DECODING_KEYS) | {"lineage": lineage}
    write_json(paths.MODEL_CONFIG, stored)
