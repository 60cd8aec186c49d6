"""The tokens that the decoder is given before the text, with the language forced or detected."""

from typing import Any

import torch
from torch import Tensor

from asrlab.models.whisper.decoder import output_logits, run_decoder, start_state
from asrlab.models.whisper.tokenizer import WhisperTokenizer
from asrlab.nn.devices import send


def choose_prompts(tokenizer: WhisperTokenizer, first_logits: Tensor, with_times: bool) -> Tensor:
    """Return each window's prompt (windows, n), without the start token.

    `first_logits` (windows, tokens) are those after the start token. Unless the tokenizer has a
    language, the likeliest one by them is taken.
    """
    prompt = torch.tensor([tokenizer.prompt(with_times)], dtype=torch.int64)
    prompts = send(prompt, first_logits.device).repeat(len(first_logits), 1)
    if tokenizer.language_ids and not tokenizer.language:
        first = min(tokenizer.language_ids.values())
        prompts[:, 0] = first + first_logits[:, first : first + len(tokenizer.language_ids)].argmax(
            1
        )
    return prompts


@torch.no_grad()
def start_prompts(decoder: Any, tokenizer: WhisperTokenizer, frames: Tensor) -> Tensor:
    """Return the start token and the prompt without times, (windows, n), for encoder `frames`."""
    starts = frames.new_full((len(frames), 1), tokenizer.start_id, dtype=torch.int64)
    logits = starts  # a known language needs only their number of rows
    if tokenizer.language_ids and not tokenizer.language:
        output = run_decoder(decoder, starts, start_state(decoder, frames))
        logits = output_logits(decoder, output[:, 0])
    return torch.cat([starts, choose_prompts(tokenizer, logits, with_times=False)], dim=1)
