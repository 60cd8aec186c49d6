"""Whisper's training batches: packed windows, with the decoder's inputs and labels."""

import random
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from asrlab.core.seeds import derive_seed
from asrlab.data.examples import TEXT_HEAD, Targets, TrainingItem
from asrlab.models.batch import Batch
from asrlab.models.preparation import AudioBatch, BatchPreparer, PreparationContext
from asrlab.models.whisper.tokenizer import WhisperTokenizer
from asrlab.models.whisper.tuning_config import WindowConfig
from asrlab.models.whisper.windows import Segment, WindowPacker, WindowSize, find_segments
from asrlab.nn.devices import send
from asrlab.nn.shapes import TOKEN_STEP, round_size

NO_LABEL = -100  # a position without a loss


@dataclass(frozen=True, kw_only=True)
class WindowBatch(Batch):
    """A batch of windows. Its `targets` hold their text alone, without prompt or times."""

    inputs: Tensor  # (windows, n) the decoder's, from the start token on
    labels: Tensor  # (windows, n) the token that should follow each input, or `NO_LABEL`


def decoder_sequence(
    tokenizer: WhisperTokenizer, segments: Sequence[Segment], with_times: bool
) -> tuple[list[int], list[int]]:
    """Return the decoder's inputs and labels for one window.

    The start token should be followed by the language, or in a window without speech by the
    no-speech token. The rest of the prompt is given in decoding, so it has no label.
    """
    text = []
    for start, end, tokens in segments:
        if with_times:
            text += [tokenizer.time_id(start), *tokens, tokenizer.time_id(end)]
        else:
            text += tokens
    if with_times and not segments:
        text = [tokenizer.time_id(0)]  # a search with times must begin with one
    prompt = tokenizer.prompt(with_times)
    labels = [*[NO_LABEL] * len(prompt), *text, tokenizer.end_id]
    if not segments:
        labels[0] = tokenizer.no_speech_id
    elif tokenizer.language_ids and tokenizer.language:
        labels[0] = prompt[0]
    return [tokenizer.start_id, *prompt, *text], labels


class WindowPreparer(BatchPreparer):
    """Packs the clips into windows, and learns some of the windows with time tokens."""

    def __init__(
        self,
        context: PreparationContext,
        tokenizer: WhisperTokenizer,
        size: WindowSize,
        config: WindowConfig,
    ) -> None:
        super().__init__(context)
        self._tokenizer = tokenizer
        self._max_tokens = size.tokens
        self._timed_share = config.timed_share
        self._packer = WindowPacker(size, config, context.augment)

    def pack(self, items: list[TrainingItem], seed: int) -> list[TrainingItem]:
        return self._packer.pack(items, seed)

    def item_targets(self, item: TrainingItem) -> Targets:
        return {TEXT_HEAD: [token for part in item.parts for token in part.targets[TEXT_HEAD]]}

    def training_batch(self, audio: AudioBatch) -> WindowBatch:
        batch = super().training_batch(audio)
        sequences = []
        for window, length in zip(audio.items, audio.host_lengths.tolist(), strict=True):
            segments = find_segments(window, length / self.context.frontend.rate)
            # Long recordings are decoded with times, and single clips without.
            timed_share = self._timed_share if len(segments) > 1 else self._timed_share / 2
            with_times = random.Random(derive_seed(window.seed, "times")).random() < timed_share
            sequences.append(decoder_sequence(self._tokenizer, segments, with_times))
        inputs, labels = zip(*sequences, strict=True)
        device = batch.features.device
        size = max(map(len, inputs))
        if device.type != "cpu":
            size = min(round_size(size, TOKEN_STEP), self._max_tokens)
        return WindowBatch(
            **vars(batch),
            inputs=send(_pad(inputs, size, self._tokenizer.end_id), device),
            labels=send(_pad(labels, size, NO_LABEL), device),
        )


def _pad(rows: Sequence[list[int]], size: int, value: int) -> Tensor:
    return torch.tensor([row + [value] * (size - len(row)) for row in rows])
