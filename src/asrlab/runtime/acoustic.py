"""A bundle's acoustic model, and what a back end must offer in order to run it.

A back end is a module whose `load_backend(bundle, family, tokenizers, device, precision)` returns a
`Backend`. It is imported by name when a bundle needs it, so this package needs no torch. Everything
that crosses the interface is a numpy array without padding.
"""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from importlib import import_module
from importlib.util import find_spec
from typing import NamedTuple, Protocol, get_args

import numpy as np
from numpy.typing import NDArray

from asrlab.audio.loading import Samples
from asrlab.core import registry
from asrlab.core.config import parse
from asrlab.core.errors import AsrlabError, blame, suggest
from asrlab.core.light_install import explain_missing_packages
from asrlab.runtime.bundle import CONFIG_FILE, CTRANSLATE2_FILE, Bundle
from asrlab.search.base import FamilyConfig
from asrlab.search.capabilities import ctc_heads
from asrlab.search.config import DecodingPrecision
from asrlab.search.interface.network import EncodedClip, Floats, Network
from asrlab.text.lexicon import Lexicon, read_lexicon_folder
from asrlab.text.tokenizer import Tokenizer

BACKEND_MODULES = {"torch": "asrlab.models.backend", "onnx": "asrlab.runtime.onnx_backend"}
_EXPORT_REMEDY = "Or run `asrlab export` where that is installed, and name the export here."


class EncoderStream(Protocol):
    """The front end and the encoder on one utterance, with the caches that they keep."""

    def encode(self, samples: Samples, final: bool) -> Floats:
        """Return the (time, width) hidden frames, perhaps none, that these next samples complete.

        `final` marks the last call, which flushes every layer.
        """


class ChunkOutput(NamedTuple):
    """What one chunk of a stream adds to the input of a search. Either part may be empty."""

    settled: EncodedClip  # new frames and CTC steps that will not be given again
    # What follows them, from heads that look ahead. The next chunk's output replaces it.
    provisional: EncodedClip | None = None


class HeadStream(Protocol):
    """A model's output heads on one utterance, a chunk at a time and with bounded work."""

    def read(self, hidden: Floats) -> ChunkOutput:
        """Run the heads on the next (time, width) hidden frames, of which there is at least one."""


class Backend(Network, Protocol):
    """A loaded model: its encoder, and as a `Network` the parts that searches call."""

    @property
    def frame_samples(self) -> int:
        """The number of samples from one encoder frame to the next."""

    @property
    def threads(self) -> int:
        """The number of CPU threads that decoding may keep busy."""

    def encode(self, clips: Sequence[Samples], chunk: int | None = None) -> list[EncodedClip]:
        """Encode whole clips as one batch. Each result has at least one frame.

        `chunk` limits attention to chunks of that many encoder frames, as in a stream.
        """

    def fetch_scores(
        self, clips: Sequence[EncodedClip], heads: Collection[str]
    ) -> Sequence[EncodedClip]:
        """Return a batch from `encode` as clips whose CTC `heads` can be read without a GPU.

        The scores are copied for the whole batch at once, and last as long as the new clips.
        """

    def start_stream(self, chunk: int) -> EncoderStream:
        """Return the encoder at the start of an utterance, with chunks of `chunk` frames."""

    def encode_streams(
        self, streams: Sequence[EncoderStream], packets: Sequence[Samples]
    ) -> list[Floats]:
        """Return what `encode` gives for each stream's next samples, in batches where possible."""

    def read_stream(self, hidden: Floats) -> EncodedClip:
        """Run the heads on a stream's (time, width) hidden frames, taken as a whole utterance."""

    def start_heads(self) -> HeadStream | None:
        """Return the heads with caches, for a model whose heads read neighbouring frames.

        Their settled output must equal that of `read_stream`. A back end without such caches
        returns None, and partial results then come from `read_stream` on a window of frames.
        """


def _backend_module(bundle: Bundle) -> str:
    """Name the module that runs a bundle. CTranslate2 has a class for each family that it knows."""
    if bundle.export is None:
        return BACKEND_MODULES["torch"]
    if bundle.export.name != CTRANSLATE2_FILE:
        return BACKEND_MODULES["onnx"]
    name = f"asrlab.models.{bundle.config.model}.ctranslate2_backend"
    if find_spec(name) is None:
        raise AsrlabError(f"{bundle.export}: CTranslate2 runs no {bundle.config.model} model")
    return name


class AcousticModel:
    """A bundle's settings and tokenizers, with its network loaded in the back end that fits it."""

    def __init__(self, bundle: Bundle, device: str, precision: str = "auto") -> None:
        precisions = get_args(DecodingPrecision)
        if precision not in precisions:
            hint = suggest(precision, precisions)
            raise AsrlabError(f"precision: {precision!r} is not valid; {hint}")
        config = bundle.config
        self.config = config
        self.rate = config.sample_rate
        self.is_public = bundle.checkpoint is not None
        with blame(bundle.weights.with_name(CONFIG_FILE)):
            schema = registry.load("models", config.model).Config
            family = parse(schema, config.model_settings, f"models.{config.model}")
        self.family: FamilyConfig = family.with_language(config.language)
        self.capabilities = self.family.capabilities()
        self.ctc_heads = ctc_heads(self.family.heads(), self.capabilities)
        self.vocabularies: Mapping[str, Tokenizer] = self.family.load_tokenizers(
            bundle.vocab, config.vocab_unit
        )
        self.vocab: Tokenizer = self.vocabularies["text"]
        self.gives_only_phones = config.vocab_unit == "phone"  # its text head's tokens are phones
        self._lexicon_folder = bundle.lexicon
        with explain_missing_packages("a model that is not an ONNX export", _EXPORT_REMEDY):
            module = import_module(_backend_module(bundle))
        self.backend: Backend = module.load_backend(
            bundle, self.family, self.vocabularies, device, precision
        )
        self.frame_samples = self.backend.frame_samples
        self.frame_seconds = self.frame_samples / self.rate

    @cached_property
    def lexicon(self) -> Lexicon:
        """The bundle's pronunciations, which are read when they are first needed."""
        if self._lexicon_folder is None:
            raise AsrlabError(
                "this model has no lexicon, which gives the phones of words. Run its pipeline with "
                "lexicon among `decoders`, or give `asrlab bundle` a --lexicon."
            )
        phones = self.vocabularies.get("phone", self.vocab).tokens
        return read_lexicon_folder(self._lexicon_folder, self.config.text, phones)

    def encode(self, clips: Sequence[Samples], chunk: int | None = None) -> list[EncodedClip]:
        """Encode waveforms at the model's rate as one batch. See `Backend.encode`."""
        return self.backend.encode(clips, chunk)

    def text_frames(
        self, clip: EncodedClip, head: str = "text"
    ) -> tuple[Floats, NDArray[np.float64]]:
        """Return a CTC head's (steps, units) log-probabilities, and each step's second."""
        log_probs, frames = clip.ctc_scores(head)
        return log_probs, frames.astype(np.float64) * self.frame_seconds
