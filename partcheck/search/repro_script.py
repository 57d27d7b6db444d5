"""The text of repro.py: what it runs, and which symptoms are those of its fault."""

from __future__ import annotations

import os
from importlib import resources

import jinja2

from partcheck.engine.scenarios import GRADIENTS
from partcheck.ir import operators
from partcheck.numerics.precision import MASK, Precision, coarsest
from partcheck.options import CompareOptions, Options
from partcheck.privacy import without_secret_variables
from partcheck.protocol.channel import Import
from partcheck.protocol.jobs import typed_options
from partcheck.protocol.onnx_jobs import CPU_PROVIDER, NATIVE_OPSET, PROVIDER_SETTINGS
from partcheck.results import causes
from partcheck.results.finding import Finding
from partcheck.search.case import Checked
from partcheck.search.witness import Witness
from partcheck.sides.onnx_file.side import OnnxSide

FORMAT = 1
_HANG_LIMIT_S = 60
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

    return _template("repro.py.jinja").render(
        format=FORMAT,
        finding=finding,
        options=options,
        env=without_secret_variables(options.env),
        version=model.framework.record().version,
        ops=checked.case.ops,
        libraries=[os.path.abspath(library) for library in options.library],
        imports=[tuple(Import.of(name)) for name in options.import_],
        shapes={name: signature.inputs[name].shape for name in (*model.data, *signature.given_shapes)},
        dtypes=signature.given_dtypes,
        data=list(model.data),
        sparse=dict(model.target.sparse),
        numpy_style=model.graph.is_numpy_style,
        passes=passes,
        training=training,
        gradients=finding.scenario == GRADIENTS,
        random=random,
        symptoms=symptoms,
        quantise=quantise and typed_options(quantise),
        witness=witness,
        errors=_error_texts(finding),
        compares_output_forms=causes.is_wrong_output_form(finding),
        infers=not passes and finding.kind in ("shape", "dtype"),
        has_cycle=finding.cause == causes.CYCLE,
        allowed=list(options.scope.allowing(partition).allowed_changes),
        rewrites=bool(partition and signature.inputs.keys() & partition.supplied),
        stated=stated,
        limit=0.3 if random else _limit(finding, precision),
        nudge=precision.nudge if is_numeric and not (random or stated) else None,
        mask=MASK,
        tiny=precision.tiny,
        tries=1 if tries == 1 else 4 * tries,
        hang_limit=options.timeout or _HANG_LIMIT_S,
    )


def onnx_script_text(checked: Checked, finding: Finding, options: Options) -> str:
    files = (trial.candidate.file for trial in checked.trials if isinstance(trial.candidate, OnnxSide))
    provider = next((file.provider for file in files), CPU_PROVIDER)
    return _template("repro_onnx.py.jinja").render(
        format=FORMAT,
        finding=finding,
        errors=_error_texts(finding),
        limit=_limit(finding, _precision(checked, options)),
        provider=provider,
        settings=PROVIDER_SETTINGS.get(provider, {}),
        exports=bool(options.export),
        opset=options.opset or NATIVE_OPSET,
        labels=sorted(operators.unread_labels(checked.reference.graph) & set(checked.reference.model.data)),
    )


def build_script_text(checked: Checked, finding: Finding, options: CompareOptions) -> str:
    own = options.of_side("candidate")
    return _template("repro_build.py.jinja").render(
        format=FORMAT,
        finding=finding,
        errors=_error_texts(finding),
        crashes=finding.kind == "crash",
        libraries=[os.path.abspath(library) for library in options.library],
        device=own.device,
        limit=_limit(finding, _precision(checked, options)),
        version=checked.report.version_of("candidate"),
        outputs=len(checked.case.graph.heads),
        env=without_secret_variables(own.env)
        | ({"MXNET_SUBGRAPH_BACKEND": options.backend} if options.backend else {}),
    )


def _template(name: str) -> jinja2.Template:
    loader = jinja2.FunctionLoader(lambda name: resources.files(__package__).joinpath(name).read_text())
    environment = jinja2.Environment(loader=loader, trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True)
    environment.filters["python"] = ascii  # Names from the model reach the script only as literals.
    return environment.get_template(name)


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
