"""Hotwords for the beam search, as a trie of the tokens that spell them.

A path is lent a bonus for each character of a hotword that it has begun, so that it stays in the
beam. It keeps the bonus if it ends the hotword at a word boundary, and otherwise pays it back.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

import torch
from torch import Tensor

from asrlab.models.whisper.tokenizer import WhisperTokenizer
from asrlab.nn.devices import send
from asrlab.text.scripts import is_unspaced

# Of `hotword_bonus`, which is sized for models that spell letter by letter, and are less sure.
_BONUS_SHARE = 0.2


@dataclass
class Node:
    """A prefix of a hotword's tokens."""

    gain: float = 0.0  # the bonus for its last token
    loan: float = 0.0  # the bonus since the last whole hotword
    is_end: bool = False  # whether it is a whole hotword
    children: dict[int, "Node"] = field(default_factory=dict)


class HotwordTrie:
    """Each phrase is matched as it is written, and with a capital as at the start of a sentence."""

    def __init__(self, tokenizer: WhisperTokenizer, phrases: Sequence[str], bonus: float) -> None:
        self.root = Node()
        self._ends_word = [_ends_word(tokenizer, token) for token in range(len(tokenizer))]
        # A hotword is added before any that go on from it, whose loans start afresh at its end.
        for spelling in sorted({spelling for phrase in phrases for spelling in _spellings(phrase)}):
            tokens = tokenizer.encode_exactly(spelling)
            bonus_per_byte = _BONUS_SHARE * bonus * len(spelling) / len(spelling.encode())
            node = self.root
            for token in tokens:
                gain = bonus_per_byte * len(tokenizer.token_bytes(token))
                loan = self._owed(node, token) + gain
                node = node.children.setdefault(token, Node(gain, loan))
            node.is_end = True
            if is_unspaced(spelling[-1]):  # its end is a boundary, whatever follows
                node.loan = 0.0
        self._first_gains = torch.zeros(len(tokenizer))
        for token, child in self.root.children.items():
            self._first_gains[token] = child.gain
        self._word_ends = torch.tensor(self._ends_word)

    def follow(self, node: Node, token: int) -> tuple[Node, float]:
        """Return the node after one more token, and the change in the path's bonus."""
        if token in node.children:
            return node.children[token], node.children[token].gain
        restart = self.root.children.get(token, self.root)
        return restart, restart.gain - self._owed(node, token)

    def changes(self, nodes: Sequence[Node], device: torch.device) -> Tensor:
        """Return the change in bonus that `follow` gives for every token, as (nodes, tokens)."""
        changes = self._first_gains.repeat(len(nodes), 1)
        for row, node in zip(changes, nodes, strict=True):
            if node is not self.root:
                row -= node.loan * ~self._word_ends if node.is_end else node.loan
                gains = [child.gain for child in node.children.values()]
                row[list(node.children)] = torch.tensor(gains)
        return send(changes, device)

    def _owed(self, node: Node, token: int) -> float:
        """Return the part of the bonus that is still a loan once `token` follows `node`."""
        return 0.0 if node.is_end and self._ends_word[token] else node.loan


def _spellings(phrase: str) -> Iterator[str]:
    """Yield the forms in which Whisper may write a phrase."""
    yield f" {phrase}"
    yield f" {phrase[0].upper()}{phrase[1:]}"
    if is_unspaced(phrase[0]):
        yield phrase


def _ends_word(tokenizer: WhisperTokenizer, token: int) -> bool:
    """Return whether a word is over when this token follows it."""
    text = tokenizer.token_bytes(token).decode(errors="replace")
    return not text or not (text[0].isalnum() or text[0] == "\ufffd")


# A search asks for its trie at every batch.
shared_trie = lru_cache(maxsize=2)(HotwordTrie)
