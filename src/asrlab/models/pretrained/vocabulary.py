"""The tokens of a checkpoint's own CTC head. Imports no torch."""

import re
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from asrlab.core.errors import AsrlabError
from asrlab.core.files import read_json
from asrlab.models.pretrained.architecture import read_optional_json
from asrlab.text.vocab import BLANK, SPACE, UNKNOWN, Vocabulary

VOCABULARY_FILE = "vocab.json"

_HEAD_BIAS = "lm_head.bias"
_SPECIAL_TOKEN = re.compile(r"<.+>|\[.+\]|\s*")  # such as <s> and [PAD], which spell nothing
_FINE_TUNE_IT = "Fine-tune it with the recipe custom_pretrained, as models.pretrained.source."


def read_token_rows(folder: Path) -> dict[str, int | None]:
    """Return the row of each of the checkpoint's tokens, with our names for the special ones."""
    rows = read_optional_json(folder / VOCABULARY_FILE)
    if not all(isinstance(row, int) for row in rows.values()):
        return {}  # a vocabulary for each language, which goes with adapters
    tokenizer_config = read_optional_json(folder / "tokenizer_config.json")
    delimiter = _token_text(tokenizer_config.get("word_delimiter_token")) or "|"
    space_row = rows.pop(delimiter, rows.get(" "))
    if not rows:
        return {}
    # The CTC blank is the padding token. In decoding, `transformers` asks the tokenizer for it.
    padding_row = read_json(folder / "config.json").get("pad_token_id", 0)
    return rows | {
        BLANK: rows.get(_token_text(tokenizer_config.get("pad_token")), padding_row),
        SPACE: space_row,
        UNKNOWN: rows.get(UNKNOWN, rows.get("[UNK]")),
    }


def _token_text(token: Any) -> str:
    """Return a token of tokenizer_config.json: a string, a serialised `AddedToken`, or None."""
    if isinstance(token, dict):
        token = token.get("content")
    return token if isinstance(token, str) else ""


def published_vocabulary(folder: Path) -> Vocabulary:
    """Return the vocabulary with which the checkpoint in `folder` transcribes as it is.

    A checkpoint that writes only capitals gives small letters, as normalised text has them.
    """
    rows = read_token_rows(folder)
    head_size = _head_size(folder)
    if not rows or not head_size:
        raise AsrlabError(f"is an encoder with no CTC head, so it gives no text. {_FINE_TUNE_IT}")
    tokenizer_class = read_optional_json(folder / "tokenizer_config.json").get("tokenizer_class")
    if "Phoneme" in str(tokenizer_class):
        raise AsrlabError(f"its CTC head gives phones, not text. {_FINE_TUNE_IT}")
    special = [token for token in (BLANK, UNKNOWN, SPACE) if rows[token] is not None]
    characters = [token for token in rows if not _SPECIAL_TOKEN.fullmatch(token)]
    if any(rows[token] not in range(head_size) for token in [*special, *characters]):
        raise AsrlabError(f"its {VOCABULARY_FILE} does not fit its CTC head of {head_size} tokens")
    lower_case = [_lower_case(token) for token in characters]
    if len(set(lower_case)) == len(characters):
        characters = lower_case
    return Vocabulary("char", [*special, *characters])


def _head_size(folder: Path) -> int:
    """Return the number of outputs of the checkpoint's CTC layer, or 0 if it has none."""
    for file in sorted(folder.glob("*.safetensors")):
        try:
            with safe_open(file, framework="numpy") as tensors:
                names = tensors.keys()
                if _HEAD_BIAS in names:
                    return int(tensors.get_slice(_HEAD_BIAS).get_shape()[0])
        except (OSError, SafetensorError) as error:
            raise AsrlabError(f"{file.name}: cannot be loaded ({error})") from None
    return 0


def _lower_case(token: str) -> str:
    """Return a token in small letters, unless its capitals could not be told from those."""
    return token.lower() if token.lower().upper() == token else token
