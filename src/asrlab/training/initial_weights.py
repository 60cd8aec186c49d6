"""The weights that a new run starts from: its family's fetched checkpoint, or another bundle."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from asrlab.core.files import digest_file
from asrlab.core.progress import progress
from asrlab.models.base import AsrModel, FineTuned, build_model
from asrlab.models.config import CheckpointConfig, family_config
from asrlab.models.fetching import lineage_note
from asrlab.nn.weights import read_weights
from asrlab.runtime.bundle import BundleConfig, read_bundle
from asrlab.text.tokenizer import Tokenizer
from asrlab.training.transfer import token_tables, transfer_weights

Lineage = list[dict[str, Any]]  # a note for each earlier set of weights, oldest first


def load_fetched(model: AsrModel, folder: Path, tokenizers: Mapping[str, Tokenizer]) -> Lineage:
    """Load the checkpoint that was fetched into `folder`, if the model's family has one."""
    if not isinstance(model, FineTuned):
        return []
    with progress("loading the fetched weights", None):
        model.load_checkpoint(folder, tokenizers)
    return [lineage_note(folder)]


def load_bundle(
    model: AsrModel, description: BundleConfig, folder: Path, tokenizers: Mapping[str, Tokenizer]
) -> Lineage:
    """Load the matching weights of the bundle in `folder`. `description` describes `model`."""
    source = read_bundle(folder, exports=False)
    if isinstance(model.config, CheckpointConfig):
        model.config.require_same_architecture(source.config.model_settings)
    source_family = family_config(source.config.model, source.config.model_settings)
    source_tokenizers = source_family.load_tokenizers(source.vocab, source.config.vocab_unit)
    old_tokens = {head: tokenizer.tokens for head, tokenizer in source_tokenizers.items()}
    new_tokens = {head: tokenizer.tokens for head, tokenizer in tokenizers.items()}
    feature_dim = description.features.dimension(description.sample_rate)
    build = partial(build_model, description.model, model.config, feature_dim)
    tables = token_tables(build, new_tokens)
    weights = model.convert_weights(read_weights(source.weights), source.config.model_settings)
    transfer_weights(model, weights, tables, old_tokens, new_tokens)
    return [*source.config.lineage, {"fine_tuned_from": digest_file(source.weights)}]
