"""Word times, from where the decoder attends while it is given the words.

Some heads of the decoder's attention to the audio follow the speech; the checkpoint lists them.
Their weights make a score for each token and frame, and the best monotonic path gives the times.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from asrlab.models.whisper.config import Config
from asrlab.models.whisper.decoder import DecoderState, KeysValues, output_logits, run_decoder
from asrlab.models.whisper.words import MEDIAN_FRAMES, TokenWord, timed_words
from asrlab.nn.devices import send
from asrlab.search.interface.network import Floats, pad_tokens
from asrlab.search.interface.windows import WindowWord

_MIN_DEVIATION = 1e-10


def time_words(
    decoder: Any,
    config: Config,
    audio: list[KeysValues],
    frame_counts: Sequence[int],
    prompts: Tensor,
    texts: Sequence[Sequence[TokenWord]],
) -> list[list[WindowWord]]:
    """Return the times of each window's words, from one pass of the decoder over the batch.

    `audio` is the cache of the windows, and `frame_counts` are their clips' lengths. `prompts`
    (windows, n) run from the start token to `<|notimestamps|>`.
    """
    token_lists = [[token for word in words for token in word.tokens] for words in texts]
    tokens = send(torch.from_numpy(pad_tokens(token_lists)[0]), prompts.device)
    queries: list[Tensor] = []
    inputs = torch.cat([prompts, tokens], dim=1)
    output = run_decoder(decoder, inputs, DecoderState(audio, []), queries)
    heads = config.alignment_heads()
    first = prompts.shape[1] - 1  # the position that predicts the first token
    results = []  # for each window: its tokens' log-probabilities, and their scores
    for row, frame_count in enumerate(frame_counts):
        count = len(token_lists[row])
        logits = output_logits(decoder, output[row, first : first + count]).float()
        results.append(-F.cross_entropy(logits, tokens[row, :count], reduction="none"))
        head_queries = [queries[layer][row, head, : first + count + 1] for layer, head in heads]
        head_keys = [audio[layer].keys[row, head, :frame_count] for layer, head in heads]
        results.append(_frame_scores(torch.stack(head_queries), torch.stack(head_keys))[first:])
    arrays = _to_host(results)
    rows = zip(texts, arrays[::2], arrays[1::2], strict=True)
    return [
        timed_words(words, np.exp(log_probs), monotonic_path(scores))
        for words, log_probs, scores in rows
    ]


def _frame_scores(queries: Tensor, keys: Tensor) -> Tensor:
    """Return how much more than the others each position attends to a frame, (positions, frames).

    `queries` is (heads, positions, head size), and `keys` is (heads, frames, head size).
    """
    weights = (queries @ keys.mT / queries.shape[2] ** 0.5).float().softmax(dim=2)
    deviation, mean = torch.std_mean(weights, dim=1, keepdim=True, correction=0)
    standardized = (weights - mean) / deviation.clamp(min=_MIN_DEVIATION)
    padded = F.pad(standardized, (MEDIAN_FRAMES // 2,) * 2, mode="replicate")
    return padded.unfold(2, MEDIAN_FRAMES, 1).median(dim=3).values.mean(dim=0)


def _to_host(tensors: Sequence[Tensor]) -> list[Floats]:
    """Copy tensors of any shapes with one wait for a GPU."""
    joined = torch.cat([tensor.flatten() for tensor in tensors]).cpu()
    parts = joined.split([tensor.numel() for tensor in tensors])
    return [part.view(tensor.shape).numpy() for part, tensor in zip(parts, tensors, strict=True)]


def monotonic_path(scores: Floats) -> NDArray[np.float64]:
    """Give each row of (rows, frames) `scores` a run of frames, in order, with the highest sum.

    Returns the first frame of each run. Every row but the last gets at least one frame; if there
    are too few for that, the rows share the frames equally.
    """
    row_count, frame_count = scores.shape
    if frame_count < row_count - 1:
        return np.linspace(0, frame_count, row_count)
    sums = np.pad(scores.astype(np.float64).cumsum(axis=1), ((0, 0), (1, 0)))
    # best[t]: the highest sum of the rows so far, if they cover the frames before t.
    best = np.full(frame_count + 1, -np.inf)
    best[0] = 0
    entries = []  # for each row: what starting it at each frame is worth
    for row_sums in sums:
        entries.append(best - row_sums)
        best = row_sums + np.append(-np.inf, np.maximum.accumulate(entries[-1])[:-1])
    starts = [frame_count + 1]
    for entry in reversed(entries):
        starts.append(int(entry[: starts[-1]].argmax()))
    return np.array(starts[:0:-1], np.float64)
