"""Process-wide settings, which a command may make and a library may not."""

import atexit
import ctypes
import gc
import os
import sys

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # From glibc's malloc.h.


def tune_runtime() -> None:
    """Must come before numpy and polars are imported."""
    # Our matrices are small, and idle BLAS threads spin on cores that the sensor needs.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports make most of our objects, and none of those is garbage. A search among them takes 0.2 s.
    gc.set_threshold(1_000_000)
    sys.setswitchinterval(0.0002)  # A thread back from a kernel should not wait 5 ms for the GIL.
    atexit.register(gc.freeze)  # Searching numba's objects for garbage would only delay the exit.

    # One thread allocates a batch and another frees it. The next batch should get that memory, which
    # would otherwise go back to the kernel and be faulted in again. polars has an allocator of its own.
    os.environ.setdefault("_RJEM_MALLOC_CONF", "narenas:1,dirty_decay_ms:1000,muzzy_decay_ms:0")
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_ARENA_MAX, 1)
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 64 << 20)
