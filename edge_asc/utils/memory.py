"""Control of glibc's allocator, for a listener that runs for months; see mallopt(3)."""

import ctypes

_M_ARENA_MAX = -8  # From malloc.h.

_libc = ctypes.CDLL(None)


def use_single_arena() -> None:
    """Make later threads allocate from the main heap. No call can shrink a thread's own heap."""
    _libc.mallopt(_M_ARENA_MAX, 1)


def release_free_memory() -> None:
    """Return the heap's free pages to the kernel."""
    _libc.malloc_trim(0)
