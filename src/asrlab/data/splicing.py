"""New training clips from the words of the old ones, so that no sentence can be learnt by heart."""

import random
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from itertools import accumulate, pairwise

from asrlab.audio.config import AugmentConfig
from asrlab.core.console import log
from asrlab.core.errors import AsrlabError
from asrlab.data.alignments import Alignment
from asrlab.data.dataset import Example, Piece
from asrlab.text.normalize import split_words

Label = Callable[[str], tuple[dict[str, str], dict[str, list[int]]]]  # references and targets

_MARGIN_SECONDS = 0.1  # of silence that a clip's first and last word keep
_SHORTEST_SECONDS = 0.1  # a word shorter than this is usually misplaced
_MOST_GROWTH = 1.5  # no word is added once the clip is this much longer than the one it replaces


class Splicer:
    def __init__(
        self,
        examples: Sequence[Example],
        alignments: Mapping[str, Alignment],
        config: AugmentConfig,
        label: Label,
        fits: Callable[[Sequence[Example]], list[bool]],
    ) -> None:
        """`fits` says which words the model could learn from wherever they come to stand."""
        self._config, label = config, cache(label)
        self._edges: dict[str, tuple[Example, Example]] = {}  # the silence around each clip
        self._words: list[Example] = []
        usable: list[bool] = []
        for example in examples:
            if example.utterance.id in alignments:
                spans = alignments[example.utterance.id].words
                before, *words, after = _cut(example, spans, label)
                self._edges[example.utterance.id] = before, after
                self._words += words
                usable += [end - start >= _SHORTEST_SECONDS for start, end in spans]
        verdicts = zip(usable, fits(self._words) if usable else [], strict=True)
        self._usable = [long_enough and fit for long_enough, fit in verdicts]
        if not any(self._usable):
            raise AsrlabError("augment.splice_share: no training word is long enough to be cut out")
        log.info("splicing from %d of %d words", sum(self._usable), len(self._words))
        self._pools = self._weigh()

    def _weigh(self) -> dict[str | None, tuple[list[int], list[float]]]:
        """By speaker, and for all under None: the words to draw from, and their running weights."""
        texts = [word.references["text"] for word in self._words]
        counts, pools = Counter(texts), defaultdict[str | None, list[int]](list)
        for index, word in enumerate(self._words):
            if self._usable[index]:
                pools[None].append(index)
                pools[word.utterance.speaker].append(index)
        weights = [counts[text] ** -self._config.splice_balance for text in texts]
        return {key: (own, [*accumulate(weights[i] for i in own)]) for key, own in pools.items()}

    def draw(self, example: Example, seed: int) -> list[Example]:
        """The clip itself, or parts with about as many words that are to be joined in its place."""
        clip, config, draw = example.utterance, self._config, random.Random(seed)
        if draw.random() >= config.splice_share or clip.id not in self._edges:
            return [example]
        keeps_speaker = draw.random() < config.splice_same_speaker and clip.speaker in self._pools
        indices, weights = self._pools[clip.speaker if keeps_speaker else None]
        words: list[Example] = []
        wanted, room = len(split_words(clip.text)), _MOST_GROWTH * clip.duration
        while len(words) < wanted and room > 0:
            first = draw.choices(indices, cum_weights=weights)[0]
            run = self._run(first, draw.randint(1, config.splice_words))
            words += run
            room -= sum(word.sound.duration for word in run)
        before, after = ([edge] * (draw.random() < 0.5) for edge in self._edges[clip.id])
        return [*before, *words, *after]

    def _run(self, first: int, most: int) -> list[Example]:
        run = [self._words[first]]
        for index in range(first + 1, min(first + most, len(self._words))):
            if not self._usable[index] or self._words[index].utterance is not run[0].utterance:
                break
            run.append(self._words[index])
        return run


def _cut(example: Example, spans: Sequence[tuple[float, float]], label: Label) -> list[Example]:
    """The silence before the words, each word with half of the pauses beside it, and the rest."""
    clip = example.utterance
    first = max(0.0, spans[0][0] - _MARGIN_SECONDS)
    last = min(clip.duration, spans[-1][1] + _MARGIN_SECONDS)
    middles = [(end + start) / 2 for (_, end), (start, _) in pairwise(spans)]
    pieces = (Piece(clip, *pair) for pair in pairwise([0.0, first, *middles, last, clip.duration]))
    texts = ["", *split_words(clip.text), ""]
    return [Example(clip, *label(text), piece) for text, piece in zip(texts, pieces, strict=True)]
