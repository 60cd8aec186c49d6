"""Greedy search on a padded batch, on the model's device, for each capability.

Training validates with these searches, and the PyTorch back end offers them for whole clips.
`search/algorithms/greedy.py` has the same searches over arrays, for streams and exports.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from asrlab.models.base import AsrModel, Attention, Ctc, Transducer, Translator
from asrlab.nn.encoded import Encoded
from asrlab.nn.losses.ctc import Tokens, best_path, move_to_front
from asrlab.nn.masks import valid_mask
from asrlab.nn.shapes import size_to_hold
from asrlab.search.capabilities import ByCapability
from asrlab.search.interface.hypothesis import MAX_SYMBOLS, TOKENS_PER_FRAME, Hypothesis


class GreedyOptions(NamedTuple):
    """The text head's special token ids, and the other settings of a greedy search."""

    blank_id: int
    start_id: int
    end_id: int
    prompt_ids: tuple[int, ...] = ()
    phone_blank_id: int | None = None  # None: the one in the model's config
    max_symbols: int = MAX_SYMBOLS  # the most tokens that a transducer emits per frame


def greedy(model: AsrModel, encoded: Encoded) -> list[Hypothesis]:
    """Return the greedy hypothesis of each clip, by the model's main capability."""
    search = DEVICE_SEARCHES.main(model.config.capabilities())
    special = model.config.special_tokens()
    options = GreedyOptions(special.blank_id, special.start_id, special.end_id)
    return search(model, encoded, options)


def ctc_greedy(
    model: AsrModel, encoded: Encoded, head: str, blank_id: int | None = None
) -> list[Hypothesis]:
    """Return each clip's best path through the CTC head `head`, without repeats and blanks."""
    ids, starts_token = _best_path(model, encoded, head, blank_id)
    frames = encoded.of(head).sources
    if frames is None:
        frames = torch.arange(ids.shape[1]).expand_as(ids)
    rows = zip(ids.cpu().numpy(), frames.cpu().numpy(), starts_token.cpu().numpy(), strict=True)
    return [Hypothesis(row[keep].tolist(), times[keep].tolist()) for row, times, keep in rows]


def greedy_phones(model: AsrModel, encoded: Encoded, blank_id: int | None = None) -> Tokens:
    """Return each clip's greedy phones on the device, padded with zeros to at least one column."""
    ids, starts_token = _best_path(model, encoded, "phone", blank_id)
    order, counts = move_to_front(starts_token)
    longest = max(1, size_to_hold(counts, ids.shape[1]))
    return Tokens((ids * starts_token).gather(1, order[:, :longest]), counts)


def _best_path(
    model: AsrModel, encoded: Encoded, head: str, blank_id: int | None
) -> tuple[Tensor, Tensor]:
    """Return each CTC step's likeliest id and whether a token starts there, both (batch, steps).

    Without `blank_id`, the blank is the one in the model's config.
    """
    assert isinstance(model, Ctc)
    if blank_id is None:
        blank_id = model.config.special_tokens(head).blank_id
    log_probs = model.ctc_log_probs(encoded, head)
    return best_path(log_probs, valid_mask(encoded.of(head).lengths, log_probs.shape[1]), blank_id)


def _text_ctc_greedy(model: AsrModel, encoded: Encoded, options: GreedyOptions) -> list[Hypothesis]:
    return ctc_greedy(model, encoded, "text", options.blank_id)


def _transducer_greedy(
    model: AsrModel, encoded: Encoded, options: GreedyOptions
) -> list[Hypothesis]:
    """Advance all clips together. A blank moves a clip to the next frame, and is not fed back."""
    assert isinstance(model, Transducer)
    tokens: list[list[int]] = [[] for _ in encoded.lengths]
    frames: list[list[int]] = [[] for _ in encoded.lengths]
    probabilities: list[list[float]] = [[] for _ in encoded.lengths]
    start = torch.full_like(encoded.lengths, options.start_id).unsqueeze(1)
    prediction, state = model.predict(start, None)
    is_real = valid_mask(encoded.lengths, encoded.frames.shape[1]).split(1, dim=1)
    for time, frame in enumerate(encoded.frames.split(1, dim=1)):
        emitting = is_real[time]  # (batch, 1): the clips that are still in this frame
        for _ in range(options.max_symbols):
            logits = model.join(frame, prediction)
            best_ids = logits.argmax(dim=2)  # (batch, 1)
            emitting = emitting & (best_ids != options.blank_id)
            if not emitting.any():
                break
            clips = emitting.nonzero()[:, 0]
            new_prediction, new_state = model.predict(best_ids, state)
            prediction[clips] = new_prediction[clips]
            state[clips] = new_state[clips]
            ids = best_ids[:, 0].tolist()
            best_probabilities = logits.softmax(dim=2).amax(dim=2)[:, 0].tolist()
            for clip in clips.tolist():
                tokens[clip].append(ids[clip])
                frames[clip].append(time)
                probabilities[clip].append(best_probabilities[clip])
    return [Hypothesis(*row) for row in zip(tokens, frames, probabilities, strict=True)]


def _attention_greedy(
    model: AsrModel, encoded: Encoded, options: GreedyOptions
) -> list[Hypothesis]:
    """Feed the decoder its own likeliest token, one new position at a time, until all clips end."""
    assert isinstance(model, Attention)
    cache = model.start_decoding(encoded)
    for token in (options.start_id, *options.prompt_ids):
        log_probs, cache = model.decode_step(torch.full_like(encoded.lengths, token), cache)
    max_tokens = TOKENS_PER_FRAME * encoded.lengths
    ended = torch.zeros_like(encoded.lengths, dtype=torch.bool)
    columns = []
    while True:
        best_ids = log_probs.argmax(dim=1).masked_fill(ended, options.end_id)
        columns.append(best_ids)
        ended = (best_ids == options.end_id) | (max_tokens <= len(columns))
        if ended.all():
            return _until_end(torch.stack(columns, dim=1), options.end_id)
        log_probs, cache = model.decode_step(best_ids, cache)


def _translator_greedy(
    model: AsrModel, encoded: Encoded, options: GreedyOptions
) -> list[Hypothesis]:
    """Translate the greedy phones, and take each slot's likeliest token up to the end token."""
    assert isinstance(model, Translator)
    phones = greedy_phones(model, encoded, options.phone_blank_id)
    log_probs, slot_counts = model.translate(encoded, phones)
    is_padding = ~valid_mask(slot_counts, log_probs.shape[1])
    best_ids = log_probs.argmax(dim=2).masked_fill(is_padding, options.end_id)
    return _until_end(best_ids, options.end_id)


def _until_end(ids: Tensor, end_id: int) -> list[Hypothesis]:
    """Cut each row of (batch, tokens) `ids` before its first end token, if it has one."""
    rows = F.pad(ids, (0, 1), value=end_id).tolist()
    return [Hypothesis(row[: row.index(end_id)]) for row in rows]


DEVICE_SEARCHES = ByCapability[Callable[[AsrModel, Encoded, GreedyOptions], list[Hypothesis]]](
    ctc=_text_ctc_greedy,
    attention=_attention_greedy,
    transducer=_transducer_greedy,
    translator=_translator_greedy,
)
