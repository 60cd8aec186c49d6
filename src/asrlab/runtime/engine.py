"""The one path from encoder frames to a transcript: for stages, commands, streams and Python."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from statistics import fmean
from typing import Any, Self

from asrlab.audio.loading import Samples
from asrlab.audio.pauses import is_silent
from asrlab.audio.voice import Certainty, has_speech
from asrlab.core import registry
from asrlab.core.config import merge, parse
from asrlab.core.console import log
from asrlab.core.errors import AsrlabError, first_few
from asrlab.lm.model import LanguageModel
from asrlab.runtime.acoustic import AcousticModel, Backend
from asrlab.runtime.hotword_lists import checked_hotwords
from asrlab.runtime.timing import Span, align_tokens, group_phones, make_words
from asrlab.runtime.transcript import Transcript, Word
from asrlab.runtime.windows import window_transcript
from asrlab.search.algorithms.greedy import CtcGreedy
from asrlab.search.base import Search, SearchContext, check_decoders, reads_phones
from asrlab.search.capabilities import Capability
from asrlab.search.interface.hypothesis import Hypothesis
from asrlab.search.interface.network import EncodedClip
from asrlab.search.pronunciation.tree import phone_id_variants
from asrlab.text.normalize import join_words, normalize, split_words

# With this mean confidence of its words, a text needs only this certainty of the voice detector.
_CONFIDENCE_FOR_LIKELY_SPEECH = 0.7
_CONFIDENCE_FOR_CLEAR_SPEECH = 0.5


class Engine:
    """An acoustic model with the search `name`. `settings` override the bundle's for that search.

    An engine holds nothing of any utterance, so many streams can share one.
    """

    def __init__(
        self,
        acoustic: AcousticModel,
        name: str,
        lm: LanguageModel | None = None,
        hotwords: Iterable[str] = (),
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        self.acoustic = acoustic
        self.name = name  # of the search
        config = acoustic.config
        check_decoders([name], config.model, acoustic.family, "decoder", config.vocab_unit)
        phrases = _normalize_hotwords(hotwords, acoustic)
        self.context = SearchContext(
            network=acoustic.backend,
            capabilities=acoustic.capabilities,
            tokenizers=acoustic.vocabularies,
            lm=lm,
            hotwords=phrases,
            workers=_search_workers(acoustic.backend),
            variants=acoustic.lexicon.variants if reads_phones(name) else None,
        )
        if reads_phones(name):
            _require_pronounceable(phrases, acoustic, self.context.phone_head)
        else:
            _require_spellable(phrases, acoustic)
        self.search = self._build_search(settings or {})

    def with_settings(self, settings: Mapping[str, Any]) -> Self:
        """Return an engine with other overrides, which shares this one's lexicon and hotwords."""
        engine = copy(self)
        engine.search = self._build_search(settings)
        return engine

    def for_long_recording(self) -> Self:
        """Return the engine for the pieces of a recording that had to be cut."""
        engine = copy(self)
        engine.search = self.search.for_long_recording()
        return engine

    def decode(
        self, encoded: Sequence[EncodedClip], clips: Sequence[Samples], nbest: bool = True
    ) -> list[Transcript]:
        """Search the `encoded` form of the waveforms `clips`, and return their transcripts.

        Without `nbest`, a beam search may prune hypotheses that cannot become the best.
        """
        return self._submit(encoded, clips, nbest)()

    def decode_batches(
        self, batches: Iterable[Sequence[Samples]], nbest: bool = True
    ) -> Iterator[list[Transcript]]:
        """Encode and `decode` each batch of waveforms, and yield the results in order.

        A GPU encodes one batch while the CPU's cores search the one before and time its words.
        """
        acoustic = self.acoustic
        if not acoustic.backend.on_gpu:
            for clips in batches:
                yield self.decode(acoustic.encode(clips), clips, nbest)
            return
        pending = None
        for clips in batches:
            encoded = acoustic.encode(clips)  # this only queues the work
            if pending:
                yield pending()
            pending = self._submit(encoded, clips, nbest)
        if pending:
            yield pending()

    def _submit(
        self, encoded: Sequence[EncodedClip], clips: Sequence[Samples], nbest: bool
    ) -> Callable[[], list[Transcript]]:
        """Do the part of `decode` that needs a GPU, and return a function that does the rest."""
        encoded = self.acoustic.backend.fetch_scores(encoded, self._heads_to_fetch())
        pending_lists = self.search.submit_clips(encoded, nbest)

        def transcripts() -> list[Transcript]:
            rows = zip(encoded, pending_lists(), clips, strict=True)
            return [self.transcript(clip, found, samples) for clip, found, samples in rows]

        return transcripts

    def _heads_to_fetch(self) -> list[str]:
        """Return the CTC heads that the search, the word times or the phones will read."""
        needs_text = "text" in self.search.host_heads or not self.search.times_tokens
        return [head for head in self.acoustic.ctc_heads if needs_text or head != "text"]

    def transcript(
        self,
        clip: EncodedClip,
        hypotheses: Sequence[Hypothesis],
        samples: Samples,
        is_speech: bool = False,
    ) -> Transcript:
        """Turn a clip's n-best list into text, with word times and any phones.

        A clip with no speech gives an empty text, whatever the model made of it. `is_speech` says
        that a voice detector has found certain speech in it already.
        """
        acoustic = self.acoustic
        if not is_silent(samples, acoustic.rate):
            transcript = self._unchecked_transcript(clip, hypotheses, samples)
            if (
                is_speech
                or not acoustic.config.vad
                or _is_spoken(transcript, samples, acoustic.rate)
            ):
                return transcript
        has_phones = "phone" in acoustic.vocabularies or acoustic.gives_only_phones
        seconds = len(samples) / acoustic.rate
        silence = Transcript.of("", words=[], phones="" if has_phones else None, end=seconds)
        if hypotheses and hypotheses[0].window:
            silence.segments = []
        return silence

    def _unchecked_transcript(
        self, clip: EncodedClip, hypotheses: Sequence[Hypothesis], samples: Samples
    ) -> Transcript:
        acoustic = self.acoustic
        seconds = len(samples) / acoustic.rate
        nbest: dict[str, float] = {}
        for hypothesis in hypotheses:
            if hypothesis.scores:  # several token sequences can spell one text; the first is best
                nbest.setdefault(self.text(hypothesis), hypothesis.score)
        best = hypotheses[0]
        if best.window:
            texts = list(nbest.items())
            return window_transcript(self.text(best), best.window, texts, samples, acoustic.rate)
        transcript = Transcript.of(
            self.text(best),
            words=self.words(best, self._token_spans(clip, best), seconds),
            nbest=list(nbest.items()),
            end=seconds,
        )
        if "phone" in acoustic.vocabularies:
            (phone_nbest,) = CtcGreedy(self.context, "phone").search_clips([clip])
            transcript.phones = acoustic.vocabularies["phone"].decode(phone_nbest[0].tokens)
        elif acoustic.gives_only_phones:
            transcript.phones = acoustic.vocab.decode(best.tokens)
        return transcript

    def text(self, hypothesis: Hypothesis) -> str:
        """Return the text of a hypothesis: its words, or else what its tokens spell."""
        if hypothesis.words is None:
            return self.acoustic.vocab.decode(hypothesis.tokens)
        return join_words([word.text for word in hypothesis.words])

    def words(
        self, hypothesis: Hypothesis, spans: Sequence[Span] | None, seconds: float
    ) -> list[Word] | None:
        """Group timed tokens into words within a clip of `seconds`. No `spans` give no words."""
        if spans is None:
            return None
        if hypothesis.words is not None:
            return group_phones(hypothesis.words, spans, seconds)
        vocab = self.acoustic.vocab
        spellings = [vocab.spell(vocab.tokens[token]) for token in hypothesis.tokens]
        return make_words(spellings, spans, seconds)

    def emission_spans(self, hypothesis: Hypothesis) -> list[Span] | None:
        """Return the time of each token if the search recorded it, as a transducer's does."""
        if hypothesis.frames is None or hypothesis.probabilities is None:
            return None
        step = self.acoustic.frame_seconds
        pairs = zip(hypothesis.frames, hypothesis.probabilities, strict=True)
        return [Span(frame * step, (frame + 1) * step, probability) for frame, probability in pairs]

    def _token_spans(self, clip: EncodedClip, hypothesis: Hypothesis) -> list[Span] | None:
        """Return the time of each token: from the search, or else by CTC forced alignment."""
        acoustic = self.acoustic
        spans = self.emission_spans(hypothesis)
        head = self.search.head
        if spans is not None or head not in acoustic.ctc_heads:
            return spans
        log_probs, times = acoustic.text_frames(clip, head)
        blank_id = acoustic.vocabularies[head].blank_id
        return align_tokens(log_probs, times, acoustic.frame_seconds, hypothesis.tokens, blank_id)

    def _build_search(self, settings: Mapping[str, Any]) -> Search[Any]:
        module = registry.load("search", self.name)
        values = merge(self.acoustic.config.searches.get(self.name, {}), settings)
        config = parse(module.Config, values, f"searches.{self.name}")
        search: Search[Any] = module.build_search(config, self.context)
        return search


def _is_spoken(transcript: Transcript, samples: Samples, rate: int) -> bool:
    """Return whether a clip holds speech. An unsure model needs a surer detector."""
    confidence = fmean([word.confidence for word in transcript.words or ()] or [1.0])
    if confidence >= _CONFIDENCE_FOR_LIKELY_SPEECH:
        return has_speech(samples, rate, Certainty.LIKELY)
    if confidence >= _CONFIDENCE_FOR_CLEAR_SPEECH:
        return has_speech(samples, rate, Certainty.CLEAR)
    return has_speech(samples, rate, Certainty.CERTAIN)


def _search_workers(backend: Backend) -> int:
    """Return how many threads a search may start, so that no more are busy than `backend` has."""
    if backend.on_gpu:
        return backend.threads - 1  # the caller's thread feeds the GPU meanwhile
    if backend.threads == 1:
        return 0
    return backend.threads  # the caller's thread only waits


def _normalize_hotwords(hotwords: Iterable[str], acoustic: AcousticModel) -> list[str]:
    """Return the distinct hotwords as normalised text, or as written for a model that has case."""
    texts = checked_hotwords(hotwords)
    normalized = {text: normalize(text, acoustic.config.text) for text in texts if text.strip()}
    wordless = [text for text, phrase in normalized.items() if not phrase]
    if wordless:
        log.warning("hotwords with no word in them are left out: %s", first_few(wordless))
    if Capability.MULTITASK in acoustic.capabilities:
        return sorted({" ".join(text.split()) for text, phrase in normalized.items() if phrase})
    return sorted({phrase for phrase in normalized.values() if phrase})


def _require_pronounceable(phrases: Sequence[str], acoustic: AcousticModel, head: str) -> None:
    """Refuse hotwords with a word that has no pronunciation in the phones of `head`."""
    pronounce = phone_id_variants(acoustic.lexicon.variants, acoustic.vocabularies[head])
    words = sorted({word for phrase in phrases for word in split_words(phrase)})
    missing = [word for word in words if not pronounce(word)]
    if missing:
        raise AsrlabError(
            f"hotwords: there is no pronunciation in the model's phones for {first_few(missing)}. "
            "Spell them as they sound, or leave them out."
        )


def _require_spellable(phrases: Sequence[str], acoustic: AcousticModel) -> None:
    """Refuse hotwords that the text head's tokens cannot spell."""
    unspellable = []
    for phrase in phrases:
        unknown = acoustic.vocab.unknown(phrase)
        if unknown:
            unspellable.append(f"'{phrase}' ({first_few(unknown)})")
    if unspellable:
        raise AsrlabError(
            f"hotwords: the model's {acoustic.config.vocab_unit} vocabulary lacks parts of "
            f"{first_few(unspellable)}. Spell them as the training text would, or leave them out."
        )
