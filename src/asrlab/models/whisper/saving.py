"""Writing a Whisper model as the checkpoint that `transformers` loads."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors.torch import save_file
from torch import Tensor

from asrlab.models.whisper.config import Config
from asrlab.models.whisper.tokenizer import WhisperTokenizer


def save_whisper(folder: Path, config: Config, weights: Mapping[str, Tensor]) -> None:
    """Write the network, its rules of decoding, its tokenizer and its features to `folder`.

    `weights` have no adapters.
    """
    import transformers

    tokenizer = config.tokenizer()
    architecture = config.full_architecture()
    token_ids = dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id"], tokenizer.end_id)
    token_ids["decoder_start_token_id"] = tokenizer.start_id
    transformers.WhisperConfig(
        **architecture,
        **token_ids,
        architectures=["WhisperForConditionalGeneration"],
        begin_suppress_tokens=None,  # its default has the ids of the English-only vocabulary
        dtype="float32",
    ).save_pretrained(folder)
    transformers.GenerationConfig(**token_ids, **_generation(config)).save_pretrained(folder)
    _their_tokenizer(tokenizer).save_pretrained(folder)
    transformers.WhisperFeatureExtractor(
        feature_size=architecture["num_mel_bins"], chunk_length=round(config.window_seconds())
    ).save_pretrained(folder)
    save_file(dict(weights), folder / "model.safetensors", {"format": "pt"})


def _generation(config: Config) -> dict[str, Any]:
    """Return the settings with which `generate` searches as our greedy search does."""
    tokenizer = config.tokenizer()
    settings = {
        "num_beams": 1,  # a pipeline would take 5
        "max_length": config.full_architecture()["max_target_positions"],
        "suppress_tokens": config.suppressed("suppress_tokens"),
        "begin_suppress_tokens": config.suppressed("begin_suppress_tokens"),
        "max_initial_timestamp_index": config.latest_first_time(),
        "alignment_heads": [list(pair) for pair in config.alignment_heads()],
        "no_timestamps_token_id": tokenizer.no_times_id,
        "prev_sot_token_id": tokenizer.previous_id,
        "is_multilingual": bool(tokenizer.language_ids),
    }
    if not tokenizer.language_ids:  # an English-only model must be given no language or task
        return settings
    translate_id = max(tokenizer.language_ids.values()) + 1
    return settings | {
        "lang_to_id": {tokenizer.tokens[i]: i for i in tokenizer.language_ids.values()},
        "task_to_id": {"transcribe": tokenizer.transcribe_id, "translate": translate_id},
        "language": tokenizer.language,
        "task": "transcribe",
    }


def _their_tokenizer(tokenizer: WhisperTokenizer) -> Any:
    """Return the tokenizer of `transformers` that has the same tokens under the same ids."""
    import transformers

    text_and_end = tokenizer.tokens[: tokenizer.end_id + 1]
    theirs = transformers.WhisperTokenizer(
        vocab={token: index for index, token in enumerate(text_and_end)},
        merges=tokenizer.merges(),
        pad_token=text_and_end[-1],
        # It takes the id after the last of these for the first time token.
        extra_special_tokens=tokenizer.tokens[len(text_and_end) : tokenizer.first_time_id],
    )
    theirs.add_tokens(tokenizer.tokens[tokenizer.first_time_id :])
    return theirs
