"""Beam search that adds one token per step until id 0: attention decoders and translators."""

from collections.abc import Callable

import torch
from torch import Tensor

from asrlab.models.base import Attention
from asrlab.models.greedy import TOKENS_PER_FRAME, Hypothesis
from asrlab.nn.encoded import Encoded
from asrlab.search._fusion import Fusion, rank
from asrlab.search._tree import Prefix, best_extensions, entry_score
from asrlab.search.config import BeamConfig


def label_beam(
    next_token: Callable[[Tensor], Tensor], longest: int, config: BeamConfig, fusion: Fusion
) -> list[Hypothesis]:
    """`next_token` takes (n, length) prefixes to (n, units) log-probabilities."""
    prefixes, acoustic = [Prefix((), fusion.start, 0.0)], [0.0]
    ended: list[Hypothesis] = []
    for length in range(longest + 1):
        tokens = torch.tensor([prefix.tokens for prefix in prefixes], dtype=torch.long)
        log_probs = next_token(tokens).cpu()
        rows = zip(prefixes, acoustic, log_probs[:, 0].tolist(), strict=True)
        new = [Hypothesis(list(p.tokens), scores={"acoustic": s + end}) for p, s, end in rows]
        whole = [found for found in rank(fusion, new) if len(found.tokens) == length]
        ended = sorted(ended + whole, key=lambda found: -found.score)[: config.size]
        least = entry_score([found.score for found in ended], config)
        if not (steps := best_extensions(prefixes, acoustic, log_probs, least, config, fusion)):
            break
        prefixes = [prefix for _, prefix, _ in steps]
        acoustic = [acoustic[index] + log_prob for index, _, log_prob in steps]
    return ended


def attention_beam(
    model: Attention, clip: Encoded, config: BeamConfig, fusion: Fusion
) -> list[Hypothesis]:
    def next_token(prefixes: Tensor) -> Tensor:
        return model.next_token(clip.repeat(len(prefixes)), prefixes.to(clip.frames.device))

    return label_beam(next_token, TOKENS_PER_FRAME * clip.frames.shape[1], config, fusion)
