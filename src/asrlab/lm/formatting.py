"""The text of ARPA lines, in compiled code. Numbers are rounded and written as `%.7g` does it."""

import numpy as np
from numpy.typing import NDArray

from asrlab.core.compiled import compiled, inlined

Bytes = NDArray[np.uint8]

_DIGITS = 7  # significant ones
_MAX_NUMBER_BYTES = 13  # as in -1.234567e-05
_MAX_EXPONENT = 50  # float32 stays within it, on either side
_MIN_PLAIN_EXPONENT = -4  # a smaller number is written with an exponent
_POWERS_OF_TEN = np.array([float(f"1e{exponent}") for exponent in range(60)])
_ZERO, _POINT, _MINUS, _PLUS, _E, _TAB, _SPACE, _NEWLINE = b"0.-+e\t \n"


@inlined
def _shifted(value: float, places: int) -> float:
    """Return `value * 10**places`. A negative power is not exact in binary, so this divides."""
    if places >= 0:
        return float(value * _POWERS_OF_TEN[places])
    return float(value / _POWERS_OF_TEN[-places])


@inlined
def _to_decimal(magnitude: float) -> tuple[int, int]:
    """Return the seven leading digits of a positive number, and the exponent of the first."""
    exponent = 0
    while exponent < _MAX_EXPONENT and magnitude >= _POWERS_OF_TEN[exponent + 1]:
        exponent += 1
    while -_MAX_EXPONENT < exponent <= 0 and magnitude * _POWERS_OF_TEN[-exponent] < 1:
        exponent -= 1
    digits = int(np.rint(_shifted(magnitude, _DIGITS - 1 - exponent)))
    if digits == 10**_DIGITS:  # rounding has carried into another digit
        return digits // 10, exponent + 1
    return digits, exponent


@inlined
def as_written(value: float) -> float:
    """Round a number to the digits that an ARPA file keeps of it."""
    if value == 0:
        return 0.0
    digits, exponent = _to_decimal(abs(value))
    magnitude = _shifted(float(digits), exponent + 1 - _DIGITS)
    if value < 0:
        return -magnitude
    return magnitude


@compiled
def all_as_written(values: NDArray[np.floating]) -> NDArray[np.float32]:
    """Return what reading `values`, (numbers,), back from an ARPA file would give."""
    rounded = np.empty(len(values), np.float32)
    for index in range(len(values)):
        rounded[index] = as_written(np.float64(values[index]))
    return rounded


@inlined
def _put_digits(text: Bytes, at: int, number: int, count: int) -> int:
    """Write the last `count` digits of `number` at `text[at]`, and return the position after."""
    rest = np.uint32(number)  # unsigned division is the fastest
    for position in range(at + count - 1, at - 1, -1):
        text[position] = _ZERO + rest % np.uint32(10)
        rest //= np.uint32(10)
    return at + count


@inlined
def _put_fixed_point(text: Bytes, at: int, digits: int, decimals: int) -> int:
    """Write seven `digits` with a point before the last `decimals`, and no zeros at the end."""
    whole_digits = _DIGITS - decimals
    if whole_digits > 0:
        end = _put_digits(text, at + 1, digits, _DIGITS)
        for position in range(at, at + whole_digits):  # make room for the point
            text[position] = text[position + 1]
        text[at + whole_digits] = _POINT
    else:
        text[at] = _ZERO
        text[at + 1] = _POINT
        end = _put_digits(text, at + 2, digits, decimals)
    while text[end - 1] == _ZERO:
        end -= 1
    if text[end - 1] == _POINT:
        end -= 1
    return end


@inlined
def _put_number(text: Bytes, at: int, value: float) -> int:
    """Write a finite number at `text[at]`, and return the position after it."""
    if value == 0:
        return _put_digits(text, at, 0, 1)
    if value < 0:
        text[at] = _MINUS
        at += 1
    digits, exponent = _to_decimal(abs(value))
    if _MIN_PLAIN_EXPONENT <= exponent < _DIGITS:
        return _put_fixed_point(text, at, digits, _DIGITS - 1 - exponent)
    at = _put_fixed_point(text, at, digits, _DIGITS - 1)
    text[at] = _E
    text[at + 1] = _MINUS if exponent < 0 else _PLUS
    return _put_digits(text, at + 2, abs(exponent), 2)


@compiled
def format_lines(
    words: NDArray[np.int32],
    log_probs: NDArray[np.float32],
    backoffs: NDArray[np.float32],
    spellings: Bytes,
    first_byte: NDArray[np.int64],
) -> Bytes:
    """Return the ARPA lines of some n-grams, as UTF-8. A back-off weight of 0 is left out.

    `words` is (n-grams, order). Word w is spelt `spellings[first_byte[w] : first_byte[w + 1]]`.
    """
    count, order = words.shape
    size = count * (2 * _MAX_NUMBER_BYTES + order + 2)
    for word in words.ravel():
        size += first_byte[word + 1] - first_byte[word]
    text = np.empty(size, np.uint8)
    at = 0
    for row in range(count):
        at = _put_number(text, at, np.float64(log_probs[row]))
        for position in range(order):
            text[at] = _SPACE if position else _TAB
            at += 1
            word = words[row, position]
            for byte in range(first_byte[word], first_byte[word + 1]):
                text[at] = spellings[byte]
                at += 1
        if backoffs[row] != 0:
            text[at] = _TAB
            at = _put_number(text, at + 1, np.float64(backoffs[row]))
        text[at] = _NEWLINE
        at += 1
    return text[:at]
