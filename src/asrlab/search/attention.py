"""The search `attention`: beam search on the left-to-right attention decoder alone."""

from typing import Any

from asrlab.search.base import Search, SearchContext
from asrlab.search.capabilities import Capability
from asrlab.search.config import BeamConfig

REQUIRES = ((Capability.ATTENTION,),)


class Config(BeamConfig):
    """The section `searches.attention` of the params."""


def build_search(config: Config, context: SearchContext) -> Search[Any]:
    from asrlab.search.algorithms.ctc_beam import CtcBeam
    from asrlab.search.algorithms.label_beam import AttentionBeam

    if Capability.CTC not in context.capabilities:
        return AttentionBeam(context, config)
    # A decoder needs the whole utterance, so a stream's partial results come from the CTC head.
    return AttentionBeam(context, config, partial_search=CtcBeam(context, config))
