"""The checks by name, on facts made for the purpose: no release commits some of these faults."""

from dataclasses import replace

import nets
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from partcheck.commands.verify import verify
from partcheck.diagnostics.interface import check_interface
from partcheck.diagnostics.shapes import check_shapes
from partcheck.diagnostics.structure import check_structure
from partcheck.formats.symbol_file import write_symbol
from partcheck.ir.blob import Spec
from partcheck.ir.builder import Builder
from partcheck.ir.graph import Graph, Node, Tensor
from partcheck.ir.partition import read_partition
from partcheck.options import Options
from partcheck.protocol.facts import Bound, Signature, Specs

GRAPH = nets.chain("sin", "cos")
SPEC = Spec((2, 3), "float32")


def as_one_region(graph):
    variables = [node for _, node in graph.variables()]
    region = Node("_CachedOp", "region", tuple(map(Tensor, range(len(variables)))), subgraphs=(graph,))
    return Graph.build([*variables, region], [Tensor(len(variables), k) for k in range(len(graph.heads))])


@given(nets.graphs(repeated_names=True))
def test_nodes_are_found_again_though_all_have_one_name(graph):
    partition = read_partition(graph, as_one_region(graph))
    assert partition.taken == {place for place, _ in graph.operators()}
    assert (partition.lost, partition.doubled, partition.changed) == ((), (), True)


@given(nets.graphs())
def test_a_graph_is_its_own_unchanged_partition(graph):
    assert not read_partition(graph, graph).changed


@settings(max_examples=15)
@given(nets.graphs(repeated_names=True), st.sets(st.sampled_from(["sin", "tanh", "elemwise_add"]), min_size=1))
def test_real_partitions_raise_no_false_alarm(session, tmp_path_factory, graph, ops):
    path = tmp_path_factory.getbasetemp() / "drawn.json"
    write_symbol(path, graph)
    options = Options(backend="default", ops=tuple(ops), shape=dict.fromkeys(graph.input_names(), (2, 3)))
    assert {finding.cause for finding in verify(session, str(path), options).findings} <= {"a cycle between regions"}


@pytest.mark.parametrize(
    ("bound", "causes"),
    [
        (Bound(arguments=["data"], output_count=1), []),
        (Bound(arguments=["other"], output_count=1), ["lost inputs", "gained inputs"]),
        (Bound(arguments=[], aux=["data"], output_count=1), ["turned arguments into auxiliary states"]),
        (Bound(arguments=["data"], output_count=2), ["another number of outputs"]),
    ],
)
def test_interface(bound, causes):
    assert [finding.cause for finding in check_interface(GRAPH, (), bound, ())] == causes


def test_an_auxiliary_state_must_stay_one():
    findings = check_interface(GRAPH, ["data"], Bound(arguments=["data"], output_count=1), ())
    assert [finding.cause for finding in findings] == ["turned auxiliary states into arguments"]


def test_an_allowed_change_of_interface_is_none():
    assert not list(check_interface(GRAPH, (), Bound(arguments=["data", "scale_1"], output_count=1), ["scale_*"]))


def structure(partitioned, ops=("sin", "cos")):
    return [(f.cause, f.nodes) for f in check_structure(GRAPH, read_partition(GRAPH, as_one_region(partitioned)), ops)]


def test_a_faithful_region_is_sound():
    assert structure(GRAPH) == []


def test_a_lost_node_is_named():
    assert structure(nets.chain("sin")) == [("nodes were lost", ("cos1",))]


def test_a_doubled_node_is_named():
    b = Builder()
    twice = b.op("cos", "cos1", b.op("sin", "sin0", b.op("sin", "sin0", b.var("data"))))
    assert structure(b.graph(twice)) == [("nodes were doubled", ("sin0",))]


def test_an_unlisted_op_in_a_region_is_named():
    assert structure(GRAPH, ops=["sin"]) == [("regions took ops that are not on the list", ("cos1",))]


@pytest.mark.parametrize(
    ("specs", "expected"),
    [
        (Specs([("data", SPEC)], [SPEC]), []),
        (Specs([("data", SPEC._replace(shape=(3, 2)))], [SPEC]), [("shape", ("data",))]),
        (Specs([("data", SPEC)], [SPEC._replace(dtype="float16")]), [("dtype", ("cos1",))]),
    ],
)
@pytest.mark.parametrize("source", ["inferred", "allocated"])
def test_shapes_and_dtypes(specs, expected, source):
    signature = Signature({"data": SPEC}, {GRAPH.heads[0]: SPEC}, {}, {})
    findings = check_shapes(GRAPH, signature, replace(Bound(), **{source: specs}), ())
    assert [(finding.kind, finding.names) for finding in findings] == expected
