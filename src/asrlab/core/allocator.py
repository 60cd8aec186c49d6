"""Setting up the C library's allocator for large tensors."""

import ctypes
import sys

# Options of glibc's `mallopt`, from <malloc.h>, and the largest values that it accepts.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_M_MMAP_MAX = -4
_MAX_TRIM_BYTES = 2**31 - 1
_MAX_MMAP_THRESHOLD_BYTES = 32 * 2**20


def keep_freed_memory(all_sizes: bool) -> None:
    """Have glibc's `malloc` keep freed blocks for reuse: those up to 32 MiB, or `all_sizes`.

    By default it returns large tensors to the kernel at once, and each step faults them back in.
    """
    if sys.platform != "linux":
        return
    mallopt = getattr(ctypes.CDLL(None), "mallopt", None)
    if mallopt is None:  # another C library
        return
    mallopt(_M_TRIM_THRESHOLD, _MAX_TRIM_BYTES)
    mallopt(_M_MMAP_THRESHOLD, _MAX_MMAP_THRESHOLD_BYTES)
    if all_sizes:
        mallopt(_M_MMAP_MAX, 0)
