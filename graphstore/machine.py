"""Processor settings and capabilities that builds and training share."""

import functools
import io
import os


def limit_openmp_spin_count() -> None:
    """Limit the busy-waiting of OpenMP threads. Call it before importing torch, and only in hopgraph's processes.

    With the default spin count, training is 5 to 100 times slower when another process competes for a core.
    """
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")


@functools.cache
def cpu_has_bf16() -> bool:
    """Return whether the CPU has bfloat16 instructions. Without them, bfloat16 is emulated and slower than float32."""
    with open("/proc/cpuinfo") if os.path.exists("/proc/cpuinfo") else io.StringIO() as cpu_info:
        return "avx512_bf16" in cpu_info.read()
