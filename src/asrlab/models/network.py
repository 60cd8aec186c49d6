"""A PyTorch model as the `Network` that searches call, and its batches as `EncodedClip`s.

Encoder frames and caches stay on the model's device. Inputs go there without a wait, so a call
waits for a GPU only to read its result.
"""

from collections.abc import Collection, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from asrlab.models.base import AsrModel, Attention, Ctc, Multitask, Transducer, Translator
from asrlab.models.greedy import DEVICE_SEARCHES, GreedyOptions
from asrlab.models.precision import InferencePrecision
from asrlab.models.transducer_tables import DeviceTables
from asrlab.nn.decoder import DecoderCache
from asrlab.nn.devices import send
from asrlab.nn.encoded import Encoded
from asrlab.nn.losses.ctc import Tokens
from asrlab.search.capabilities import Capability, ctc_heads
from asrlab.search.interface.hypothesis import Hypothesis
from asrlab.search.interface.network import (
    CtcScores,
    EncodedClip,
    Floats,
    Ids,
    one_per_group,
    pad_arrays,
    pad_tokens,
)
from asrlab.search.interface.windows import WindowOptions, WindowWord
from asrlab.text.tokenizer import Tokenizer

# The scores of a head with more tokens are not kept with a batch. They would take far more memory
# than the encoder frames, which the `tune` stage holds for hundreds of clips.
_MAX_KEPT_VOCABULARY = 512


class TorchNetwork:
    """A model's CTC heads, decoder, predictor, joiner or translator."""

    def __init__(
        self,
        model: AsrModel,
        tokenizers: Mapping[str, Tokenizer],
        precision: InferencePrecision | None = None,
    ) -> None:
        self.model = model
        self.device = model.device
        self.on_gpu = self.device.type == "cuda"
        self.tokenizers = tokenizers
        self.precision = precision or InferencePrecision.choose("fp32", self.device)
        self.ctc_heads = ctc_heads(model.config.heads(), model.config.capabilities())
        self.predictor_context = model.config.predictor_context()

    def clips(self, encoded: Encoded) -> list[EncodedClip]:
        """Return the clips of a batch. It stays on the device until a search asks for arrays."""
        return _EncodedBatch(self, encoded).clips()

    def fetch_scores(
        self, clips: Sequence[EncodedClip], heads: Collection[str]
    ) -> Sequence[EncodedClip]:
        """On a GPU, return the clips of a batch with the scores of the CTC `heads` on the host."""
        batch = _whole_batch(clips)
        if batch is None or not self.on_gpu:
            return clips
        return batch.with_scores(heads).clips()

    def greedy_on_device(
        self, clips: Sequence[EncodedClip], capability: Capability, max_symbols: int
    ) -> list[Hypothesis] | None:
        """Search the batch that `clips` came from, or return None if they are not a whole one."""
        batch = _whole_batch(clips)
        if batch is None:
            return None
        text = self.tokenizers["text"]
        options = GreedyOptions(
            blank_id=text.blank_id,
            start_id=text.start_id,
            end_id=text.end_id,
            prompt_ids=tuple(text.prompt_ids),
            phone_blank_id=self.tokenizers.get("phone", text).blank_id,
            max_symbols=max_symbols,
        )
        with self.precision.heads():
            return DEVICE_SEARCHES[capability](self.model, batch.encoded, options)

    def start_decoder(self, clips: Sequence[EncodedClip]) -> "_TorchDecoderCache":
        assert isinstance(self.model, Attention)
        with self.precision.heads():
            return _TorchDecoderCache(self.model.start_decoding(self._pad_clips(clips)))

    def next_token(
        self, tokens: Ids, cache: "_TorchDecoderCache"
    ) -> tuple[Floats, "_TorchDecoderCache"]:
        assert isinstance(self.model, Attention)
        tensors = cache.tensors
        with self.precision.heads():
            for column in self.to_device(tokens).unbind(dim=1):
                log_probs, tensors = self.model.decode_step(column, tensors)
        return to_array(log_probs), _TorchDecoderCache(tensors)

    def score_texts(self, clips: Sequence[EncodedClip], texts: Sequence[Sequence[int]]) -> Floats:
        """Score each text. Texts in a row that have the same clip share the work on its frames."""
        assert isinstance(self.model, Attention)
        first_rows: dict[int, int] = {}  # by the identity of a clip
        owners = [first_rows.setdefault(id(clip), row) for row, clip in enumerate(clips)]
        group_clips = [clips[row] for row in one_per_group(np.array(owners))]
        with self.precision.heads():
            return to_array(self.model.score(self._pad_clips(group_clips), self._pad_tokens(texts)))

    def predict(self, tokens: Ids, state: Floats | None) -> tuple[Floats, Floats]:
        assert isinstance(self.model, Transducer)
        old_state = None if state is None else self.to_device(state)
        column = self.to_device(tokens[:, np.newaxis])
        with self.precision.heads():
            predictions, new_state = self.model.predict(column, old_state)
        return to_array(predictions)[:, 0], to_array(new_state)

    def join(self, frames: Floats, predictions: Floats) -> Floats:
        assert isinstance(self.model, Transducer)
        with self.precision.heads():
            logits = self.model.join(self.to_device(frames), self.to_device(predictions))
            return to_array(logits.log_softmax(dim=1))

    def start_transducer(
        self, clips: Sequence[EncodedClip], block_count: int, block_frames: int
    ) -> DeviceTables:
        assert isinstance(self.model, Transducer)
        with self.precision.heads():
            frames = self._pad_clips(clips).frames
            return DeviceTables(self.model, self.precision, frames, block_count, block_frames)

    def translate(self, frames: Sequence[Floats], phones: Sequence[Sequence[int]]) -> list[Floats]:
        assert isinstance(self.model, Translator)
        encoded = self._pad_frames(frames)
        with self.precision.heads():
            log_probs, slot_counts = self.model.translate(encoded, self._pad_tokens(phones))
        rows = zip(to_array(log_probs), slot_counts.tolist(), strict=True)
        return [row[:count] for row, count in rows]

    def search_windows(
        self, clips: Sequence[EncodedClip], options: WindowOptions
    ) -> list[list[Hypothesis]]:
        assert isinstance(self.model, Multitask)
        with self.precision.heads():
            return self.model.search_windows(self._whole_windows(clips), options)

    def align_window(self, clip: EncodedClip, words: Sequence[str]) -> list[WindowWord] | None:
        assert isinstance(self.model, Multitask)
        with self.precision.heads():
            return self.model.align_window(self._whole_windows([clip]), words)

    def with_language(self, language: str) -> Self:
        network = copy(self)
        network.model = copy(self.model)  # it shares the layers
        network.model.config = self.model.config.with_language(language)
        network.model.config.special_tokens()  # refuses a language that has no token
        return network

    def _whole_windows(self, clips: Sequence[EncodedClip]) -> Encoded:
        """Return clips of one batch with the frames past their ends, which such a decoder reads."""
        batch, rows = _batch_rows(clips)
        assert batch is not None
        if _whole_batch(clips):
            return batch.encoded
        index = self.to_device(np.array(rows))
        return Encoded(batch.encoded.frames[index], batch.encoded.lengths[index])

    def ctc_scores(self, encoded: Encoded, head: str, first_frame: int = 0) -> list[CtcScores]:
        """Run a CTC head on a batch, whose first frame is `first_frame` of the utterance."""
        assert isinstance(self.model, Ctc)
        with self.precision.heads():
            log_probs = to_array(self.model.ctc_log_probs(encoded, head))
        steps = encoded.of(head)
        if steps.sources is None:
            frames = np.tile(first_frame + np.arange(log_probs.shape[1]), (len(log_probs), 1))
        else:
            frames = to_array(steps.sources)
        lengths = enumerate(steps.lengths.tolist())
        return [CtcScores(log_probs[row, :count], frames[row, :count]) for row, count in lengths]

    def to_device(self, array: NDArray[Any]) -> Tensor:
        """Return an array as a tensor on the model's device, without waiting for a GPU."""
        return send(torch.from_numpy(array), self.device)

    def _pad_clips(self, clips: Sequence[EncodedClip]) -> Encoded:
        """Return the clips' frames as a padded batch. Rows of one batch never leave the device."""
        batch, rows = _batch_rows(clips)
        if batch is None:
            return self._pad_frames([clip.frames for clip in clips])
        lengths = np.array([clip.frame_count for clip in clips])
        frames = batch.encoded.frames[:, : lengths.max()]
        index = self.to_device(np.array(rows))
        return Encoded(frames.index_select(0, index), self.to_device(lengths))

    def _pad_frames(self, frames: Sequence[Floats]) -> Encoded:
        padded, lengths = pad_arrays(frames, np.float32)
        return Encoded(self.to_device(padded), self.to_device(lengths))

    def _pad_tokens(self, texts: Sequence[Sequence[int]]) -> Tokens:
        padded, lengths = pad_tokens(texts)
        return Tokens(self.to_device(padded), self.to_device(lengths))


class _EncodedBatch:
    """An encoder's output on the device. Its parts are copied to numpy when first asked for."""

    def __init__(self, network: TorchNetwork, encoded: Encoded) -> None:
        self.encoded = encoded
        self._network = network
        self._scores: dict[str, list[CtcScores]] = {}  # by head

    def clips(self) -> list[EncodedClip]:
        return [_TorchClip(self, row) for row in range(len(self.encoded.lengths))]

    @cached_property
    def frame_counts(self) -> list[int]:
        """Each clip's number of frames, which is at least one."""
        return [max(1, length) for length in self.encoded.lengths.tolist()]

    @cached_property
    def frames(self) -> list[Floats]:
        """Each clip's (time, width) frames, without padding."""
        rows = zip(to_array(self.encoded.frames), self.frame_counts, strict=True)
        return [row[:count] for row, count in rows]

    def ctc_scores(self, head: str, row: int) -> CtcScores:
        """Return the CTC log-probabilities of clip `row`, as (steps, vocabulary).

        The whole batch is scored once and kept, unless a large vocabulary makes that too big.
        """
        if head in self._scores or self._keeps_scores(head):
            return self._batch_scores(head)[row]
        return self._network.ctc_scores(self.encoded.clip(row), head)[0]

    def with_scores(self, heads: Collection[str]) -> Self:
        """Return a copy that holds the scores of these CTC heads, whatever their size."""
        batch = copy(self)
        batch._scores = {head: self._batch_scores(head) for head in heads}
        return batch

    def _batch_scores(self, head: str) -> list[CtcScores]:
        if head in self._scores:
            return self._scores[head]
        scores = self._network.ctc_scores(self.encoded, head)
        if self._keeps_scores(head):
            self._scores[head] = scores
        return scores

    def _keeps_scores(self, head: str) -> bool:
        return len(self._network.tokenizers[head]) <= _MAX_KEPT_VOCABULARY


@dataclass(frozen=True)
class _TorchClip:
    """One row of an `_EncodedBatch`, as an `EncodedClip`."""

    batch: _EncodedBatch
    row: int

    @property
    def frames(self) -> Floats:
        return self.batch.frames[self.row]

    @property
    def frame_count(self) -> int:
        return self.batch.frame_counts[self.row]

    def ctc_scores(self, head: str) -> CtcScores:
        return self.batch.ctc_scores(head, self.row)


def _batch_rows(clips: Sequence[EncodedClip]) -> tuple[_EncodedBatch | None, list[int]]:
    """Return the one batch that all `clips` are rows of, and those rows; or else None and none."""
    torch_clips = [clip for clip in clips if isinstance(clip, _TorchClip)]
    batches = {clip.batch for clip in torch_clips}
    if len(batches) != 1 or len(torch_clips) != len(clips):
        return None, []
    return batches.pop(), [clip.row for clip in torch_clips]


def _whole_batch(clips: Sequence[EncodedClip]) -> _EncodedBatch | None:
    """Return the batch of which `clips` are all the rows, in order, if there is one."""
    batch, rows = _batch_rows(clips)
    if batch is None or rows != list(range(len(batch.encoded.lengths))):
        return None
    return batch


@dataclass(frozen=True)
class _TorchDecoderCache:
    """An attention decoder's keys and values, which stay on the device between tokens."""

    tensors: DecoderCache

    def select(self, rows: Ids) -> Self:
        past, memory, _ = self.tensors
        group_size = len(past) // len(memory)
        groups = one_per_group(rows // group_size)
        index = send(torch.from_numpy(rows), past.device)
        if np.array_equal(groups, np.arange(len(memory))):
            return type(self)(self.tensors.select(index))
        return type(self)(self.tensors.select(index, send(torch.tensor(groups), past.device)))


def to_array(tensor: Tensor) -> NDArray[Any]:
    """Copy a tensor to the host, which waits for a GPU."""
    return tensor.cpu().numpy()
