"""Searches on a multitask decoder. The back end runs them, where it holds the encoder's frames."""

from collections.abc import Sequence

from asrlab.search.algorithms.whole_clip import WholeClipSearch
from asrlab.search.base import SearchContext
from asrlab.search.config import BeamConfig
from asrlab.search.interface.hypothesis import Hypothesis
from asrlab.search.interface.network import EncodedClip, WindowNetwork
from asrlab.search.interface.windows import WindowOptions


class WindowSearch(WholeClipSearch):
    """Greedy search, or with a `beam` its search, on clips of at most one window each."""

    def __init__(self, context: SearchContext, beam: BeamConfig | None = None) -> None:
        super().__init__(context)
        self._options = WindowOptions(beam.size if beam else None)

    def search_clips(
        self, clips: Sequence[EncodedClip], nbest: bool = False
    ) -> list[list[Hypothesis]]:
        network = self._context.network
        assert isinstance(network, WindowNetwork)
        return network.search_windows(clips, self._options)
