"""The kinds of output that a model can offer to a search, and the one dispatch on them."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Generic, TypeVar

Case = TypeVar("Case")


class Capability(StrEnum):
    """A way from encoder frames to text. The value is the capability's name in messages."""

    CTC = "Ctc"
    ATTENTION = "Attention"
    TRANSDUCER = "Transducer"
    TRANSLATOR = "Translator"
    MULTITASK = "Multitask"  # a decoder with language, task and time tokens, as Whisper has


@dataclass(frozen=True, kw_only=True)
class ByCapability(Generic[Case]):
    """A table with one case for each capability, such as the function that searches with it.

    Searching, exporting and checking an export all choose through such tables. A new capability is
    a new field here, and every table is then an error until it has a case for that field.
    """

    ctc: Case
    attention: Case
    transducer: Case
    translator: Case
    multitask: Case

    def __getitem__(self, capability: Capability) -> Case:
        case: Case = getattr(self, capability.name.lower())
        return case

    def main(self, capabilities: Sequence[Capability]) -> Case:
        """Return the case of a model's main capability, which is the first that it lists."""
        return self[capabilities[0]]

    def each(self, capabilities: Sequence[Capability]) -> list[Case]:
        """Return the cases of all of a model's capabilities."""
        return [self[capability] for capability in capabilities]


def ctc_heads(heads: Sequence[str], capabilities: Sequence[Capability]) -> list[str]:
    """Return those of a model's heads that give CTC scores. Only `text` can be of another kind."""
    return [head for head in heads if head != "text" or Capability.CTC in capabilities]
