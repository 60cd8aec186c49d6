"""Label-synchronous beam search, which adds one token per step until the end token.

Attention decoders and translators are searched this way.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from asrlab.search.algorithms.greedy import translate_best_phones
from asrlab.search.algorithms.prefixes import Prefix, best_extensions, entry_threshold
from asrlab.search.algorithms.whole_clip import WholeClipSearch
from asrlab.search.base import Search, SearchContext
from asrlab.search.config import BeamConfig
from asrlab.search.fusion.scoring import Fusion
from asrlab.search.fusion.tables import rank
from asrlab.search.interface.hypothesis import TOKENS_PER_FRAME, Hypothesis
from asrlab.search.interface.network import EncodedClip, Floats

# Takes each new hypothesis's row in the previous step and its new token.
# Returns the (hypotheses, units) log-probabilities of the token after that.
Step = Callable[[list[int], list[int]], Floats]


def label_beam(
    log_probs: Floats, step: Step, max_tokens: int, end_id: int, config: BeamConfig, fusion: Fusion
) -> list[Hypothesis]:
    """Return the best finished hypotheses. `log_probs`, (1, units), are the first token's."""
    prefixes = [Prefix(fusion.start, 0.0)]
    texts: list[list[int]] = [[]]
    acoustic_scores = [0.0]
    finished: list[Hypothesis] = []
    for length in range(max_tokens + 1):
        rows = zip(texts, acoustic_scores, log_probs[:, end_id].tolist(), strict=True)
        ending = [Hypothesis(text, scores={"acoustic": score + end}) for text, score, end in rows]
        # `rank` shortens a hypothesis that ends in half a word, and the shorter one is known.
        finished += [ranked for ranked in rank(fusion, ending) if len(ranked.tokens) == length]
        finished = sorted(finished, key=lambda hypothesis: -hypothesis.score)[: config.size]
        threshold = entry_threshold([hypothesis.score for hypothesis in finished], config)
        extensions = best_extensions(
            prefixes, acoustic_scores, log_probs, end_id, threshold, config, fusion
        )
        if not extensions or length == max_tokens:
            break
        prefixes = [new.prefix for new in extensions]
        texts = [[*texts[new.parent], new.token] for new in extensions]
        acoustic_scores = [acoustic_scores[new.parent] + new.log_prob for new in extensions]
        log_probs = step([new.parent for new in extensions], [new.token for new in extensions])
    return finished


class _LabelBeam(WholeClipSearch):
    """A search that runs `label_beam` on one clip at a time."""

    def __init__(
        self, context: SearchContext, config: BeamConfig, partial_search: Search[Any] | None = None
    ) -> None:
        super().__init__(context, partial_search)
        self._config = config
        self._fusion = context.fusion(config)

    def _run(self, log_probs: Floats, step: Step, max_tokens: int) -> list[Hypothesis]:
        end_id = self._context.tokenizer.end_id
        return label_beam(log_probs, step, max_tokens, end_id, self._config, self._fusion)


class AttentionBeam(_LabelBeam):
    """Beam search on an attention decoder, which is run on one new position per token."""

    def search_clips(
        self, clips: Sequence[EncodedClip], nbest: bool = False
    ) -> list[list[Hypothesis]]:
        return [self._search(clip.frames) for clip in clips]

    def _search(self, frames: Floats) -> list[Hypothesis]:
        network = self._context.network
        tokenizer = self._context.tokenizer
        prompt = np.array([[tokenizer.start_id, *tokenizer.prompt_ids]])
        first_log_probs, cache = network.next_token(prompt, network.start_decoder([frames]))

        def step(parents: list[int], tokens: list[int]) -> Floats:
            nonlocal cache
            column = np.array(tokens)[:, np.newaxis]
            log_probs, cache = network.next_token(column, cache.select(parents))
            return log_probs

        return self._run(first_log_probs, step, TOKENS_PER_FRAME * len(frames))


class TranslatorBeam(_LabelBeam):
    """Beam search over a translator's slots. Only the language score links one slot to the next."""

    def search_clips(
        self, clips: Sequence[EncodedClip], nbest: bool = False
    ) -> list[list[Hypothesis]]:
        return [self._search(clip) for clip in clips]

    def _search(self, clip: EncodedClip) -> list[Hypothesis]:
        (log_probs,) = translate_best_phones(self._context, [clip])
        later_slots = iter(log_probs[1:])

        def step(parents: list[int], tokens: list[int]) -> Floats:
            return np.tile(next(later_slots), (len(parents), 1))

        return self._run(log_probs[:1], step, len(log_probs) - 1)
