"""Which tokens may come next: the checkpoint's suppressed ones, and the grammar of time tokens."""

import torch
from torch import Tensor

from asrlab.models.whisper.config import Config
from asrlab.nn.devices import send


class TokenRules:
    """Turns logits into the log-probabilities of the tokens that are allowed."""

    def __init__(self, config: Config, with_times: bool, device: torch.device) -> None:
        tokenizer = config.tokenizer()
        self._with_times = with_times
        self._end_id = tokenizer.end_id
        self._first_time_id = tokenizer.first_time_id
        later = torch.zeros(len(tokenizer))
        later[tokenizer.end_id + 1 : tokenizer.first_time_id if with_times else None] = -torch.inf
        later[config.suppressed("suppress_tokens")] = -torch.inf
        first = later.clone()
        first[config.suppressed("begin_suppress_tokens")] = -torch.inf
        if with_times:
            latest = config.latest_first_time()
            first[: tokenizer.first_time_id] = -torch.inf
            first[tokenizer.first_time_id + latest + 1 :] = -torch.inf
        self._first_bias = send(first, device)
        self._later_bias = send(later, device)
        self._time_ids = torch.arange(tokenizer.first_time_id, len(tokenizer), device=device)

    def log_probs(self, logits: Tensor, history: Tensor) -> Tensor:
        """Return (rows, tokens) for `logits` of that shape, after each row's `history` (rows, n).

        The history has the tokens after the prompt.
        """
        if not history.shape[1]:
            return (logits.float() + self._first_bias).log_softmax(dim=1)
        scores = logits.float() + self._later_bias
        if self._with_times:
            self._apply_time_rules(scores, history)
        return scores.log_softmax(dim=1)

    def _apply_time_rules(self, scores: Tensor, history: Tensor) -> None:
        """Forbid, in place, what would break the pattern `start time, text, end time`."""
        times = scores[:, self._first_time_id :]
        others = scores[:, : self._first_time_id]
        is_time = history[:, -2:] >= self._first_time_id
        # A time token that follows text closes a segment. Any other opens one.
        has_closed = is_time[:, -1:] & ~is_time[:, :1]
        has_opened = is_time[:, -1:] & is_time[:, :1]
        # Times never fall, so the latest is the highest id. Only a start may repeat it.
        earliest = history.amax(dim=1, keepdim=True) + ~has_closed
        times.masked_fill_(has_opened | (self._time_ids < earliest), -torch.inf)
        others[:, : self._end_id].masked_fill_(has_closed, -torch.inf)
        # The probability of a time is spread over many tokens, so their sum is what competes.
        time_wins = times.logsumexp(dim=1, keepdim=True) > others.amax(dim=1, keepdim=True)
        others.masked_fill_(time_wins, -torch.inf)
