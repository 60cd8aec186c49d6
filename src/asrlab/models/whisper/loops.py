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


def cut_short(
    tokens: list[int], max_tokens: int, seconds: float | None, first_time_id: int
) -> list[int] | None:
    """Return what to keep of a text that must stop at its latest token, or None if it may go on.

    `seconds` is the clip's length, or None to turn the guard off.
    """
    is_full = len(tokens) >= max_tokens
    if seconds is not None and (is_full or len(tokens) % STEPS_PER_CHECK == 0):
        kept = cut_loop(tokens, seconds, first_time_id, is_full)
        if kept is not None:
            return kept
    return tokens if is_full else None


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
