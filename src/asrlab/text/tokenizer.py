"""What models, searches and the runtime may ask of a tokenizer, wherever its tokens come from."""

from collections.abc import Iterable, Sequence
from typing import Protocol


class Tokenizer(Protocol):
    """A mapping from text to token ids and back, with the special tokens named.

    `Vocabulary` is the one that the `vocab` stage builds. There, one id serves as blank, start and
    end. A tokenizer that comes with a checkpoint may keep them apart, so code asks for each by its
    role and never assumes 0.
    """

    @property
    def tokens(self) -> Sequence[str]:
        """Every token, in the order of its id."""

    @property
    def blank_id(self) -> int:
        """The token that CTC and a transducer emit for a frame with nothing new."""

    @property
    def start_id(self) -> int:
        """The first input of an attention decoder or of a transducer's predictor."""

    @property
    def end_id(self) -> int:
        """The token with which an attention decoder or a translator ends a text."""

    @property
    def prompt_ids(self) -> Sequence[int]:
        """Tokens that an attention decoder is given after `start_id`, such as a language tag."""

    def __len__(self) -> int: ...

    def split(self, text: str) -> list[str]:
        """Return the tokens of a normalised text, whether they have an id or not."""

    def unknown(self, text: str) -> list[str]:
        """Return the out-of-vocabulary tokens of a normalised text."""

    def encode(self, text: str) -> list[int]:
        """Return the ids of a normalised text, without start, prompt or end."""

    def decode(self, ids: Iterable[int]) -> str:
        """Return the text that `ids` spell. Blank, start, prompt and end spell nothing."""

    def spell(self, token: str) -> str:
        """Return a token's characters, with a space at each word boundary."""
