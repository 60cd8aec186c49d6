"""The search `rescore`: the CTC n-best list, ranked again by the attention decoders."""

from typing import Any

from asrlab.core.config import option
from asrlab.search.base import Search, SearchContext
from asrlab.search.capabilities import Capability
from asrlab.search.config import CtcBeamConfig

REQUIRES = ((Capability.ATTENTION,), (Capability.CTC,))


class Config(CtcBeamConfig):
    """The section `searches.rescore` of the params."""

    attention_weight: float = option(
        0.5, "the attention decoders' share of the score; CTC has the rest", ge=0, le=1
    )


def build_search(config: Config, context: SearchContext) -> Search[Any]:
    from asrlab.search.algorithms.rescoring import AttentionRescoring

    return AttentionRescoring(context, config, config.attention_weight)
