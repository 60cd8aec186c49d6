"""A model as searches see it, whichever back end runs it: numpy arrays in, numpy arrays out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, Self, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from asrlab.search.capabilities import Capability
from asrlab.search.interface.hypothesis import Hypothesis
from asrlab.search.interface.windows import WindowOptions, WindowWord

Floats = NDArray[np.float32]
Ids = NDArray[np.int64]


class CtcScores(NamedTuple):
    """The output of one CTC head for one clip.

    Most heads have one step per encoder frame. A head that picks frames has other steps.
    """

    log_probs: Floats  # (steps, units)
    frames: Ids  # (steps,): the encoder frame of each step, counted from the utterance's start

    def part(self, steps: slice) -> "CtcScores":
        """Return the scores of a run of steps."""
        return CtcScores(self.log_probs[steps], self.frames[steps])


def penalize_blank(log_probs: Floats, blank_id: int, penalty: float) -> Floats:
    """Return (steps, units) CTC scores in which the blank is worse by `penalty` nats.

    A negative penalty lowers all other units instead, so that no score rises above 0.
    """
    if not penalty:
        return log_probs
    offsets = np.full(log_probs.shape[1], max(0.0, -penalty), np.float32)
    offsets[blank_id] = max(0.0, penalty)
    return log_probs - offsets


class EncodedClip(Protocol):
    """The encoder's output for one clip, or for one chunk of a stream, without padding."""

    @property
    def frames(self) -> Floats:
        """The (time, width) frames that an attention decoder, joiner or translator reads."""

    @property
    def frame_count(self) -> int:
        """The length of `frames`, which a back end can tell without copying them from a GPU."""

    def ctc_scores(self, head: str) -> CtcScores:
        """Return the scores of the CTC head `text` or `phone`."""


@dataclass(frozen=True)
class ArrayClip:
    """An `EncodedClip` whose arrays have all been computed."""

    frames: Floats
    heads: Mapping[str, CtcScores]

    @property
    def frame_count(self) -> int:
        return len(self.frames)

    def ctc_scores(self, head: str) -> CtcScores:
        return self.heads[head]


class DecoderCache(Protocol):
    """What an attention decoder keeps of the tokens so far, with one row per hypothesis."""

    def select(self, rows: Ids) -> Self:
        """Return the cache of these rows, in this order. A row may be listed several times."""


class TransducerTables(Protocol):
    """The frames of a batch, and numbered slots that each hold a predictor's output and state.

    They stay in the back end's memory, which may be a GPU's, while a beam search works on them.
    """

    def load(self, slot_count: int, slots: Ids, predictions: Floats, states: Floats) -> None:
        """Make `slot_count` slots, and fill the (rows,) `slots` with results of `predict`."""

    def predict_and_join(self, predictions: Ids, joins: Ids) -> Floats:
        """Run the predictor, and then the joiner.

        `predictions` is (3, n), where n may be 0: slots, a token to feed after each, and the slots
        for the results. `joins` is (2, m): slots, and a block of frames for each. Returns the
        log-probabilities of those, as (m, frames in a block, units).
        """

    def read(self, slots: Ids) -> tuple[Floats, Floats]:
        """Return the predictions and the predictor states in these slots."""


class Network(Protocol):
    """The parts of a model that come after its encoder.

    A search calls only the methods that belong to the model's capabilities.
    """

    @property
    def on_gpu(self) -> bool:
        """Whether the network runs on a GPU, and so leaves the CPU's cores free."""

    @property
    def predictor_context(self) -> int | None:
        """Transducer: how many of the latest tokens the predictor sees. None: all of them."""

    def greedy_on_device(
        self, clips: Sequence[EncodedClip], capability: Capability, max_symbols: int
    ) -> list[Hypothesis] | None:
        """Run greedy search on a batch of whole clips where the back end holds it.

        Returns None if the back end has no such search, and the one over arrays is then used.
        """

    def start_decoder(self, clips: Sequence[EncodedClip]) -> DecoderCache:
        """Attention: return an empty cache with a row for each clip."""

    def next_token(self, tokens: Ids, cache: Any) -> tuple[Floats, DecoderCache]:
        """Attention: feed (rows, n) new tokens to the decoder, after those in its `cache`.

        Returns the (rows, units) log-probabilities of the token after them, and the longer cache.
        The first call feeds the start token and the prompt, and each later call one token.
        """

    def score_texts(self, clips: Sequence[EncodedClip], texts: Sequence[Sequence[int]]) -> Floats:
        """Attention: return the log-probability of each whole text, given the clip at its index."""

    def predict(self, tokens: Ids, state: Floats | None) -> tuple[Floats, Floats]:
        """Transducer: feed (rows,) tokens to the predictor, whose state is None at the start.

        Returns (rows, width) predictions, and the next state with the rows on its first axis.
        """

    def join(self, frames: Floats, predictions: Floats) -> Floats:
        """Transducer: return (rows, units) log-probabilities for (rows or 1, width) frames."""

    def start_transducer(
        self, clips: Sequence[EncodedClip], block_count: int, block_frames: int
    ) -> TransducerTables:
        """Transducer: return tables in which each clip is padded to `block_count` blocks of frames.

        The blocks are numbered through all clips.
        """

    def translate(self, frames: Sequence[Floats], phones: Sequence[Sequence[int]]) -> list[Floats]:
        """Translator: return each clip's (slots, units) log-probabilities, a token to a slot."""


@runtime_checkable
class WindowNetwork(Protocol):
    """What a back end offers beside `Network` for the capability Multitask."""

    def search_windows(
        self, clips: Sequence[EncodedClip], options: WindowOptions
    ) -> list[list[Hypothesis]]:
        """Return the n-best lists of clips that were encoded as one batch."""

    def align_window(self, clip: EncodedClip, words: Sequence[str]) -> list[WindowWord] | None:
        """Time a clip's known words, or return None if they are too many for it."""

    def with_language(self, language: str) -> Self:
        """Return the network, with the same weights, for speech in `language`, or refuse that."""


def one_per_group(owners: Ids) -> Ids:
    """Return the owner of each group, when rows form the largest equal groups of one owner each.

    For example, the owners 4, 4, 4, 4, 7, 7 give 4, 4, 7. An attention decoder needs one copy of a
    clip's frames for each such group of hypotheses.
    """
    changes = np.flatnonzero(np.diff(owners)) + 1
    group_size = np.gcd.reduce([*changes.tolist(), len(owners)])
    return owners[::group_size]


def pad_arrays(arrays: Sequence[NDArray[Any]], dtype: type) -> tuple[NDArray[Any], Ids]:
    """Stack arrays of different lengths as (rows, longest, ...), and return their lengths too.

    The padding is zeros, and `longest` is at least 1.
    """
    lengths = np.array([len(array) for array in arrays], np.int64)
    padded: NDArray[Any] = np.zeros((len(arrays), max(1, *lengths), *arrays[0].shape[1:]), dtype)
    for row, array in zip(padded, arrays, strict=True):
        row[: len(array)] = array
    return padded, lengths


def pad_tokens(texts: Sequence[Sequence[int]]) -> tuple[Ids, Ids]:
    """Return lists of token ids as one (rows, longest) array, as `pad_arrays` would."""
    lengths = [len(text) for text in texts]
    longest = max(1, *lengths)
    rows = [[*text, *[0] * (longest - len(text))] for text in texts]
    return np.array(rows, np.int64), np.array(lengths, np.int64)
