"""Checking that the losses of the section `training` suit a model. No torch."""

from asrlab.core.errors import AsrlabError
from asrlab.models.config import ModelConfig
from asrlab.training.config import CtcCrfConfig, TrainingConfig

# The denominator of CTC-CRF does `units ** order` multiplications in a frame.
_MOST_UNITS = {2: 512, 3: 128, 4: 48}  # by order, with the blank


def check_losses(training: TrainingConfig, model: ModelConfig, align: bool) -> None:
    """Raise an `AsrlabError` if a loss that the run adds cannot work. This needs no data."""
    if training.frame_weight and not align:
        raise AsrlabError("training.frame_weight: needs alignments, so set align to true")
    if training.frame_weight and getattr(model, "frame_weight", 0):
        raise AsrlabError(
            "training.frame_weight: the family's own frame_weight is set too. Set that one to 0."
        )
    if training.ctc_crf.enabled:
        crf_head(training.ctc_crf, model)
    if training.consistency.weight and not model.ctc_heads():
        raise AsrlabError(
            "training.consistency: the model has no CTC head. Give its family a ctc_weight."
        )


def crf_head(config: CtcCrfConfig, model: ModelConfig) -> str:
    """Return the name of the head that CTC-CRF trains, which must be a CTC head."""
    heads = model.ctc_heads()
    if not heads:
        raise AsrlabError(
            "training.ctc_crf: the model has no CTC head. Give its family a ctc_weight."
        )
    if config.head == "auto":
        return heads[0]
    if config.head not in heads:
        raise AsrlabError(
            f"training.ctc_crf.head: the model has no CTC head named {config.head}. Set it to auto."
        )
    return config.head


def require_few_units(config: CtcCrfConfig, head: str, units: int) -> None:
    """Raise an `AsrlabError` if a head's vocabulary is too large for the denominator's order."""
    if units <= _MOST_UNITS[config.order]:
        return
    remedy = "Train on phones or characters (vocab.unit)"
    orders = [order for order, most in _MOST_UNITS.items() if units <= most]
    if orders:
        remedy = f"Set training.ctc_crf.order to {max(orders)}, or use fewer units (vocab.unit)"
    raise AsrlabError(
        f"training.ctc_crf: the {head} head has {units} units, and order {config.order} allows "
        f"{_MOST_UNITS[config.order]}. {remedy}."
    )
