"""The result of a search. Training validates with this type too, so it imports no search."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from asrlab.search.interface.windows import WindowResult

MAX_SYMBOLS = 10  # the default for the most tokens that a transducer may emit in one frame
TOKENS_PER_FRAME = 2  # an attention decoder that never ends is stopped at this many per frame


class SpokenWord(NamedTuple):
    """A word that a search has found among phones."""

    text: str
    token_count: int  # how many of the hypothesis's tokens are its phones


@dataclass(frozen=True)
class Hypothesis:
    """A sequence of token ids, without blank, start, prompt or end."""

    tokens: list[int]
    # The encoder frame at which each token starts, if the search knows it.
    frames: list[int] | None = None
    # The probability of each token. Only transducer searches give it.
    probabilities: list[float] | None = field(default=None, compare=False)
    # The weighted parts of the score, such as `acoustic` and `language`, in natural logarithms.
    # Greedy searches and partial results have none.
    scores: Mapping[str, float] = field(default_factory=dict)
    # The words, if the tokens are phones. Any other tokens spell their text themselves.
    words: list[SpokenWord] | None = None
    # From a multitask decoder, with its best hypothesis. `tokens` then include any time tokens.
    window: WindowResult | None = None

    @property
    def score(self) -> float:
        return sum(self.scores.values())

    def with_score(self, name: str, score: float) -> Self:
        """Return the same tokens with the part `name` of the score set."""
        scores = {**self.scores, name: score}
        return type(self)(self.tokens, self.frames, self.probabilities, scores, self.words)

    def truncated(self, count: int) -> Self:
        """Return the first `count` tokens, with the same scores."""
        frames = self.frames and self.frames[:count]
        probabilities = self.probabilities and self.probabilities[:count]
        return type(self)(self.tokens[:count], frames, probabilities, self.scores)


class Emission(NamedTuple):
    """A token that a search has emitted, linked to the one before it.

    Extending such a list takes constant time however long it is, and leaves the shorter one intact.
    """

    previous: "Emission | None"
    token: int
    frame: int
    probability: float


def trace_back(last: Emission | None) -> Hypothesis:
    """Return the hypothesis that ends with the emission `last`. None stands for no tokens."""
    tokens, frames, probabilities = [], [], []
    while last is not None:
        tokens.append(last.token)
        frames.append(last.frame)
        probabilities.append(last.probability)
        last = last.previous
    return Hypothesis(tokens[::-1], frames[::-1], probabilities[::-1])
