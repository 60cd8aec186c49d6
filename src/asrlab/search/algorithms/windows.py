"""Searches on a multitask decoder. The back end runs them, where it holds the encoder's frames."""

from collections.abc import Sequence
from typing import Self

from asrlab.search.algorithms.whole_clip import WholeClipSearch
from asrlab.search.base import SearchContext
from asrlab.search.config import BeamConfig, WindowConfig, refuse_lm_settings
from asrlab.search.interface.hypothesis import Hypothesis
from asrlab.search.interface.network import EncodedClip, WindowNetwork
from asrlab.search.interface.windows import WindowBeam, WindowOptions


class WindowSearch(WholeClipSearch):
    """Greedy search, or with `beam` a beam search, on clips of at most one window each."""

    def __init__(
        self, context: SearchContext, config: WindowConfig, beam: BeamConfig | None = None
    ) -> None:
        super().__init__(context)
        self._config = config
        self._beam = beam
        self._options = WindowOptions(
            beam=_beam_options(beam, context) if beam else None,
            time_tokens=self._config.time_tokens == "always",
            no_speech_threshold=self._config.no_speech_threshold,
            loop_guard=self._config.loop_guard,
            word_times=True,
        )

    def for_long_recording(self) -> Self:
        if self._config.time_tokens != "long":
            return self
        timed = self._config.model_copy(update={"time_tokens": "always"})
        return type(self)(self._context, timed, self._beam)

    def search_clips(
        self, clips: Sequence[EncodedClip], nbest: bool = False
    ) -> list[list[Hypothesis]]:
        network = self._context.network
        assert isinstance(network, WindowNetwork)
        return network.search_windows(clips, self._options)


def _beam_options(config: BeamConfig, context: SearchContext) -> WindowBeam:
    """Return the settings that apply to a multitask decoder, and refuse those for an n-gram."""
    refuse_lm_settings(config)
    return WindowBeam(config.size, config.margin, tuple(context.hotwords), config.hotword_bonus)
