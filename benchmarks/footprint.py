"""Wall time and peak memory of a command with all its processes: python benchmarks/footprint.py COMMAND…"""

import contextlib
import resource
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import psutil

_SAMPLE_EVERY_S = 0.1


class Footprint(NamedTuple):
    status: int
    seconds: float
    peak_bytes: int
    cpu_seconds: float


def measure(command: Sequence[str], env: Mapping[str, str] | None = None, memory: bool = True) -> Footprint:
    """Memory is the sum of proportional set sizes, so a shared page counts once. Sampling it costs time."""
    started, peak, used = time.perf_counter(), 0, _children_seconds()
    process = subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while memory and process.poll() is None:
        with contextlib.suppress(psutil.Error):
            root = psutil.Process(process.pid)
            peak = max(peak, sum(each.memory_full_info().pss for each in [root, *root.children(recursive=True)]))
        time.sleep(_SAMPLE_EVERY_S)
    return Footprint(process.wait(), time.perf_counter() - started, peak, _children_seconds() - used)


def _children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


if __name__ == "__main__":
    found = measure(sys.argv[1:])
    print(f"exit {found.status}, {found.seconds:.1f} s, {found.peak_bytes / 1e9:.2f} GB")
