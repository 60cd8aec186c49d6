"""Counting the n-grams of texts, in time and memory that are linear in their length.

The occurrences of one order's n-grams are kept sorted. Putting the preceding word before each, and
sorting stably by that word alone, gives the sorted occurrences of the next order. So an order
costs one counting sort, as in building a suffix array.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from asrlab.core.compiled import compiled
from asrlab.core.errors import AsrlabError
from asrlab.core.progress import progress
from asrlab.lm.sorted_model import Ints, SortedNgrams
from asrlab.lm.word_ids import END_ID, WordIds
from asrlab.text.vocab import SPACE

_MAX_INDEX = np.iinfo(np.int32).max

Text = Iterable[str]  # blocks of whole lines; a line is a sentence, with spaces between its tokens
Offsets = NDArray[np.int64]  # (words + 1,): where the part of each first word starts in an array


@dataclass(frozen=True)
class Counts:
    """The n-grams that occur in any of some texts, and how often in each."""

    words: list[str]  # by id
    orders: list[SortedNgrams]  # 1-grams first
    by_text: list[list[Ints]]  # for each text and order: the occurrences, as (n-grams,)


def count_ngrams(texts: Sequence[Text], max_order: int, of_characters: bool) -> Counts:
    """Count the n-grams of each order from 1, up to `max_order` or the longest sentence."""
    words, tokens, text_ends = _encode(texts, of_characters)
    word_ids = np.arange(len(words), dtype=np.int32)
    zeros = np.zeros(len(words), np.int32)
    orders = [SortedNgrams(zeros, word_ids, zeros)]
    first_ngram = np.arange(len(words) + 1)
    # Each occurrence of an n-gram has a position in `tokens`, and the index of the n-gram.
    positions = _sort_by_token(tokens, len(words))
    indices = tokens[positions]
    counts = [_tally(positions, indices, text_ends, len(words))]
    with progress("counting the n-grams of each order", max_order) as report:
        while len(orders) < max_order:
            positions, indices, first = _prepend_words(tokens, positions, indices, len(words))
            if not len(positions):
                break
            ngrams, first_ngram = _merge_repeats(indices, first, orders[-1], first_ngram)
            orders.append(ngrams)
            counts.append(_tally(positions, indices, text_ends, len(ngrams.word)))
            report(len(orders))
    _require_indexable(sum(len(ngrams.word) for ngrams in orders), "n-grams")
    by_text = [[of_order[text] for of_order in counts] for text in range(len(texts))]
    return Counts(words, orders, by_text)


def _require_indexable(size: int, things: str) -> None:
    """Refuse more `things` than 32-bit indices can number."""
    if size >= _MAX_INDEX:
        raise AsrlabError(
            f"the text has {size:,} {things}, and the limit is {_MAX_INDEX:,}. Use less, or "
            "estimate a pruned model with KenLM and set lm.arpa_file."
        )


def _encode(texts: Sequence[Text], of_characters: bool) -> tuple[list[str], Ints, Offsets]:
    """Return the words by id, all texts as (tokens,) ids, and where each text ends, as (texts,)."""
    ids = WordIds()
    if of_characters:
        ids.encode(SPACE)  # readers know a character model by this token
    blocks = []
    text_ends = []
    size = 0
    with progress("reading the language model's text, tokens", None) as report:
        for text in texts:
            for lines in text:
                blocks.append(ids.encode(lines))
                size += len(blocks[-1])
                report(size)
            text_ends.append(size)
    if not size:
        raise AsrlabError("there is no text to estimate a language model from")
    _require_indexable(size, "tokens")
    return ids.words, np.concatenate(blocks), np.array(text_ends)


@compiled
def _word_offsets(words: Ints, vocabulary_size: int) -> Offsets:
    """Return where each word would start if `words` were sorted. Negative ones are left out."""
    first = np.zeros(vocabulary_size + 1, np.int64)
    for word in words:
        if word >= 0:
            first[word + 1] += 1
    for word in range(vocabulary_size):
        first[word + 1] += first[word]
    return first


@compiled
def _sort_by_token(tokens: Ints, vocabulary_size: int) -> Ints:
    """Return all positions, sorted by the token that is there."""
    next_slot = _word_offsets(tokens, vocabulary_size)
    positions = np.empty(len(tokens), np.int32)
    for position, token in enumerate(tokens):
        positions[next_slot[token]] = position
        next_slot[token] += 1
    return positions


@compiled
def _prepend_words(
    tokens: Ints, positions: Ints, indices: Ints, vocabulary_size: int
) -> tuple[Ints, Ints, Offsets]:
    """Extend sorted occurrences by the word before each, unless that ends another sentence.

    Returns the longer occurrences in sorted order: their positions, the indices of the n-grams that
    they were extended from, and where each first word's part of those two starts.
    """
    preceding = np.empty(len(positions), np.int32)
    for slot, position in enumerate(positions):
        word = tokens[position - 1]  # before position 0 that is the last token, also an END
        preceding[slot] = -1 if word == END_ID else word
    first = _word_offsets(preceding, vocabulary_size)
    next_slot = first.copy()
    new_positions = np.empty(first[-1], np.int32)
    suffixes = np.empty(first[-1], np.int32)
    for slot, word in enumerate(preceding):
        if word >= 0:
            new_positions[next_slot[word]] = positions[slot] - 1
            suffixes[next_slot[word]] = indices[slot]
            next_slot[word] += 1
    return new_positions, suffixes, first


@compiled
def _merge_repeats(
    suffixes: Ints, first: Offsets, lower: SortedNgrams, first_lower: Offsets
) -> tuple[SortedNgrams, Offsets]:
    """Return the distinct n-grams among `_prepend_words`'s occurrences, and their offsets.

    `lower` is the order below, with its offsets. Each entry of `suffixes` is overwritten with the
    index of its own n-gram.
    """
    # No page of these arrays takes memory until it is written to.
    contexts = np.empty(len(suffixes), np.int32)
    last_words = np.empty(len(suffixes), np.int32)
    distinct_suffixes = np.empty(len(suffixes), np.int32)
    first_ngram = np.zeros(len(first), np.int64)
    size = 0
    for word in range(len(first) - 1):
        context = first_lower[word]
        previous_suffix = -1
        for slot in range(first[word], first[word + 1]):
            suffix = suffixes[slot]
            if suffix != previous_suffix:
                # The context starts with `word` too, and goes on with the suffix's context.
                while lower.suffix[context] != lower.context[suffix]:
                    context += 1
                contexts[size] = context
                last_words[size] = lower.word[suffix]
                distinct_suffixes[size] = suffix
                size += 1
                previous_suffix = suffix
            suffixes[slot] = size - 1
        first_ngram[word + 1] = size
    ngrams = SortedNgrams(contexts[:size], last_words[:size], distinct_suffixes[:size])
    return ngrams, first_ngram


@compiled
def _tally(positions: Ints, indices: Ints, text_ends: Offsets, size: int) -> Ints:
    """Return how often each of `size` n-grams occurs in each text, as (texts, n-grams)."""
    counts = np.zeros((len(text_ends), size), np.int32)
    for slot, position in enumerate(positions):
        text = 0
        while position >= text_ends[text]:
            text += 1
        counts[text, indices[slot]] += 1
    return counts
