"""`Recognizer`: the public Python interface to a trained model."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Self

from numpy.typing import ArrayLike

from asrlab.audio.loading import Resampler, Samples, from_array, stream_audio
from asrlab.core.errors import AsrlabError
from asrlab.runtime.acoustic import AcousticModel
from asrlab.runtime.align import align
from asrlab.runtime.argument_types import check_types
from asrlab.runtime.engine import Engine
from asrlab.runtime.hotword_lists import checked_hotwords
from asrlab.runtime.language_model import load_external_language_model, load_language_model
from asrlab.runtime.public import open_model
from asrlab.runtime.recordings import transcribe_recordings
from asrlab.runtime.stream import ENDPOINT_SECONDS, Stream
from asrlab.runtime.transcript import Transcript
from asrlab.search.base import check_decoders, is_beam_search
from asrlab.search.capabilities import Capability
from asrlab.search.config import DecodingConfig, WindowConfig

PathLike = str | os.PathLike[str]
Audio = PathLike | ArrayLike


def load_engine(
    model: PathLike,
    device: str,
    decoder: str | None,
    lm: Path | None = None,
    hotwords: Iterable[str] = (),
    precision: str = "auto",
    language: str | None = None,
    vad: bool | None = None,
    **settings: Any,
) -> Engine:
    """Load a bundle, an export or a public model with a search, by default its first.

    `lm` is an ARPA file to use in place of the bundle's. `language` and `vad` take the place of
    the bundle's, and `settings` override the search's.
    """
    bundle = open_model(model, language, vad)
    acoustic = AcousticModel(bundle, device, precision)
    name = decoder or bundle.config.decoders[0]
    check_decoders(
        [name], bundle.config.model, acoustic.family, "decoder", bundle.config.vocab_unit
    )
    if not is_beam_search(name):
        beam_settings = sorted(
            settings.keys() - {"max_symbols", "blank_penalty", *WindowConfig.model_fields}
        )
        if lm or hotwords:
            raise AsrlabError(f"decoder {name} takes no language model and no hotwords; use beam")
        if beam_settings:
            raise AsrlabError(
                f"decoder {name} has no setting {', '.join(beam_settings)}; "
                "for a beam's size and the language model's weights, use beam"
            )
    language_model = None
    if Capability.MULTITASK in acoustic.capabilities:
        if lm:
            raise AsrlabError(f"lm: a {bundle.config.model} model takes none; try hotwords")
    elif lm:
        language_model = load_external_language_model(lm, acoustic, bundle.lm)
    elif bundle.lm and is_beam_search(name):
        language_model = load_language_model(bundle.lm)
    return Engine(acoustic, name, language_model, hotwords, settings)


class Recognizer:
    """A trained model. Make one with `load`."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.sample_rate = engine.acoustic.rate

    @classmethod
    def load(
        cls,
        bundle: PathLike,
        *,
        device: str = "auto",
        decoder: str | None = None,
        lm: PathLike | None = None,
        hotwords: Iterable[str] | None = None,
        precision: str = "auto",
        language: str | None = None,
        vad: bool | None = None,
        **search: Any,
    ) -> Self:
        """Load a bundle such as `results/model`, its ONNX export, or a public model.

        A public model is a Hugging Face id, such as `openai/whisper-base`, or a folder in that
        layout. Only a string can be an id; a `Path` is always a folder.

        `device` is auto, cpu or cuda; an export runs on the CPU only. `decoder` names the search,
        by default the first that the folder's config.json lists. `lm`, an ARPA file, and `hotwords`
        need a beam search. Other keywords override the settings that the folder holds for that
        search, as in `size=8` or `lm_weight=0`. `precision` is the encoder's on a GPU: auto, fp32,
        bf16 or fp16. `language`, a code such as `nl`, is for a model that knows several.
        `vad=False` turns the voice detector off, as whispering or singing may need.
        """
        check_types(bundle=bundle, decoder=decoder, lm=lm, hotwords=hotwords, language=language)
        if isinstance(hotwords, str):
            hotwords = [hotwords]
        arpa_file = None if lm is None else Path(lm)
        phrases = [] if hotwords is None else checked_hotwords(hotwords)
        engine = load_engine(
            bundle, device, decoder, arpa_file, phrases, precision, language, vad, **search
        )
        return cls(engine)

    def transcribe(
        self,
        audio: Audio,
        sample_rate: int | None = None,
        *,
        channel: int | None = None,
        nbest: int = 1,
    ) -> Transcript:
        """Transcribe a file, or an array at `sample_rate` (by default the model's own rate)."""
        (result,) = self.transcribe_many([audio], sample_rate, channel=channel, nbest=nbest)
        if isinstance(result, AsrlabError):
            raise result
        return result

    def transcribe_many(
        self,
        audios: Iterable[Audio],
        sample_rate: int | None = None,
        *,
        channel: int | None = None,
        nbest: int = 1,
    ) -> Iterator[Transcript | AsrlabError]:
        """Transcribe in batches, and yield in order. A bad item gives its error as its result."""
        if isinstance(audios, str | os.PathLike):
            raise AsrlabError("transcribe_many takes a list; for one file, use transcribe")
        check_types(audios=audios, sample_rate=sample_rate, channel=channel, nbest=nbest)
        recordings = (self._read(audio, sample_rate, channel) for audio in audios)
        return transcribe_recordings(self._engine, recordings, DecodingConfig(), nbest)

    def stream(
        self,
        sample_rate: int | None = None,
        *,
        chunk: int | None = None,
        endpoint_seconds: float | None = ENDPOINT_SECONDS,
    ) -> Stream:
        """Start a live transcription. An utterance ends after a pause of `endpoint_seconds`."""
        check_types(sample_rate=sample_rate, endpoint_seconds=endpoint_seconds)
        rate = self.sample_rate if sample_rate is None else sample_rate
        return Stream(self._engine, rate, chunk, endpoint_seconds)

    def align(
        self, audio: Audio, text: str, sample_rate: int | None = None, *, channel: int | None = None
    ) -> Transcript:
        """Force-align `text` with `audio`. Returns it normalised, with the time of each word."""
        check_types(text=text, sample_rate=sample_rate, channel=channel)
        return align(self._engine.acoustic, self._read(audio, sample_rate, channel), text)

    def _read(self, audio: Audio, rate: int | None, channel: int | None) -> Iterator[Samples]:
        """Yield a file or an array as blocks of mono samples at the model's rate."""
        if isinstance(audio, str | os.PathLike):
            yield from stream_audio(Path(audio), self.sample_rate, channel=channel)
        else:
            resampler = Resampler(self.sample_rate if rate is None else rate, self.sample_rate)
            yield resampler.convert(from_array(audio, channel), last=True)
