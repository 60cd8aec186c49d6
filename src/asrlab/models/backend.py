"""The PyTorch back end: a bundle's model behind the numpy interface of `runtime/acoustic.py`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from asrlab.audio.loading import Samples
from asrlab.models.base import (
    AsrModel,
    Attention,
    Ctc,
    Streaming,
    Transducer,
    Translator,
    build_model,
)
from asrlab.models.config import ModelConfig
from asrlab.models.greedy import DEVICE_SEARCHES, GreedyOptions
from asrlab.nn.cache import Cache
from asrlab.nn.decoder import DecoderCache
from asrlab.nn.devices import choose_device
from asrlab.nn.encoded import Encoded
from asrlab.nn.frontend import Frontend
from asrlab.nn.linear import pack_weights
from asrlab.nn.losses.ctc import Tokens
from asrlab.nn.tracing import at_least, full_length
from asrlab.nn.weights import load_weights, read_weights
from asrlab.runtime.acoustic import ChunkOutput
from asrlab.runtime.bundle import Bundle
from asrlab.search.capabilities import Capability, ctc_heads
from asrlab.search.interface.hypothesis import Hypothesis
from asrlab.search.interface.network import (
    ArrayClip,
    CtcScores,
    EncodedClip,
    Floats,
    Ids,
    pad_arrays,
    pad_tokens,
)
from asrlab.text.tokenizer import Tokenizer

_LONG_CLIP_FRAMES = 10**6  # so long that rounding at the ends does not show in the subsampling
# A head with more tokens is run clip by clip, and its scores are not kept. They would take far more
# memory than the encoder frames, which the `tune` stage holds for hundreds of clips.
_MAX_KEPT_VOCABULARY = 512


def load_backend(
    bundle: Bundle, family: ModelConfig, tokenizers: Mapping[str, Tokenizer], device: str
) -> "TorchBackend":
    """Build the bundle's model with its weights, on the device that `device` names."""
    torch_device = choose_device(device, may_fall_back=True)
    features = bundle.config.features
    rate = bundle.config.sample_rate
    sizes = {head: len(tokenizer) for head, tokenizer in tokenizers.items()}
    with torch.random.fork_rng(devices=[]):  # leave the caller's random state alone
        model = build_model(bundle.config.model, family, features.dimension(rate), sizes)
    mismatch = f"{bundle.weights}: does not fit the bundle's config and vocabulary"
    load_weights(model, read_weights(bundle.weights), mismatch)
    encoder = TorchEncoder(Frontend.load(bundle.normalizer, features, rate), model)
    pack_weights(encoder.to(torch_device).eval())
    return TorchBackend(encoder, tokenizers)


class TorchEncoder(nn.Module):
    """A front end and a model as one module: samples in, encoder frames out. Export traces it.

    Samples are (batch, time), with full scale 1.
    """

    def __init__(self, frontend: Frontend, model: AsrModel) -> None:
        super().__init__()
        self.frontend = frontend
        self.model = model
        encoder_frames = int(model.output_lengths(torch.tensor(_LONG_CLIP_FRAMES)))
        subsampling = round(_LONG_CLIP_FRAMES / encoder_frames)
        self.frame_samples = subsampling * frontend.extractor.hop

    def encode(self, samples: Tensor, lengths: Tensor, chunk: int | None = None) -> Encoded:
        """Encode whole clips of `lengths` samples, with attention limited to `chunk` frames."""
        features, feature_lengths = self.frontend(samples, lengths)
        return self.model.encode(features, feature_lengths, chunk)

    def encode_chunk(self, samples: Tensor, cache: Cache, chunk: int) -> Tensor:
        """Return the (1, time, width) hidden frames that a stream's next samples complete."""
        assert isinstance(self.model, Streaming)
        return self.model.encode_chunk(self._new_features(samples, cache), cache, chunk)

    def read_stream(self, frames: Tensor) -> Encoded:
        """Run the heads on all the (1, time, width) hidden frames of a stream."""
        return self.model.read_stream(frames)

    def _new_features(self, samples: Tensor, cache: Cache) -> Tensor:
        """Return the new feature frames that more audio cannot change, as (1, frames, bins).

        The samples that later frames need stay in `cache`. Conditions are written as products, so
        that an export can trace them.
        """
        extractor = self.frontend.extractor
        context = extractor.context_frames()  # on each side of a frame, for deltas
        samples = cache.append(self.frontend, samples)
        features: Tensor = self.frontend(samples, full_length(samples, samples.device))[0]
        # These count frames from the start of the stored samples.
        returned_before = cache.get((self.frontend, "given"), 0)
        complete = (features.shape[1] - context) * (samples.shape[1] >= extractor.size)
        end = returned_before + at_least(complete - returned_before, 0)
        dropped = at_least(end - context - 1, 0)
        cache.put(self.frontend, samples[:, dropped * extractor.hop :])
        cache.put((self.frontend, "given"), end - dropped)
        flushed = cache.final * features.shape[1]  # 0 until the last chunk, then past the end
        return features[:, returned_before : end + flushed]


class TorchNetwork:
    """A model's decoder, predictor, joiner or translator, as the `Network` that searches call."""

    def __init__(self, model: AsrModel, tokenizers: Mapping[str, Tokenizer]) -> None:
        self.model = model
        self.device = model.device
        self.tokenizers = tokenizers

    def clips(self, encoded: Encoded) -> list[EncodedClip]:
        """Return the clips of a batch. It stays on the device until a search asks for arrays."""
        batch = _EncodedBatch(self, encoded)
        return [_TorchClip(batch, row) for row in range(len(encoded.lengths))]

    @torch.inference_mode()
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
        return DEVICE_SEARCHES[capability](self.model, batch.encoded, options)

    @torch.inference_mode()
    def start_decoder(self, frames: Sequence[Floats]) -> "_TorchDecoderCache":
        assert isinstance(self.model, Attention)
        return _TorchDecoderCache(self.model.start_decoding(self._pad_frames(frames)))

    @torch.inference_mode()
    def next_token(
        self, tokens: Ids, cache: "_TorchDecoderCache"
    ) -> tuple[Floats, "_TorchDecoderCache"]:
        assert isinstance(self.model, Attention)
        tensors = cache.tensors
        for column in self.to_device(tokens).unbind(dim=1):
            log_probs, tensors = self.model.decode_step(column, tensors)
        return _to_array(log_probs), _TorchDecoderCache(tensors)

    @torch.inference_mode()
    def score_texts(self, frames: Sequence[Floats], texts: Sequence[Sequence[int]]) -> Floats:
        assert isinstance(self.model, Attention)
        return _to_array(self.model.score(self._pad_frames(frames), self._pad_tokens(texts)))

    @torch.inference_mode()
    def predict(self, tokens: Ids, state: Floats | None) -> tuple[Floats, Floats]:
        assert isinstance(self.model, Transducer)
        old_state = None if state is None else self.to_device(state)
        column = self.to_device(tokens[:, np.newaxis])
        predictions, new_state = self.model.predict(column, old_state)
        return _to_array(predictions)[:, 0], _to_array(new_state)

    @torch.inference_mode()
    def join(self, frames: Floats, predictions: Floats) -> Floats:
        assert isinstance(self.model, Transducer)
        logits = self.model.join(self.to_device(frames), self.to_device(predictions))
        return _to_array(logits.log_softmax(dim=1))

    @torch.inference_mode()
    def translate(self, frames: Sequence[Floats], phones: Sequence[Sequence[int]]) -> list[Floats]:
        assert isinstance(self.model, Translator)
        encoded = self._pad_frames(frames)
        log_probs, slot_counts = self.model.translate(encoded, self._pad_tokens(phones))
        rows = zip(_to_array(log_probs), slot_counts.tolist(), strict=True)
        return [row[:count] for row, count in rows]

    @torch.inference_mode()
    def ctc_scores(self, encoded: Encoded, head: str, first_frame: int = 0) -> list[CtcScores]:
        """Run a CTC head on a batch, whose first frame is `first_frame` of the utterance."""
        assert isinstance(self.model, Ctc)
        log_probs = _to_array(self.model.ctc_log_probs(encoded, head))
        steps = encoded.of(head)
        if steps.sources is None:
            frames = np.tile(first_frame + np.arange(log_probs.shape[1]), (len(log_probs), 1))
        else:
            frames = _to_array(steps.sources)
        lengths = enumerate(steps.lengths.tolist())
        return [CtcScores(log_probs[row, :count], frames[row, :count]) for row, count in lengths]

    def to_device(self, array: NDArray[Any]) -> Tensor:
        return torch.from_numpy(array).to(self.device)

    def _pad_frames(self, frames: Sequence[Floats]) -> Encoded:
        padded, lengths = pad_arrays(frames, np.float32)
        return Encoded(self.to_device(padded), self.to_device(lengths))

    def _pad_tokens(self, texts: Sequence[Sequence[int]]) -> Tokens:
        padded, lengths = pad_tokens(texts)
        return Tokens(self.to_device(padded), self.to_device(lengths))


class TorchBackend(TorchNetwork):
    """A `TorchNetwork` with its front end and encoder, which makes it a `Backend`."""

    def __init__(self, encoder: TorchEncoder, tokenizers: Mapping[str, Tokenizer]) -> None:
        super().__init__(encoder.model, tokenizers)
        self.encoder = encoder
        self.frame_samples = encoder.frame_samples

    @torch.inference_mode()
    def encode(self, clips: Sequence[Samples], chunk: int | None = None) -> list[EncodedClip]:
        samples, lengths = pad_arrays(clips, np.float32)
        encoded = self.encoder.encode(self.to_device(samples), self.to_device(lengths), chunk)
        return self.clips(encoded)

    def start_stream(self, chunk: int) -> "_TorchEncoderStream":
        return _TorchEncoderStream(self, chunk)

    @torch.inference_mode()
    def read_stream(self, hidden: Floats) -> EncodedClip:
        (clip,) = self.clips(self.encoder.read_stream(self.to_device(hidden[np.newaxis])))
        return clip

    def start_heads(self) -> "_TorchHeadStream":
        return _TorchHeadStream(self)


class _EncodedBatch:
    """An encoder's output on the device. Its parts are copied to numpy when first asked for."""

    def __init__(self, network: TorchNetwork, encoded: Encoded) -> None:
        self.encoded = encoded
        self._network = network
        self._scores: dict[str, list[CtcScores]] = {}  # by head

    @cached_property
    def frames(self) -> list[Floats]:
        """Each clip's (time, width) frames, without padding but with at least one frame."""
        rows = zip(_to_array(self.encoded.frames), self.encoded.lengths.tolist(), strict=True)
        return [row[: max(1, length)] for row, length in rows]

    def ctc_scores(self, head: str, row: int) -> CtcScores:
        """Return the CTC log-probabilities of clip `row`, as (steps, vocabulary).

        The whole batch is scored once and kept, unless a large vocabulary makes that too big.
        """
        if len(self._network.tokenizers[head]) > _MAX_KEPT_VOCABULARY:
            return self._network.ctc_scores(self.encoded.clip(row), head)[0]
        if head not in self._scores:
            self._scores[head] = self._network.ctc_scores(self.encoded, head)
        return self._scores[head][row]


@dataclass(frozen=True)
class _TorchClip:
    """One row of an `_EncodedBatch`, as an `EncodedClip`."""

    batch: _EncodedBatch
    row: int

    @property
    def frames(self) -> Floats:
        return self.batch.frames[self.row]

    def ctc_scores(self, head: str) -> CtcScores:
        return self.batch.ctc_scores(head, self.row)


def _whole_batch(clips: Sequence[EncodedClip]) -> _EncodedBatch | None:
    """Return the batch of which `clips` are all the rows, in order, if there is one."""
    if not clips or not isinstance(clips[0], _TorchClip):
        return None
    batch = clips[0].batch
    rows = [_TorchClip(batch, row) for row in range(len(batch.encoded.lengths))]
    return batch if list(clips) == rows else None


@dataclass(frozen=True)
class _TorchDecoderCache:
    """An attention decoder's keys and values, which stay on the device between tokens."""

    tensors: DecoderCache

    def select(self, rows: Sequence[int]) -> Self:
        indices = torch.tensor(rows, device=self.tensors.past.device)
        return type(self)(self.tensors.select(indices))


class _TorchEncoderStream:
    """The caches of the front end and the encoder for one utterance."""

    def __init__(self, backend: TorchBackend, chunk: int) -> None:
        self._backend = backend
        self._chunk = chunk
        self._cache = Cache()

    @torch.inference_mode()
    def encode(self, samples: Samples, final: bool) -> Floats:
        self._cache.final = final
        packet = torch.tensor(samples, dtype=torch.float32, device=self._backend.device)
        hidden = self._backend.encoder.encode_chunk(packet.unsqueeze(0), self._cache, self._chunk)
        return _to_array(hidden[0])


class _TorchHeadStream:
    """The caches of the output heads for one utterance."""

    def __init__(self, backend: TorchBackend) -> None:
        config = backend.model.config
        self._backend = backend
        self._heads = ctc_heads(config.heads(), config.capabilities())
        self._cache = Cache()
        self._frame_count = 0

    @torch.inference_mode()
    def read(self, hidden: Floats) -> ChunkOutput:
        backend = self._backend
        update = backend.model.read_chunk(backend.to_device(hidden[np.newaxis]), self._cache)
        frames = _to_array(update.settled.frames[0])
        settled = {}
        provisional = {}
        for head in self._heads:
            (scores,) = backend.ctc_scores(update.settled, head, self._frame_count)
            settled[head] = scores
            if head in update.provisional:
                first_frame = self._frame_count + len(scores.frames)
                (provisional[head],) = backend.ctc_scores(
                    update.provisional[head], head, first_frame
                )
            else:
                provisional[head] = scores.part(slice(0))
        self._frame_count += len(hidden)
        return ChunkOutput(ArrayClip(frames, settled), ArrayClip(frames[:0], provisional))


def _to_array(tensor: Tensor) -> NDArray[Any]:
    return tensor.cpu().numpy()
