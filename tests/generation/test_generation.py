"""The graphs that `fuzz` tries."""

from random import Random

import pytest

from partcheck.commands.setups import open_framework
from partcheck.formats.checkpoint import Model
from partcheck.generation.attributes import Proposer
from partcheck.generation.layers import layered
from partcheck.generation.patterns import chains
from partcheck.generation.taste import GeneratorWeights, needs, node_features, trait_pairs
from partcheck.ir.blob import Spec
from partcheck.ir.builder import Builder
from partcheck.ir.graph import Node, attribute_numbers
from partcheck.ir.schema import parse_schema
from partcheck.models.data import Inputs
from partcheck.models.prepared import PreparedModel
from partcheck.options import Options
from partcheck.protocol.jobs import Generate, ReadSchemas

OPS = ["BatchNorm", "Concat", "Convolution", "Pooling", "SliceChannel", "broadcast_add", "dot", "sum", "take"]


@pytest.fixture
def grown(session):
    framework = open_framework(session, Options())
    schemas = framework.runtime.attempt(ReadSchemas(OPS)).value

    def grown(count, taste, pattern=()):
        made = (framework.runtime.attempt(Generate(str(seed), taste, schemas, pattern)).value for seed in range(count))
        return [each.graph for each in made if each.graph]

    return grown


def test_layered_graphs_are_valid_and_rich(session):
    graphs = [layered(Random(seed), GeneratorWeights()) for seed in range(60)]
    side = open_framework(session, Options(mxnet="1.4.1"))
    subjects = session.map(lambda graph: PreparedModel(side, Model("generated", graph), Inputs()), graphs)
    assert any(subject.aux for subject in subjects)
    assert any(spec.dtype != "float32" for subject in subjects for spec in subject.target.signature.inputs.values())
    assert any(graph.readers()[head.node] for graph in graphs for head in graph.heads)
    assert any(len({node.name for node in graph.nodes}) < len(graph.nodes) for graph in graphs)


def test_layered_graphs_lean_towards_what_the_backend_takes():
    def share(taste):
        graphs = [layered(Random(seed), taste) for seed in range(200)]
        return sum(n.op == "clip" and g.nodes[n.inputs[0].node].op == "Convolution" for g in graphs for n in g.nodes)

    taught = GeneratorWeights()
    taught.learn([("Convolution", "clip")], [("Convolution", "clip")])
    assert share(taught) > 3 * share(GeneratorWeights())


def test_grown_graphs_pass_inference_and_have_every_operator_and_rank(session, grown):
    graphs, framework = grown(60, GeneratorWeights()), open_framework(session, Options())
    models = [PreparedModel(framework, Model("generated", graph), Inputs()) for graph in graphs]
    assert len(models) > 50 and {op for graph in graphs for op in graph.op_types()} == set(OPS)
    assert {len(spec.shape) for model in models for spec in model.signature.inputs.values()} >= {1, 2, 3, 4, 5}
    assert graphs == grown(60, GeneratorWeights())


def test_a_selective_backend_meets_an_operator_twice_on_one_input_and_long_rows(grown):
    def has_twins(graph):
        nodes = [node for _, node in graph.operators()]
        return any((a.op, a.inputs[0]) == (b.op, b.inputs[0]) and a.attrs != b.attrs for a in nodes for b in nodes)

    def has_long_rows(graph):
        return any(node.attrs["__shape__"].endswith(" 17)") for _, node in graph.variables())

    selective, plain = (grown(60, GeneratorWeights(is_selective=flag)) for flag in (True, False))
    assert sum(map(has_twins, selective)) > sum(map(has_twins, plain)) + 10
    assert any(map(has_long_rows, selective)) and not any(map(has_long_rows, plain))


def test_a_known_defect_is_not_generated_again(grown):
    def showing(taste):
        return sum(known <= needs(node) for graph in grown(60, taste) for _, node in graph.operators())

    known = needs(Node("sum", "sum", attrs={"keepdims": "True"}))
    assert showing(GeneratorWeights()) and not showing(GeneratorWeights(known=[known]))


def test_an_unheard_of_operator_gets_each_choice_and_axes_that_fit():
    declared = [("data", "NDArray"), ("mode", "{'a', 'b', 'c'}, required"), ("axis", "int, optional, default='0'")]
    schema = parse_schema("mine", declared, "")
    proposals = [Proposer(Random(seed), GeneratorWeights(), schema, (2, 3, 4)).attrs() for seed in range(200)]
    assert {attrs["mode"] for attrs in proposals} == {"a", "b", "c"}
    assert {attribute_numbers(attrs.get("axis", "")) for attrs in proposals} == {(), *zip(range(-3, 3))}


def test_a_near_miss_differs_in_one_attribute():
    declared = [("mode", "{'a', 'b'}, required"), ("axis", "int, optional, default='0'"), ("slope", "float, required")]
    schema, attrs = parse_schema("mine", declared, ""), {"mode": "a", "slope": "0.5"}
    misses = [Proposer(Random(seed), GeneratorWeights(), schema, (2, 3)).one_changed(attrs) for seed in range(50)]
    changes = [miss.items() - {*attrs.items(), ("axis", "0")} for miss in misses]
    assert max(map(len, changes)) == 1 and sum(map(len, changes)) > 45  # All three draws may be the old values.
    assert {key for change in changes for key, _ in change} == {"mode", "axis", "slope"}


def test_an_operator_is_worth_less_once_it_is_worn_out_invalid_or_never_taken():
    def worth(taken=0, offered=0, failed=0):
        taste = GeneratorWeights()
        taste.learn([("", "op")] * offered, [("", "op")] * taken, ["op"] * failed)
        return taste.worth("before", "op", attributes=2)

    assert worth() > worth(taken=9, offered=9) > worth(offered=9) and worth() > worth(failed=3)


def test_the_proposal_with_the_most_untried_pairs_comes_first():
    first, taste = Spec((2, 3), "float32"), GeneratorWeights()
    nodes = [Node("sum", "", attrs={"keepdims": "True", "axis": axis}) for axis in ("1", "-1")]
    assert taste.newest_first(nodes, lambda node: node, first) == nodes
    taste.pairs |= trait_pairs(nodes[0], first)
    assert taste.newest_first(nodes, lambda node: node, first) == nodes[::-1]


def test_an_aimed_graph_starts_with_what_was_taken():
    taste, node = GeneratorWeights(is_selective=True), Node("softmax", "", attrs={"axis": "1"})
    taken, declined = (Spec((2, 3), dtype) for dtype in ("float32", "float64"))
    features = [[("", "softmax"), *node_features(node, first)] for first in (taken, declined)]
    taste.learn([*features[0], *features[1]], features[0])
    assert taste.may_start(node, taken) and not taste.may_start(node, declined)


def test_near_misses_keep_a_models_chain_and_change_one_attribute(grown):
    b = Builder()
    x = b.op("Convolution", "conv", b.data("data", (1, 512, 9, 9)), kernel=(3, 3), num_filter=512, num_group=512)
    graph = b.graph(b.op("tanh", "unknown", b.op("BatchNorm", "norm", x, eps=0.25)))
    *_, chain = chains([graph], OPS)
    whole = [each for each in grown(40, GeneratorWeights(), chain) if each.op_types() == ["BatchNorm", "Convolution"]]
    nodes = [[node for _, node in each.operators()] for each in whole]
    assert len(whole) > 25 and all(int(conv.attrs["num_filter"]) <= 8 for conv, _ in nodes)
    assert all(conv.attrs["kernel"] == "(3, 3)" or norm.attrs == {"eps": "0.25"} for conv, norm in nodes)
    assert len({str(norm.attrs) for _, norm in nodes}) > 2
