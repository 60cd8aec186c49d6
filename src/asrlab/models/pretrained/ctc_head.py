"""Starting the CTC layer from a checkpoint's own, whose vocabulary differs from the project's."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from asrlab.core.console import log
from asrlab.core.errors import first_few
from asrlab.models.pretrained.vocabulary import read_token_rows
from asrlab.text.tokenizer import Tokenizer
from asrlab.text.vocab import Vocabulary

_UPPER_CASE_PENALTY = 3  # on a logit
_TOKENS_SHOWN = 20


@torch.no_grad()
def copy_head(folder: Path, layer: nn.Linear, tokenizer: Tokenizer) -> None:
    """Fill `layer`, which has a row for each token of `tokenizer`, from the checkpoint's CTC layer.

    A character that the checkpoint knows, in either case, gets its row. Any other gets the mean of
    those rows, so it never wins until it is trained. Unless both vocabularies are of characters,
    `layer` keeps its random weights.
    """
    stored = _read_head(folder)
    stored_rows = read_token_rows(folder)
    tokens = tokenizer.tokens
    rows = [stored_rows.get(token, stored_rows.get(token.swapcase())) for token in tokens]
    has_characters = isinstance(tokenizer, Vocabulary) and tokenizer.unit == "char"
    if not stored or not has_characters or not any(rows):
        log.info("the head is new; the checkpoint has none for these units")
        return
    valid_rows = range(len(stored["bias"]))
    known = {token_id: row for token_id, row in enumerate(rows) if row in valid_rows}
    for name, parameter in layer.named_parameters():
        copied = stored[name][list(known.values())].float()
        parameter[:] = copied.mean(dim=0)
        parameter[list(known)] = copied
    _prefer_lower_case(layer, tokens, rows)
    new_tokens = [token for token_id, token in enumerate(tokens) if token_id not in known]
    if new_tokens:
        shown = first_few(new_tokens, _TOKENS_SHOWN)
        log.info("the head keeps %d rows; new: %s", len(known), shown)


def _prefer_lower_case(layer: nn.Linear, tokens: Sequence[str], rows: list[int | None]) -> None:
    """Lower the bias of each capital that would tie with its small letter.

    `rows` has, for each token, the row of the checkpoint that it was given, or None.
    """
    for token_id, token in enumerate(tokens):
        has_both_cases = token != token.lower() and token.lower() in tokens
        if has_both_cases and rows.count(rows[token_id]) > 1:
            layer.bias[token_id] -= _UPPER_CASE_PENALTY


def _read_head(folder: Path) -> dict[str, Tensor]:
    """Return the `weight` and `bias` of the checkpoint's CTC layer, or nothing if it has none."""
    head: dict[str, Tensor] = {}
    for file in sorted(folder.glob("*.safetensors")):
        # The error is that this file, one of several shards, does not hold the layer.
        with safe_open(file, framework="pt") as tensors, contextlib.suppress(SafetensorError):
            head = {name: tensors.get_tensor(f"lm_head.{name}") for name in ("weight", "bias")}
    return head
