"""Identifies the exact build that is running, so that no cached result outlives it."""

from __future__ import annotations

import hashlib
import os
import re
from pathlib import Path

import mxnet as mx

import partcheck
from partcheck.model import files

_SETTINGS = re.compile(r"(MXNET|OMP|KMP|GOMP|MKL|MKLDNN|DNNL|ONEDNN|OPENBLAS|CUDA|CUDNN|NVIDIA|LD)_|PYTHONPATH")


def fingerprint() -> str:
    # Every library that is mapped: MXNet's own, those that it links, and the backend's.
    libraries = set(re.findall(r"r-xp \S+ \S+ \d+ +(/.*)", Path("/proc/self/maps").read_text(errors="replace")))
    sources = [str(path) for package in (mx, partcheck) for path in Path(package.__path__[0]).rglob("*.py")]
    processor = re.findall(r"^(?:model name|flags).*", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    facts = (
        [(path, _stamp(path)) for path in sorted({*libraries, *sources})],
        sorted((key, value) for key, value in os.environ.items() if _SETTINGS.match(key)),
        processor,
        len(os.sched_getaffinity(0)),
    )
    return hashlib.sha256(ascii(facts).encode()).hexdigest()


def _stamp(path: str) -> object:
    # A library that was replaced after it was mapped is gone, and nothing may be cached for it.
    return files.stamp(path) if os.path.exists(path) else os.urandom(16)
