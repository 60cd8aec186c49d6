"""A compiled decoder for the usual FLAC file of a speech corpus (RFC 9639): whole, and mono.

It is several times as fast as libsndfile, because it checks no checksum and computes a sample's
residual and prediction in one loop. So use it only where the samples are checked against a digest,
and leave any file that fails that check to libsndfile. No input makes it read or write outside its
arrays.

A `position` counts bits from the start of the file. `words` holds the file as big-endian 64-bit
words.
"""

import numpy as np
from numba.cpython.unsafe.numbers import leading_zeros
from numpy.typing import NDArray

from asrlab.audio.loading import Samples
from asrlab.core.compiled import compiled, inlined

Words = NDArray[np.uint64]
Integers = NDArray[np.int64]

_START = b"fLaC"
_STREAM_INFO = slice(18, 26)  # the bytes that hold the rate, channels, bit depth and length
_MAX_SAMPLES = 1 << 26  # a longer file is no training clip
_MAX_BIT_DEPTH = 24
_MAX_BLOCK = 1 << 16  # samples in a frame
_MAX_ORDER = 12  # of a predictor, in the format's streamable subset
_USUAL_ORDER = 8  # the most that libFLAC uses by default
_FRAME_SYNC = 0b111111111111100
_FAILED = -1  # in place of a position

# Subframe types. Those of predictors count up with the order: from 0 if fixed, from 1 if linear.
_CONSTANT = 0
_VERBATIM = 1
_FIXED_PREDICTOR = 8
_LINEAR_PREDICTOR = 32
_FIXED_COEFFICIENTS = np.array(
    [[0, 0, 0, 0], [1, 0, 0, 0], [2, -1, 0, 0], [3, -3, 1, 0], [4, -6, 4, -1]]
)


def decode_flac(content: bytes) -> tuple[Samples, int] | None:
    """Return a file's waveform and its rate in Hz, or None if it is not one that this can read."""
    if not content.startswith(_START):
        return None
    info = int.from_bytes(content[_STREAM_INFO], "big")
    rate = info >> 44
    channels = (info >> 41 & 0b111) + 1
    bit_depth = (info >> 36 & 0b11111) + 1
    length = info & (1 << 36) - 1
    if channels != 1 or bit_depth > _MAX_BIT_DEPTH or not 0 < length <= _MAX_SAMPLES:
        return None
    padding = b"\xff" * (16 + -len(content) % 8)  # ones, which end any unary number
    words = np.frombuffer(content + padding, ">u8").astype(np.uint64)
    samples = np.empty(length, np.float32)
    end = _decode_frames(words, 8 * _metadata_bytes(content), bit_depth, samples)
    if end == _FAILED or end > 8 * len(content):
        return None
    return samples, rate


def _metadata_bytes(content: bytes) -> int:
    """Return the offset of the first frame, which follows a chain of metadata blocks."""
    offset = len(_START)
    is_last = False
    while not is_last and offset < len(content):
        is_last = content[offset] >= 0x80
        offset += 4 + int.from_bytes(content[offset + 1 : offset + 4], "big")
    return offset


@inlined
def _peek(words: Words, position: int) -> np.uint64:
    """Return the 64 bits from `position` on. Past the file's end, they are all ones."""
    index = min(position >> 6, len(words) - 2)
    shift = position & 63
    high = words[np.uint64(index)] << shift  # an unsigned index saves numba's test of its sign
    low = words[np.uint64(index + 1)] >> 1 >> (63 - shift)
    return np.uint64(high | low)


@inlined
def _unsigned(words: Words, position: int, bits: int) -> int:
    """Return the number in the next 0 to 32 bits."""
    return int(np.int64(_peek(words, position) >> 1 >> (63 - bits)))


@inlined
def _signed(words: Words, position: int, bits: int) -> int:
    """Return the two's complement number in the next 0 to 32 bits."""
    if bits == 0:
        return 0
    return int(np.int64(_peek(words, position)) >> (64 - bits))


@inlined
def _unary(words: Words, position: int) -> int:
    """Return the number of zeros before the next one."""
    zeros = 0
    while _peek(words, position + zeros) == 0:
        zeros += 64
    return zeros + int(np.int64(leading_zeros(_peek(words, position + zeros))))


@compiled
def _decode_frames(words: Words, position: int, bit_depth: int, samples: Samples) -> int:
    """Fill `samples` from the frames at `position`, and return the position of their end."""
    # A frame's samples come after `_MAX_ORDER` zeros, so that any predictor can look back.
    history = np.zeros(_MAX_ORDER + _MAX_BLOCK, np.int64)
    coefficients = np.zeros(_MAX_ORDER, np.int64)
    done = 0
    while done < len(samples):
        position, size = _read_frame_header(words, position)
        if position == _FAILED or done + size > len(samples):
            return _FAILED
        kind = _unsigned(words, position, 7)
        wasted_bits = 0  # low bits that are 0 in all samples of the frame
        if _unsigned(words, position + 7, 1):
            wasted_bits = _unary(words, position + 8) + 1
        if wasted_bits >= bit_depth:
            return _FAILED
        position += 8 + wasted_bits
        bits = bit_depth - wasted_bits
        frame = history[: _MAX_ORDER + size]
        position = _decode_subframe(words, position, kind, bits, coefficients, frame)
        if position == _FAILED:
            return _FAILED
        position += -position % 8 + 16  # to a whole byte, and past the checksum
        scale = np.float32(1 / (1 << (bits - 1)))
        integers = frame[_MAX_ORDER:]
        output = samples[done : done + size]
        for index in range(size):
            output[index] = np.float32(np.int32(integers[index])) * scale
        done += size
    return position


@inlined
def _read_frame_header(words: Words, position: int) -> tuple[int, int]:
    """Return the position after a frame's header, and the frame's number of samples."""
    size_code = _unsigned(words, position + 16, 4)
    rate_code = _unsigned(words, position + 20, 4)
    if _unsigned(words, position, 15) != _FRAME_SYNC or size_code == 0:
        return _FAILED, 0
    position += 32
    # The frame's number is coded as in UTF-8: its leading ones count its bytes.
    position += 8 * max(1, int(np.int64(leading_zeros(~_peek(words, position)))))
    if size_code == 1:
        size = 192
    elif size_code <= 5:
        size = 144 << size_code
    elif size_code <= 7:
        size_bits = 8 * (size_code - 5)
        size = _unsigned(words, position, size_bits) + 1
        position += size_bits
    else:
        size = 1 << size_code
    if rate_code == 12:
        position += 8
    elif rate_code in (13, 14):
        position += 16
    return position + 8, size  # past the checksum


@inlined
def _decode_subframe(
    words: Words, position: int, kind: int, bits: int, coefficients: Integers, frame: Integers
) -> int:
    """Decode samples of `bits` bits into `frame[_MAX_ORDER:]`, and return the next position."""
    size = len(frame) - _MAX_ORDER
    if kind == _CONSTANT:
        value = _signed(words, position, bits)
        for index in range(_MAX_ORDER, len(frame)):
            frame[index] = value
        return position + bits
    if kind == _VERBATIM:
        return _read_numbers(words, position, bits, frame, _MAX_ORDER, size)

    is_linear = kind >= _LINEAR_PREDICTOR
    if is_linear:
        order = kind - _LINEAR_PREDICTOR + 1
        max_order = _MAX_ORDER
    else:
        order = kind - _FIXED_PREDICTOR
        max_order = len(_FIXED_COEFFICIENTS) - 1
    if not 0 <= order <= min(max_order, size):
        return _FAILED
    position = _read_numbers(words, position, bits, frame, _MAX_ORDER, order)
    for lag in range(_MAX_ORDER):
        coefficients[lag] = 0
    shift = 0
    if is_linear:
        precision = _unsigned(words, position, 4) + 1
        shift = _unsigned(words, position + 4, 5)
        position = _read_numbers(words, position + 9, precision, coefficients, 0, order)
    else:
        for lag in range(order):
            coefficients[lag] = _FIXED_COEFFICIENTS[order, lag]
    return _decode_residuals(words, position, coefficients, order, shift, frame)


@inlined
def _read_numbers(
    words: Words, position: int, bits: int, numbers: Integers, first: int, count: int
) -> int:
    """Read `count` signed numbers into `numbers` from `first` on, and return the next position."""
    for index in range(first, first + count):
        numbers[index] = _signed(words, position, bits)
        position += bits
    return position


@inlined
def _decode_residuals(
    words: Words, position: int, coefficients: Integers, order: int, shift: int, frame: Integers
) -> int:
    """Fill `frame` after its first `order` samples, each as its residual plus its prediction.

    The residuals come in partitions, each with its own Rice parameter. Returns the next position.
    """
    parameter_bits = 4 + _unsigned(words, position, 2)
    partition_order = _unsigned(words, position + 2, 4)
    position += 6
    partition_size = (len(frame) - _MAX_ORDER) >> partition_order
    start = _MAX_ORDER + order
    for partition in range(1 << partition_order):
        end = _MAX_ORDER + (partition + 1) * partition_size
        parameter = _unsigned(words, position, parameter_bits)
        position += parameter_bits
        if parameter_bits > 5 or end < start:
            return _FAILED
        is_escaped = parameter == (1 << parameter_bits) - 1  # plain numbers, with no Rice code
        if is_escaped:
            parameter = _unsigned(words, position, 5)
            position += 5
        for index in range(start, end):
            if is_escaped:
                residual = _signed(words, position, parameter)
                position += parameter
            else:
                position, residual = _read_rice(words, position, parameter)
            prediction = _predict(coefficients, order, frame, index) >> shift
            frame[np.uint64(index)] = residual + prediction
        start = end
    return position


@inlined
def _read_rice(words: Words, position: int, parameter: int) -> tuple[int, int]:
    """Return the position after a Rice code with `parameter` low bits, and its signed value."""
    ahead = _peek(words, position)
    quotient = int(np.int64(leading_zeros(ahead)))
    if quotient < 32:  # the whole code is in `ahead`
        remainder = int(np.int64(ahead << quotient << 1 >> 1 >> (63 - parameter)))
    else:
        quotient = _unary(words, position)
        remainder = _unsigned(words, position + quotient + 1, parameter)
    folded = quotient << parameter | remainder  # 0, -1, 1, -2, ... are coded as 0, 1, 2, 3, ...
    return position + quotient + 1 + parameter, (folded >> 1) ^ -(folded & 1)


@inlined
def _predict(coefficients: Integers, order: int, frame: Integers, index: int) -> int:
    """Return the weighted sum of the samples before `index`. Loops of fixed length are unrolled."""
    total = 0
    if order > _USUAL_ORDER:
        for lag in range(_USUAL_ORDER, _MAX_ORDER):
            total += coefficients[lag] * frame[np.uint64(index - 1 - lag)]
    for lag in range(_USUAL_ORDER):
        total += coefficients[lag] * frame[np.uint64(index - 1 - lag)]
    return total
