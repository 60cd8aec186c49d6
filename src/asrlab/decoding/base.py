"""What a search is. Each module has a `Config` and a `Decoder`, and never sees a family's name."""

from collections.abc import Sequence
from typing import ClassVar, Protocol

from asrlab.core import registry
from asrlab.core.errors import AsrlabError
from asrlab.models.base import ModelConfig
from asrlab.models.search import Hypothesis
from asrlab.nn.encoder import Encoded


class Decoder(Protocol):
    """Built as `Decoder(config, model, vocab)`."""

    requires: ClassVar[tuple[type, ...]]  # capabilities, any one of which will do

    def __call__(self, encoded: Encoded) -> list[list[Hypothesis]]:
        """An n-best list for each clip, best first."""


def check_decoders(names: Sequence[str], model: str, config: ModelConfig, key: str) -> None:
    """Refuse a search that this model, as configured, cannot serve."""

    def needs(name: str) -> tuple[type, ...]:
        decoder: type[Decoder] = registry.load("decoding", name).Decoder
        return decoder.requires

    for name in names:
        registry.require("decoding", name, key)
        offered = set(config.capabilities())
        if offered.isdisjoint(needs(name)):
            usable = [n for n in registry.names("decoding") if not offered.isdisjoint(needs(n))]
            wanted = " or ".join(capability.__name__ for capability in needs(name))
            raise AsrlabError(
                f"{key}: {name} needs a {wanted} output for text, and {model} has none with these "
                f"settings. It can use: {', '.join(usable)}"
            )
