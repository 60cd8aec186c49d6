"""The search `beam`: the beam search that fits the model's main capability."""

from collections.abc import Callable
from typing import Any

from asrlab.core.config import option
from asrlab.core.limits import MAX_REPEATS
from asrlab.search.base import Search, SearchContext
from asrlab.search.capabilities import ByCapability, Capability
from asrlab.search.config import CtcBeamConfig, WindowConfig
from asrlab.search.interface.hypothesis import MAX_SYMBOLS

REQUIRES = (tuple(Capability),)


class Config(WindowConfig, CtcBeamConfig):
    """The section `searches.beam` of the params."""

    text_margin: float | None = option(
        10.0,
        "CTC, transducer: drop hypotheses this far below the best, in nats",
        gt=0,
        unlimited=True,
    )
    max_symbols: int = option(
        MAX_SYMBOLS, "most tokens that a transducer emits per frame", ge=1, le=MAX_REPEATS
    )


def build_search(config: Config, context: SearchContext) -> Search[Any]:
    from asrlab.search.algorithms.ctc_beam import CtcBeam
    from asrlab.search.algorithms.label_beam import AttentionBeam, TranslatorBeam
    from asrlab.search.algorithms.transducer_beam import TransducerBeam
    from asrlab.search.algorithms.windows import WindowSearch

    builders = ByCapability[Callable[[], Search[Any]]](
        ctc=lambda: CtcBeam(context, config, config.text_margin),
        attention=lambda: AttentionBeam(context, config),
        transducer=lambda: TransducerBeam(context, config, config.text_margin, config.max_symbols),
        translator=lambda: TranslatorBeam(context, config),
        multitask=lambda: WindowSearch(context, config, beam=config),
    )
    return builders.main(context.capabilities)()
