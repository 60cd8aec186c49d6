"""A bundle's network, loaded in PyTorch or onnxruntime: samples in, encoder frames out."""

from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np
import torch
from numpy.typing import NDArray

from asrlab.audio.loading import Samples
from asrlab.core.errors import AsrlabError, blame
from asrlab.data.dataset import pad_samples
from asrlab.models.backend import AudioEncoder, TorchEncoder
from asrlab.models.base import Ctc, Network, build_model
from asrlab.models.config import ModelConfig, family_config
from asrlab.nn.devices import choose_device
from asrlab.nn.encoded import Encoded
from asrlab.nn.frontend import Frontend
from asrlab.nn.linear import pack_weights
from asrlab.nn.weights import load_weights, read_weights
from asrlab.runtime.bundle import CONFIG_FILE, Bundle
from asrlab.runtime.onnx_backend import ExportedModel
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
        self.encoder: AudioEncoder
        self.model: Network
        if bundle.export:
            if device not in ("auto", "cpu"):
                raise AsrlabError(f"device: an export runs on cpu, not {device!r}; use auto or cpu")
            self.encoder = self.model = ExportedModel(bundle.export, settings, sizes)
        else:
            self.encoder = _load_encoder(bundle, settings, sizes, choose_device(device))
            self.model = self.encoder.model
        self.frame_samples = self.encoder.frame_samples
        self.frame_seconds = self.frame_samples / rate

    @torch.inference_mode()
    def encode(self, clips: Sequence[Samples], chunk: int | None = None) -> Encoded:
        samples, lengths = (x.to(self.model.device) for x in pad_samples(clips))
        return self.encoder.encode(samples, lengths, chunk)

    @torch.inference_mode()
    def text_frames(self, clip: Encoded) -> tuple[NDArray[np.float32], NDArray[np.float64]]:
        """One clip's (time, units) CTC log-probabilities, and the second at which each begins."""
        head = clip.of("text")
        count = int(head.lengths[0])
        log_probs = cast(Ctc, self.model).ctc_log_probs(clip, "text")[0, :count]
        frames = np.arange(count) if head.sources is None else head.sources[0, :count].cpu().numpy()
        return log_probs.cpu().numpy(), frames.astype(np.float64) * self.frame_seconds


def _load_encoder(
    bundle: Bundle, settings: ModelConfig, sizes: Mapping[str, int], device: torch.device
) -> TorchEncoder:
    features, rate = bundle.config.features, bundle.config.sample_rate
    with torch.random.fork_rng(devices=[]):  # leave the caller's random state alone
        model = build_model(bundle.config.model, settings, features.dimension(rate), sizes)
    mismatch = f"{bundle.weights}: does not fit the bundle's config and vocabulary"
    load_weights(model, read_weights(bundle.weights), mismatch)
    encoder = TorchEncoder(Frontend.load(bundle.normalizer, features, rate), model)
    pack_weights(encoder.to(device).eval())
    return encoder
