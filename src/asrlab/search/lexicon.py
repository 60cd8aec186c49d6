"""The search `lexicon`: beam search on CTC phones, through the pronunciations of known words."""

from typing import Any, Literal

from asrlab.core.config import option
from asrlab.search.base import Search, SearchContext
from asrlab.search.capabilities import Capability
from asrlab.search.config import CtcBeamConfig

REQUIRES = ((Capability.CTC,),)  # of a model whose text head gives the phones
READS_PHONES = True


class Config(CtcBeamConfig):
    """The section `searches.lexicon` of the params."""

    size: int = option(1000, "beam size: hypotheses kept at each step", ge=1, le=100_000)
    margin: float = option(
        12.0, "skip phones this far below the likeliest unit, in nats", gt=0, unlimited=True
    )
    known_words: Literal[True] = option(True, "always: only the LM's words, and hotwords")
    # Pruning bisects this range a fixed number of times, so a much wider one would empty the beam.
    text_margin: float = option(
        14.0, "drop hypotheses this far below the best, in nats", gt=0, le=1000
    )
    list_size: int = option(16, "most texts in an n-best list", ge=1, le=1000)


def build_search(config: Config, context: SearchContext) -> Search[Any]:
    from asrlab.search.algorithms.lexicon_beam import LexiconBeam

    return LexiconBeam(context, config, config.text_margin, config.list_size)
