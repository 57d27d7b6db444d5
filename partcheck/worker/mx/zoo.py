"""Builds GluonCV models. Nothing is downloaded: only the symbol and its constants are taken."""

from __future__ import annotations

import os
from typing import Any

import mxnet as mx

from partcheck.protocol.jobs import ExportZooModel
from partcheck.worker import progress


def export(job: ExportZooModel) -> list[str]:
    progress.stage("import")
    from gluoncv.model_zoo import model_store, model_zoo

    model_store.download = _refuse_download  # Some factories fetch trained weights whatever they are told.
    names = sorted(model_zoo.get_model_list())
    if job.name in names:
        progress.stage("export")
        network = _untrained(model_zoo._models[job.name])
        outputs = network(mx.sym.var("data"))
        symbol = mx.sym.Group(_flattened(outputs))
        used = set(symbol.list_inputs())
        parameters = network.collect_params().items()
        constants = {name: p.value for name, p in parameters if name in used and isinstance(p, mx.gluon.Constant)}
        folder, prefix = os.path.split(job.prefix)
        os.chdir(folder)  # MXNet takes only UTF-8 paths.
        mx.nd.save(f"{prefix}.constants", constants)
        symbol.save(f"{prefix}-symbol.json")
    return names


def _untrained(factory: Any) -> Any:
    """Many pass their options on unseen, so only a call tells whether they have a backbone to fetch."""
    try:
        return factory(pretrained=False, pretrained_base=False)
    except (TypeError, Warning):  # Darknet raises a Warning for an option that it does not know.
        return factory(pretrained=False)


def _refuse_download(*_: Any, **__: Any) -> None:
    raise RuntimeError("it cannot be built without trained weights, and partcheck downloads none")


def _flattened(outputs: Any) -> list[Any]:
    return [leaf for part in outputs for leaf in _flattened(part)] if isinstance(outputs, (list, tuple)) else [outputs]
