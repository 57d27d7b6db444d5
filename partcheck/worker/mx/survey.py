"""Finds out what a build can do by trying it."""

from __future__ import annotations

import hashlib
import os
import re
from pathlib import Path

import mxnet as mx

import partcheck
from partcheck.formats import files
from partcheck.ir.bfloat16 import BFLOAT16
from partcheck.ir.blob import Spec
from partcheck.protocol.facts import Build
from partcheck.protocol.jobs import Survey, TryBfloat16
from partcheck.worker import imports
from partcheck.worker.mx import compat
from partcheck.worker.mx.compat import Symbol

_SETTINGS = re.compile(r"(MXNET|OMP|KMP|GOMP|MKL|MKLDNN|DNNL|ONEDNN|OPENBLAS|CUDA|CUDNN|NVIDIA|LD)_|PYTHONPATH")
_USUAL_BACKENDS = (
    *("default", "default_v2", "MKLDNN", "MKLDNN_QUANTIZE", "MKLDNN_POST_QUANTIZE"),
    *("ONEDNN", "ONEDNN_QUANTIZE", "static_shape", "TensorRT"),
)


def try_bfloat16(job: TryBfloat16) -> None:
    data, weight = (compat.zeros(Spec((1, 1, 1, 1), BFLOAT16), compat.context(job.device)) for _ in range(2))
    mx.nd.Convolution(data, weight, kernel=(1, 1), num_filter=1, no_bias=True).wait_to_read()


def survey(job: Survey) -> Build:
    partitions = hasattr(mx.sym.Symbol, "get_backend_symbol")
    offered = {
        "bind": partitions and compat.HAS_LEGACY_EXECUTOR,
        "bind-arrays": partitions and compat.HAS_LEGACY_EXECUTOR,
        "symbol": partitions and not any(map(_partitions_only_at_bind, job.backends)),
        "optimize_for": hasattr(mx.sym.Symbol, "optimize_for"),
        **dict.fromkeys(["gluon", "gluon-static"], hasattr(mx.gluon.HybridBlock, "optimize_for")),
    }
    names = dict.fromkeys((*_USUAL_BACKENDS, *job.backends)) if partitions else {}
    fuses_by_default = not _binds_unpartitioned()  # Before anything has touched the variable.
    return Build(
        version=mx.__version__,
        library=os.path.realpath(mx.base._LIB._name),
        fingerprint=_fingerprint(),
        ops=compat.op_names(),
        backends=tuple(name for name in names if name not in compat.extensions and _is_registered(name)),
        extensions=tuple(compat.extensions),
        extension_ops=tuple(compat.extension_ops),
        routes=tuple(route for route, is_offered in offered.items() if is_offered),
        off_switch=_off_switch(),
        fuses_by_default=fuses_by_default,
        gpus=_gpu_count(),
    )


def _is_registered(backend: str) -> bool:
    try:
        compat.partition_by_op_names(mx.sym.sin(mx.sym.var("data")), backend, ["sin"])
    except mx.base.MXNetError as error:
        return "not found" not in str(error)
    return True


def _partitions_only_at_bind(backend: str) -> bool:
    """Some forks have `get_backend_symbol`, and a backend of their own that was never made to work with it."""
    if backend in (*_USUAL_BACKENDS, *compat.extensions) or not _is_registered(backend):
        return False
    try:
        _fusable().get_backend_symbol(backend)
    except mx.base.MXNetError:
        return True
    return False


def _fusable() -> Symbol:
    """A graph that any backend would fuse."""
    layers = mx.sym.BatchNorm(mx.sym.Convolution(mx.sym.var("data"), kernel=(1, 1), num_filter=8))
    return mx.sym.FullyConnected(mx.sym.Activation(layers, act_type="relu"), num_hidden=8)


def _off_switch() -> str | None:
    for value in ("NONE", None, ""):
        compat.set_bind_backend(value)
        if _binds_unpartitioned():
            return value
    compat.set_bind_backend(None)
    _binds_unpartitioned(must_bind=True)  # If no bind works at all, MXNet's own error says why.
    raise RuntimeError(f"no value of {compat.BACKEND_VARIABLE} stops this build from partitioning at bind")


def _binds_unpartitioned(must_bind: bool = False) -> bool:
    """Binds a fusable graph, and reads back what the executor runs."""
    if not compat.HAS_LEGACY_EXECUTOR:
        return True
    try:
        executor = _fusable().simple_bind(mx.cpu(), grad_req="null", data=(1, 8, 2, 2))
    except RuntimeError:
        if must_bind:
            raise
        return False
    return compat.executed_ops(executor) == ["Convolution", "BatchNorm", "Activation", "FullyConnected"]


def _gpu_count() -> int:
    try:
        return int(mx.context.num_gpus())
    except (AttributeError, mx.base.MXNetError):  # A release before 1.3, or a CUDA build without a driver.
        return 0


def _fingerprint() -> str:
    """Identifies the exact build that is running, so that no cached result outlives it."""
    # Every library that is mapped: MXNet's own, those that it links, and the backend's.
    libraries = set(re.findall(r"r-xp \S+ \S+ \d+ +(/.*)", Path("/proc/self/maps").read_text(errors="surrogateescape")))
    sources = [str(path) for package in (mx, partcheck) for path in Path(package.__path__[0]).rglob("*.py")]
    processor = re.findall(r"^(?:model name|flags).*", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    facts = (
        [(path, _stamp(path)) for path in sorted({*libraries, *sources})],
        os.urandom(16) if imports.done else None,  # The user's Python may import more at any time.
        sorted((key, value) for key, value in os.environ.items() if _SETTINGS.match(key)),
        processor,
        len(os.sched_getaffinity(0)),
    )
    return hashlib.sha256(ascii(facts).encode()).hexdigest()


def _stamp(path: str) -> object:
    # A library that was replaced after it was mapped is gone, and nothing may be cached for it.
    return files.stamp(path) if os.path.exists(path) else os.urandom(16)
