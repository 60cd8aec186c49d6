"""What a search is. Each module has a `Config` and a `Decoder`, and never sees a family's name."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar, Protocol

from asrlab.audio.config import FeatureConfig
from asrlab.core import registry
from asrlab.core.errors import AsrlabError
from asrlab.search.capabilities import Capability

if TYPE_CHECKING:
    from asrlab.models.config import ModelConfig
    from asrlab.models.greedy import Hypothesis
    from asrlab.nn.encoded import Encoded


class Decoder(Protocol):
    """Built as `Decoder(config, model, vocab, lm, hotwords)`.

    Only one whose `Config` is a `BeamConfig` is given a language model or hotwords.
    """

    requires: ClassVar[tuple[Capability, ...]]  # capabilities, any one of which will do
    # It may also have `also_requires`: capabilities that it needs besides.

    def __call__(self, encoded: Encoded, lists: bool = False) -> list[list[Hypothesis]]:
        """An n-best list for each clip, best first. Without `lists`, only its best text matters."""


def check_decoders(names: Sequence[str], model: str, config: ModelConfig, key: str) -> None:
    """Refuse a search that this model, as configured, cannot serve."""

    def lacks(name: str) -> str:
        needs = registry.load("search", name).REQUIRES
        unmet = next((need for need in needs if set(need).isdisjoint(config.capabilities())), ())
        return " or ".join(unmet)

    for name in names:
        registry.require("search", name, key)
        if wanted := lacks(name):
            usable = [other for other in registry.names("search") if not lacks(other)]
            raise AsrlabError(
                f"{key}: {name} needs {'an' if wanted[0] in 'AEIOU' else 'a'} {wanted} output for "
                f"text, and {model} has none with these settings. It can use: {', '.join(usable)}"
            )


def stream_chunk(model: str, config: ModelConfig, features: FeatureConfig) -> int:
    """The model's usual chunk. Refuses one that cannot stream, with every reason."""
    reasons = []
    try:
        chunk = config.stream_chunk()
    except AsrlabError as error:
        reasons.append(str(error))
    if features.normalize != "global":
        reasons.append("its features need the whole clip; train it with features.normalize: global")
    if reasons:
        raise AsrlabError(f"{model} cannot stream: {'. Also, '.join(reasons)}")
    return chunk
