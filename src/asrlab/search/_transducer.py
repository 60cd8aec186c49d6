"""Frame-synchronous beam search for transducers, which sums the alignments of each text."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from asrlab.models.base import Transducer
from asrlab.models.greedy import Hypothesis
from asrlab.search._fusion import Fusion, allowed_lag, rank
from asrlab.search._tree import Prefix, best_extensions, entry_score
from asrlab.search.config import BeamConfig


class _Path(NamedTuple):
    prefix: Prefix
    acoustic: float
    emitted: tuple[tuple[int, float], ...]  # each token's frame and probability
    prediction: Tensor
    state: Tensor

    @property
    def total(self) -> float:
        return self.acoustic + self.prefix.language


def transducer_beam(
    model: Transducer,
    frames: Tensor,
    max_symbols: int,
    config: BeamConfig,
    fusion: Fusion,
    text_margin: float | None,
) -> list[Hypothesis]:
    """The best texts for one clip's (time, width) frames."""
    behind = allowed_lag(fusion, text_margin)
    prediction, state = model.predict(frames.new_zeros(1, 1, dtype=torch.long), None)
    beam = [_Path(Prefix((), fusion.start, 0.0), 0.0, (), prediction[0, 0], state[0])]
    for time, frame in enumerate(frames):
        ended: dict[Prefix, _Path] = {}  # by the blank that leaves this frame
        for symbols in range(max_symbols + 1):
            logits = model.join(frame, torch.stack([path.prediction for path in beam]))
            log_probs = logits.float().log_softmax(dim=1).cpu()
            for path, blank in zip(beam, log_probs[:, 0].tolist(), strict=True):
                _merge(ended, path._replace(acoustic=path.acoustic + blank))
            if symbols == max_symbols:
                break
            totals = [path.total for path in ended.values()]
            least = max(entry_score(totals, config), max(totals) - behind)
            prefixes, acoustic, *_ = zip(*beam, strict=True)
            steps = best_extensions(prefixes, acoustic, log_probs, least, config, fusion)
            if not steps:
                break
            beam = _emit(model, beam, steps, time)
        beam = sorted(ended.values(), key=lambda path: -path.total)[: config.size]
        beam = [path for path in beam if path.total >= beam[0].total - behind]
    found = [
        Hypothesis(
            list(path.prefix.tokens),
            [frame for frame, _ in path.emitted],
            [probability for _, probability in path.emitted],
            {"acoustic": path.acoustic},
        )
        for path in beam
    ]
    return rank(fusion, found)


def _merge(paths: dict[Prefix, _Path], path: _Path) -> None:
    """The times are those of the likelier of the two."""
    if other := paths.get(path.prefix):
        likelier = other if other.acoustic >= path.acoustic else path
        path = likelier._replace(acoustic=float(np.logaddexp(other.acoustic, path.acoustic)))
    paths[path.prefix] = path


def _emit(
    model: Transducer, beam: list[_Path], steps: list[tuple[int, Prefix, float]], time: int
) -> list[_Path]:
    states = torch.stack([beam[index].state for index, _, _ in steps])
    tokens = torch.tensor([prefix.tokens[-1:] for _, prefix, _ in steps], device=states.device)
    predictions, states = model.predict(tokens, states)
    return [
        _Path(
            prefix,
            beam[index].acoustic + log_prob,
            (*beam[index].emitted, (time, math.exp(log_prob))),
            prediction,
            state,
        )
        for (index, prefix, log_prob), prediction, state in zip(
            steps, predictions[:, 0], states, strict=True
        )
    ]
