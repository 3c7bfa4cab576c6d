"""Sets the process's memory management up for a quick start and for moving batches."""

import ctypes
import functools
import gc
import platform

_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD = -1, -2, -3


def spare_the_collector() -> None:
    """What is imported lives as long as the process, and every full collection would go through it all again."""
    gc.freeze()
    gc.set_threshold(*gc.get_threshold()[:2], 100)


@functools.cache
def tune_for_batches() -> None:
    import pyarrow as pa

    spare_the_collector()
    # By default every large block is mapped and unmapped, and the page faults cost more than decoding the rows.
    if platform.libc_ver()[0] == "glibc":
        pa.set_memory_pool(pa.system_memory_pool())
        mallopt = ctypes.CDLL(None).mallopt
        for option, megabytes in ((_MMAP_THRESHOLD, 32), (_TRIM_THRESHOLD, 128), (_TOP_PAD, 64)):
            mallopt(option, megabytes * 2**20)


def give_back() -> None:
    """The blocks that batches have left behind are of no use to DuckDB, which has an allocator of its own."""
    import pyarrow as pa

    pa.default_memory_pool().release_unused()
