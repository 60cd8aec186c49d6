"""The search `ctc_greedy`: the best path of the text CTC head, even if that head is auxiliary."""

from typing import Any

from asrlab.core.config import Settings
from asrlab.search.base import Search, SearchContext
from asrlab.search.capabilities import Capability

REQUIRES = ((Capability.CTC,),)


class Config(Settings):
    """The section `searches.ctc_greedy` of the params, which has no keys."""


def build_search(config: Config, context: SearchContext) -> Search[Any]:
    from asrlab.search.algorithms.greedy import CtcGreedy

    return CtcGreedy(context)
