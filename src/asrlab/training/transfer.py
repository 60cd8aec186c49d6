"""Starting from another model's weights."""

from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor, nn

from asrlab.core.console import log
from asrlab.core.errors import AsrlabError, first_few

Units = Mapping[str, Sequence[str]]  # each head's tokens


def token_tables(build: Callable[[Mapping[str, int]], nn.Module], heads: Units) -> dict[str, str]:
    """The head of each tensor that has a row per token: those that grow with its vocabulary."""
    sizes = {head: len(tokens) for head, tokens in heads.items()}
    with torch.device("meta"):
        usual = build(sizes).state_dict()
        grown = {head: build(sizes | {head: size + 1}).state_dict() for head, size in sizes.items()}
    return {n: head for head in heads for n in usual if grown[head][n].shape != usual[n].shape}


def transfer_weights(
    model: nn.Module,
    source: Mapping[str, Tensor],
    tables: Mapping[str, str],
    old: Units,
    new: Units,
) -> None:
    """Copy the tensors that match in name and shape, and in `tables` the rows of known tokens."""
    state, fresh, copied = model.state_dict(), [], 0
    for name, tensor in state.items():
        theirs, head = source.get(name), tables.get(name)
        shape = (len(old.get(head, ())), *tensor.shape[1:]) if head else tensor.shape
        if theirs is None or theirs.shape != shape:
            fresh.append(name)
            continue
        copied += tensor.numel()
        if not head:
            tensor.copy_(theirs)
            continue
        rows = {token: row for row, token in enumerate(old[head])}
        known = [row for row, token in enumerate(new[head]) if token in rows]
        tensor[known] = theirs[[rows[new[head][row]] for row in known]].to(tensor)
    if 2 * copied < (total := sum(tensor.numel() for tensor in state.values())):
        raise AsrlabError(
            f"only {copied / total:.0%} of the model's weights are in it, in the same shape. Set "
            "`model` and its section to `model` and `model_settings` of its config.json."
        )
    log.info("loaded %d of %d tensors", len(state) - len(fresh), len(state))
    for label, names in (("new", fresh), ("not used", [n for n in source if n not in state])):
        if layers := list(dict.fromkeys(name.rpartition(".")[0] for name in names)):
            log.info("layers that are %s: %s", label, first_few(layers, 20))
    for head, tokens in new.items():
        before, now = set(old.get(head, ())), set(tokens)
        added, dropped = (first_few(sorted(d), 20) or "none" for d in (now - before, before - now))
        log.info("%s units: %d kept; new: %s; dropped: %s", head, len(now & before), added, dropped)
