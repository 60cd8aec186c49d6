"""A Hugging Face checkpoint in a folder. Only classes of `transformers` itself are ever built."""

import contextlib
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from asrlab.core.console import log
from asrlab.core.errors import AsrlabError, first_few, needs_extra
from asrlab.core.files import read_json
from asrlab.models.pretrained.source import KINDS, SHAPE_KEYS, optional_json
from asrlab.text.vocab import BLANK, SPACE, UNKNOWN, Vocabulary

_DROPOUTS = ("hidden_dropout", "attention_dropout", "activation_dropout", "feat_proj_dropout")


def _classes(kind: object) -> tuple[Any, Any]:
    if kind not in [*KINDS]:
        raise AsrlabError(f"models.pretrained: model_type is {kind!r}, not {' or '.join(KINDS)}")
    try:
        import transformers
    except ImportError:
        raise AsrlabError(f"model pretrained {needs_extra('pretrained')}") from None
    transformers.logging.set_verbosity_error()
    warnings.filterwarnings("ignore", "Support for mismatched key_padding_mask")  # WavLM's own
    transformers.logging.disable_progress_bar()
    name = KINDS[str(kind)]
    return getattr(transformers, f"{name}Config"), getattr(transformers, f"{name}Model")


def build_encoder(architecture: Mapping[str, Any], dropout: float) -> Any:
    settings, model = _classes(architecture.get("model_type", "wav2vec2"))
    if unknown := set(architecture) - {*SHAPE_KEYS, *_DROPOUTS, "sampling_rate", "do_normalize"}:
        raise AsrlabError(
            f"models.pretrained.architecture: unknown key {first_few(sorted(unknown))}"
        )
    values = dict.fromkeys(_DROPOUTS, dropout) | dict(architecture)
    attention = "eager" if values.pop("model_type", "") == "wavlm" else "sdpa"
    try:
        return model(settings(**values, mask_time_prob=0.0, attn_implementation=attention))
    except Exception as error:  # it raises kinds of its own
        raise AsrlabError(f"models.pretrained: the architecture is not valid ({error})") from None


def read_encoder(folder: Path, config: Any) -> dict[str, Tensor]:
    try:
        model, facts = _classes(config.model_type)[1].from_pretrained(
            folder,
            config=config,
            dtype=torch.float32,
            use_safetensors=True,
            local_files_only=True,
            output_loading_info=True,
        )
    except (OSError, RuntimeError, SafetensorError) as error:
        raise AsrlabError(f"{folder}: its weights cannot be loaded ({error})") from None
    if missing := sorted(facts["missing_keys"]):
        raise AsrlabError(f"{folder}: its weights lack {first_few(missing)}")
    return dict(model.state_dict())


@torch.no_grad()
def copy_head(folder: Path, head: nn.Linear, vocabulary: Vocabulary) -> None:
    """Known characters keep their rows. The others start as the mean of those, and so never win."""
    theirs: dict[str, Tensor] = {}
    rows = _head_rows(folder)
    for file in sorted(folder.glob("*.safetensors")):
        with safe_open(file, framework="pt") as stored, contextlib.suppress(SafetensorError):
            theirs |= {name: stored.get_tensor(f"lm_head.{name}") for name in ("weight", "bias")}
    found = [rows.get(t, rows.get(t.swapcase())) for t in vocabulary.tokens]
    if not theirs or vocabulary.unit != "char" or not any(found):
        log.info("the head is new; the checkpoint has none for these units")
        return
    known = {own: row for own, row in enumerate(found) if row in range(len(theirs["bias"]))}
    for name, weight in head.named_parameters():
        kept = theirs[name][list(known.values())].float()
        weight[:] = kept.mean(dim=0)
        weight[list(known)] = kept
    for own, token in enumerate(vocabulary.tokens):  # two cases with one row would tie
        if (
            token != token.lower()
            and token.lower() in vocabulary.tokens
            and found.count(found[own]) > 1
        ):
            head.bias[own] -= 3
    new = [token for own, token in enumerate(vocabulary.tokens) if own not in known]
    log.info("the head keeps %d rows; new: %s", len(known), first_few(new, 20) or "none")


def _head_rows(folder: Path) -> dict[str, Any]:
    """The checkpoint's tokens under our names. Its CTC blank is the padding token."""
    rows = optional_json(folder / "vocab.json")
    gap = optional_json(folder / "tokenizer_config.json").get("word_delimiter_token") or "|"
    special = {
        BLANK: read_json(folder / "config.json").get("pad_token_id", 0),
        SPACE: rows.pop(gap if isinstance(gap, str) else gap.get("content"), rows.get(" ")),
        UNKNOWN: rows.get(UNKNOWN, rows.get("[UNK]")),
    }
    return rows and rows | special
