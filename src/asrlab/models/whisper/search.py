"""From a batch of encoded windows to hypotheses: the search, the no-speech rule and word times."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from asrlab.models.whisper.alignment import time_words
from asrlab.models.whisper.beam import beam_search
from asrlab.models.whisper.config import Config
from asrlab.models.whisper.decoder import DecoderState, start_state
from asrlab.models.whisper.greedy import greedy_search
from asrlab.models.whisper.prompts import start_prompts
from asrlab.models.whisper.results import Path, hypotheses, window_result
from asrlab.models.whisper.steps import DecoderSteps
from asrlab.models.whisper.tokenizer import FRAME_SECONDS, WhisperTokenizer
from asrlab.models.whisper.words import group_words, spell_words
from asrlab.nn.encoded import Encoded
from asrlab.search.interface.hypothesis import Hypothesis
from asrlab.search.interface.windows import WindowOptions, WindowWord


@torch.inference_mode()
def search_windows(
    decoder: Any, config: Config, encoded: Encoded, options: WindowOptions
) -> list[list[Hypothesis]]:
    """Return each window's hypotheses, best first. Their tokens include any time tokens."""
    frame_counts = encoded.lengths.tolist()
    seconds = [count * FRAME_SECONDS for count in frame_counts]
    audio = start_state(decoder, encoded.frames).audio
    steps = DecoderSteps(decoder, config, DecoderState(audio, []), seconds, options)
    if options.beam:
        found = beam_search(steps, options.beam)
    else:
        found = [[path] for path in greedy_search(steps)]
    found = _without_invented_texts(found, steps, options.no_speech_threshold)
    if not options.word_times:
        return [hypotheses(paths, options) for paths in found]
    tokenizer = steps.tokenizer
    texts = [group_words(tokenizer, paths[0].tokens) for paths in found]
    prompts = _untimed_prompts(steps)
    timed = time_words(decoder, config, audio, frame_counts, prompts, texts)
    rows = zip(found, timed, _languages(tokenizer, prompts), strict=True)
    return [
        hypotheses(paths, options, window_result(tokenizer, paths[0], words, language))
        for paths, words, language in rows
    ]


@torch.inference_mode()
def align_window(
    decoder: Any, config: Config, encoded: Encoded, words: Sequence[str]
) -> list[WindowWord] | None:
    """Time the known words of one window, or return None if they are too many for it."""
    tokenizer = config.tokenizer()
    text = spell_words(tokenizer, words)
    prompts = start_prompts(decoder, tokenizer, encoded.frames)
    frame_counts = encoded.lengths.tolist()
    room = min(decoder.max_target_positions - prompts.shape[1], *frame_counts)
    if sum(len(word.tokens) for word in text) > room:
        return None
    audio = start_state(decoder, encoded.frames).audio
    return time_words(decoder, config, audio, frame_counts, prompts, [text])[0]


def _without_invented_texts(
    found: list[list[Path]], steps: DecoderSteps, threshold: float | None
) -> list[list[Path]]:
    """Give an empty text to each window that has no speech.

    That takes a likely `<|nospeech|>`, and a text that is unlikely or that only the rules began.
    """
    signs = torch.stack([steps.no_speech_probs, steps.would_end.float()], dim=1).tolist()
    kept = []
    for paths, (no_speech_prob, would_end) in zip(found, signs, strict=True):
        is_doubtful = would_end or not paths or paths[0].is_unlikely
        has_no_speech = threshold is not None and no_speech_prob > threshold and is_doubtful
        kept.append([Path([], 0.0)] if has_no_speech or not paths else paths)
    return kept


def _untimed_prompts(steps: DecoderSteps) -> Tensor:
    """Return the start token and the prompt without times, with the language that was searched."""
    tokenizer = steps.tokenizer
    prompt = steps.to_device([tokenizer.start_id, *tokenizer.prompt_ids])
    prompts = prompt.repeat(len(steps.prompts), 1)
    prompts[:, 1 : 1 + steps.prompts.shape[1]] = steps.prompts
    return prompts


def _languages(tokenizer: WhisperTokenizer, prompts: Tensor) -> list[str]:
    """Return the code of the language in each of `prompts`, which begin with the start token."""
    if tokenizer.language or not tokenizer.language_ids:
        return [tokenizer.language or "en"] * len(prompts)
    codes = {token: code for code, token in tokenizer.language_ids.items()}
    return [codes[token] for token in prompts[:, 1].tolist()]
