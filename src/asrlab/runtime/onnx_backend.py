"""The back end for exports: it runs their ONNX graphs with onnxruntime and numpy, without torch.

docs/export.md lists the graphs, with their inputs and outputs.
"""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np

from asrlab.audio.loading import Samples
from asrlab.core.errors import AsrlabError
from asrlab.data.batching import sorted_batches
from asrlab.data.config import BatchConfig
from asrlab.runtime.acoustic import EncoderStream
from asrlab.runtime.bundle import EXPORT_FILE, Bundle
from asrlab.runtime.onnx_config import ExportConfig, read_export_config
from asrlab.runtime.onnx_decoder import KeyValueCache, PrefixCache
from asrlab.runtime.onnx_session import Arrays, Session, thread_count
from asrlab.runtime.onnx_stream import CachedSession, OnnxEncoderStream, OnnxHeadStream
from asrlab.runtime.onnx_transducer import ArrayTables
from asrlab.search.base import FamilyConfig
from asrlab.search.capabilities import ByCapability, Capability, ctc_heads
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

# The encoder frames, padding included, that several clips may bring to one call, for each thread.
FRAMES_PER_CALL = 256


def load_backend(
    bundle: Bundle,
    family: FamilyConfig,
    tokenizers: Mapping[str, Tokenizer],
    device: str,
    precision: str,
) -> "OnnxBackend":
    """Open the graphs of an export, after checking that they fit its vocabularies.

    `precision` is unused, since it applies only to a GPU.
    """
    if device not in ("auto", "cpu"):
        raise AsrlabError(f"device: an export runs on cpu, not {device!r}; use auto or cpu")
    path = bundle.weights.with_name(EXPORT_FILE)
    config = read_export_config(path)
    units = {head: len(tokenizer) for head, tokenizer in tokenizers.items()}
    if config.units != units:
        raise AsrlabError(f"{path}: is for vocabularies of {config.units}, not of {units}")
    names = _graphs_to_load(path.parent, config, family.capabilities())
    graphs = {name: Session(path.with_name(f"{name}.onnx")) for name in names}
    return OnnxBackend(graphs, config, family)


def _graphs_to_load(
    folder: Path, config: ExportConfig, capabilities: Sequence[Capability]
) -> list[str]:
    """Name the graphs that searches and streams will call.

    `decoder_step` and `read_chunk` only save work, and an export may lack them.
    """
    decoder = ["next_token"]
    if (folder / "decoder_step.onnx").exists():
        decoder = ["decoder_start", "decoder_step"]
    by_capability = ByCapability[list[str]](
        ctc=[],  # CTC scores are outputs of the encoder
        attention=[*decoder, "score"],
        transducer=["predict", "join"],
        translator=["translate"],
        multitask=[],  # such a model has no export
    )
    names = ["encoder"]
    for graphs in by_capability.each(capabilities):
        names += graphs
    if config.chunk:
        names += ["stream", "read_stream"]
        if (folder / "read_chunk.onnx").exists():
            names.append("read_chunk")
    return names


class OnnxBackend:
    """A `Backend` (see `runtime/acoustic.py`) over loaded `graphs`, which are keyed by name."""

    on_gpu = False

    def __init__(
        self, graphs: Mapping[str, Session], config: ExportConfig, family: FamilyConfig
    ) -> None:
        self.frame_samples = config.frame_samples
        self.threads = thread_count()
        self.predictor_context = family.predictor_context()
        self._graphs = graphs
        self._config = config
        self._ctc_heads = ctc_heads(family.heads(), family.capabilities())

    def encode(self, clips: Sequence[Samples], chunk: int | None = None) -> list[EncodedClip]:
        """Encode whole clips. `chunk` limits attention, as in a stream.

        Only short clips share a call. A long one has work enough for it alone, and then there is no
        padding to compute, and its activations stay in the processor's caches.
        """
        frame_counts = [len(clip) / self.frame_samples for clip in clips]
        limit = BatchConfig(size=FRAMES_PER_CALL * self.threads)
        encoded: dict[int, EncodedClip] = {}
        for batch in sorted_batches(frame_counts, limit):
            results = self._encode_batch([clips[index] for index in batch], chunk)
            encoded.update(zip(batch, results, strict=True))
        return [encoded[index] for index in range(len(clips))]

    def _encode_batch(self, clips: Sequence[Samples], chunk: int | None) -> list[EncodedClip]:
        samples, lengths = pad_arrays(clips, np.float32)
        inputs = {"samples": samples, "lengths": lengths}
        if self._config.chunk:  # only a model that streams has this input
            inputs["chunk"] = np.array(chunk or 0, np.int64)
        outputs = self._graphs["encoder"](**inputs)
        return [self._unpad_clip(outputs, row) for row in range(len(clips))]

    def fetch_scores(
        self, clips: Sequence[EncodedClip], heads: Collection[str]
    ) -> Sequence[EncodedClip]:
        """Return the clips as they are, since they hold their scores."""
        return clips

    def start_stream(self, chunk: int) -> OnnxEncoderStream:
        """Return the encoder at the start of an utterance, with chunks of `chunk` frames."""
        return OnnxEncoderStream(CachedSession(self._graphs["stream"], self._config.caches), chunk)

    def encode_streams(
        self, streams: Sequence[EncoderStream], packets: Sequence[Samples]
    ) -> list[Floats]:
        """Encode each stream's next samples in turn, since `stream.onnx` has no batch axis."""
        pairs = zip(streams, packets, strict=True)
        return [stream.encode(packet, final=False) for stream, packet in pairs]

    def read_stream(self, hidden: Floats) -> EncodedClip:
        """Run the heads on a stream's (time, width) hidden frames, taken as a whole utterance."""
        outputs = self._graphs["read_stream"](hidden=hidden[np.newaxis])
        return self._unpad_clip(outputs, 0)

    def start_heads(self) -> OnnxHeadStream | None:
        """Return the heads with caches at the start of an utterance, if the export has them."""
        if "read_chunk" not in self._graphs:
            return None
        graph = CachedSession(self._graphs["read_chunk"], self._config.head_caches)
        return OnnxHeadStream(graph, self._ctc_heads)

    def _unpad_clip(self, outputs: Arrays, row: int) -> ArrayClip:
        """Return one clip of the padded batch that `encoder` or `read_stream` gave."""
        heads = {}
        for head in self._ctc_heads:
            steps = outputs[f"{head}_lengths"][row]
            source_frames = np.arange(steps)
            if f"{head}_sources" in outputs:  # the head reads only some of the frames
                source_frames = outputs[f"{head}_sources"][row, :steps]
            heads[head] = CtcScores(outputs[f"{head}_log_probs"][row, :steps], source_frames)
        frame_count = max(1, outputs["frame_lengths"][row])
        return ArrayClip(outputs["frames"][row, :frame_count], heads)

    def greedy_on_device(
        self, clips: Sequence[EncodedClip], capability: Capability, max_symbols: int
    ) -> None:
        """Decline, so that the greedy search over arrays is used."""

    def start_decoder(self, clips: Sequence[EncodedClip]) -> KeyValueCache | PrefixCache:
        """Return the attention decoder's empty cache, with a row for each clip's frames."""
        padded, lengths = pad_arrays([clip.frames for clip in clips], np.float32)
        graphs = self._graphs
        if "decoder_step" not in graphs:
            return PrefixCache.start(graphs["next_token"], padded, lengths)
        return KeyValueCache.start(graphs["decoder_start"], graphs["decoder_step"], padded, lengths)

    def next_token(
        self, tokens: Ids, cache: KeyValueCache | PrefixCache
    ) -> tuple[Floats, KeyValueCache | PrefixCache]:
        """Feed (rows, n) tokens. Returns the next one's log-probabilities, and the longer cache."""
        return cache.feed(tokens)

    def score_texts(self, clips: Sequence[EncodedClip], texts: Sequence[Sequence[int]]) -> Floats:
        """Return the attention decoder's log-probability of each text, given its clip."""
        frames = [clip.frames for clip in clips]
        return self._graphs["score"](**_frames_and_tokens(frames, texts))["scores"]

    def predict(self, tokens: Ids, state: Floats | None) -> tuple[Floats, Floats]:
        """Feed (rows,) tokens to the transducer's predictor. Returns its output and next state."""
        graph = self._graphs["predict"]
        if state is None:
            state = np.zeros((len(tokens), *graph.input_shapes["state"][1:]), np.float32)
        outputs = graph(tokens=tokens[:, np.newaxis], state=state)
        return outputs["predictions"][:, 0], outputs["next_state"]

    def join(self, frames: Floats, predictions: Floats) -> Floats:
        """Return the joiner's (rows, units) log-probabilities, for (rows or 1, width) frames."""
        frames = np.broadcast_to(frames, predictions.shape)
        return _log_softmax(self._graphs["join"](frame=frames, prediction=predictions)["logits"])

    def start_transducer(
        self, clips: Sequence[EncodedClip], block_count: int, block_frames: int
    ) -> ArrayTables:
        """Return a beam search's tables, with `block_count` blocks of frames for each clip."""
        return ArrayTables(self, clips, block_count, block_frames)

    def translate(self, frames: Sequence[Floats], phones: Sequence[Sequence[int]]) -> list[Floats]:
        """Return the translator's (slots, units) log-probabilities for each clip's phones."""
        outputs = self._graphs["translate"](**_frames_and_tokens(frames, phones))
        rows = zip(outputs["log_probs"], outputs["slot_lengths"], strict=True)
        return [log_probs[:slots] for log_probs, slots in rows]


def _frames_and_tokens(frames: Sequence[Floats], texts: Sequence[Sequence[int]]) -> Arrays:
    """Pad each clip's (time, width) frames and token ids, for `score` or `translate`."""
    padded_frames, frame_lengths = pad_arrays(frames, np.float32)
    tokens, token_lengths = pad_tokens(texts)
    return {
        "frames": padded_frames,
        "frame_lengths": frame_lengths,
        "tokens": tokens,
        "token_lengths": token_lengths,
    }


def _log_softmax(logits: Floats) -> Floats:
    """Turn (rows, units) logits into log-probabilities."""
    shifted = logits - logits.max(axis=1, keepdims=True)
    log_probs: Floats = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
    return log_probs
