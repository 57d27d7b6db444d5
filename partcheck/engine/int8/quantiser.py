"""Turns a candidate whose backend quantises into the quantised model that it makes."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from partcheck.checks.failures import failure_finding
from partcheck.checks.interface import unfilled_inputs
from partcheck.engine.candidate import Candidate, Kinship
from partcheck.engine.reference import Reference
from partcheck.engine.result import ScenarioResult
from partcheck.errors import PartcheckError
from partcheck.formats.checkpoint import Model
from partcheck.ir import operators
from partcheck.ir.quantised import is_quantised
from partcheck.models.dataset import DataSet
from partcheck.models.feeds import Feeds
from partcheck.models.prepared import PreparedModel
from partcheck.numerics.quanta import Calibration
from partcheck.protocol.jobs import QUANTISER_OPTIONS, Quantise
from partcheck.runtime.runtime import JobError


def quantised(reference: Reference, candidate: Candidate, data_set: DataSet | None) -> Candidate | ScenarioResult:
    """Or what came of it instead."""
    feeds, model, setup = candidate.feeds, candidate.model, candidate.setup
    assert setup.backend and setup.quantise is not None
    others = [feeds.on_files(files) for files in data_set.samples[1:]] if data_set else []
    batches = [feeds.passes[0], *(each.draw_data(each.model.signature, 0) for each in others)]
    for sample, batch in zip([feeds, *others], batches):
        for name, path in sample.model.inputs.files.items():
            if name in batch and not np.isfinite(batch[name].load()).all():
                raise PartcheckError(
                    f"{path} holds NaN or infinity, which no range can be calibrated on. Mend it, or leave it out."
                )
    job = Quantise(model.target, setup.backend, setup.quantise, feeds.weights, batches, feeds.new_path())
    outcome = model.attempt(job, "quantising")
    if outcome.failure and outcome.failure.stage == QUANTISER_OPTIONS:
        raise PartcheckError(f"--quantize: {outcome.failure.line}. Drop it, or choose another build.")
    if outcome.failure:
        scenario = reference.default_scenario
        return reference.control.account_for(candidate, outcome.failure, lambda it: it.run(scenario, None, False))
    assert outcome.value
    graph, weights = outcome.value.graph, feeds.weights | outcome.value.weights
    if not is_quantised(graph):
        return ScenarioResult(doubts=[f"{setup.backend} quantised no operator, so nothing was put to the test."])
    if unfilled := set(graph.input_names()) - weights.keys() - set(model.graph.input_names()):
        return ScenarioResult([unfilled_inputs(tuple(sorted(unfilled)))])
    source = Model("the quantised model", graph, weights, model.source.params_file, borrows=True)
    try:
        own = Feeds(PreparedModel(model.framework, source, model.inputs, feeds.passes[0]))
    except JobError as error:
        assert error.failure
        return ScenarioResult([failure_finding(reference.graph, error.failure)])
    # A stated tolerance is for the outputs, against float.
    kinship = Kinship.OTHER_MODEL if reference.tolerance.explicit else Kinship.QUANTISED
    made = Candidate.standing_in_for(reference.feeds, own, kinship, replace(setup, ops=None), candidate.label)
    return replace(made, source=candidate, calibration=_calibration(candidate))


def _calibration(candidate: Candidate) -> Calibration:
    options = candidate.setup.quantise or {}
    if any(operators.is_random(node, training=False) for node in candidate.model.graph.nodes):
        return Calibration.UNRELATED  # The quantiser saw other draws.
    sees_all = options["calib_mode"] == "naive" and not any(key.startswith("num_calib") for key in options)
    return Calibration.EXACT if sees_all else Calibration.CLIPPED
