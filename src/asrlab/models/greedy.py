"""Greedy search for each capability. Training validates with these, and `decoding/` wraps them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor

from asrlab.models.base import Attention, Ctc, Network, Transducer, Translator
from asrlab.nn.encoded import Encoded
from asrlab.nn.losses.ctc import Tokens, best_path, move_to_front
from asrlab.nn.masks import valid_mask
from asrlab.search.capabilities import Capability

MAX_SYMBOLS = 10
TOKENS_PER_FRAME = 2  # where an attention decoder's text is cut if it never ends


@dataclass(frozen=True)
class Hypothesis:
    tokens: list[int]
    frames: list[int] | None = None  # the encoder frame at which each token starts, where known
    probabilities: list[float] | None = field(default=None, compare=False)  # of a transducer's
    scores: Mapping[str, float] = field(default_factory=dict)  # natural logarithms, weighted

    @property
    def score(self) -> float:
        return sum(self.scores.values())

    def first(self, count: int) -> "Hypothesis":
        frames = self.frames and self.frames[:count]
        probabilities = self.probabilities and self.probabilities[:count]
        return Hypothesis(self.tokens[:count], frames, probabilities, self.scores)


def greedy(model: Network, encoded: Encoded, max_symbols: int = MAX_SYMBOLS) -> list[Hypothesis]:
    """The best text of each clip, by the model's first capability."""
    capability = model.config.capabilities()[0]
    if capability is Capability.TRANSDUCER:
        return transducer_greedy(cast(Transducer, model), encoded, max_symbols)
    if capability is Capability.ATTENTION:
        return attention_greedy(cast(Attention, model), encoded)
    if capability is Capability.TRANSLATOR:
        phones = greedy_phones(cast(Ctc, model), encoded)
        log_probs, slots = cast(Translator, model).translate(encoded, phones)
        return _until_end(log_probs.argmax(dim=2) * valid_mask(slots, log_probs.shape[1]))
    return ctc_greedy(cast(Ctc, model), encoded, "text")


def ctc_greedy(model: Ctc, encoded: Encoded, head: str) -> list[Hypothesis]:
    ids, starts = _ctc_path(model, encoded, head)
    frames = encoded.of(head).sources
    if frames is None:
        frames = torch.arange(ids.shape[1]).expand_as(ids)
    rows = zip(ids.cpu(), frames.cpu(), starts.cpu(), strict=True)
    return [Hypothesis(row[keep].tolist(), times[keep].tolist()) for row, times, keep in rows]


def greedy_phones(model: Ctc, encoded: Encoded) -> Tokens:
    """The best phones as a padded tensor, at least one column wide."""
    ids, starts = _ctc_path(model, encoded, "phone")
    index, counts = move_to_front(starts)
    return Tokens((ids * starts).gather(1, index[:, : max(1, int(counts.max()))]), counts)


def _ctc_path(model: Ctc, encoded: Encoded, head: str) -> tuple[Tensor, Tensor]:
    log_probs = model.ctc_log_probs(encoded, head)
    return best_path(log_probs, valid_mask(encoded.of(head).lengths, log_probs.shape[1]))


def transducer_greedy(model: Transducer, encoded: Encoded, max_symbols: int) -> list[Hypothesis]:
    """All clips advance together. A blank moves to the next frame and is not fed back."""
    emitted: list[tuple[list[int], list[int], list[float]]] = [
        ([], [], []) for _ in encoded.lengths
    ]
    prediction, state = model.predict(torch.zeros_like(encoded.lengths).unsqueeze(1), None)
    for time, frame in enumerate(encoded.frames.split(1, dim=1)):
        active = encoded.lengths > time
        for _ in range(max_symbols):
            logits = model.join(frame, prediction)
            best = logits.argmax(dim=2)
            active = active & (best[:, 0] != 0)
            if not active.any():
                break
            new_prediction, new_state = model.predict(best, state)
            prediction[active], state[active] = new_prediction[active], new_state[active]
            chances = logits.softmax(dim=2).amax(dim=2)[:, 0].tolist()
            for clip, token in enumerate((best[:, 0] * active).tolist()):
                if token:
                    tokens, frames, probabilities = emitted[clip]
                    tokens.append(token)
                    frames.append(time)
                    probabilities.append(chances[clip])
    return [Hypothesis(*lists) for lists in emitted]


def attention_greedy(model: Attention, encoded: Encoded) -> list[Hypothesis]:
    prefixes = encoded.lengths.new_zeros(len(encoded.lengths), 0)
    active = torch.ones_like(encoded.lengths, dtype=torch.bool)
    while active.any():
        best = model.next_token(encoded, prefixes).argmax(dim=1) * active
        prefixes = torch.cat([prefixes, best.unsqueeze(1)], dim=1)
        active = (best != 0) & (TOKENS_PER_FRAME * encoded.lengths > prefixes.shape[1])
    return _until_end(prefixes)


def _until_end(ids: Tensor) -> list[Hypothesis]:
    return [Hypothesis(row[: row.index(0)]) for row in F.pad(ids, (0, 1)).tolist()]
