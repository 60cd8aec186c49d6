"""Whisper's tokenizer: byte-level BPE for text, then special tokens, then time tokens. No torch.

The decoder's sequence is the start token, a prompt, the text and the end token. In a multilingual
model the prompt has a language and the task. It ends with `<|notimestamps|>`, unless each segment
of the text stands between two time tokens.
"""

from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from typing import Any

from asrlab.core.errors import AsrlabError, needs_extra, suggest
from asrlab.text.normalize import is_han

FRAME_SECONDS = 0.02  # from one encoder frame, and one time token, to the next

_END = "<|endoftext|>"
_START = "<|startoftranscript|>"
_TRANSLATE = "<|translate|>"
_TRANSCRIBE = "<|transcribe|>"
_PREVIOUS = "<|startofprev|>"
_NO_SPEECH = "<|nospeech|>"
_NO_SPEECH_BEFORE_V3 = "<|nocaptions|>"
_NO_TIMES = "<|notimestamps|>"
# ISO 639 codes for which Whisper has another.
_LANGUAGE_ALIASES = {"jv": "jw", "nb": "no", "fil": "tl", "cmn": "zh"}


def _byte_characters() -> list[str]:
    """Return the character for each byte in a token: itself if it prints, or one from U+0100 on."""
    printable = {*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)}
    substitutes = iter(range(0x100, 0x200))
    return [chr(byte if byte in printable else next(substitutes)) for byte in range(256)]


BYTE_CHARACTERS = _byte_characters()
_BYTE_OF = {character: byte for byte, character in enumerate(BYTE_CHARACTERS)}
# Stands in for a checkpoint's tokens where a model is only sized or timed.
_STAND_IN = [
    *BYTE_CHARACTERS,
    *(_END, _START, "<|en|>", _TRANSLATE, _TRANSCRIBE, _PREVIOUS, _NO_SPEECH, _NO_TIMES),
]


class WhisperTokenizer:
    """A `Tokenizer` of text with case and punctuation. It can spell any text.

    `tokens` and `merges` are as `read_vocabulary` gives them. The ids after those of `tokens`, up
    to `size`, are the time tokens.
    """

    def __init__(
        self, tokens: str, merges: str, size: int, multilingual: bool, language: str | None
    ) -> None:
        named = tokens.split(" ") if tokens else _STAND_IN
        times = [f"<|{frame * FRAME_SECONDS:.2f}|>" for frame in range(size - len(named))]
        self.tokens = [*named, *times]
        self._ids = {token: index for index, token in enumerate(named)}
        self._merges = merges
        self.end_id = self._special_id(_END)  # the tokens of text are those below it
        self.blank_id = self.end_id
        self.start_id = self._special_id(_START)
        self.transcribe_id = self._special_id(_TRANSCRIBE)
        self.previous_id = self._special_id(_PREVIOUS)
        self.no_speech_id = self._ids.get(_NO_SPEECH) or self._special_id(_NO_SPEECH_BEFORE_V3)
        self.no_times_id = self._special_id(_NO_TIMES)
        self.first_time_id = len(named)
        self.language_ids: dict[str, int] = {}  # by code; an English-only model has none
        if multilingual:
            for index in range(self.start_id + 1, self._special_id(_TRANSLATE)):
                self.language_ids[named[index].strip("<|>")] = index
        self.language = self.language_code(language) if language else None  # None: detect it

    def _special_id(self, name: str) -> int:
        if name not in self._ids:
            raise AsrlabError(f"the Whisper checkpoint's tokenizer has no {name}")
        return self._ids[name]

    def language_code(self, language: str) -> str:
        """Return Whisper's code for a language such as `nl` or `pt-BR`, or refuse it."""
        code = language.lower().replace("_", "-").partition("-")[0]
        code = _LANGUAGE_ALIASES.get(code, code)
        if not self.language_ids and code != "en":
            raise AsrlabError(
                f"language: is {language}, but this Whisper checkpoint knows only English. "
                "Take a multilingual one, whose name has no .en."
            )
        if self.language_ids and code not in self.language_ids:
            hint = suggest(code, list(self.language_ids))
            raise AsrlabError(f"language: Whisper has no token for {language!r}; {hint}")
        return code

    def prompt(self, with_times: bool, language: str | None = None) -> list[int]:
        """Return the ids between the start token and the text.

        The language is `language`, or else the tokenizer's own, or else English.
        """
        ids = []
        if self.language_ids:
            ids = [self.language_ids[language or self.language or "en"], self.transcribe_id]
        return ids if with_times else [*ids, self.no_times_id]

    @property
    def prompt_ids(self) -> Sequence[int]:
        return self.prompt(with_times=False)

    def time_id(self, seconds: float) -> int:
        """Return the time token that is nearest to a second of the window."""
        return min(self.first_time_id + max(0, round(seconds / FRAME_SECONDS)), len(self) - 1)

    def seconds(self, time_id: int) -> float:
        """Return the second of the window that a time token stands for."""
        return (time_id - self.first_time_id) * FRAME_SECONDS

    def __len__(self) -> int:
        return len(self.tokens)

    def split(self, text: str) -> list[str]:
        return [self.tokens[index] for index in self.encode(text)]

    def unknown(self, text: str) -> list[str]:
        return []

    def encode(self, text: str) -> list[int]:
        """Return the ids of a text, after the space with which Whisper begins each segment.

        What looks like a special token is spelt out as any other text.
        """
        words = text.split()
        return self.encode_exactly(" " + " ".join(words)) if words else []

    def encode_exactly(self, text: str) -> list[int]:
        """Return the ids of a text with just the spaces that it has."""
        return list(self._bpe.encode(text).ids)

    def token_bytes(self, index: int) -> bytes:
        """Return a text token's UTF-8 bytes, perhaps part of a character. Others have none."""
        if index >= self.end_id:
            return b""
        return bytes(_BYTE_OF[character] for character in self.tokens[index])

    def decode(self, ids: Iterable[int]) -> str:
        """Return the text that `ids` spell, with single spaces. Broken characters are left out."""
        text = b"".join(map(self.token_bytes, ids)).decode(errors="ignore")
        return " ".join(text.split())

    def spell(self, token: str) -> str:
        text = self.token_bytes(self._ids.get(token, self.end_id)).decode(errors="ignore")
        return "".join(f" {c} " if is_han(c) else c for c in text)

    def merges(self) -> list[tuple[str, str]]:
        """Return the pairs of tokens that BPE joins, in the order of their rank."""
        halves = self._merges.split(" ") if self._merges else []
        return list(zip(halves[::2], halves[1::2], strict=True))

    @cached_property
    def _bpe(self) -> Any:
        """The encoder of the `tokenizers` library, which only training and hotwords need."""
        try:
            from tokenizers import Tokenizer, models, pre_tokenizers
        except ImportError:
            raise AsrlabError(f"model whisper {needs_extra('pretrained')}") from None
        text_ids = {token: index for token, index in self._ids.items() if index < self.end_id}
        bpe = Tokenizer(models.BPE(text_ids, self.merges()))
        bpe.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        return bpe


# The settings ask for their tokenizer at every batch.
shared_tokenizer = lru_cache(maxsize=4)(WhisperTokenizer)
