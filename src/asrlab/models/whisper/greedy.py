"""Greedy search on a batch of windows."""

from itertools import count

import torch

from asrlab.models.whisper.loops import STEPS_PER_CHECK
from asrlab.models.whisper.results import Path
from asrlab.models.whisper.steps import DecoderSteps

# Dropping rows copies the cache of the others, so it waits until this share of them has ended.
_ENDED_SHARE = 0.25


class _Text:
    """One window's tokens so far. `path` is set once it has ended."""

    def __init__(self, steps: DecoderSteps, window: int) -> None:
        self.path: Path | None = None
        self._steps = steps
        self._window = window
        self._tokens: list[int] = []
        self._log_prob = 0.0

    def add(self, token: int, log_prob: float) -> None:
        """Take the next token, unless the text has ended."""
        if self.path:
            return
        self._log_prob += log_prob
        if token == self._steps.tokenizer.end_id:
            self.path = Path(self._tokens, self._log_prob)
            return
        self._tokens.append(token)
        kept = self._steps.cut_short(self._tokens, self._window)
        if kept is not None:
            self.path = Path(kept, self._log_prob, is_cut=True)


def greedy_search(steps: DecoderSteps) -> list[Path]:
    """Feed each window its likeliest token until all have ended.

    The host reads the tokens at every step on a CPU, and at every eighth on a GPU.
    """
    steps_per_read = 1 if steps.device.type == "cpu" else STEPS_PER_CHECK
    texts = [_Text(steps, window) for window in range(len(steps.seconds))]
    batch = texts  # those that have a row
    unread = []  # for each step, (rows, 2): a token and its log-probability
    for step in count(1):
        log_probs, tokens = steps.log_probs.max(dim=1)
        unread.append(torch.stack([tokens.float(), log_probs], dim=1))
        if step % steps_per_read == 0 or step == steps.max_tokens:
            for text, choices in zip(batch, torch.stack(unread, dim=1).tolist(), strict=True):
                for token, log_prob in choices:
                    text.add(int(token), log_prob)
            unread = []
            rows = [row for row, text in enumerate(batch) if not text.path]
            if not rows:
                break
            if len(rows) <= (1 - _ENDED_SHARE) * len(batch):
                steps.select(rows, rows)
                tokens = tokens[steps.to_device(rows)]
                batch = [batch[row] for row in rows]
        steps.advance(tokens)
    return [text.path for text in texts if text.path]
