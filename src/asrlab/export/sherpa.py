"""Exporting a model's CTC head for sherpa-onnx, which computes the features and searches."""

from collections.abc import Iterator
from copy import deepcopy
from pathlib import Path

import numpy as np
import onnx
import torch

from asrlab.core.console import log
from asrlab.core.errors import AsrlabError, blame
from asrlab.core.files import atomic, write_json, write_text
from asrlab.core.progress import progress
from asrlab.export.comparison import Comparison, largest_error
from asrlab.export.int8 import quantize
from asrlab.export.int8_check import check_layers
from asrlab.export.sherpa_graphs import FilterBankLoader, Loader, WaveformLoader
from asrlab.export.sound import speech_like_sound
from asrlab.export.source import ModelName, explain_failure, open_source, torch_encoder
from asrlab.export.tracing import trace
from asrlab.models.config import family_config
from asrlab.runtime.acoustic import AcousticModel
from asrlab.runtime.bundle import SHERPA_FILE, BundleConfig, require_free
from asrlab.runtime.card import write_export_card
from asrlab.runtime.checksums import write_checksums
from asrlab.runtime.onnx_session import Session
from asrlab.search.capabilities import Capability
from asrlab.search.interface.network import Floats, penalize_blank
from asrlab.text.normalize import PIECE_SPACE
from asrlab.text.vocab import UNKNOWN_CHARACTER, Vocabulary

GRAPH_FILE = "model.onnx"
TOKENS_FILE = "tokens.txt"

_BYTE_BPE_MARK = 0xC6
_WAVEFORM_RATE = 16000  # Hz; sherpa-onnx resamples raw audio to this
# Lengths of clips in encoder frames. The graph is checked on none that it was traced with.
_TRACED_BATCH = (13, 9)
_CHECKED_BATCHES = ([0.5], [75.25], [21.5, 2.25, 47.75, 5.5, 34.0])
_STABLE_FRAMES = 10  # on fewer, int8 scores need only be finite


def export_sherpa(model: ModelName, out: Path, int8: bool = False) -> float:
    """Write `model` to the new folder `out` as sherpa-onnx loads it, or write nothing.

    Returns the largest relative difference from PyTorch that the check found.
    """
    require_free(out)
    bundle = open_source(model)
    with blame(model):
        loader_class = _choose_loader(bundle.config)
    source = AcousticModel(bundle, "cpu")
    if source.gives_only_phones:
        log.warning("this model's tokens are phones, so sherpa-onnx will give phones, not words")
    offsets = _score_offsets(source)
    loader = loader_class(torch_encoder(source), torch.from_numpy(offsets))
    with atomic(out.resolve()) as partial:
        _write_tokens(partial / TOKENS_FILE, source)
        write_json(partial / SHERPA_FILE, {"loader": loader.name, "arguments": loader.arguments})
        with explain_failure(model, "export"):
            difference = _write_graph(partial / GRAPH_FILE, source, loader, offsets, int8)
        write_export_card(partial, bundle, "sherpa", int8)
        write_checksums(partial)
        require_free(out)  # what was put there meanwhile is not ours to replace
    return difference


def _choose_loader(config: BundleConfig) -> type[FilterBankLoader | WaveformLoader]:
    """Return the loader that gives a model its own input, or raise the reason why none does."""
    capabilities = family_config(config.model, config.model_settings).capabilities()
    if Capability.MULTITASK in capabilities:
        raise AsrlabError(
            "the format sherpa is for CTC models with features.kind: sherpa. For a "
            f"{config.model} model, use --format ctranslate2 or --format transformers."
        )
    if Capability.CTC not in capabilities:
        raise AsrlabError(
            f"the format sherpa needs a CTC head on text, and this {config.model} model has none. "
            "Train one that has, with features.kind: sherpa, or use --format onnx."
        )
    if config.features.kind == "sherpa":
        return FilterBankLoader
    if config.features.kind != "waveform":
        raise AsrlabError(
            f"was trained with features.kind: {config.features.kind}, and sherpa-onnx computes "
            "other features. Train it again with features.kind: sherpa, or use --format onnx."
        )
    architecture = config.model_settings.get("architecture", {})
    scales_samples = bool(architecture) and architecture.get("do_normalize", True)
    if not scales_samples or config.sample_rate != _WAVEFORM_RATE:
        raise AsrlabError(
            "sherpa-onnx gives raw audio at 16 kHz and scaled to unit variance, and this model "
            "reads it otherwise. Train a model with features.kind: sherpa, or use --format onnx."
        )
    return WaveformLoader


def _score_offsets(source: AcousticModel) -> Floats:
    """Return what the blank penalty of greedy CTC search adds to each step's scores, (1, units)."""
    search = "greedy" if source.capabilities[0] is Capability.CTC else "ctc_greedy"
    penalty = source.config.searches.get(search, {}).get("blank_penalty") or 0.0
    zeros = np.zeros((1, len(source.vocab)), np.float32)
    return penalize_blank(zeros, source.vocab.blank_id, penalty)


def _write_tokens(path: Path, source: AcousticModel) -> None:
    """Write each token and its id. sherpa-onnx joins tokens, and reads `PIECE_SPACE` as a space."""
    assert isinstance(source.vocab, Vocabulary)
    tokens = source.vocab.joinable_tokens(PIECE_SPACE)
    # It takes a list whose highest byte is this for byte-level BPE, and garbles letters such as
    # Hausa's. One more token, which the graph never gives, prevents that.
    if max("".join(tokens).replace(PIECE_SPACE, "").encode()) == _BYTE_BPE_MARK:
        tokens.append(UNKNOWN_CHARACTER)
    write_text(path, "".join(f"{token} {index}\n" for index, token in enumerate(tokens)))


def _write_graph(
    path: Path, source: AcousticModel, loader: Loader, offsets: Floats, int8: bool
) -> float:
    """Trace, write and check the graph with its weights, and return the check's difference."""
    random = np.random.default_rng(0)
    sizes = [frames * source.frame_samples for frames in _TRACED_BATCH]
    example = [speech_like_sound(size, source.rate, random) for size in sizes]
    with progress(f"tracing {path.name}", None):
        graph = trace(loader.graph(example), torch_encoder(source))
    onnx.helper.set_model_props(graph, {"model_type": loader.model_type})
    onnx.save(graph, path)
    with progress("checking the graph against PyTorch", None):
        difference = largest_error(_compare(path, source, loader, offsets), int8=False)
    if not int8:
        return difference
    with progress(f"quantising {path.name}", None):
        quantized = quantize(deepcopy(graph))
        check_layers(graph, quantized)
        onnx.save(quantized, path)
        return largest_error(_compare(path, source, loader, offsets), int8=True)


def _compare(
    path: Path, source: AcousticModel, loader: Loader, offsets: Floats
) -> Iterator[Comparison]:
    """Yield the scores of generated clips from PyTorch, and from the graph on sherpa's inputs."""
    session = Session(path)
    random = np.random.default_rng(1)
    for lengths in _CHECKED_BATCHES:
        if len(lengths) > 1 and not loader.takes_batches:
            continue
        sizes = [round(length * source.frame_samples) for length in lengths]
        clips = [speech_like_sound(size, source.rate, random) for size in sizes]
        outputs = session(**loader.inputs(clips))
        for row, clip in enumerate(source.encode(clips)):
            actual = outputs["log_probs"][row]
            if loader.takes_batches:
                actual = actual[: outputs["log_probs_len"][row]]
            expected = clip.ctc_scores("text").log_probs + offsets
            subject = f"a clip of {sizes[row]} samples in a batch of {len(clips)}"
            yield Comparison(subject, expected, actual, unstable=lengths[row] < _STABLE_FRAMES)
