"""Quantises a model through MXNet's own functions, as its users do."""

from __future__ import annotations

import inspect
from typing import Any, Iterator, Mapping

import mxnet as mx

from partcheck.ir.blob import TensorFile
from partcheck.protocol.facts import Quantised
from partcheck.protocol.jobs import QUANTISER_OPTIONS, Quantise, typed_options
from partcheck.worker import progress
from partcheck.worker.mx import compat


def quantise(job: Quantise) -> Quantised:
    progress.stage(QUANTISER_OPTIONS)
    quantization = mx.contrib.quantization
    function = getattr(quantization, "quantize_model_onednn", quantization.quantize_model)
    options = _typed(job.options, inspect.signature(function).parameters)
    progress.stage("load")
    symbol = compat.to_symbol(job.target.graph)
    arguments, aux = (
        {name: compat.load(job.weights[name], mx.cpu()) for name in names if name in job.weights}
        for names in (symbol.list_arguments(), symbol.list_auxiliary_states())
    )
    given = {**arguments, **aux}
    progress.stage("quantisation")
    if function is quantization.quantize_model:
        quantization.stats = True  # Entropy calibration demands scipy under this name, and never uses it.
        fused = symbol.get_backend_symbol(job.backend)
        symbol, arguments, aux = function(
            fused, arguments, aux, job.target.data, (), calib_data=_Batches(job), **options
        )
        symbol = symbol.get_backend_symbol(job.backend)
    else:
        loader = mx.gluon.data.DataLoader(range(len(job.batches)), 1, batchify_fn=lambda n: _arrays(job, n[0]))
        symbol, arguments, aux = function(symbol, arguments, aux, job.target.data, calib_data=loader, **options)
    spool, made = TensorFile(job.spool), {**arguments, **aux}
    new = {name: spool.put(array.asnumpy()) for name, array in made.items() if array is not given.get(name)}
    return Quantised(compat.to_graph(symbol), new)


def _typed(options: Mapping[str, str], accepted: Mapping[str, Any]) -> dict[str, Any]:
    for key in options:
        if key not in accepted:
            raise ValueError(f"MXNet {mx.__version__} has no option {key}")
    return typed_options(options)


def _arrays(job: Quantise, number: int) -> list[compat.NDArray]:
    return [compat.load(job.batches[number][name], mx.cpu()) for name in job.target.data]


class _Batches(mx.io.DataIter):  # type: ignore[misc]
    """Each keeps its own shape, which NDArrayIter would not allow."""

    def __init__(self, job: Quantise) -> None:
        specs = {name: job.batches[0][name].spec for name in job.target.data}
        size = specs[job.target.data[0]].shape[0]
        # Without an N in its layout, an input need not have the batch's length.
        self.provide_data = [mx.io.DataDesc(name, *spec, "N" * (spec.shape[0] == size)) for name, spec in specs.items()]
        self.provide_label: list[Any] = []
        self._job = job
        super().__init__(batch_size=size)

    def __iter__(self) -> Iterator[Any]:
        return (mx.io.DataBatch(_arrays(self._job, number)) for number in range(len(self._job.batches)))
