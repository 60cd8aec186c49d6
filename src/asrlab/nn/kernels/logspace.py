"""What the lattice kernels share: sums of log-probabilities, and their launch sizes."""

import triton
import triton.language as tl

_WARP_THREADS = 32
_MOST_WARPS = 16


@triton.jit
def log_add(first: tl.tensor, second: tl.tensor) -> tl.tensor:
    """Return log(exp(first) + exp(second)), which is -inf where both are, and NaN where one is.

    The sum has the precision of its terms. Only the correction, of at most log 2, is in float32.
    """
    # On a GPU, `tl.maximum` drops a NaN, and a diverged model would get a loss that is finite.
    is_first_larger = first > second
    larger = tl.where(is_first_larger, first, second)
    smaller = tl.where(is_first_larger, second, first)
    finite_larger = tl.where(larger == -float("inf"), 0.0, larger)
    gap = (smaller - finite_larger).to(tl.float32)
    return larger + tl.log(1.0 + tl.exp(gap))


@triton.jit
def shift_up(scores: tl.tensor, positions: tl.tensor, distance: tl.constexpr) -> tl.tensor:
    """Return `scores[position - distance]` at each position, and -inf before the start."""
    sources = positions - distance
    shifted = tl.gather(scores, tl.maximum(sources, 0), 0)
    return tl.where(sources >= 0, shifted, -float("inf"))


def launch_sizes(width: int) -> dict[str, int]:
    """Return the `BLOCK` and `num_warps` of a kernel that holds `width` lattice nodes at once.

    The block is a power of two, so a whole run compiles only a few variants of each kernel.
    """
    block = max(_WARP_THREADS, triton.next_power_of_2(width))
    return {"BLOCK": block, "num_warps": min(_MOST_WARPS, block // _WARP_THREADS)}
