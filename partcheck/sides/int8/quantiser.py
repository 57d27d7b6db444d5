"""A backend that quantises. Examining it runs the quantiser, and gives the quantised model as the side to check."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from partcheck.diagnostics.failures import failure_finding
from partcheck.diagnostics.interface import unfilled_inputs
from partcheck.engine.reference import Reference
from partcheck.engine.result import Result
from partcheck.engine.scope import Scope
from partcheck.engine.side import Side
from partcheck.errors import PartcheckError
from partcheck.formats.checkpoint import Model
from partcheck.ir import operators
from partcheck.ir.blob import Blob
from partcheck.ir.quantised import is_quantised
from partcheck.models.feeds import Feeds
from partcheck.models.prepared import PreparedModel
from partcheck.numerics.quanta import Calibration
from partcheck.protocol.jobs import QUANTISER_OPTIONS, Quantise
from partcheck.runtime.runtime import JobError
from partcheck.sides.int8.side import QuantisedSide
from partcheck.sides.mxnet import MXNetSide


@dataclass(frozen=True, eq=False)
class QuantiserSide(MXNetSide):
    def examine(self, reference: Reference, scope: Scope) -> tuple[Side, Result]:
        feeds, model, setup, scenario = self.feeds, self.model, self.setup, reference.default_scenario
        assert setup.backend and setup.quantise is not None
        samples = [feeds, *map(feeds.on_files, scope.data_set.samples[1:] if scope.data_set else ())]
        job = Quantise(
            model.target, setup.backend, setup.quantise, feeds.weights, list(map(_batch, samples)), feeds.new_path()
        )
        outcome = model.attempt(job, "quantising")
        if outcome.failure and outcome.failure.stage == QUANTISER_OPTIONS:
            raise PartcheckError(f"--quantize: {outcome.failure.line}. Drop it, or choose another build.")
        if outcome.failure:
            return self, reference.control.account_for(self, outcome.failure, lambda it: it.run(scenario, None, False))
        assert outcome.value
        graph, weights = outcome.value.graph, feeds.weights | outcome.value.weights
        if not is_quantised(graph):
            return self, Result(doubts=[f"{setup.backend} quantised no operator, so nothing was put to the test."])
        if unfilled := set(graph.input_names()) - weights.keys() - set(model.graph.input_names()):
            return self, Result([unfilled_inputs(tuple(sorted(unfilled)))])
        source = Model("the quantised model", graph, weights, model.source.params_file, borrows=True)
        try:
            own = Feeds(PreparedModel(model.framework, source, model.inputs, feeds.passes[0]))
        except JobError as error:
            assert error.failure
            return self, Result([failure_finding(reference.graph, error.failure)])
        return QuantisedSide.of(reference, own, replace(setup, ops=None), self._calibration(), self).examine(
            reference, scope
        )

    def _calibration(self) -> Calibration:
        options = self.setup.quantise or {}
        if any(operators.is_random(node, training=False) for node in self.model.graph.nodes):
            return Calibration.UNRELATED  # The quantiser saw other draws.
        sees_all = options["calib_mode"] == "naive" and not any(key.startswith("num_calib") for key in options)
        return Calibration.EXACT if sees_all else Calibration.CLIPPED


def _batch(sample: Feeds) -> dict[str, Blob]:
    batch = sample.draw_data(sample.model.signature, 0)
    for name, path in sample.model.inputs.files.items():
        if name in batch and not np.isfinite(batch[name].load()).all():
            raise PartcheckError(
                f"{path} holds NaN or infinity, which no range can be calibrated on. Mend it, or leave it out."
            )
    return batch
