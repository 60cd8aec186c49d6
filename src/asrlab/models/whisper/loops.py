"""The guard against loops, in which a decoder repeats a phrase until it runs out of positions.

People repeat themselves too. So a repetition counts as a loop only once the text has more tokens
than the clip has time for.
"""

from collections.abc import Sequence

STEPS_PER_CHECK = 8

_TOKENS_PER_SECOND = 8  # about twice the rate of fast speech in a language with a Latin script
_SPARE_TOKENS = 16
_MIN_REPEATS = 3
_MIN_LOOP_TOKENS = 12


def cut_loop(
    tokens: Sequence[int], seconds: float, first_time_id: int, is_full: bool = False
) -> list[int] | None:
    """Return `tokens` up to the end of a loop's first round, or None if they are not in a loop.

    `seconds` is the clip's length, and `is_full` says that the decoder has no position left. Time
    tokens are not compared, since they differ from round to round.
    """
    if not is_full and len(tokens) <= _TOKENS_PER_SECOND * seconds + _SPARE_TOKENS:
        return None
    places = [place for place, token in enumerate(tokens) if token < first_time_id]
    text = [tokens[place] for place in places]
    for period in range(1, len(text) // _MIN_REPEATS + 1):
        start = len(text) - period  # of the run with this period
        while start and text[start - 1] == text[start - 1 + period]:
            start -= 1
        if len(text) - start >= max(_MIN_REPEATS * period, _MIN_LOOP_TOKENS):
            return list(tokens[: places[start + period - 1] + 1])
    return None
