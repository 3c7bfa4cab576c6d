"""Sets the process's memory management up for moving batches."""

import ctypes
import functools
import gc
import platform

_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD = -1, -2, -3


@functools.cache
def tune_memory() -> None:
    # What is loaded by now lives as long as the process. Every full collection would go through it all again.
    gc.freeze()
    # By default glibc maps and unmaps every large block, and the page faults cost more than decoding the rows.
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        for option, megabytes in ((_MMAP_THRESHOLD, 32), (_TRIM_THRESHOLD, 128), (_TOP_PAD, 64)):
            mallopt(option, megabytes * 2**20)
