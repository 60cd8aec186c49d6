"""New training clips from the words of the aligned ones: spliced anew, or cut into pieces.

On a small corpus, splicing keeps a model from learning whole sentences by heart. Cutting gives a
batch more speakers, and attention fewer frames to compare.
"""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from itertools import accumulate, pairwise
from typing import NamedTuple

from asrlab.audio.config import AugmentConfig
from asrlab.core.console import log
from asrlab.core.errors import AsrlabError
from asrlab.data.alignments import Alignment
from asrlab.data.examples import TEXT_HEAD, Example, Excerpt, References, Targets
from asrlab.text.normalize import split_words

# From a normalised text and the pronunciations that alignment picked for its words, if any.
Labeller = Callable[[str, tuple[str, ...]], tuple[References, Targets]]

_MARGIN_SECONDS = 0.1  # of silence that a clip's first and last word keep
_MIN_WORD_SECONDS = 0.1  # a word shorter than this is usually misaligned
_MAX_GROWTH = 1.5  # no word is added once the clip is this many times as long as the original
_CUT_JITTER = 0.35  # how far a cut may move from its even place, as a share of a piece
_SILENCE_PROBABILITY = 0.5  # that a new clip keeps the original's silence, at each end


class _WordPool(NamedTuple):
    """Words to draw from."""

    indices: list[int]  # into `Splicer._words`
    cumulative_weights: list[float]


class Splicer:
    """Cuts the training clips into words, and draws new clips from those."""

    def __init__(
        self,
        examples: Sequence[Example],
        alignments: Mapping[str, Alignment],
        config: AugmentConfig,
        label: Labeller,
        are_learnable: Callable[[Sequence[Example]], list[bool]],
    ) -> None:
        """`are_learnable` says, for each word, if it gives the model enough frames for its text."""
        self._config = config
        self._parts: dict[str, list[Example]] = {}  # by clip id: silence, each word, and silence
        self._words: list[Example] = []  # of all clips, in the order in which they are spoken
        cached_label = cache(label)
        spellings: list[str] = []
        long_enough: list[bool] = []
        for example in examples:
            if example.utterance.id not in alignments:
                continue
            alignment = alignments[example.utterance.id]
            before, *words, after = _cut_into_words(example, alignment, cached_label)
            self._parts[example.utterance.id] = [before, *words, after]
            self._words += words
            spellings += split_words(example.utterance.text)
            long_enough += [end - start >= _MIN_WORD_SECONDS for start, end in alignment.words]
        learnable = are_learnable(self._words) if self._words else []
        self._usable = [all(checks) for checks in zip(long_enough, learnable, strict=True)]
        if config.splice_share and not any(self._usable):
            raise AsrlabError("augment.splice_share: no training word is long enough to be cut out")
        log.debug("splicing from %d of %d words", sum(self._usable), len(self._words))
        self._pools = self._make_pools(spellings)

    def _make_pools(self, spellings: Sequence[str]) -> dict[str | None, _WordPool]:
        """Return the usable words of each speaker, and under None those of all speakers.

        `splice_balance` lowers the weight of each occurrence of a frequent word. `spellings` tell
        the words apart, since their references may be phones.
        """
        counts = Counter(spellings)
        weights = [counts[word] ** -self._config.splice_balance for word in spellings]
        by_speaker = defaultdict[str | None, list[int]](list)
        for index, word in enumerate(self._words):
            if self._usable[index]:
                by_speaker[None].append(index)
                by_speaker[word.utterance.speaker].append(index)
        return {
            speaker: _WordPool(indices, list(accumulate(weights[i] for i in indices)))
            for speaker, indices in by_speaker.items()
        }

    def draw(self, example: Example, seed: int) -> list[Example]:
        """Return the parts to train on in place of `example`.

        With probability `splice_share` they are about as many words as it has, drawn from any
        clips. Otherwise the example is returned alone.
        """
        clip = example.utterance
        config = self._config
        rng = random.Random(seed)
        if rng.random() >= config.splice_share or clip.id not in self._parts:
            return [example]
        pool = self._pools[None]
        if rng.random() < config.splice_same_speaker:
            pool = self._pools.get(clip.speaker, pool)

        parts: list[Example] = []
        word_count = len(split_words(clip.text))
        seconds_left = _MAX_GROWTH * clip.duration
        while len(parts) < word_count and seconds_left > 0:
            first = rng.choices(pool.indices, cum_weights=pool.cumulative_weights)[0]
            phrase = self._phrase_from(first, rng.randint(1, config.splice_words))
            parts += phrase
            seconds_left -= sum(word.audio.duration for word in phrase)

        before, *_, after = self._parts[clip.id]
        if rng.random() < _SILENCE_PROBABILITY:
            parts.insert(0, before)
        if rng.random() < _SILENCE_PROBABILITY:
            parts.append(after)
        return parts

    def cut(self, parts: list[Example], seed: int) -> list[list[Example]]:
        """Divide the result of `draw` into pieces of about `cut_seconds`, at random word ends.

        A clip that is short, or has no alignment, stays whole.
        """
        seconds = sum(part.audio.duration for part in parts)
        count = round(seconds / (self._config.cut_seconds or math.inf))
        if count < 2:
            return [parts]
        if parts[0].excerpt is None:  # a whole clip
            parts = self._parts.get(parts[0].utterance.id, parts)
        ends = list(accumulate(part.audio.duration for part in parts))
        word_indices = [index for index, part in enumerate(parts) if part.references[TEXT_HEAD]]
        allowed = word_indices[1:]  # a piece may start at these, so that each has a word
        if not allowed:
            return [parts]
        rng = random.Random(seed)
        starts = {0}
        for number in range(1, count):
            time = (number + rng.uniform(-_CUT_JITTER, _CUT_JITTER)) * seconds / count
            distances = [abs(ends[index - 1] - time) for index in allowed]
            starts.add(allowed[distances.index(min(distances))])
        return [parts[start:end] for start, end in pairwise([*sorted(starts), len(parts)])]

    def _phrase_from(self, first: int, max_words: int) -> list[Example]:
        """Return word number `first` and the usable words that directly follow it in its clip."""
        phrase = [self._words[first]]
        for index in range(first + 1, min(first + max_words, len(self._words))):
            if not self._usable[index] or self._words[index].utterance is not phrase[0].utterance:
                break
            phrase.append(self._words[index])
        return phrase


def _cut_into_words(example: Example, alignment: Alignment, label: Labeller) -> list[Example]:
    """Return a clip's leading silence, each of its words, and its trailing silence.

    A pause between words is cut in the middle.
    """
    clip = example.utterance
    spans = alignment.words
    speech_start = max(0.0, spans[0][0] - _MARGIN_SECONDS)
    speech_end = min(clip.duration, spans[-1][1] + _MARGIN_SECONDS)
    pause_middles = [(end + start) / 2 for (_, end), (start, _) in pairwise(spans)]
    cuts = [0.0, speech_start, *pause_middles, speech_end, clip.duration]
    words = [
        label(word, alignment.pronunciations[index : index + 1])
        for index, word in enumerate(split_words(clip.text))
    ]
    silence = label("", ())
    return [
        Example(clip, *labels, Excerpt(clip, start, end))
        for labels, (start, end) in zip([silence, *words, silence], pairwise(cuts), strict=True)
    ]
