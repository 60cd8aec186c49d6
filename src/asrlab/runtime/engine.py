"""The one path from encoder frames to a transcript: for stages, commands, streams and Python."""

from collections.abc import Iterable, Mapping
from importlib import import_module
from pathlib import Path
from typing import Any, cast

import torch

from asrlab.audio.loading import Samples
from asrlab.audio.pauses import is_silent
from asrlab.core import registry
from asrlab.core.config import merge, parse
from asrlab.core.console import log
from asrlab.core.errors import AsrlabError, blame, first_few
from asrlab.lm.arpa import read_arpa
from asrlab.lm.matching import common_words, match_spelling
from asrlab.lm.model import LanguageModel, build_language_model
from asrlab.models.base import Ctc
from asrlab.models.greedy import Hypothesis, ctc_greedy
from asrlab.nn.encoded import Encoded
from asrlab.runtime.acoustic import AcousticModel
from asrlab.runtime.timing import Span, align_tokens, make_words
from asrlab.runtime.transcript import Transcript, Word
from asrlab.search.base import Decoder, check_decoders
from asrlab.search.capabilities import Capability
from asrlab.search.config import BeamConfig
from asrlab.text.normalize import normalize
from asrlab.text.vocab import SPACE

MAX_HOTWORDS, MAX_HOTWORD_CHARACTERS = 10_000, 100


def is_beam_search(name: str) -> bool:
    return issubclass(registry.load("search", name).Config, BeamConfig)


def load_language_model(path: Path) -> LanguageModel:
    arpa = read_arpa(path)
    with blame(path):
        return build_language_model(arpa)


def load_own_language_model(
    path: Path, acoustic: AcousticModel, usual: Path | None
) -> LanguageModel:
    """One from elsewhere, checked against the vocabulary and the bundle's `usual` one."""
    arpa, vocab = read_arpa(path), acoustic.vocab
    common = common_words(usual) if usual else []
    with blame(path):
        alphabet = {c for token in vocab.tokens for c in vocab.spell(token)}
        arpa = match_spelling(arpa, acoustic.config.text, alphabet)
        lm = build_language_model(arpa)
    missing = [] if SPACE in lm.words else sorted({*common} - {*lm.words}, key=common.index)
    if 2 * len(missing) > len(common):  # a small model for a few commands can be meant that way
        log.warning(
            "%s lacks %d of the recogniser's %d commonest words (%s). Is it in other units, or "
            "another language?",
            *(path, len(missing), len(common), first_few(missing)),
        )
    return lm


class Engine:
    """An acoustic model with one search. `settings` change those that the bundle has for it."""

    def __init__(
        self,
        acoustic: AcousticModel,
        name: str,
        lm: LanguageModel | None = None,
        hotwords: Iterable[str] = (),
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        self.acoustic = acoustic
        self.name = name
        config, model = acoustic.config, acoustic.model
        check_decoders([name], config.model, model.config, "decoder")
        phrases = self._check_hotwords(hotwords)
        search = registry.load("search", name)
        values = merge(config.searches.get(name, {}), settings or {})
        options = parse(search.Config, values, f"searches.{name}")
        build = import_module(f"asrlab.search._run_{name}").Decoder
        self._decoder: Decoder = build(options, model, acoustic.vocab, lm, phrases)

    def _check_hotwords(self, hotwords: Iterable[str]) -> list[str]:
        typed = list(hotwords)
        if len(typed) > MAX_HOTWORDS or any(len(t) > MAX_HOTWORD_CHARACTERS for t in typed):
            raise AsrlabError(
                f"hotwords: at most {MAX_HOTWORDS:,}, of {MAX_HOTWORD_CHARACTERS} characters each"
            )
        spelt = {text: normalize(text, self.acoustic.config.text) for text in typed if text.strip()}
        if wordless := [text for text, phrase in spelt.items() if not phrase]:
            log.warning("hotwords with no word in them are left out: %s", first_few(wordless))
        phrases = sorted({*spelt.values()} - {""})
        vocab = self.acoustic.vocab
        if bad := [f"'{p}' ({first_few(vocab.unknown(p))})" for p in phrases if vocab.unknown(p)]:
            raise AsrlabError(
                f"hotwords: the model's {vocab.unit} vocabulary lacks parts of {first_few(bad)}. "
                "Spell them as the training text would, or leave them out."
            )
        return phrases

    @torch.inference_mode()
    def search(self, encoded: Encoded, lists: bool = False) -> list[list[Hypothesis]]:
        return self._decoder(encoded, lists)

    def decode(
        self, encoded: Encoded, clips: list[Samples], lists: bool = True
    ) -> list[Transcript]:
        rows = enumerate(zip(self.search(encoded, lists), clips, strict=True))
        return [self.describe(encoded.clip(i), found, samples) for i, (found, samples) in rows]

    @torch.inference_mode()
    def describe(self, clip: Encoded, found: list[Hypothesis], samples: Samples) -> Transcript:
        acoustic = self.acoustic
        seconds, has_phones = len(samples) / acoustic.rate, "phone" in acoustic.vocabularies
        if is_silent(samples, acoustic.rate):
            return Transcript.of("", words=[], phones="" if has_phones else None, end=seconds)
        nbest: dict[str, float] = {}
        for hypothesis in found:
            if hypothesis.scores:  # several token sequences can spell one text
                nbest.setdefault(acoustic.vocab.decode(hypothesis.tokens), hypothesis.score)
        transcript = Transcript.of(
            acoustic.vocab.decode(found[0].tokens),
            words=self._words(clip, found[0], seconds),
            nbest=list(nbest.items()),
            end=seconds,
        )
        if has_phones:
            (phones,) = ctc_greedy(cast(Ctc, acoustic.model), clip, "phone")
            transcript.phones = acoustic.vocabularies["phone"].decode(phones.tokens)
        return transcript

    def _words(self, clip: Encoded, best: Hypothesis, seconds: float) -> list[Word] | None:
        """A transducer says when it gave each token. Any other text is aligned by CTC."""
        vocab, step, spans = self.acoustic.vocab, self.acoustic.frame_seconds, None
        if best.frames is not None and best.probabilities is not None:
            pairs = zip(best.frames, best.probabilities, strict=True)
            spans = [Span(frame * step, (frame + 1) * step, chance) for frame, chance in pairs]
        elif Capability.CTC in self.acoustic.model.config.capabilities():
            spans = align_tokens(*self.acoustic.text_frames(clip), step, best.tokens)
        if spans is None:
            return None
        return make_words([vocab.spell(vocab.tokens[i]) for i in best.tokens], spans, seconds)
