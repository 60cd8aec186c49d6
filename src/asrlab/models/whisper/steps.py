"""The decoder as the greedy and beam searches see it: one token at a time, under the rules."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from asrlab.models.whisper.config import Config
from asrlab.models.whisper.decoder import DecoderState, output_logits, run_decoder
from asrlab.models.whisper.loops import cut_short
from asrlab.models.whisper.prompts import choose_prompts
from asrlab.models.whisper.rules import TokenRules
from asrlab.nn.devices import send
from asrlab.search.interface.windows import WindowOptions


class DecoderSteps:
    """The decoder on a batch of windows, which has read the prompt. It starts with a row for each.

    `state` is the cache before the start token, and `seconds` has the length of each window's clip.
    """

    def __init__(
        self,
        decoder: Any,
        config: Config,
        state: DecoderState,
        seconds: Sequence[float],
        options: WindowOptions,
    ) -> None:
        self.tokenizer = config.tokenizer()
        self.device = state.audio[0].keys.device
        self.seconds = seconds
        self._decoder = decoder
        self._state = state
        self._guards_loops = options.loop_guard
        self._rules = TokenRules(config, options.time_tokens, self.device)
        starts = torch.full((len(seconds), 1), self.tokenizer.start_id, device=self.device)
        logits = self._logits(starts)
        self.no_speech_probs = logits.float().softmax(dim=1)[:, self.tokenizer.no_speech_id]
        self.prompts = choose_prompts(self.tokenizer, logits, options.time_tokens)
        if self.prompts.shape[1]:
            logits = self._logits(self.prompts)
        self.would_end = logits.argmax(dim=1) == self.tokenizer.end_id  # if the rules let it
        self.history = starts[:, :0]  # (rows, n): the tokens after the prompt
        self.log_probs = self._rules.log_probs(logits, self.history)  # of the next token
        # One position stays free for `<|notimestamps|>`, which timing the words puts in.
        self.max_tokens: int = decoder.max_target_positions - len(self.tokenizer.prompt_ids) - 1

    def advance(self, tokens: Tensor) -> None:
        """Add a token (rows,) to each row, and compute `log_probs` after it."""
        column = tokens.unsqueeze(1)
        self.history = torch.cat([self.history, column], dim=1)
        self.log_probs = self._rules.log_probs(self._logits(column), self.history)

    def select(self, rows: Sequence[int], windows: Sequence[int] | None = None) -> None:
        """Keep these rows, which belong to these of the windows so far (None: to all of them)."""
        index = self.to_device(rows)
        self.history = self.history[index]
        self._state.select(index, None if windows is None else self.to_device(windows))

    def cut_short(self, tokens: list[int], window: int) -> list[int] | None:
        """Return what to keep of a text that must stop here, or None if it may go on."""
        seconds = self.seconds[window] if self._guards_loops else None
        return cut_short(tokens, self.max_tokens, seconds, self.tokenizer.first_time_id)

    def to_device(self, values: Sequence[int] | Sequence[float]) -> Tensor:
        return send(torch.tensor(values), self.device)

    def _logits(self, tokens: Tensor) -> Tensor:
        return output_logits(self._decoder, run_decoder(self._decoder, tokens, self._state)[:, -1])
