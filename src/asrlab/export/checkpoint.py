"""Exporting a tuned model as a checkpoint of `transformers`, the layout that it came from."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from asrlab.audio.loading import Samples
from asrlab.core.console import log
from asrlab.core.errors import AsrlabError
from asrlab.core.files import atomic
from asrlab.core.progress import progress
from asrlab.export.comparison import Comparison, largest_error
from asrlab.export.sound import speech_like_sound
from asrlab.export.source import ModelName, explain_failure, open_source, torch_encoder
from asrlab.models.base import FineTuned, Multitask
from asrlab.models.config import CheckpointConfig, family_config
from asrlab.runtime.acoustic import AcousticModel
from asrlab.runtime.bundle import require_free
from asrlab.runtime.card import write_export_card
from asrlab.runtime.checksums import write_checksums
from asrlab.search.capabilities import Capability

_PROBE_FRAMES = 45  # the length of the clip that the export is checked on, in encoder frames
PROBE_TEXT = "go left"  # what a decoder is given in the check


def export_transformers(model: ModelName, out: Path, int8: bool = False) -> float:
    """Write `model` to the new folder `out` as `transformers` loads it, or write nothing.

    Returns the relative difference between its scores there and here.
    """
    if int8:
        raise AsrlabError("--int8: the format transformers has float weights only")
    require_free(out)
    bundle = open_source(model)
    config = bundle.config
    if not isinstance(family_config(config.model, config.model_settings), CheckpointConfig):
        raise AsrlabError(
            f"{model}: transformers has no {config.model} model. That format is for a tuned "
            "Whisper, wav2vec2, HuBERT or WavLM; use --format onnx or --format sherpa."
        )
    source = AcousticModel(bundle, "cpu")
    if source.gives_only_phones:
        log.warning("this model's tokens are phones, so transformers will give phones, not words")
    with atomic(out.resolve()) as partial:
        with explain_failure(model, "export"):
            write_checkpoint(partial, source)
            with progress("checking the checkpoint in transformers", None):
                difference = largest_error([_compare(partial, source)], int8=False)
        write_export_card(partial, bundle, "transformers")
        write_checksums(partial)
        require_free(out)  # what was put there meanwhile is not ours to replace
    return difference


def write_checkpoint(folder: Path, source: AcousticModel) -> None:
    """Write the checkpoint of a model whose family starts from one, to the new `folder`."""
    network = torch_encoder(source).model
    assert isinstance(network, FineTuned)
    folder.mkdir()
    with progress("writing the checkpoint", None):
        network.save_checkpoint(folder, source.vocabularies)


def probe_clip(source: AcousticModel) -> Samples:
    """Return the generated clip that an export is checked on."""
    size = _PROBE_FRAMES * source.frame_samples
    return speech_like_sound(size, source.rate, np.random.default_rng(0))


@torch.no_grad()
def decoder_logits(source: AcousticModel, clip: Samples, tokens: list[int]) -> Tensor:
    """Return a multitask decoder's logits (n, tokens) after each of `tokens`, in PyTorch."""
    encoder = torch_encoder(source)
    assert isinstance(encoder.model, Multitask)
    encoded = encoder.encode(torch.from_numpy(clip).unsqueeze(0), torch.tensor([len(clip)]))
    return encoder.model.token_logits(encoded, torch.tensor([tokens]))[0]


@torch.no_grad()
def _compare(folder: Path, source: AcousticModel) -> Comparison:
    """Return our scores of a clip, and those of `transformers` with the checkpoint in `folder`."""
    import transformers

    clip = probe_clip(source)
    extractor = transformers.AutoFeatureExtractor.from_pretrained(folder)
    inputs: dict[str, Any] = dict(extractor(clip, sampling_rate=source.rate, return_tensors="pt"))
    if Capability.MULTITASK in source.capabilities:
        vocab = source.vocab
        tokens = [vocab.start_id, *vocab.prompt_ids, *vocab.encode(PROBE_TEXT)]
        inputs["decoder_input_ids"] = torch.tensor([tokens])
        expected = decoder_logits(source, clip, tokens).log_softmax(dim=1).numpy()
        model_class = transformers.AutoModelForSpeechSeq2Seq
    else:
        expected = source.encode([clip])[0].ctc_scores("text").log_probs
        model_class = transformers.AutoModelForCTC
    logits = model_class.from_pretrained(folder).eval()(**inputs).logits[0]
    return Comparison("the scores in transformers", expected, logits.log_softmax(dim=1).numpy())
