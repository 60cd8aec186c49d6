"""The PyTorch back end: a bundle's model behind the numpy interface of `runtime/acoustic.py`.

This file has the encoder and its streams. `network.py` has the parts that searches call.
"""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from contextlib import nullcontext

import numpy as np
import torch
from torch import Tensor, nn

from asrlab.audio.loading import Samples
from asrlab.core.errors import blame
from asrlab.models.base import AsrModel, FineTuned, Streaming, build_model
from asrlab.models.config import CheckpointConfig, ModelConfig
from asrlab.models.frame_loss import without_frame_loss
from asrlab.models.network import TorchNetwork, to_array
from asrlab.models.precision import InferencePrecision
from asrlab.models.size_guard import SizeGuard
from asrlab.nn.cache import Cache
from asrlab.nn.cache_batch import CacheBatch, batch_key
from asrlab.nn.devices import choose_device
from asrlab.nn.encoded import Encoded
from asrlab.nn.frontend import Frontend
from asrlab.nn.linear import pack_weights
from asrlab.nn.shapes import pad_to_round_size
from asrlab.nn.tracing import at_least, full_length
from asrlab.nn.weights import load_weights, read_weights
from asrlab.runtime.acoustic import ChunkOutput, EncoderStream
from asrlab.runtime.bundle import Bundle
from asrlab.search.interface.network import ArrayClip, EncodedClip, Floats, pad_arrays
from asrlab.text.tokenizer import Tokenizer

_LONG_CLIP_FRAMES = 10**6  # so long that rounding at the ends does not show in the subsampling


def load_backend(
    bundle: Bundle,
    family: ModelConfig,
    tokenizers: Mapping[str, Tokenizer],
    device: str,
    precision: str,
) -> "TorchBackend":
    """Build the bundle's model with its weights, on the device that `device` names."""
    torch_device = choose_device(device, may_fall_back=True)
    features = bundle.config.features
    rate = bundle.config.sample_rate
    sizes = {head: len(tokenizer) for head, tokenizer in tokenizers.items()}
    config = family.for_inference()
    mismatch = f"{bundle.weights}: does not fit the bundle's config and vocabulary"
    weights = {} if bundle.checkpoint else read_weights(bundle.weights, bundle.pretrained)
    # A family that starts from a checkpoint builds all its layers, however few it keeps.
    is_whole = not isinstance(config, CheckpointConfig)
    with (
        torch.random.fork_rng(devices=[]),  # leave the caller's random state alone
        SizeGuard(weights, mismatch) if is_whole else nullcontext(),
    ):
        model = build_model(bundle.config.model, config, features.dimension(rate), sizes)
    if bundle.checkpoint and isinstance(model, FineTuned):
        model.load_checkpoint(bundle.checkpoint, tokenizers)
    else:
        with blame(bundle.weights):
            weights = dict(model.convert_weights(weights, bundle.config.model_settings))
        load_weights(model, without_frame_loss(weights), mismatch)  # if made from a checkpoint
    frontend = Frontend.load(bundle.normalizer, features, rate)
    encoder = TorchEncoder(frontend, model, InferencePrecision.choose(precision, torch_device))
    encoder.precision.cast_weights(model)
    pack_weights(encoder.to(torch_device).eval())
    return TorchBackend(encoder, tokenizers)


class TorchEncoder(nn.Module):
    """A front end and a model as one module: samples in, encoder frames out. Export traces it.

    Samples are (batch, time), with full scale 1.
    """

    def __init__(
        self, frontend: Frontend, model: AsrModel, precision: InferencePrecision | None = None
    ) -> None:
        super().__init__()
        self.precision = precision or InferencePrecision()
        self.frontend = frontend
        self.model = model
        encoder_frames = int(model.output_lengths(torch.tensor(_LONG_CLIP_FRAMES)))
        subsampling = round(_LONG_CLIP_FRAMES / encoder_frames)
        self.frame_samples = subsampling * frontend.extractor.hop

    def encode(self, samples: Tensor, lengths: Tensor, chunk: int | None = None) -> Encoded:
        """Encode whole clips of `lengths` samples, with attention limited to `chunk` frames."""
        with self.precision.features():
            features, feature_lengths = self.frontend(samples, lengths)
        with self.precision.encoder():
            encoded = self.model.encode(features, feature_lengths, chunk)
        self.precision.check_range(encoded.frames)
        return self.precision.in_float32(encoded)

    def encode_chunk(self, samples: Tensor, cache: Cache, chunk: int) -> Tensor:
        """Return the (1, time, width) hidden frames that a stream's next samples complete."""
        assert isinstance(self.model, Streaming)
        with self.precision.features():
            features = self._new_features(samples, cache)
        with self.precision.encoder():
            hidden = self.model.encode_chunk(features, cache, chunk)
        self.precision.check_range(hidden)
        return hidden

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
        lengths = full_length(samples, samples.device, cache.rows)
        features: Tensor = self.frontend(samples, lengths)[0]
        # These count frames from the start of the stored samples.
        returned_before = cache.get((self.frontend, "given"), 0)
        complete = (features.shape[1] - context) * (samples.shape[1] >= extractor.size)
        end = returned_before + at_least(complete - returned_before, 0)
        dropped = at_least(end - context - 1, 0)
        cache.put(self.frontend, samples[:, dropped * extractor.hop :])
        cache.put((self.frontend, "given"), end - dropped)
        flushed = cache.final * features.shape[1]  # 0 until the last chunk, then past the end
        return features[:, returned_before : end + flushed]


class TorchBackend(TorchNetwork):
    """A `TorchNetwork` with its front end and encoder, which makes it a `Backend`."""

    def __init__(self, encoder: TorchEncoder, tokenizers: Mapping[str, Tokenizer]) -> None:
        super().__init__(encoder.model, tokenizers, encoder.precision)
        self.encoder = encoder
        self.frame_samples = encoder.frame_samples

    @property
    def threads(self) -> int:
        return torch.get_num_threads()

    @torch.inference_mode()
    def encode(self, clips: Sequence[Samples], chunk: int | None = None) -> list[EncodedClip]:
        samples, lengths = pad_arrays(clips, np.float32)
        padded = pad_to_round_size(self.to_device(samples))
        encoded = self.encoder.encode(padded, self.to_device(lengths), chunk)
        return self.clips(encoded)

    def start_stream(self, chunk: int) -> "_TorchEncoderStream":
        return _TorchEncoderStream(self, chunk)

    def encode_streams(
        self, streams: Sequence[EncoderStream], packets: Sequence[Samples]
    ) -> list[Floats]:
        batches: dict[Hashable, dict[int, _TorchEncoderStream]] = defaultdict(dict)
        for index, stream in enumerate(streams):
            assert isinstance(stream, _TorchEncoderStream)
            key = batch_key(stream.cache, stream.has_given_frames)
            batches[stream.chunk, len(packets[index]), key][index] = stream
        hidden: dict[int, Floats] = {}
        for batch in batches.values():
            rows = self._encode_together(list(batch.values()), [packets[index] for index in batch])
            hidden.update(zip(batch, rows, strict=True))
        return [hidden[index] for index in range(len(streams))]

    @torch.inference_mode()
    def _encode_together(
        self, streams: Sequence["_TorchEncoderStream"], packets: Sequence[Samples]
    ) -> list[Floats]:
        """Encode streams with the same chunk, length of packet and `batch_key` as one batch."""
        if len(streams) == 1:
            return [streams[0].encode(packets[0], final=False)]
        cache = CacheBatch([stream.cache for stream in streams], self.device)
        samples = self.to_device(np.array(packets, np.float32))
        hidden = self.encoder.encode_chunk(samples, cache, streams[0].chunk)
        cache.write_back()
        for stream in streams:
            stream.has_given_frames |= hidden.shape[1] > 0
        # A model that has no frames to give returns one empty row.
        return list(to_array(hidden.float().expand(len(streams), -1, -1)))

    def read_stream(self, hidden: Floats) -> EncodedClip:
        with self.precision.heads():
            (clip,) = self.clips(self.encoder.read_stream(self.to_device(hidden[np.newaxis])))
        return clip

    def start_heads(self) -> "_TorchHeadStream":
        return _TorchHeadStream(self)


class _TorchEncoderStream:
    """The caches of the front end and the encoder for one utterance."""

    def __init__(self, backend: TorchBackend, chunk: int) -> None:
        self._backend = backend
        self.chunk = chunk
        self.cache = Cache()
        self.has_given_frames = False

    @torch.inference_mode()
    def encode(self, samples: Samples, final: bool) -> Floats:
        self.cache.final = final
        packet = self._backend.to_device(np.array(samples, np.float32))
        hidden = self._backend.encoder.encode_chunk(packet.unsqueeze(0), self.cache, self.chunk)
        self.has_given_frames |= hidden.shape[1] > 0
        return to_array(hidden[0].float())


class _TorchHeadStream:
    """The caches of the output heads for one utterance."""

    def __init__(self, backend: TorchBackend) -> None:
        self._backend = backend
        self._cache = Cache()
        self._frame_count = 0

    def read(self, hidden: Floats) -> ChunkOutput:
        backend = self._backend
        with backend.precision.heads():
            update = backend.model.read_chunk(backend.to_device(hidden[np.newaxis]), self._cache)
        frames = to_array(update.settled.frames[0])
        settled = {}
        provisional = {}
        for head in backend.ctc_heads:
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
