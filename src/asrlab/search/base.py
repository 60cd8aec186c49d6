"""What a search is, and which searches a model can use.

A search is a file of this package with three names:

- `Config`: its settings. Only a `BeamConfig` is given a language model and hotwords.
- `REQUIRES`: groups of capabilities. The model must have one capability from each group.
- `build_search(config, context)`: returns the `Search`.

A search that finds words among phones also sets `READS_PHONES`. Any other reads tokens of text.

Checking params imports all of these files, so `build_search` imports its algorithms in its body.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Generic, Protocol, Self, TypeVar

from asrlab.audio.config import FeatureConfig
from asrlab.core import registry
from asrlab.core.errors import AsrlabError
from asrlab.search.capabilities import Capability
from asrlab.search.config import BeamConfig
from asrlab.search.interface.hypothesis import Hypothesis
from asrlab.text.tokenizer import Tokenizer
from asrlab.text.vocab import Unit

if TYPE_CHECKING:
    from asrlab.lm.model import LanguageModel
    from asrlab.search.fusion.scoring import Fusion
    from asrlab.search.interface.network import EncodedClip, Network
    from asrlab.search.pronunciation.cache import GraphPool

State = TypeVar("State")
PendingLists = Callable[[], list[list[Hypothesis]]]  # waits for a batch's n-best lists


class FamilyConfig(Protocol):
    """What searches and the runtime ask of a model family's settings, which import no torch."""

    def heads(self) -> tuple[str, ...]:
        """Return the names of the model's vocabularies: `text`, and perhaps `phone`."""

    def load_tokenizers(self, folder: Path, unit: Unit) -> Mapping[str, Tokenizer]:
        """Return each head's tokenizer, from the files in a bundle's `folder`."""

    def capabilities(self) -> tuple[Capability, ...]:
        """Return the model's ways from encoder frames to text, the main one first."""

    def with_language(self, language: str | None) -> Self:
        """Return the settings for speech in `language`, if the model can be told. None: as now."""

    def window_seconds(self) -> float | None:
        """Return the length of the window that the encoder reads, if every clip must fit one."""

    def stream_chunk(self) -> int:
        """Return the default chunk in encoder frames, or raise why the model cannot stream."""

    def reads_frame_by_frame(self) -> bool:
        """Return whether the output heads treat each encoder frame alone."""

    def heads_see_whole_clip(self) -> bool:
        """Return whether a head, or a translator, attends to all frames of an utterance."""

    def predictor_context(self) -> int | None:
        """Return how many of the latest tokens a transducer's predictor sees, or None for all."""


@dataclass(frozen=True)
class SearchContext:
    """All that a search is built from, apart from its settings. Several searches can share one."""

    network: "Network"
    capabilities: tuple[Capability, ...]
    tokenizers: Mapping[str, Tokenizer]  # by head
    lm: "LanguageModel | None" = None
    hotwords: Collection[str] = ()  # normalised phrases; for a multitask decoder, as written
    workers: int = 0  # threads that a search may run beside the caller's
    # A word's pronunciations as phones, for a search that reads phones.
    variants: Callable[[str], Sequence[Sequence[str]]] | None = None

    @property
    def tokenizer(self) -> Tokenizer:
        """The tokenizer of the text head."""
        return self.tokenizers["text"]

    @property
    def phone_head(self) -> str:
        """The head that gives phones, in a model that has one: `phone`, or else `text` itself."""
        return "phone" if "phone" in self.tokenizers else "text"

    @cached_property
    def lexicon_graphs(self) -> "GraphPool":
        """The pronunciation tree of the LM's words and the hotwords, composed with the LM."""
        from asrlab.lm.model import no_model
        from asrlab.search.pronunciation.cache import GraphPool
        from asrlab.search.pronunciation.tree import build_pronunciations

        if self.variants is None:
            raise AsrlabError("a search over phones needs the pronunciations of words")
        lm = self.lm or no_model()
        phones = self.tokenizers[self.phone_head]
        return GraphPool(build_pronunciations(self.variants, phones, lm, self.hotwords), lm.table)

    def fusion(self, config: BeamConfig) -> "Fusion":
        """Return the language scorer with the weights of `config`. The lexicon is built once."""
        from asrlab.search.fusion.tables import with_settings

        return with_settings(self._fusion_tables, config, self.lm, self.hotwords)

    @cached_property
    def _fusion_tables(self) -> "Fusion":
        from asrlab.search.fusion.tables import build_tables

        return build_tables(self.tokenizer, self.lm, self.hotwords)


class Search(ABC, Generic[State]):
    """A search that takes an utterance chunk by chunk, and carries a state from one to the next.

    The search object holds nothing of any utterance, and `advance` and `finish` take lists, so one
    call can serve many clips or streams. Advancing leaves the old state valid, so a caller may go
    back to it and advance over other frames.
    """

    # These two tell the engine which CTC scores to copy from a GPU, for a whole batch at once.
    host_heads: tuple[str, ...] = ()  # the CTC heads whose scores `search_clips` reads as arrays
    times_tokens = False  # whether hypotheses have times and probabilities, and need no alignment
    head = "text"  # whose tokens the hypotheses have
    reads_phones = False  # whether those tokens are phones, and the hypotheses have `words`
    takes_blank_penalty = False  # whether the setting `blank_penalty` has an effect

    @abstractmethod
    def start(self, nbest: bool = False) -> State:
        """Return the state before an utterance. Without `nbest`, only the best text matters."""

    @abstractmethod
    def advance(self, states: Sequence[State], chunks: Sequence["EncodedClip"]) -> list[State]:
        """Return each state after its next chunk. The work does not grow with the utterance."""

    @abstractmethod
    def best(self, state: State) -> Hypothesis:
        """Return the best hypothesis so far, which may end in the middle of a word."""

    def finish(
        self, states: Sequence[State], clips: Sequence["EncodedClip"]
    ) -> list[list[Hypothesis]]:
        """Return each utterance's n-best list, best first.

        `clips` are the whole utterances that `states` have advanced over, for a second pass.
        """
        return [[self.best(state)] for state in states]

    def search_clips(
        self, clips: Sequence["EncodedClip"], nbest: bool = False
    ) -> list[list[Hypothesis]]:
        """Return the n-best lists of whole clips.

        A search overrides this method where the back end can do the whole batch on its device.
        """
        states = [self.start(nbest) for _ in clips]
        return self.finish(self.advance(states, clips), clips)

    def for_long_recording(self) -> Self:
        """Return the search for the pieces of a recording that had to be cut."""
        return self

    def submit_clips(self, clips: Sequence["EncodedClip"], nbest: bool = False) -> PendingLists:
        """Begin `search_clips`, and return a function that gives its result. Call that once.

        A search overrides this method if it can work on the CPU while a GPU encodes the next batch.
        """
        nbest_lists = self.search_clips(clips, nbest)
        return lambda: nbest_lists


def is_beam_search(name: str) -> bool:
    """Return whether the search of this name takes a language model and gives n-best lists."""
    return issubclass(registry.load("search", name).Config, BeamConfig)


def reads_phones(name: str) -> bool:
    """Return whether the search of this name finds words among phones, and so needs a lexicon."""
    return bool(getattr(registry.load("search", name), "READS_PHONES", False))


def check_decoders(
    names: Sequence[str], model: str, config: FamilyConfig, key: str, unit: Unit = "char"
) -> None:
    """Refuse a search that the family `model`, as configured, cannot serve.

    `key` is the param that names the searches, and `unit` is that of the text head's tokens.
    """
    for name in names:
        registry.require("search", name, key)
        obstacle = _obstacle(name, model, config, unit)
        if not obstacle:
            continue
        searches = registry.names("search")
        usable = [other for other in searches if not _obstacle(other, model, config, unit)]
        remedy = f"It can use: {', '.join(usable)}" if usable else "Give it a CTC head"
        raise AsrlabError(f"{key}: {name} {obstacle}. {remedy}")


def _obstacle(search: str, model: str, config: FamilyConfig, unit: Unit) -> str:
    """Say why a search cannot serve a model, or return an empty string if it can."""
    capabilities = config.capabilities()
    if reads_phones(search):
        if "phone" in config.heads():
            return ""
        if unit != "phone":
            return f"needs a model that gives phones (vocab.unit: phone), and this {model} does not"
    elif unit == "phone":
        return f"cannot make words of phones, which are all that this {model} gives (vocab.unit)"
    missing = _missing_capability(search, capabilities)
    if not missing:
        return ""
    article = "an" if missing[0] in "AEIOU" else "a"
    return f"needs {article} {missing} output for text, and {model} has none with these settings"


def _missing_capability(search: str, capabilities: Sequence[Capability]) -> str:
    """Name the first requirement of a search that is not met, or return an empty string."""
    for alternatives in registry.load("search", search).REQUIRES:
        if set(alternatives).isdisjoint(capabilities):
            return " or ".join(alternatives)
    return ""


def stream_chunk(model: str, config: FamilyConfig, features: FeatureConfig) -> int:
    """Return the model's default chunk in encoder frames, or raise all reasons it has none."""
    reasons = []
    try:
        chunk = config.stream_chunk()
    except AsrlabError as error:
        reasons.append(str(error))
    if features.kind == "whisper_mel":
        reasons.append("its features depend on the loudest frame of the whole clip")
    elif features.normalize != "global":
        reasons.append("its features need the whole clip; train it with features.normalize: global")
    if reasons:
        raise AsrlabError(f"{model} cannot stream: {'. Also, '.join(reasons)}")
    return chunk
