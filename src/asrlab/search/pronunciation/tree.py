"""The pronunciation tree: every way to say the language model's words and the hotwords."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np

from asrlab.core.console import log
from asrlab.core.errors import AsrlabError, first_few
from asrlab.lm.arpa import END, START, UNKNOWN
from asrlab.lm.model import Floats, Ints, LanguageModel, Trie, make_trie
from asrlab.text.normalize import split_words
from asrlab.text.tokenizer import Tokenizer
from asrlab.text.vocab import SPACE

Variants = Callable[[str], Sequence[Sequence[str]]]  # a word's pronunciations, the main one first
PhoneIds = tuple[int, ...]


class Tree(NamedTuple):
    """A prefix tree of phone ids, as arrays that compiled code can read.

    A pronunciation is one variant of one word. They are numbered in the order of their phones, so
    those below a node are consecutive, and those that end at the node come first among them.
    """

    trie: Trie
    first_pronunciation: Ints  # (nodes,): the first that ends at or below the node
    homophones: Ints  # (nodes,): how many end at the node
    # (nodes,): the characters of a hotword that its phones so far stand for. A hypothesis is lent
    # their bonus while it is inside the word, so that it stays in the beam.
    hotword_credit: Floats
    lm_word: Ints  # (pronunciations,): the word's id in the language model, perhaps that of <unk>
    first_variant: Ints  # (LM words + 1,): where each LM word starts in `variants`
    variants: Ints  # the pronunciations, sorted by `lm_word`
    first_symbol: Ints  # (pronunciations + 1,): where each one starts in `symbols`
    symbols: Ints  # the code points of each word of a hotword, and a space. Other words have none.
    start_word: int  # the language model's id of <s>
    end_word: int  # of </s>
    unknown_word: int  # and of <unk>
    max_children: int  # of any node
    max_homophones: int


@dataclass(frozen=True)
class Pronunciations:
    """A `Tree`, with the word and the phone ids of each of its pronunciations."""

    tree: Tree
    words: Sequence[str]
    phones: Sequence[PhoneIds]


def phone_id_variants(variants: Variants, phones: Tokenizer) -> Callable[[str], list[PhoneIds]]:
    """Return a function that gives a word's distinct pronunciations as ids of `phones`.

    It leaves out any with a phone that the model lacks, so its list may be empty.
    """
    ids = {phone: i for i, phone in enumerate(phones.tokens) if i != phones.blank_id}
    ids.pop(UNKNOWN, None)

    def pronounce(word: str) -> list[PhoneIds]:
        found = []
        for variant in variants(word):
            try:
                phone_ids = tuple(map(ids.__getitem__, variant))
            except KeyError:
                continue
            if phone_ids and phone_ids not in found:
                found.append(phone_ids)
        return found

    return pronounce


def build_pronunciations(
    variants: Variants, phones: Tokenizer, lm: LanguageModel, hotwords: Collection[str]
) -> Pronunciations:
    """Build the tree of the words of `lm` and of `hotwords`, which are normalised phrases."""
    lm_ids = {word: i for i, word in enumerate(lm.words)}
    if SPACE in lm_ids:
        raise AsrlabError("the search lexicon needs a language model over words, not characters")
    hot = {word for phrase in hotwords for word in split_words(phrase)}
    vocabulary = [word for word in lm_ids if word not in (START, END, UNKNOWN)]
    vocabulary += sorted(hot - lm_ids.keys())
    sounds, words = _pronounce_all(vocabulary, phone_id_variants(variants, phones))

    lm_word = np.array([lm_ids.get(word, lm_ids[UNKNOWN]) for word in words], np.int32)
    variant_counts = np.bincount(lm_word, minlength=len(lm_ids))
    spellings = [f"{word} " if word in hot else "" for word in words]
    spelling_lengths = np.array([len(spelling) for spelling in spellings])
    trie, first_pronunciation, homophones, credit = _build_nodes(sounds, spelling_lengths)
    tree = Tree(
        trie=trie,
        first_pronunciation=first_pronunciation,
        homophones=homophones,
        hotword_credit=credit,
        lm_word=lm_word,
        first_variant=np.cumsum(np.append(0, variant_counts), dtype=np.int32),
        variants=lm_word.argsort(kind="stable").astype(np.int32),
        first_symbol=np.cumsum(np.append(0, spelling_lengths), dtype=np.int32),
        symbols=np.array([ord(character) for character in "".join(spellings)], np.int32),
        start_word=lm_ids[START],
        end_word=lm_ids[END],
        unknown_word=lm_ids[UNKNOWN],
        max_children=int(np.diff(trie.first).max()),
        max_homophones=int(homophones.max()),
    )
    return Pronunciations(tree, words, sounds)


def _pronounce_all(
    vocabulary: Sequence[str], pronounce: Callable[[str], list[PhoneIds]]
) -> tuple[list[PhoneIds], list[str]]:
    """Return all pronunciations of these words, sorted, and the word of each."""
    sounds: list[PhoneIds] = []
    words: list[str] = []
    missing = []
    for word in vocabulary:
        found = pronounce(word)
        if not found:
            missing.append(word)
        sounds += found
        words += [word] * len(found)
    if not sounds:
        raise AsrlabError(
            "the search lexicon has no word to recognise: it needs a language model or hotwords, "
            "with words that can be pronounced in the model's phones"
        )
    if missing:
        log.warning(
            "%d of %d words cannot be recognised, as the model's phones cannot say them: %s",
            len(missing),
            len(vocabulary),
            first_few(missing),
        )
    order = sorted(range(len(sounds)), key=sounds.__getitem__)
    return [sounds[i] for i in order], [words[i] for i in order]


def _build_nodes(
    sounds: Sequence[PhoneIds], hotword_characters: Ints
) -> tuple[Trie, Ints, Ints, Floats]:
    """Return the first four fields of the `Tree` of sorted pronunciations, built level by level."""
    lengths = np.array([len(sound) for sound in sounds])
    starts = np.cumsum(lengths) - lengths
    phones = np.fromiter(chain.from_iterable(sounds), np.int64)
    credit_per_phone = hotword_characters / lengths
    nodes = np.zeros(len(sounds), np.int64)  # how far down the tree each pronunciation has come
    unfinished = np.arange(len(sounds))
    node_count = 1
    parents, labels, firsts, credits = [], [], [np.zeros(1, np.int64)], [np.zeros(1)]
    for depth in range(lengths.max()):
        unfinished = unfinished[lengths[unfinished] > depth]
        parent = nodes[unfinished]
        phone = phones[starts[unfinished] + depth]
        is_new = (np.diff(parent, prepend=-1) != 0) | (np.diff(phone, prepend=-1) != 0)
        new = np.flatnonzero(is_new)
        parents.append(parent[new])
        labels.append(phone[new])
        firsts.append(unfinished[new])
        credits.append((depth + 1) * np.maximum.reduceat(credit_per_phone[unfinished], new))
        nodes[unfinished] = node_count + np.cumsum(is_new) - 1
        node_count += len(new)
    return (
        make_trie(np.concatenate(parents), np.concatenate(labels)),
        np.concatenate(firsts).astype(np.int32),
        np.bincount(nodes, minlength=node_count).astype(np.int32),
        np.concatenate(credits).astype(np.float32),
    )
