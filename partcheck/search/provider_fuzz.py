"""The jobs of a fuzzing campaign against ONNX Runtime: plan it, try a model, reduce a failure."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from pathlib import Path
from random import Random
from typing import Any

from partcheck.commands.providers import open_provider
from partcheck.engine.scenarios import EDGES
from partcheck.errors import PartcheckError, suggest
from partcheck.formats import files
from partcheck.formats.onnx_file import is_onnx
from partcheck.formats.own_folder import contents_of
from partcheck.generation.taste import needs
from partcheck.ir.onnx_operators import PROTO
from partcheck.options import Options
from partcheck.parallel.workplace import Workplace
from partcheck.protocol.onnx_jobs import CPU_PROVIDER
from partcheck.protocol.provider_jobs import Drawn, GenerateOnnx, ReadOnnxPatterns, ReadOnnxSchemas, SimplifyOnnx
from partcheck.results import causes
from partcheck.results.finding import Finding
from partcheck.runtime.session import Session
from partcheck.search import provider_case
from partcheck.search.case import Checked
from partcheck.search.fuzz_jobs import INVALID, SHARE_FROM_MODELS, Draw, Failing, Plan, Reduced, Sample, Tried, tried
from partcheck.search.provider_case import Shown

_SHARE_WITH_EDGES = 0.25
# The CPU provider's kernels are the reference's own, so only its passes can be at fault.
_NEAR_MISSES_ON_CPU, _NEAR_MISSES = 0.9, 0.45
# An error this small in float64 says that it was computed in float32, whatever the operator.
_FLOAT32_ERROR = 1e-4


def plan(session: Session, workplace: Workplace, _: None) -> Plan:
    options = workplace.local_options(session)
    framework, _runtime, provider = open_provider(session, options.but(ops=()))
    schemas = framework.runtime.require(ReadOnnxSchemas(), "ONNX's operators cannot be read", "Install onnx again.")
    known = {schema.op.removeprefix("onnx::"): schema.op for schema in schemas}
    for op in set(options.ops) - known.keys():
        raise PartcheckError(f"--ops {op}: fuzz generates no such ONNX operator. {suggest(op, known)}")
    record = framework.record("both")
    plugins = [hashlib.sha1(Path(name).read_bytes()).hexdigest() for name in options.library]
    aim = tuple(map(known.__getitem__, options.ops))
    return Plan((), (), schemas, [record], repr((provider, plugins)), [], [], [], aim)


def patterns_of(session: Session, names: Sequence[str], options: Options, plan: Plan) -> list[Any]:
    patterns = []
    for name in names:
        if not is_onnx(name):
            raise PartcheckError(f"{name}: a provider runs .onnx files. Write one with partcheck export.")
        files.first_bytes(Path(name))
        runtime = open_provider(session, options.but(ops=()))[0].runtime
        patterns += runtime.require(ReadOnnxPatterns(name), f"{name} cannot be read", "Give a valid ONNX file.")
    return patterns


def try_graph(session: Session, workplace: Workplace, draw: Draw) -> Tried:
    options, random = workplace.local_options(session).but(ops=()), Random(draw.seed)
    framework, _, provider = open_provider(session, options)
    share = _NEAR_MISSES_ON_CPU if provider.name == CPU_PROVIDER else _NEAR_MISSES
    pattern = random.choice(draw.plan.patterns) if draw.plan.patterns and random.random() < SHARE_FROM_MODELS else b""
    drawn = framework.runtime.attempt(GenerateOnnx(draw.seed, draw.taste, share, pattern)).value or Drawn(None)
    if not drawn.case:
        return Tried(INVALID, failed=list(drawn.missed))
    sample = Sample(scenarios=options.scenario or (EDGES,) * (random.random() < _SHARE_WITH_EDGES), onnx=drawn)
    try:
        checked = provider_case.check_case(session, drawn.case, sample.options(options))
    except PartcheckError as error:
        session.raise_if_machine(error)
        return Tried(INVALID, failed=list(drawn.missed), problem=str(error))
    return tried(checked, sample, list(drawn.missed), lambda finding: _traits(checked, finding, drawn.change))


def reduce_failure(session: Session, workplace: Workplace, item: tuple[Sample, Failing]) -> Reduced:
    (sample, failing), drawn = item, item[0].onnx
    assert drawn and drawn.case
    options, change = sample.options(workplace.local_options(session).but(ops=())), drawn.change
    shown = None
    # If the pattern itself fails, the change has nothing to do with it.
    for case in filter(None, [drawn.pattern, drawn.case]):
        try:
            checked = provider_case.check_case(session, case, options)
        except PartcheckError as error:
            session.raise_if_machine(error)
            continue
        if finding := causes.same_defect_among(checked.report.findings, failing.finding):
            shown, change = provider_case.cut_out(checked, finding, options), change * (case is drawn.case)
            break
    if not shown:
        return Reduced()
    shown = _simplest(session, shown, options) if len(shown.finding.places) == 1 else shown
    folder = provider_case.written(shown, workplace.options)
    if not provider_case.reproduces(shown, folder):
        return Reduced()
    traits = _traits(shown.checked, shown.finding, change, is_reduced=True)
    return Reduced(Failing(shown.finding, traits), contents_of(folder), shown.case.given)


def _simplest(session: Session, shown: Shown, options: Options) -> Shown:
    """Drops each attribute and dtype that the fault does not need."""
    runtime = shown.checked.reference.model.framework.runtime
    while True:
        simpler = runtime.attempt(SimplifyOnnx(shown.case)).value or ()
        failing = (provider_case.shows(session, case, shown.finding, options) for case in simpler)
        if not (better := next(filter(None, failing), None)):
            return shown
        shown = better


def _traits(checked: Checked, finding: Finding, change: str, is_reduced: bool = False) -> frozenset[str]:
    """A fault of one node goes by its attributes, and that of a fusion by its pass or nodes and the near miss."""
    graph, specs = checked.reference.graph, checked.reference.model.signature.tensors
    nodes = [graph.nodes[place] for place in finding.places if PROTO in graph.nodes[place].attrs]
    if not causes.is_silent(finding):
        return frozenset({finding.cause})
    dtypes = {specs[source].dtype for node in nodes[:1] for source in node.inputs[:1] if source in specs} - {"float32"}
    if is_reduced and dtypes == {"float64"} and 0 < (finding.error or 0) < _FLOAT32_ERROR:
        return frozenset(dtypes)
    if len(nodes) == 1 and not finding.optimisation:
        return frozenset({*dtypes, *needs(nodes[0])})
    fused = [finding.optimisation] if finding.optimisation else [node.op for node in nodes] or [finding.cause]
    return frozenset(filter(None, [*dtypes, *fused, change]))
