"""Keeps the C allocator from handing each batch's buffers back to the system.

By default glibc maps and unmaps every large block, and the page faults then cost more than decoding the rows.
"""

import ctypes
import platform

_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD = -1, -2, -3


def reuse_large_blocks() -> None:
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        for option, megabytes in ((_MMAP_THRESHOLD, 32), (_TRIM_THRESHOLD, 128), (_TOP_PAD, 64)):
            mallopt(option, megabytes * 2**20)
