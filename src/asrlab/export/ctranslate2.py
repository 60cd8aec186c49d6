"""Exporting Whisper for CTranslate2: faster-whisper loads the folder, and so does asrlab."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from asrlab.core.errors import AsrlabError, needs_extra
from asrlab.core.files import atomic, read_json, remove, write_json
from asrlab.core.progress import progress
from asrlab.export.checkpoint import PROBE_TEXT, decoder_logits, probe_clip, write_checkpoint
from asrlab.export.comparison import Comparison, largest_error
from asrlab.export.source import ModelName, explain_failure, open_source
from asrlab.models.config import family_config
from asrlab.runtime.acoustic import AcousticModel
from asrlab.runtime.bundle import CONFIG_FILE, CTRANSLATE2_SETTINGS_FILE, read_bundle, require_free
from asrlab.runtime.card import write_export_card
from asrlab.runtime.checksums import write_checksums
from asrlab.search.capabilities import Capability
from asrlab.search.interface.network import WindowNetwork

# faster-whisper reads these. Without the first, it would download OpenAI's.
_CHECKPOINT_FILES = ["tokenizer.json", "preprocessor_config.json"]


def export_ctranslate2(model: ModelName, out: Path, int8: bool = False) -> float:
    """Write `model` to the new folder `out` as CTranslate2 loads it, or write nothing.

    Returns the largest relative difference from PyTorch that the check found.
    """
    require_free(out)
    bundle = open_source(model)
    config = bundle.config
    family = family_config(config.model, config.model_settings).with_language(config.language)
    if Capability.MULTITASK not in family.capabilities():
        raise AsrlabError(
            f"{model}: the format ctranslate2 is for Whisper, and this is a {config.model} model. "
            "Use --format onnx; `asrlab export --help` lists the others."
        )
    try:
        from ctranslate2.converters import TransformersConverter
    except ImportError:
        raise AsrlabError(f"the format ctranslate2 {needs_extra('ctranslate2')}") from None
    source = AcousticModel(bundle, "cpu")
    with atomic(out.resolve()) as partial:
        checkpoint = partial.with_suffix(".checkpoint")  # beside it, where there is room for it
        try:
            with explain_failure(model, "export"), progress("converting to CTranslate2", None):
                write_checkpoint(checkpoint, source)
                converter = TransformersConverter(str(checkpoint), copy_files=_CHECKPOINT_FILES)
                converter.convert(str(partial), quantization="int8" if int8 else "float32")
                _force_language(partial, checkpoint)
        finally:
            remove(checkpoint)
        settings = config.model_copy(update={"has_lm": False})
        write_json(partial / CTRANSLATE2_SETTINGS_FILE, settings.model_dump())
        with explain_failure(model, "export"), progress("checking it against PyTorch", None):
            comparisons = _compare(partial, source, family.forced_language() or "en")
            difference = largest_error(comparisons, int8)
        write_export_card(partial, bundle, "ctranslate2", int8)
        write_checksums(partial)
        require_free(out)  # what was put there meanwhile is not ours to replace
    return difference


def _force_language(folder: Path, checkpoint: Path) -> None:
    """Leave only a model's own language, if it has one, among those that CTranslate2 detects.

    faster-whisper reads no language from a folder, so this is how it gets the right one untold.
    """
    generation = read_json(checkpoint / "generation_config.json")
    if generation.get("language"):
        language_id = generation["lang_to_id"][f"<|{generation['language']}|>"]
        config = read_json(folder / CONFIG_FILE)
        write_json(folder / CONFIG_FILE, config | {"lang_ids": [language_id]})


def _compare(folder: Path, source: AcousticModel, language: str) -> Iterator[Comparison]:
    """Yield the encoder's frames of a clip, and the decoder's scores of a text, from both sides."""
    export = AcousticModel(read_bundle(folder), "cpu")
    clip = probe_clip(source)
    (encoded,) = export.encode([clip])
    yield Comparison("the encoder's frames", source.encode([clip])[0].frames, encoded.frames)

    vocab = source.vocab
    words = PROBE_TEXT.split()
    spellings = [vocab.encode(word) for word in words]
    text = [token for spelling in spellings for token in spelling]
    logits = decoder_logits(source, clip, [vocab.start_id, *vocab.prompt_ids, *text[:-1]])
    # CTranslate2 gives probabilities among the tokens of text. A word has its least certain one's.
    log_probs = logits[-len(text) :, : vocab.end_id].log_softmax(dim=1).numpy()
    by_word = np.split(log_probs[range(len(text)), text], np.cumsum([*map(len, spellings)])[:-1])
    assert isinstance(export.backend, WindowNetwork)
    network = export.backend.with_language(language)
    actual = np.log([word.probability for word in network.align_window(encoded, words) or ()])
    yield Comparison("the decoder's scores", np.array([part.min() for part in by_word]), actual)
