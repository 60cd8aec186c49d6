"""The search `greedy`: the likeliest token at each step, by the model's main capability."""

from typing import Any

from asrlab.core.config import option
from asrlab.core.limits import MAX_REPEATS
from asrlab.search.base import Search, SearchContext
from asrlab.search.capabilities import Capability
from asrlab.search.config import GreedyConfig, WindowConfig
from asrlab.search.interface.hypothesis import MAX_SYMBOLS

REQUIRES = (tuple(Capability),)


class Config(WindowConfig, GreedyConfig):
    """The section `searches.greedy` of the params."""

    max_symbols: int = option(
        MAX_SYMBOLS, "most tokens that a transducer emits per frame", ge=1, le=MAX_REPEATS
    )


def build_search(config: Config, context: SearchContext) -> Search[Any]:
    from asrlab.search.algorithms.greedy import GREEDY_SEARCHES

    build = GREEDY_SEARCHES.main(context.capabilities)
    return build(context, config.max_symbols, config.blank_penalty or 0.0, config)
