"""Greedy search on a padded batch, on the model's device, for each capability.

Training validates with these searches, and the PyTorch back end offers them for whole clips.
`search/algorithms/greedy.py` has the same searches over arrays, for streams and exports.

Hypotheses stay in tensors until a search ends. So the host waits for a GPU only to read them, and
in a search that loops, at every eighth step to ask whether all clips have ended.
"""

from collections.abc import Callable
from itertools import count
from typing import TYPE_CHECKING, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from asrlab.models.base import AsrModel, Attention, Ctc, Multitask, Transducer, Translator
from asrlab.nn.encoded import Encoded
from asrlab.nn.losses.ctc import Tokens, best_path, move_to_front
from asrlab.nn.masks import valid_mask, with_trailing_axes
from asrlab.nn.shapes import size_to_hold
from asrlab.search.capabilities import ByCapability
from asrlab.search.interface.hypothesis import MAX_SYMBOLS, TOKENS_PER_FRAME, Hypothesis
from asrlab.search.interface.windows import WindowOptions

if TYPE_CHECKING:
    from asrlab.models.ctc_crf import CtcCrf

STEPS_PER_WAIT = 8  # on a GPU; a CPU checks for the end at every step
# How many frames the transducer's search looks through for a token in one step. Frames after that
# token are joined in vain, which costs next to nothing on a GPU, or for a few clips.
WINDOW_FRAMES = 16
_NARROW_WINDOW_FRAMES = 4
_FEW_CLIPS = 4
_NO_TOKEN = -1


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
    """Return each clip's best path through the CTC head `head`, without repeats and blanks.

    While a head trains with CTC-CRF, it leaves to the n-gram what that knows, and its own best path
    would mislead. The path is then Viterbi's with the n-gram.
    """
    if model.ctc_crf and model.ctc_crf.head == head:
        ids, starts_token = _crf_best_path(model, encoded, model.ctc_crf)
    else:
        ids, starts_token = _best_path(model, encoded, head, blank_id)
    frames = encoded.of(head).sources
    if frames is None:
        frames = torch.arange(ids.shape[1], device=ids.device).expand_as(ids)
    tokens = ids.masked_fill(~starts_token, _NO_TOKEN)
    hypotheses = []
    for row, times in torch.stack([tokens, frames], dim=1).cpu().numpy():
        is_token = row != _NO_TOKEN
        hypotheses.append(Hypothesis(row[is_token].tolist(), times[is_token].tolist()))
    return hypotheses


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


def _crf_best_path(model: AsrModel, encoded: Encoded, crf: "CtcCrf") -> tuple[Tensor, Tensor]:
    """Return what `_best_path` does, for the Viterbi path of the head that `crf` trains."""
    assert isinstance(model, Ctc)
    blank_id = model.config.special_tokens(crf.head).blank_id
    ids = crf.best_path(model.ctc_log_probs(encoded, crf.head), encoded.of(crf.head).lengths)
    previous_ids = F.pad(ids[:, :-1], (1, 0), value=blank_id)
    return ids, (ids != blank_id) & (ids != previous_ids)


def _text_ctc_greedy(model: AsrModel, encoded: Encoded, options: GreedyOptions) -> list[Hypothesis]:
    return ctc_greedy(model, encoded, "text", options.blank_id)


def _transducer_greedy(
    model: AsrModel, encoded: Encoded, options: GreedyOptions
) -> list[Hypothesis]:
    """Search by label looping (Bataev et al., 2024): each clip has a frame index of its own.

    A step finds each clip's next token within a window of frames, and feeds those tokens to the
    predictor. So the number of steps follows the longest text, and not the frames.
    """
    assert isinstance(model, Transducer)
    lengths = encoded.lengths.unsqueeze(1)  # (batch, 1), as are the other tensors of each clip
    window = WINDOW_FRAMES
    if lengths.is_cpu and len(lengths) > _FEW_CLIPS:
        window = _NARROW_WINDOW_FRAMES
    offsets = torch.arange(window, device=lengths.device)
    clips = torch.arange(len(lengths), device=lengths.device).unsqueeze(1)
    last_frame = encoded.frames.shape[1] - 1
    prediction, state = model.predict(torch.full_like(lengths, options.start_id), None)
    time = torch.zeros_like(lengths)
    symbols = torch.zeros_like(lengths)  # tokens emitted in the frame `time`
    emissions = []
    for step in count(1):
        times = time + offsets
        logits = model.join(encoded.frames[clips, times.clamp(max=last_frame)], prediction)
        best_ids = logits.argmax(dim=2)  # (batch, window)
        is_token = (best_ids != options.blank_id) & (times < lengths)
        emits, blanks = is_token.max(dim=1, keepdim=True)  # the index is the first token's
        token = best_ids.gather(1, blanks)
        probability = logits[clips, blanks].float().softmax(dim=2).amax(dim=2)
        time = time + torch.where(emits, blanks, window)
        emissions.append((torch.where(emits, token, _NO_TOKEN), time, probability))

        symbols = (symbols * (blanks == 0) + 1) * emits
        frame_is_full = symbols == options.max_symbols
        time = time + frame_is_full
        symbols = symbols.masked_fill(frame_is_full, 0)
        if _all_ended(time >= lengths, step):
            break
        new_prediction, new_state = model.predict(token, state)
        prediction = torch.where(emits.unsqueeze(2), new_prediction, prediction)
        state = torch.where(with_trailing_axes(emits, state.ndim), new_state, state)
    return _read_emissions(emissions)


def _read_emissions(emissions: list[tuple[Tensor, Tensor, Tensor]]) -> list[Hypothesis]:
    """Return the hypotheses that each step's (batch, 1) tokens, frames and probabilities make."""
    fields = [torch.cat(steps, dim=1).double() for steps in zip(*emissions, strict=True)]
    hypotheses = []
    for row in torch.stack(fields, dim=1).cpu().numpy():  # a clip's (3, steps)
        emitted = row[:, row[0] != _NO_TOKEN]
        tokens, frames = emitted[:2].astype(int).tolist()
        hypotheses.append(Hypothesis(tokens, frames, emitted[2].tolist()))
    return hypotheses


def _all_ended(ended: Tensor, step: int) -> bool:
    """Return whether a search may stop after `step` steps. On a GPU, most steps do not look."""
    if not ended.is_cpu and step % STEPS_PER_WAIT:
        return False
    return bool(ended.all())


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
        if _all_ended(ended, len(columns)):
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


def _multitask_greedy(
    model: AsrModel, encoded: Encoded, options: GreedyOptions
) -> list[Hypothesis]:
    assert isinstance(model, Multitask)
    return [nbest[0] for nbest in model.search_windows(encoded, WindowOptions())]


def _until_end(ids: Tensor, end_id: int) -> list[Hypothesis]:
    """Cut each row of (batch, tokens) `ids` before its first end token, if it has one."""
    rows = F.pad(ids, (0, 1), value=end_id).tolist()
    return [Hypothesis(row[: row.index(end_id)]) for row in rows]


DEVICE_SEARCHES = ByCapability[Callable[[AsrModel, Encoded, GreedyOptions], list[Hypothesis]]](
    ctc=_text_ctc_greedy,
    attention=_attention_greedy,
    transducer=_transducer_greedy,
    translator=_translator_greedy,
    multitask=_multitask_greedy,
)
