"""The text of repro.py: what it runs, and which symptoms are those of its fault."""

from __future__ import annotations

import os
import re
from importlib import resources

from partcheck.engine.scenarios import GRADIENTS
from partcheck.ir import operators
from partcheck.numerics.precision import MASK, Precision, coarsest
from partcheck.options import CompareOptions, Options
from partcheck.privacy import is_secret, without_secret_variables
from partcheck.protocol.channel import Import
from partcheck.protocol.jobs import typed_options
from partcheck.protocol.onnx_jobs import CPU_PROVIDER, NATIVE_OPSET, PROVIDER_SETTINGS
from partcheck.results import causes
from partcheck.results.finding import Finding
from partcheck.search.case import Checked
from partcheck.search.witness import Witness
from partcheck.sides.onnx_file.side import ROUTE, OnnxSide
from partcheck.sides.provider.side import ProviderSide

FORMAT = 1
_HANG_LIMIT_S, _START_S = 60, 30
_WRONG_OUTPUTS = ["outputs", "shape", "dtype", "output count"]
#: The words with which releases of MXNet fail on a flawed partition.
_STRUCTURE_ERRORS = {
    causes.CYCLE: ["loop in the graph", "Check failed it node index end", "Map base at"],
    causes.REGION_WITHOUT_INPUTS: ["no inputs in computation graph", "requires at least input"],
}
_INTERFACE_SYMPTOMS = {
    causes.LOST_INPUTS: "input names",
    causes.GAINED_INPUTS: "input names",
    causes.OUTPUT_COUNT: "output count",
}


def script_text(
    checked: Checked, finding: Finding, options: Options, tries: int, passes: int, witness: Witness | None
) -> str:
    model = checked.reference.model
    signature, training = model.signature, finding.scenario in ("train", GRADIENTS)
    random = any(operators.is_random(node, training) for node in model.graph.nodes)
    stated = None if random else options.tolerance.explicit
    precision = _precision(checked, options)
    is_numeric = finding.kind in ("values", "gradients")
    trial = checked.trial_of(finding)
    partition, quantise = trial.correspondence.partition, trial.candidate.setup.quantise
    symptoms = _symptoms(finding, tries)
    if quantise is not None and finding.kind in ("values", "range") and "inputs" not in symptoms:
        symptoms = ["tensor"] if witness else ["outputs"] if stated else []

    return _script(
        "backend" if quantise is None else "quantiser",
        checked,
        finding,
        options,
        symptoms=symptoms,
        tries=1 if tries == 1 else 4 * tries,
        backend=options.backend,
        then=list(options.then),
        ops=list(checked.case.ops or ()),
        options=without_secret_variables(options.backend_option),
        route=finding.route,
        flags=dict.fromkeys(["static_alloc", "static_shape"] if finding.route == "gluon-static" else [], True),
        scenario=finding.scenario,
        shapes={name: signature.inputs[name].shape for name in (*model.data, *signature.given_shapes)},
        dtypes=signature.given_dtypes,
        data=list(model.data),
        sparse=dict(model.target.sparse),
        passes=passes,
        training=training,
        gradients=finding.scenario == GRADIENTS,
        random=random,
        quantise=quantise and typed_options(quantise),
        original=witness and tuple(witness.original),
        quantised=witness and tuple(witness.quantised),
        in_pass=witness and witness.in_pass,
        compares_output_forms=causes.is_wrong_output_form(finding),
        infers=not passes and finding.kind in ("shape", "dtype"),
        may_change=list(options.scope.allowing(partition).allowed_changes),
        rewrites=bool(partition and signature.inputs.keys() & partition.supplied),
        stated=stated,
        limit=0.3 if random else _limit(finding, precision),
        nudge=precision.nudge if is_numeric and not (random or stated) else None,
        mask=MASK,
        tiny=precision.tiny,
    )


def comparison_text(checked: Checked, finding: Finding, options: Options) -> str:
    """Returns the script for a candidate that is no backend: another build, an ONNX file or MXNet's exporter."""
    graph, provider, backend = checked.reference.graph, None, options.backend
    if finding.route == ROUTE:
        files = (trial.candidate.file for trial in checked.trials if isinstance(trial.candidate, OnnxSide))
        name = next((file.provider for file in files), CPU_PROVIDER)
        provider, backend = (name, PROVIDER_SETTINGS.get(name, {})), "NONE"
    if isinstance(options, CompareOptions):
        options = options.of_side("reference" if provider else "candidate")
    return _script(
        "outputs",
        checked,
        finding,
        options.but(env=options.env | ({"MXNET_SUBGRAPH_BACKEND": backend} if backend else {})),
        symptoms=[finding.kind] if finding.kind in ("error", "crash", "hang") else _WRONG_OUTPUTS,
        tries=1,
        backend=backend,
        limit=_limit(finding, _precision(checked, options)),
        outputs=len(graph.heads),
        provider=provider,
        opset=(options.opset or NATIVE_OPSET) if options.export else None,
        labels=sorted(operators.unread_labels(graph) & set(checked.reference.model.data)),
    )


def session_text(checked: Checked, finding: Finding, options: Options, passes: list[str]) -> str:
    """Returns the script for an ONNX model on a provider. `passes` has the prefix of each pass's arrays."""
    side = checked.trials[0].candidate
    assert isinstance(side, ProviderSide)
    return _script(
        "session",
        checked,
        finding,
        options,
        symptoms=_WRONG_OUTPUTS if causes.is_silent(finding) else [finding.kind],
        tries=1,
        provider=side.provider.name,
        settings=without_secret_variables(side.provider.settings),
        entries=without_secret_variables(side.provider.entries),
        level=side.provider.level,
        modules=side.provider.modules,
        passes=passes,
        limit=_limit(finding, _precision(checked, options)),
    )


def _script(check: str, checked: Checked, finding: Finding, given: Options, **own: object) -> str:
    """Joins the harness and one check from worker/repro. Names from the model reach them only as literals."""
    facts = {
        "format": FORMAT,
        "fault": finding.cause,
        "seen_on": checked.report.version_of("candidate"),
        "errors": _error_texts(finding),
        "env": without_secret_variables(given.env),
        "secrets": sorted(filter(is_secret, given.backend_option)),
        "device": given.device,
        "libraries": [os.path.abspath(library) for library in given.library],
        "imports": [tuple(Import.of(name)) for name in given.import_],
        "numpy_style": checked.reference.graph.is_numpy_style,
        "timeout": (given.timeout or _HANG_LIMIT_S) + _START_S,
        **own,
    }
    folder = resources.files("partcheck") / "worker" / "repro"
    harness, body = ((folder / f"{name}.py").read_text() for name in ("harness", check))
    case = "".join(f"    {key}={value!a},\n" for key, value in facts.items())
    body = re.sub(r"from (__future__|partcheck\S+) import .*\n\n", "", body)
    return harness.replace("CASE = SimpleNamespace()", f"CASE = SimpleNamespace(\n{case})") + "\n\n" + body


def _precision(checked: Checked, options: Options) -> Precision:
    signature = checked.reference.model.signature
    specs = (*signature.inputs.values(), *signature.tensors.values())
    return coarsest(["float32", options.precision or "", *(spec.dtype for spec in specs)])


def _limit(finding: Finding, precision: Precision) -> float:
    """Halfway, on a log scale, between what rounding explains and what was seen.

    An error that is less than rounding explains lies in a small channel.
    """
    rounding, error = max(finding.budget or 0, precision.plain), min(finding.error or 1, 1)
    return float(f"{(rounding * (error if error > rounding else max(rounding, precision.channel))) ** 0.5:.2g}")


def _symptoms(finding: Finding, tries: int) -> list[str]:
    changes_inputs = finding.cause in (causes.OVERWRITTEN_INPUT, causes.TRAINING_STATES)
    symptoms = {
        "values": ["inputs" if changes_inputs else "outputs"],
        "interface": [_INTERFACE_SYMPTOMS.get(finding.cause, "auxiliary states")],
        # Lost, doubled or unlisted nodes do not show to a user.
        "structure": ["error"] if finding.cause in _STRUCTURE_ERRORS else [],
    }.get(finding.kind, [finding.kind])
    is_race = causes.is_race(finding) or (tries > 1 and finding.kind in ("values", "crash"))
    return list(dict.fromkeys([*symptoms, "outputs", "crash"])) if is_race else symptoms


def _error_texts(finding: Finding) -> list[str]:
    return (
        [" ".join(causes.error_words(finding))] if finding.kind == "error" else _STRUCTURE_ERRORS.get(finding.cause, [])
    )
