"""A bundle's network, loaded: samples in, encoder frames out."""

from collections.abc import Sequence
from pathlib import Path
from typing import cast

import numpy as np
import torch
from numpy.typing import NDArray

from asrlab.audio.frontend import Frontend
from asrlab.audio.loading import Samples
from asrlab.core.devices import choose_device
from asrlab.core.errors import AsrlabError, blame
from asrlab.data.dataset import pad_samples
from asrlab.inference.bundle import CONFIG_FILE, Bundle
from asrlab.models.base import AsrModel, Ctc, build_model, family_config
from asrlab.nn.encoder import Encoded
from asrlab.nn.linear import pack_weights
from asrlab.nn.weights import read_weights
from asrlab.text.vocab import load_vocabularies


class AcousticModel:
    def __init__(self, bundle: Bundle, device: str) -> None:
        self.config = config = bundle.config
        self.rate = rate = config.sample_rate
        with blame(bundle.weights.with_name(CONFIG_FILE)):
            settings = family_config(config.model, config.model_settings)
        self.vocabularies = load_vocabularies(bundle.vocab, config.vocab_unit, settings.heads())
        self.vocab = self.vocabularies["text"]
        sizes = {head: len(vocabulary) for head, vocabulary in self.vocabularies.items()}
        with torch.random.fork_rng(devices=[]):  # leave the caller's random state alone
            self.model = build_model(config.model, settings, config.features.dimension(rate), sizes)
        _load_weights(self.model, bundle.weights)
        self.model.to(choose_device(device)).eval()
        pack_weights(self.model)
        self.frontend = Frontend.load(bundle.normalizer, config.features, rate)
        self.frontend.to(self.model.device).eval()
        stride = round(10**6 / int(self.model.output_lengths(torch.tensor(10**6))))
        self.frame_samples = stride * config.features.hop_samples(rate)
        self.frame_seconds = self.frame_samples / rate

    def features(self, clips: Sequence[Samples]) -> tuple[torch.Tensor, torch.Tensor]:
        return self.frontend.forward(*(x.to(self.model.device) for x in pad_samples(clips)))

    @torch.inference_mode()
    def encode(self, clips: Sequence[Samples], chunk: int | None = None) -> Encoded:
        return self.model.encode(*self.features(clips), chunk)

    @torch.inference_mode()
    def text_frames(self, clip: Encoded) -> tuple[NDArray[np.float32], NDArray[np.float64]]:
        """One clip's (time, units) CTC log-probabilities, and the second at which each begins."""
        head = clip.of("text")
        count = int(head.lengths[0])
        log_probs = cast(Ctc, self.model).ctc_log_probs(clip, "text")[0, :count]
        frames = np.arange(count) if head.sources is None else head.sources[0, :count].cpu().numpy()
        return log_probs.cpu().numpy(), frames.astype(np.float64) * self.frame_seconds


def _load_weights(model: AsrModel, path: Path) -> None:
    try:
        model.load_state_dict(read_weights(path))
    except RuntimeError as error:
        detail = str(error).splitlines()[-1].strip()[:200]
        raise AsrlabError(
            f"{path}: does not fit the bundle's config and vocabulary ({detail})"
        ) from None
