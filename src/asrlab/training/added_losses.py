"""Setting up the losses that a run adds to any family's own: the frame loss and CTC-CRF."""

from collections.abc import Mapping, Sequence

import torch

from asrlab.core.errors import blame
from asrlab.data.examples import Example
from asrlab.models.base import AsrModel
from asrlab.models.ctc_crf import CtcCrf
from asrlab.models.frame_loss import FrameLoss, supervised_frames
from asrlab.models.frame_states import FrameStates, StatePreparer
from asrlab.models.preparation import BatchPreparer
from asrlab.nn.crf_graph import DenominatorGraph, estimate_ngram
from asrlab.training.config import CtcCrfConfig
from asrlab.training.loader import seed_torch
from asrlab.training.loss_checks import crf_head, require_few_units
from asrlab.training.settings import TrainingSettings


def add_frame_loss(
    model: AsrModel, preparer: BatchPreparer, settings: TrainingSettings
) -> BatchPreparer:
    """Give `model` a frame loss if the settings ask for one, with a class for each aligned state.

    Returns the preparer of training batches, which then adds the states to those of `preparer`.
    """
    weight = settings.training.frame_weight
    if not weight:
        return preparer
    with blame("training.frame_weight"):
        centres = model.frame_centres()
    states = FrameStates(preparer.context.read_alignments())
    width = _frame_width(model, preparer)
    seed_torch(model.device, settings.seed, "frame loss")
    model.frame_loss = FrameLoss(width, states.classes, centres, weight).to(model.device)
    return StatePreparer(preparer, states)


@torch.no_grad()
def _frame_width(model: AsrModel, preparer: BatchPreparer) -> int:
    """Return the width of the frames that the frame loss reads, by encoding a second of silence."""
    frontend = preparer.context.frontend
    samples = torch.zeros(1, frontend.rate, device=model.device)
    lengths = torch.full((1,), frontend.rate, device=model.device)
    encoded = model.eval().encode(*frontend.eval()(samples, lengths))
    return supervised_frames(model.acoustic_frames(encoded)).shape[2]


def build_ctc_crf(
    model: AsrModel, config: CtcCrfConfig, vocab_sizes: Mapping[str, int], clips: Sequence[Example]
) -> CtcCrf | None:
    """Return CTC-CRF with an n-gram of the targets of `clips`, or None if it is not enabled."""
    if not config.enabled:
        return None
    head = crf_head(config, model.config)
    require_few_units(config, head, vocab_sizes[head])
    blank_id = model.config.special_tokens(head).blank_id
    texts = (clip.targets[head] for clip in clips)
    ngram = estimate_ngram(texts, vocab_sizes[head], config.order, blank_id)
    graph = DenominatorGraph.from_ngram(ngram, config.order, blank_id, model.device)
    return CtcCrf(head, graph, config.ctc_weight)
