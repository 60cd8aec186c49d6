"""CTC-CRF by listing every path. It shares no code with the recursions that it checks."""

from itertools import groupby, product

import numpy as np
import torch


def random_ngram(units, order, seed=0):
    """Return P(next | history) as (histories, units), far from uniform."""
    return np.random.default_rng(seed).dirichlet(np.full(units, 0.7), units ** (order - 1))


def collapse(path, blank):
    return [unit for unit, _ in groupby(path) if unit != blank]


def text_log_prob(text, ngram, order, blank):
    units = ngram.shape[1]
    table = ngram.reshape((units,) * order)
    padded = [blank] * (order - 1) + list(text) + [blank]
    return sum(np.log(table[tuple(padded[i : i + order])]) for i in range(len(text) + 1))


def all_paths(log_probs, ngram, order, blank):
    """Return every path through one clip's (frames, units), and their log scores."""
    frames, units = log_probs.shape
    paths = list(product(range(units), repeat=frames))
    language = [text_log_prob(collapse(path, blank), ngram, order, blank) for path in paths]
    acoustic = log_probs.double()[torch.arange(frames), torch.tensor(paths)].sum(dim=1)
    return paths, acoustic + torch.tensor(language)


def brute_force_loss(log_probs, text, ngram, order, blank, ctc_weight):
    """Return one clip's loss, which is 0 if no path gives its text."""
    paths, scores = all_paths(log_probs, ngram, order, blank)
    is_right = torch.tensor([collapse(path, blank) == text for path in paths])
    if not is_right.any():
        return 0
    numerator = scores[is_right].logsumexp(dim=0)
    ctc = text_log_prob(text, ngram, order, blank) - numerator
    return scores.logsumexp(dim=0) - numerator + ctc_weight * ctc
