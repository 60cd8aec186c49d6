"""Rewriting espeak-ng's phones as those of a lexicon, by rules learnt from words that both know.

Each espeak phone becomes a chunk of none, one or two of the lexicon's phones. Expectation
maximisation finds the chunk of each phone in the shared words. A phone's rule is then its most
frequent chunk, with exceptions for the neighbours beside which another chunk is more frequent.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from asrlab.text.espeak import STRESS_MARKS
from asrlab.text.lexicon_file import Pronunciation
from asrlab.text.phone_symbols import nearest_phone

Context = tuple[str, str, str]  # the espeak phone before, the phone itself, and the one after
Pair = tuple[Sequence[str], Pronunciation]  # a word's phones from espeak, and from the lexicon

_EDGE = "#"  # in a context: the start or the end of the word
_ANY = "*"  # in a rule's context: any neighbour
_MAX_CHUNK = 2  # phones of the lexicon for one of espeak's
_MAX_PHONES = 12  # longer words are not learnt from, since all words are padded to the longest
_ITERATIONS = 5
_FIRST_WEIGHT_OF_ODD_CHUNKS = 0.1  # of chunks of no or two phones, against those of one
_MAX_SKIPPED_SHARE = 1 / 3  # of a word's phones, that may be left out for want of a rule
_MIN_GAIN = 2  # phones of the shared words that an exception must put right


class PhoneMapping:
    """Rules that rewrite espeak's phones. `rules` has the lexicon's phones for each context."""

    def __init__(self, rules: Mapping[Context, Pronunciation]) -> None:
        self.rules = rules
        self._chunks: dict[Context, Pronunciation | None] = {}  # a cache

    def __call__(self, espeak_phones: Sequence[str]) -> Pronunciation:
        """Return a word's phones in the lexicon's set. `espeak_phones` have their stress marks.

        A phone without a rule is left out. If that is too many of them, the word has no phones.
        """
        phones: list[str] = []
        skipped = 0
        for context in _contexts(espeak_phones):
            if context not in self._chunks:
                self._chunks[context] = self._look_up(context)
            chunk = self._chunks[context]
            if chunk is None:
                skipped += 1
            else:
                phones += chunk
        if skipped > _MAX_SKIPPED_SHARE * len(espeak_phones):
            return ()
        return tuple(phones)

    def _look_up(self, context: Context) -> Pronunciation | None:
        """Apply the most specific rule. A phone that was never seen takes a similar one's."""
        for pattern in reversed(_patterns(context)):
            if pattern in self.rules:
                return self.rules[pattern]
        seen = {phone.lstrip(STRESS_MARKS) for _, phone, _ in self.rules}
        similar = nearest_phone(context[1].lstrip(STRESS_MARKS), seen)
        if similar is None:
            return None
        return self.rules.get((_ANY, similar, _ANY))


def learn_mapping(pairs: Sequence[Pair]) -> PhoneMapping:
    """Learn the rules from words that both espeak and the lexicon know."""
    usable = [pair for pair in pairs if _can_align(*pair)]
    if not usable:
        return PhoneMapping({})
    examples: Counter[tuple[Context, Pronunciation]] = Counter()
    for (espeak_phones, _), chunks in zip(usable, _align(usable), strict=True):
        examples.update(zip(_contexts(espeak_phones), chunks, strict=True))
    return PhoneMapping(_learn_rules(examples))


def phone_error(mapping: PhoneMapping, pairs: Sequence[Pair]) -> float:
    """Return the edits that make the mapped phones into the lexicon's, per phone of the lexicon."""
    from kaldialign import edit_distance

    edits: int = sum(edit_distance(target, mapping(source))["total"] for source, target in pairs)
    return edits / sum(len(target) for _, target in pairs)


def _can_align(source: Sequence[str], target: Pronunciation) -> bool:
    if max(len(source), len(target)) > _MAX_PHONES:
        return False
    return len(target) <= _MAX_CHUNK * len(source)


def _contexts(phones: Sequence[str]) -> list[Context]:
    """Return each phone of a word between its neighbours, which lose their stress marks."""
    neighbours = [_EDGE, *(phone.lstrip(STRESS_MARKS) for phone in phones), _EDGE]
    return list(zip(neighbours[:-2], phones, neighbours[2:], strict=True))


def _patterns(context: Context) -> list[Context]:
    """Return the contexts of the rules that can apply, from the most general one."""
    before, phone, after = context
    return [
        (_ANY, phone.lstrip(STRESS_MARKS), _ANY),
        (_ANY, phone, _ANY),
        (before, phone, _ANY),
        (_ANY, phone, after),
        context,
    ]


def _learn_rules(examples: Counter[tuple[Context, Pronunciation]]) -> dict[Context, Pronunciation]:
    """Return a rule for each phone, and each exception that does better than the rules below it."""
    rules: dict[Context, Pronunciation] = {}
    predicted: dict[Context, Pronunciation] = {}
    patterns = {context: _patterns(context) for context, _ in examples}
    for level, at_level in enumerate(zip(*patterns.values(), strict=True)):
        pattern_of = dict(zip(patterns, at_level, strict=True))
        counts = defaultdict[Context, Counter[Pronunciation]](Counter)
        already_right: Counter[Context] = Counter()
        for (context, chunk), count in examples.items():
            counts[pattern_of[context]][chunk] += count
            if predicted.get(context) == chunk:
                already_right[pattern_of[context]] += count
        for pattern, chunks in counts.items():
            chunk, count = chunks.most_common(1)[0]
            is_gain = count - already_right[pattern] >= _MIN_GAIN
            if level == 0 or (is_gain and pattern not in rules):
                rules[pattern] = chunk
        for context, pattern in pattern_of.items():
            if pattern in rules:
                predicted[context] = rules[pattern]
    return rules


def _align(pairs: Sequence[Pair]) -> list[list[Pronunciation]]:
    """Return, for each word, the likeliest chunk of each of its espeak phones."""
    sources, chunks, chunk_list = _number(pairs)
    source_lengths = np.array([len(source) for source, _ in pairs])
    target_lengths = np.array([len(target) for _, target in pairs])
    # An index into `table`, as (source position, chunk size, target position, word).
    cells = sources[:, None, None, :] * len(chunk_list) + chunks[None]
    first_row = [1 if len(chunk) == 1 else _FIRST_WEIGHT_OF_ODD_CHUNKS for chunk in chunk_list]
    table = np.tile(first_row, (sources.max() + 1, 1))  # P(chunk | espeak phone)
    for _ in range(_ITERATIONS):
        posteriors = _posteriors(table.ravel()[cells], source_lengths, target_lengths)
        counts = np.bincount(cells.ravel(), posteriors.ravel(), table.size).reshape(table.shape)
        table = counts / counts.sum(axis=1, keepdims=True).clip(min=np.finfo(float).tiny)

    likeliest = posteriors.reshape(len(sources), -1, len(pairs)).argmax(axis=1)
    chunk_ids = np.take_along_axis(chunks.reshape(-1, len(pairs)), likeliest, axis=0)
    return [
        [chunk_list[chunk] for chunk in word_chunks[:length]]
        for word_chunks, length in zip(chunk_ids.T.tolist(), source_lengths, strict=True)
    ]


def _number(
    pairs: Sequence[Pair],
) -> tuple[NDArray[np.int64], NDArray[np.int64], list[Pronunciation]]:
    """Return the ids of the espeak phones, the ids of all possible chunks, and the chunks by id.

    The shapes are (source position, word) and (chunk size, target position of its start, word).
    Padding is 0, which is also the empty chunk.
    """
    source_ids: dict[str, int] = {}
    chunk_ids: dict[Pronunciation, int] = {(): 0}
    sources = np.zeros((_MAX_PHONES, len(pairs)), np.int64)
    chunks = np.zeros((_MAX_CHUNK + 1, _MAX_PHONES + 1, len(pairs)), np.int64)
    for word, (source, target) in enumerate(pairs):
        for position, phone in enumerate(source):
            unstressed = phone.lstrip(STRESS_MARKS)
            sources[position, word] = source_ids.setdefault(unstressed, len(source_ids))
        for size in range(1, _MAX_CHUNK + 1):
            for start in range(len(target) - size + 1):
                chunk = target[start : start + size]
                chunks[size, start, word] = chunk_ids.setdefault(chunk, len(chunk_ids))
    return sources, chunks, list(chunk_ids)


def _posteriors(
    weights: NDArray[np.float64],
    source_lengths: NDArray[np.int64],
    target_lengths: NDArray[np.int64],
) -> NDArray[np.float64]:
    """Return the probability that each espeak phone gives each chunk, by forward-backward.

    Both it and `weights` are (source position, chunk size, target position, word).
    """
    steps, sizes, positions, word_count = weights.shape
    words = np.arange(word_count)
    forward = np.zeros((steps + 1, positions + sizes, word_count))
    forward[0, 0] = 1
    for step in range(steps):
        for size in range(sizes):
            arriving = forward[step, :positions] * weights[step, size]
            forward[step + 1, size : size + positions] += arriving
    totals = forward[source_lengths, target_lengths, words]

    # Only paths that end with both sequences get weight from here, so padding gets none.
    backward = np.zeros_like(forward)
    backward[source_lengths, target_lengths, words] = 1 / totals.clip(min=np.finfo(float).tiny)
    posteriors = np.empty_like(weights)
    for step in reversed(range(steps)):
        for size in range(sizes):
            onward = weights[step, size] * backward[step + 1, size : size + positions]
            backward[step, :positions] += onward
            posteriors[step, size] = forward[step, :positions] * onward
    return posteriors
