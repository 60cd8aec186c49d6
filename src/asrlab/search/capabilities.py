"""The kinds of output that a model can offer to a search."""

from enum import StrEnum


class Capability(StrEnum):
    """A way from encoder frames to text. Its value is its name in messages."""

    CTC = "Ctc"
    ATTENTION = "Attention"
    TRANSDUCER = "Transducer"
    TRANSLATOR = "Translator"
