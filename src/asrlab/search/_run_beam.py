"""The beam search that fits the model."""

from typing import ClassVar, cast

from torch import Tensor

from asrlab.models.base import Attention, Ctc, Transducer, Translator
from asrlab.models.greedy import Hypothesis, greedy_phones
from asrlab.nn.encoded import Encoded
from asrlab.search._beam import BeamDecoder
from asrlab.search._labels import attention_beam, label_beam
from asrlab.search._transducer import transducer_beam
from asrlab.search.beam import Config
from asrlab.search.capabilities import Capability


class Decoder(BeamDecoder):
    requires: ClassVar[tuple[Capability, ...]] = (
        Capability.CTC,
        Capability.TRANSDUCER,
        Capability.TRANSLATOR,
        Capability.ATTENTION,
    )
    config: Config

    def search(self, clip: Encoded, lists: bool) -> list[Hypothesis]:
        capability, config = self.model.config.capabilities()[0], self.config
        margin = None if lists else config.text_margin  # a list needs the beam full
        if capability is Capability.TRANSDUCER:
            model = cast(Transducer, self.model)
            return transducer_beam(
                model, clip.frames[0], config.max_symbols, config, self.fusion, margin
            )
        if capability is Capability.ATTENTION:
            return attention_beam(cast(Attention, self.model), clip, config, self.fusion)
        if capability is Capability.TRANSLATOR:
            return self._translate(clip)
        return self.search_ctc(clip, margin)

    def _translate(self, clip: Encoded) -> list[Hypothesis]:
        phones = greedy_phones(cast(Ctc, self.model), clip)
        log_probs, slots = cast(Translator, self.model).translate(clip, phones)

        def next_token(prefixes: Tensor) -> Tensor:
            return log_probs[0, prefixes.shape[1]].expand(len(prefixes), -1)

        return label_beam(next_token, int(slots[0]) - 1, self.config, self.fusion)
