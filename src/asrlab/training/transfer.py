"""Fine-tuning: starting from the weights of another model, whose vocabulary may differ."""

from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor, nn

from asrlab.core.console import log
from asrlab.core.errors import AsrlabError, first_few

TokensByHead = Mapping[str, Sequence[str]]

_NAMES_SHOWN = 20  # in a list of layers or tokens


def token_tables(
    build: Callable[[Mapping[str, int]], nn.Module], tokens: TokensByHead
) -> dict[str, str]:
    """Return the tensors that have a row for each token, as a map from their name to their head.

    `build` makes the model from its vocabulary sizes. A tensor is such a table if its shape
    changes with one of those.
    """
    sizes = {head: len(head_tokens) for head, head_tokens in tokens.items()}
    tables: dict[str, str] = {}
    with torch.device("meta"):
        usual = build(sizes).state_dict()
        for head, size in sizes.items():
            grown = build(sizes | {head: size + 1}).state_dict()
            tables |= {name: head for name in usual if grown[name].shape != usual[name].shape}
    return tables


def transfer_weights(
    model: nn.Module,
    source: Mapping[str, Tensor],
    tables: Mapping[str, str],
    old_tokens: TokensByHead,
    new_tokens: TokensByHead,
) -> None:
    """Copy into `model` the tensors of `source` that match in name and shape.

    Of the `tables` (see `token_tables`), only the rows of tokens that both vocabularies have are
    copied. Raises an `AsrlabError` if under half of the model's weights match.
    """
    state = model.state_dict()
    unmatched = []
    for name, tensor in state.items():
        head = tables.get(name)
        shape = tuple(tensor.shape)
        if head:
            shape = (len(old_tokens.get(head, ())), *shape[1:])
        if name not in source or source[name].shape != shape:
            unmatched.append(name)
        elif head:
            _copy_rows(tensor, source[name], old_tokens[head], new_tokens[head])
        else:
            tensor.copy_(source[name])

    total = sum(tensor.numel() for tensor in state.values())
    copied = total - sum(state[name].numel() for name in unmatched)
    if 2 * copied < total:
        raise AsrlabError(
            f"only {copied / total:.0%} of the model's weights are in it, in the same shape. Set "
            "`model` and its section to `model` and `model_settings` of its config.json."
        )
    log.info("loaded %d of %d tensors", len(state) - len(unmatched), len(state))
    _log_layers("new", unmatched)
    _log_layers("not used", [name for name in source if name not in state])
    for head, tokens in new_tokens.items():
        _log_tokens(head, set(old_tokens.get(head, ())), set(tokens))


def _copy_rows(
    table: Tensor, old_table: Tensor, old_tokens: Sequence[str], new_tokens: Sequence[str]
) -> None:
    """Give each token that both vocabularies have its row of `old_table`."""
    old_rows = {token: row for row, token in enumerate(old_tokens)}
    new_rows = [row for row, token in enumerate(new_tokens) if token in old_rows]
    source_rows = [old_rows[new_tokens[row]] for row in new_rows]
    table[new_rows] = old_table[source_rows].to(table)


def _log_layers(label: str, tensor_names: Sequence[str]) -> None:
    """Print the layers that these tensors belong to, if there are any."""
    layers = list(dict.fromkeys(name.rpartition(".")[0] for name in tensor_names))
    if layers:
        log.info("layers that are %s: %s", label, first_few(layers, _NAMES_SHOWN))


def _log_tokens(head: str, old: set[str], new: set[str]) -> None:
    """Print how a head's vocabulary differs from the one that the weights were trained with."""
    added = first_few(sorted(new - old), _NAMES_SHOWN) or "none"
    dropped = first_few(sorted(old - new), _NAMES_SHOWN) or "none"
    log.info("%s units: %d kept; new: %s; dropped: %s", head, len(new & old), added, dropped)
