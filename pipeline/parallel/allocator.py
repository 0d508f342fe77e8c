"""Control of the C library's memory allocator."""

import ctypes
import gc
import platform


def keep_freed_memory() -> None:
    """Stop glibc from handing large blocks back at once, after which every batch pays for page faults again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, top_pad, mmap_threshold = -1, -2, -3  # from malloc.h
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_threshold, 32 * 2**20)
        libc.mallopt(trim_threshold, 128 * 2**20)
        libc.mallopt(top_pad, 64 * 2**20)  # or the heaps of other threads are unmapped whenever they are empty


def return_freed_memory() -> None:
    """Hand back what a finished stage has freed, so that it does not count against the next one's budget."""
    gc.collect()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
