"""The search `ctc_greedy`: the best path of the text CTC head, even if that head is auxiliary."""

from typing import Any

from asrlab.search.base import Search, SearchContext
from asrlab.search.capabilities import Capability
from asrlab.search.config import GreedyConfig

REQUIRES = ((Capability.CTC,),)


class Config(GreedyConfig):
    """The section `searches.ctc_greedy` of the params."""


def build_search(config: Config, context: SearchContext) -> Search[Any]:
    from asrlab.search.algorithms.greedy import CtcGreedy

    return CtcGreedy(context, blank_penalty=config.blank_penalty or 0.0)
