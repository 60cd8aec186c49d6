"""Searching a batch of encoded windows."""

from typing import Any

import torch

from asrlab.models.whisper.config import Config
from asrlab.models.whisper.decoder import output_logits, run_decoder, start_state
from asrlab.models.whisper.prompts import choose_prompts
from asrlab.nn.encoded import Encoded
from asrlab.search.interface.hypothesis import Hypothesis
from asrlab.search.interface.windows import WindowOptions


@torch.inference_mode()
def search_windows(
    decoder: Any, config: Config, encoded: Encoded, options: WindowOptions
) -> list[list[Hypothesis]]:
    """Return each window's greedy hypothesis."""
    tokenizer = config.tokenizer()
    state = start_state(decoder, encoded.frames)
    tokens = torch.full_like(encoded.lengths, tokenizer.start_id).unsqueeze(1)
    logits = output_logits(decoder, run_decoder(decoder, tokens, state)[:, -1])
    tokens = choose_prompts(tokenizer, logits, with_times=False)
    ended = torch.zeros_like(encoded.lengths, dtype=torch.bool)
    columns: list[torch.Tensor] = []
    while len(columns) < config.full_architecture()["max_target_positions"] // 2:
        logits = output_logits(decoder, run_decoder(decoder, tokens, state)[:, -1])
        logits[:, tokenizer.end_id + 1 :] = -torch.inf
        logits[:, config.generation.get("suppress_tokens", [])] = -torch.inf
        if not columns:
            logits[:, config.generation.get("begin_suppress_tokens", [])] = -torch.inf
        columns.append(logits.argmax(dim=1).masked_fill(ended, tokenizer.end_id))
        ended = columns[-1] == tokenizer.end_id
        if ended.all():
            break
        tokens = columns[-1].unsqueeze(1)
    rows = torch.stack(columns, dim=1).tolist()
    return [[Hypothesis([token for token in row if token != tokenizer.end_id])] for row in rows]
