"""`Recognizer`: the one path from audio to text, for the pipeline, the command line and Python."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Self, cast

import torch
from numpy.typing import ArrayLike
from safetensors import SafetensorError
from safetensors.torch import load_file

from asrlab.audio.frontend import Frontend
from asrlab.audio.loading import Samples, from_array, load_audio
from asrlab.audio.normalizer import Normalizer
from asrlab.core import registry
from asrlab.core.config import parse
from asrlab.core.devices import choose_device
from asrlab.core.errors import AsrlabError, blame
from asrlab.data.dataset import pad_samples
from asrlab.data.manifest import MAX_CLIP_SECONDS
from asrlab.decoding.base import Decoder, check_decoders
from asrlab.inference.bundle import CONFIG_FILE, NORMALIZER_FILE, WEIGHTS_FILE, read_bundle_config
from asrlab.models.base import AsrModel, Ctc, build_model, family_config
from asrlab.models.search import ctc_greedy
from asrlab.text.vocab import load_vocabularies


class Transcript(str):
    """The recognised text. It is a string, and also carries what else the model gave."""

    phones: str | None = None  # space-separated, from a model with a phone head

    @property
    def text(self) -> str:
        return str(self)


class Recognizer:
    """A trained model. Public: `load`, `transcribe` and `sample_rate`."""

    def __init__(self, bundle: Path, device: str, decoder: str | None) -> None:
        config = read_bundle_config(bundle)
        with blame(bundle / CONFIG_FILE):
            settings = family_config(config.model, config.model_settings)
        name = decoder or config.decoders[0]
        check_decoders([name], config.model, settings, "decoder")
        self.sample_rate = rate = config.sample_rate
        self._vocabularies = load_vocabularies(bundle, config.vocab_unit, settings.heads())
        sizes = {head: len(vocabulary) for head, vocabulary in self._vocabularies.items()}
        with torch.random.fork_rng(devices=[]):  # leave the caller's random state alone
            self._model = build_model(
                config.model, settings, config.features.dimension(rate), sizes
            )
        _load_weights(self._model, bundle / WEIGHTS_FILE)
        self._model.to(choose_device(device)).eval()
        normalizer = Normalizer.load(bundle / NORMALIZER_FILE, config.features, rate)
        self._frontend = Frontend(config.features, rate, normalizer).to(self._model.device).eval()
        search = registry.load("decoding", name)
        with blame(bundle / CONFIG_FILE):
            options = parse(search.Config, config.searches.get(name, {}), f"searches.{name}")
        self._decoder: Decoder = search.Decoder(options, self._model, self._vocabularies["text"])

    @classmethod
    def load(
        cls, bundle: str | os.PathLike[str], *, device: str = "auto", decoder: str | None = None
    ) -> Self:
        """Open a bundle folder. `decoder` defaults to the first that it was built with."""
        return cls(Path(bundle), device, decoder)

    def transcribe(
        self, audio: str | os.PathLike[str] | ArrayLike, sample_rate: int | None = None
    ) -> Transcript:
        """Transcribe a file, or an array at `sample_rate` (by default the model's own rate)."""
        if isinstance(audio, str | os.PathLike):
            samples = load_audio(Path(audio), self.sample_rate, duration=MAX_CLIP_SECONDS + 1)
            source = os.fspath(audio)
        else:
            array = audio.detach().cpu() if isinstance(audio, torch.Tensor) else audio
            rate = self.sample_rate if sample_rate is None else sample_rate
            samples, source = from_array(array, rate, self.sample_rate), "audio"
        if len(samples) > MAX_CLIP_SECONDS * self.sample_rate:
            raise AsrlabError(
                f"{source}: is over {MAX_CLIP_SECONDS} s long; cut it into shorter clips"
            )
        return transcribe_batch(self, [samples])[0]


@torch.inference_mode()
def transcribe_batch(recognizer: Recognizer, clips: Sequence[Samples]) -> list[Transcript]:
    """Clips at the model's rate. Not public: the decode stage plans its own batches."""
    model, vocabularies = recognizer._model, recognizer._vocabularies
    samples, lengths = pad_samples(clips)
    encoded = model.encode(
        *recognizer._frontend(samples.to(model.device), lengths.to(model.device))
    )
    best = (hypotheses[0] for hypotheses in recognizer._decoder(encoded))
    transcripts = [Transcript(vocabularies["text"].decode(found.tokens)) for found in best]
    if "phone" in vocabularies:
        phones = ctc_greedy(cast(Ctc, model), encoded, "phone")
        for transcript, found in zip(transcripts, phones, strict=True):
            transcript.phones = vocabularies["phone"].decode(found.tokens)
    return transcripts


def _load_weights(model: AsrModel, path: Path) -> None:
    try:
        weights = load_file(path)
    except (OSError, SafetensorError) as error:
        raise AsrlabError(f"{path}: cannot be loaded ({error})") from None
    try:
        model.load_state_dict(weights)
    except RuntimeError as error:
        detail = str(error).splitlines()[-1].strip()[:200]
        raise AsrlabError(
            f"{path}: does not fit the bundle's config and vocabulary ({detail})"
        ) from None
