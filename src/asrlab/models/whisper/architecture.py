"""Reading all but the weights from a Whisper checkpoint's files. Imports no torch."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from asrlab.core.console import log
from asrlab.core.errors import AsrlabError, needs_extra
from asrlab.core.files import read_json, read_lines
from asrlab.models.pretrained.architecture import check_sizes, read_optional_json

# The keys of config.json that decide what the network computes, with the values of whisper-base.
BASE_ARCHITECTURE: dict[str, Any] = {
    "vocab_size": 51865,
    "num_mel_bins": 80,
    "d_model": 512,
    "activation_function": "gelu",
    "encoder_layers": 6,
    "encoder_attention_heads": 8,
    "encoder_ffn_dim": 2048,
    "decoder_layers": 6,
    "decoder_attention_heads": 8,
    "decoder_ffn_dim": 2048,
    "max_source_positions": 1500,
    "max_target_positions": 448,
}
_GENERATION_KEYS = (
    "suppress_tokens",
    "begin_suppress_tokens",
    "max_initial_timestamp_index",
    "alignment_heads",
    "is_multilingual",
)


def read_architecture(folder: Path) -> dict[str, Any]:
    """Return the checkpoint's values for the keys of `BASE_ARCHITECTURE`."""
    config = read_json(folder / "config.json")
    return check_sizes({key: config[key] for key in BASE_ARCHITECTURE if key in config})


def read_generation(folder: Path) -> dict[str, Any]:
    """Return the checkpoint's rules of decoding. Older checkpoints have them in config.json."""
    older = read_json(folder / "config.json")
    values = older | read_optional_json(folder / "generation_config.json")
    return {key: values[key] for key in _GENERATION_KEYS if values.get(key) is not None}


def read_language(folder: Path, language_ids: Mapping[str, int]) -> str | None:
    """Return the code of the language that the checkpoint forces, if it is in `language_ids`.

    Only generation_config.json counts: the config.json of OpenAI's multilingual models forces
    English, which `transformers` ignores too.
    """
    values = read_optional_json(folder / "generation_config.json")
    stated = values.get("language")
    if not stated:
        forced = values.get("forced_decoder_ids")
        pairs = forced if isinstance(forced, list) else []
        return next((code for code, index in language_ids.items() if [1, index] in pairs), None)
    if not language_ids:
        return None
    name = str(stated).lower().strip("<|>")
    code = name if name in language_ids else _codes_by_name().get(name)
    if code not in language_ids:
        log.warning("the checkpoint's language, %r, is none of Whisper's, so it is ignored", stated)
        return None
    return code


def _codes_by_name() -> Mapping[str, str]:
    """Return the code for each English name of a language, such as `nl` for `dutch`."""
    try:
        from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE
    except ImportError:
        raise AsrlabError(f"model whisper {needs_extra('pretrained')}") from None
    codes: Mapping[str, str] = TO_LANGUAGE_CODE
    return codes


def read_vocabulary(folder: Path) -> dict[str, str]:
    """Return the checkpoint's byte-level BPE, in the form that `WhisperTokenizer` takes.

    `tokens` has all tokens before the time tokens, in the order of their ids, and `merges` has the
    pairs in the order of their rank. Both are joined with spaces, which no token contains.
    """
    try:
        ids, merges = _read_bpe(folder)
        tokens = sorted(ids, key=ids.__getitem__)
        tokens = tokens[: tokens.index("<|notimestamps|>") + 1]
    except (KeyError, TypeError, ValueError):
        raise AsrlabError("its tokenizer is not Whisper's, which has <|notimestamps|>") from None
    if ids[tokens[-1]] != len(tokens) - 1:
        raise AsrlabError("its tokenizer has ids with no token, or tokens with the same id")
    return {"tokens": " ".join(tokens), "merges": " ".join(merges)}


def _read_bpe(folder: Path) -> tuple[dict[str, int], list[str]]:
    """Return each token's id, and each merge as two tokens with a space between them."""
    if (folder / "tokenizer.json").is_file():
        stored = read_json(folder / "tokenizer.json")
        added = {token["content"]: token["id"] for token in stored["added_tokens"]}
        pairs = stored["model"]["merges"]
        merges = [pair if isinstance(pair, str) else " ".join(pair) for pair in pairs]
        return stored["model"]["vocab"] | added, merges
    if not (folder / "vocab.json").is_file() or not (folder / "merges.txt").is_file():
        raise AsrlabError(
            "has no tokenizer.json, nor vocab.json with merges.txt. Copy them from the model that "
            "it was tuned from."
        )
    ids = read_json(folder / "vocab.json") | read_optional_json(folder / "added_tokens.json")
    lines = [line for _, line in read_lines(folder / "merges.txt")]
    return ids, [line for line in lines if line and not line.startswith("#version")]
