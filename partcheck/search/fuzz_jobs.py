"""The jobs of a fuzzing campaign, each of which may run on another machine: plan it, try a graph, reduce a failure."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from random import Random
from typing import Any, NamedTuple

import msgspec

from partcheck.commands.opening import open_adapted
from partcheck.commands.setups import backend_setups, ignored_op_list, unused_libraries
from partcheck.engine.correspondence import Correspondence, Relation
from partcheck.engine.scenarios import EDGES
from partcheck.errors import PartcheckError, listing
from partcheck.formats.onnx_file import is_onnx
from partcheck.formats.own_folder import contents_of
from partcheck.formats.symbol_file import parse_symbol, symbol_json
from partcheck.generation.layers import layered
from partcheck.generation.patterns import chains, drawn_chain
from partcheck.generation.taste import Feature, GeneratorWeights, node_features, trait_pairs
from partcheck.ir import operators, surgery
from partcheck.ir.blob import Spec
from partcheck.ir.graph import Graph, Node, Tensor
from partcheck.ir.schema import Schema
from partcheck.options import CompareOptions, Options
from partcheck.parallel.workplace import Workplace
from partcheck.protocol.facts import Generated
from partcheck.protocol.jobs import REGROUPING, Generate, ReadSchemas
from partcheck.protocol.provider_jobs import Drawn
from partcheck.results.causes import is_silent
from partcheck.results.finding import Finding
from partcheck.results.report import BuildRecord
from partcheck.runtime.mxnet_build import MXNetBuild
from partcheck.runtime.session import Session
from partcheck.search import repro
from partcheck.search.case import Case, Checked, candidate_framework, check_case, counterexample_of, exporter_of
from partcheck.search.reducer import Reducer
from partcheck.search.traits import traits

INVALID, REFUSED, UNCHANGED = "did not run unpartitioned", "refused", "unchanged"
#: Of the graphs, if the user names models.
SHARE_FROM_MODELS = 0.5
# Gradients, optimisers, fused and quantised kernels, numpy's forms, and what takes files, pointers or subgraphs.
_NOT_A_LAYER = re.compile(
    r"(?i:.*(backward|_update|quantize|intgemm|dgl_|_sg_|_cv|Fused|CachedOp).*)|_np.*|Custom|_N.*"
)
# Unless --scenario says otherwise. `reload` is left out: under `default` it always fails.
_SCENARIO_MIX = [("new-weights",), ("reshape",), ("train",), (EDGES,), *[()] * 6]
# Unless --quantize says otherwise.
_QUANTISER_MIX = {
    "calib_mode": ("naive", "naive", "naive", "none"),
    "quantize_mode": ("smart", "full", "full"),
    "quantize_granularity": ("tensor-wise", "tensor-wise", "channel-wise"),
}


class Plan(msgspec.Struct):
    routes: tuple[str, ...]
    ops: tuple[str, ...]
    #: Of the operators that graphs are made of.
    schemas: list[Schema]
    builds: list[BuildRecord]
    fingerprint: str
    #: They stand unless one of `library_ops` runs.
    doubts: list[str]
    library_ops: list[str]
    remarks: list[str]
    #: The operators that the user has named.
    aim: tuple[str, ...] = ()
    #: The backend takes few operators.
    is_selective: bool = False
    #: What the user's models hold, to start near misses from. For MXNet, chains of nodes; for ONNX, graphs.
    patterns: list[Any] = []


class Draw(NamedTuple):
    """All that decides one graph, and how it is tried."""

    seed: str
    taste: GeneratorWeights
    plan: Plan


class Sample(msgspec.Struct):
    symbol: str = ""
    ops: tuple[str, ...] | None = None
    routes: tuple[str, ...] = ()
    scenarios: tuple[str, ...] = ()
    quantize: dict[str, str] = {}
    #: In place of a symbol.
    onnx: Drawn | None = None

    def file(self) -> tuple[str, bytes]:
        """Returns how the name of its model's file ends, and the contents."""
        return (
            (".onnx", self.onnx.case.model) if self.onnx and self.onnx.case else ("-symbol.json", self.symbol.encode())
        )

    def options(self, options: Options) -> Options:
        """Edges are one scenario of the mix, unless they were asked for or against."""
        edges = (None if EDGES in self.scenarios else False) if options.edges is None else options.edges
        scenarios = tuple(name for name in self.scenarios if name != EDGES)
        ops = options.ops if self.routes else ()  # With no backend, they only aim the generator.
        return options.but(ops=ops, route=self.routes, scenario=scenarios, edges=edges, quantize=self.quantize)


class Failing(msgspec.Struct):
    finding: Finding
    traits: frozenset[str]

    @property
    def rank(self) -> tuple[bool, int]:
        """Silent faults are reduced first, and of those the simplest, which may explain the others."""
        return not is_silent(self.finding), len(self.traits)


class Tried(msgspec.Struct):
    outcome: str
    sample: Sample | None = None
    failures: list[Failing] = []
    offered: list[Feature] = []
    taken: list[Feature] = []
    #: Operators that could not be used.
    failed: list[str] = []
    #: Why the graph did not run.
    problem: str = ""
    #: A failure was seen, but cannot be laid to the candidate.
    doubt: str = ""
    #: The operators of the nodes that were blamed.
    wrong: list[str] = []
    pairs: set[int] = set()


class Reduced(msgspec.Struct):
    #: None if the fault did not show again, or if repro.py did not confirm it.
    failing: Failing | None = None
    contents: dict[str, bytes] = {}
    #: The inputs whose values an ONNX case needs from its file.
    given: tuple[str, ...] = ()


def plan(session: Session, workplace: Workplace, _: None) -> Plan:
    framework, options = workplace.framework(session), workplace.local_options(session)
    theirs = _candidates(session, framework, options)
    names = set(framework.build.ops.values()) & set(theirs.build.ops.values())
    lacking = sorted(filter(_is_layer, set(framework.build.ops.values()) - names))
    remarks = [f"Not tried, since the candidate's build lacks them: {listing(lacking)}."] if lacking else []
    builds = (
        [framework.record()] if theirs is framework else [framework.record("reference"), theirs.record("candidate")]
    )
    if options.export:
        names &= set(exporter_of(session, options.but(ops=())).operators())
        builds = [framework.record("reference"), exporter_of(session, options.but(ops=())).onnx_runtime.record()]
    usable = sorted(name for name in names if _is_layer(name))
    schemas = framework.runtime.require(ReadSchemas(usable), "MXNet's registry cannot be read", "Check the build.")
    setups = backend_setups(theirs, {"": None}, options) if options.backend not in (None, "NONE") else []
    routes = tuple(dict.fromkeys(setup.route for _, setup in setups))
    ops, doubts = theirs.canonical_ops(options.ops)[0], unused_libraries(theirs, options.backend)
    fingerprint = framework.build.fingerprint + theirs.build.fingerprint
    is_selective, own = bool(ignored_op_list(theirs, options.backend)), list(theirs.build.extension_ops)
    return Plan(
        routes,
        ops if routes and not is_selective else (),
        schemas,
        builds,
        fingerprint,
        doubts,
        own,
        remarks,
        ops,
        is_selective,
    )


def patterns_of(session: Session, names: Sequence[str], options: Options, plan: Plan) -> list[Any]:
    for name in filter(is_onnx, names):
        raise PartcheckError(f"{name}: an ONNX model goes with --backend CPU or a provider.")
    graphs = [open_adapted(session, name, options).graph for name in names]
    return chains(graphs, {schema.op for schema in plan.schemas})


def try_graph(session: Session, workplace: Workplace, draw: Draw) -> Tried:
    framework, options, random = workplace.framework(session), workplace.local_options(session), Random(draw.seed)
    graph, missed = _generated(framework, draw, random, options)
    problem, spoilt = "", list[Feature]()
    while graph:
        sample = _sample(graph, draw.plan, options, random)
        try:
            checked = check_case(framework, Case(graph, sample.ops), sample.options(options))
            result = tried(checked, sample, missed, partial(traits, checked, is_reduced=False))
            result.offered += spoilt
            return result
        except PartcheckError as error:
            session.raise_if_machine(error)
            problem = str(error)
        named = [place for place, node in graph.operators() if re.search(rf"node {node.name}\b", problem)]
        missed += [graph.nodes[place].op for place in named] or graph.op_types()
        spoilt += [feature for place in named for feature in node_features(graph.nodes[place], None)]
        graph = _before(graph, named) if named else None
    return Tried(INVALID, offered=spoilt, failed=missed, problem=problem)


def _before(graph: Graph, broken: Sequence[int]) -> Graph | None:
    """Returns what is left of a graph without the nodes that MXNet itself cannot run, and those after them."""
    lost = graph.downstream(broken, lambda node: node.inputs)
    ends = [*graph.heads, *(source for place in sorted(lost) for source in graph.nodes[place].inputs)]
    heads = [each for each in dict.fromkeys(ends) if each.node not in lost and not graph.nodes[each.node].is_variable]
    rest = surgery.with_heads(graph, heads)
    return rest if rest.input_names() else None


def tried(checked: Checked, sample: Sample, missed: list[str], traits_of: Callable[[Finding], frozenset[str]]) -> Tried:
    report, graph, features = checked.report, checked.reference.graph, list(_features(checked))
    offered, taken = [feature for feature, _ in features], [feature for feature, was_taken in features if was_taken]
    is_unchanged = report.is_unchanged or not taken
    if any((finding.kind, finding.stage) == ("error", "export") for finding in report.findings):
        return Tried(REFUSED, offered=offered, failed=missed)  # No wrong file comes of that.
    faults = [finding for finding in report.findings if finding.side == "candidate"]
    failures = [Failing(finding, traits_of(finding)) for finding in faults]
    outcome = UNCHANGED if is_unchanged and not report.findings else report.verdict
    wrong = [graph.nodes[place].op for place in {p for finding in faults for p in finding.places}]
    pairs = {pair for _, node in graph.operators() for pair in trait_pairs(node, _first_input(checked, node))}
    return Tried(outcome, sample, failures, offered, taken, missed, "", _unexplained(checked), wrong, pairs)


def _unexplained(checked: Checked) -> str:
    """Other doubts are of one graph's values alone, as when they are dead."""
    for finding in checked.report.findings:
        if finding.side == "reference":
            return f"The reference departs from a graph. {finding.message}"
    results = (result for trial in checked.trials for result in trial.results.values())
    return next((each.doubts[-1] for each in results if each.control_failure and each.doubts), "")


def reduce_failure(session: Session, workplace: Workplace, item: tuple[Sample, Failing]) -> Reduced:
    (sample, failing), framework = item, workplace.framework(session)
    case, finding = Case(parse_symbol(sample.symbol), sample.ops), failing.finding
    options = sample.options(workplace.local_options(session))
    try:
        checked = check_case(framework, case, options)
        case, finding = counterexample_of(checked.trials, finding) or (case, finding)
        reducer = Reducer(framework, options, finding)
        alone = _guilty_alone(checked, finding) if case is checked.case else None
        first = (alone and reducer.attempt(alone) and reducer.start(alone)) or reducer.start(case)
    except PartcheckError as error:  # The reference itself runs only now and then.
        session.raise_if_machine(error)
        return Reduced()
    if first is None:
        return Reduced()
    steps = [first]
    reducer.shrink(first, steps.append, lambda: False)
    # Whether a stray write crashes depends on the heap, so a plain script may need a larger case than partcheck does.
    for step in sorted({0, len(steps) // 2, len(steps) - 1}, reverse=True):
        best, folder = steps[step], session.new_path()
        shown = reducer.fault_in(best) or finding
        repro.write_case(folder, best, shown, sample.options(workplace.options), reducer.tries)
        if repro.reproduces(_candidates(session, framework, options), folder, bool(options.export)):
            return Reduced(Failing(shown, traits(best, shown, is_reduced=True)), contents_of(folder))
        if is_silent(finding):
            break
    return Reduced()


def _candidates(session: Session, framework: MXNetBuild, options: Options) -> MXNetBuild:
    """The build that the candidate runs on."""
    if isinstance(options, CompareOptions) and not options.export:
        return candidate_framework(session, options)
    return framework


def _is_layer(op: str) -> bool:
    return not (_NOT_A_LAYER.fullmatch(op) or op in operators.CONTROL_FLOW or operators.is_sampler(Node(op, op)))


def _generated(framework: MXNetBuild, draw: Draw, random: Random, options: Options) -> Generated:
    """Networks of the usual layers are what partitioners fuse, so a backend gets more of them."""
    taste, patterns = draw.taste, draw.plan.patterns
    pattern = drawn_chain(random, taste, patterns) if patterns and random.random() < SHARE_FROM_MODELS else ()
    share = 0.3 if taste.is_aimed else 0.6 if draw.plan.routes else 0.1
    knows_nothing = taste.is_selective and not (taste.aim or +taste.taken)
    if not pattern and (knows_nothing or random.random() < share):
        return Generated(layered(random, taste, options.backend in REGROUPING and random.random() < 0.5), [])
    return framework.runtime.attempt(Generate(draw.seed, taste, draw.plan.schemas, pattern)).value or Generated(
        None, []
    )


def _sample(graph: Graph, plan: Plan, options: Options, random: Random) -> Sample:
    ops = plan.ops or None
    if ops is None and options.backend in REGROUPING:
        ops = tuple(op for op in graph.op_types() if random.random() < 0.7) or tuple(graph.op_types())
    drawn = random.choice(_SCENARIO_MIX)
    # Only a backend's float graph can be put through the other scenarios.
    is_plain = not plan.routes or isinstance(options, CompareOptions)
    drawn = () if options.static or options.quantises or (is_plain and drawn != (EDGES,)) else drawn
    mix = {key: random.choice(values) for key, values in _QUANTISER_MIX.items() if options.quantises}
    quantize = {key: value for key, value in mix.items() if value != _QUANTISER_MIX[key][0]} | options.quantize
    routes = (random.choice(plan.routes),) if plan.routes else ()
    return Sample(symbol_json(graph), ops, routes, options.scenario or drawn, quantize)


def _features(checked: Checked) -> Iterator[tuple[Feature, bool]]:
    """Each with whether the candidate took it. One that is no backend takes all."""
    graph, trial = checked.reference.graph, next(iter(checked.trials), None)
    pair = trial.correspondence if trial else Correspondence()
    takes_all, taken = pair.is_foreign and pair.relation is Relation.TENSORS, pair.taken
    region_of = {
        place: region for region in (pair.partition.regions if pair.partition else ()) for place in region.nodes
    }
    for place, node in graph.operators():
        own = ("", node.op), *node_features(node, _first_input(checked, node))
        yield from ((each, takes_all or place in taken) for each in own)
        for source in {source.node for source in node.inputs if not graph.nodes[source.node].is_variable}:
            together = place in region_of and region_of[place] is region_of.get(source)
            yield (graph.nodes[source].op, node.op), takes_all or together


def _first_input(checked: Checked, node: Node) -> Spec | None:
    return checked.reference.model.signature.tensors.get(node.inputs[0]) if node.inputs else None


def _guilty_alone(checked: Checked, finding: Finding) -> Case | None:
    graph, specs = checked.reference.graph, checked.reference.model.signature.tensors
    names = {source: _input_name(graph, source) for source in surgery.sources_of(graph, finding.places)}
    cut = surgery.extract(graph, finding.places, names, specs, surgery.outside_readers(graph))
    return checked.case.with_graph(cut) if cut else None


def _input_name(graph: Graph, tensor: Tensor) -> str:
    node = graph.nodes[tensor.node]
    return node.name if node.is_variable else f"cut{tensor.node}_{tensor.output}"
