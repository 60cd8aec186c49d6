"""Which Hugging Face checkpoints can be used, and which of their files. Imports no torch."""

from pathlib import Path

from asrlab.core.errors import AsrlabError
from asrlab.core.files import read_json

# From `model_type` to the start of its class names in `transformers`.
KINDS = {"wav2vec2": "Wav2Vec2", "hubert": "Hubert", "wavlm": "WavLM"}

# No code, and no pickled weights.
FILES = [
    *("config.json", "preprocessor_config.json", "processor_config.json"),
    *("vocab.json", "tokenizer_config.json"),
    *("model.safetensors", "model-*.safetensors", "model.safetensors.index.json"),
]


def checkpoint_files(folder: Path) -> list[Path]:
    return [file for pattern in FILES for file in sorted(folder.glob(pattern)) if file.is_file()]


def require_speech_encoder(folder: Path) -> None:
    if not (folder / "config.json").is_file():
        raise AsrlabError("has no config.json")
    if (kind := read_json(folder / "config.json").get("model_type")) not in [*KINDS]:
        raise AsrlabError(f"its model_type is {kind!r}; it must be one of {', '.join(KINDS)}")
