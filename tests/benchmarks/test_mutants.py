from random import Random

import numpy as np
import pytest
from mutants.editing import Original
from mutants.folder import Case
from mutants.labelling import oracle_draws
from mutants.mutations import mutate
from mutants.networks import SPREADS, Layers
from mutants.rewrites import REWRITES, rewrite
from mutants.subjects import SUBJECTS

from partcheck.formats.symbol_file import parse_symbol, symbol_json
from partcheck.ir.blob import Blob, Spec
from partcheck.ir.graph import Tensor
from partcheck.ir.roles import variable_uses


@pytest.fixture(scope="module")
def original():
    """Something for every rewrite. Only MXNet could work out the shapes, so all tensors claim the same one."""
    n = Layers()
    x = n.act(n.norm(n.conv(data := n.var("data"), 4)))
    x = n("elemwise_add", n("elemwise_add", x, data), n("elemwise_sub", n.act(x, "sigmoid"), n("tanh", x)))
    x = n("LeakyReLU", n("clip", n("_mul_scalar", n.layer_norm(x), scalar=3), a_min=0, a_max=6), act_type="gelu")
    pooled = n("Pooling", x, pool_type="avg", global_pool=True, kernel=(1, 1))
    graph = n.graph(n("softmax", n.dense(n("mean", x, axis=(2, 3)), 4)), n("sum", pooled, axis=1))
    specs = {Tensor(place): Spec((1, 4, 4, 4), "float32") for place in range(len(graph.nodes))}
    return Original(graph, specs, dict.fromkeys(graph.input_names(), Blob.of(np.ones(4, "float32"))))


@pytest.mark.parametrize("draw", [mutate, rewrite])
def test_variants_are_valid_seeded_and_other_than_the_original(original, draw):
    for seed in range(100):
        variant = draw(original, Random(seed))
        assert variant == draw(original, Random(seed))
        assert parse_symbol(symbol_json(variant.graph)) == variant.graph
        assert variant.weights or variant.graph != original.graph
        assert len(variant.graph.heads) == len(original.graph.heads)
        assert set(variant.graph.input_names()) <= {*original.weights, *variant.weights}


def test_every_operator_gets_mutated(original):
    mutated = {mutate(original, Random(seed)).places for seed in range(400)}
    assert mutated == {(place,) for place, _ in original.graph.operators()}


def test_every_kind_of_mutation_gets_drawn(original):
    changes = {mutate(original, Random(seed)).change for seed in range(200)}
    assert changes == {"operator", "attribute", "edge", "weight", "size"}


def test_renaming_changes_the_name_of_every_operator_and_nothing_else(original):
    variant = mutate(original, Random(0))
    before, after = variant.graph, variant.renamed(Random(0)).graph
    assert after.input_names() == before.input_names()
    assert [(node.kind, node.inputs) for node in after.nodes] == [(node.kind, node.inputs) for node in before.nodes]
    assert len({node.name for node in after.nodes}) == len(after.nodes)
    assert not {node.name for _, node in after.operators()} & {node.name for node in before.nodes}


@pytest.mark.parametrize(
    ("change", "truth", "allclose", "group"),
    [
        ("edge", "differs", True, "missed"),
        ("edge", "differs", False, "caught"),
        ("edge", "equal", True, "equal"),
        ("size", "specialised", True, "equal"),
        ("edge", "close", True, None),
        ("weight", "equal", True, None),
    ],
)
def test_a_mutant_counts_only_if_it_is_known_to_be_right_or_wrong(change, truth, allclose, group):
    assert Case("id", "model", "mutant", "", (), truth, allclose, change=change).group == group


@pytest.mark.parametrize("subject", SUBJECTS, ids=lambda each: each.name)
def test_the_oracle_starts_at_the_stated_size_and_goes_on_to_others(subject):
    draws = oracle_draws(subject, 0)
    shapes = [{name: array.shape for name, array in subject.data(draw).items()} for draw in draws]
    assert shapes[0] == shapes[1] == subject.shapes
    assert len({each["data"] for each in shapes}) >= 4
    assert {draw.spread for draw in draws} == SPREADS.keys()


def test_every_rewrite_gets_drawn(original):
    described = " ".join(rewrite(original, Random(seed)).description for seed in range(200))
    assert [kind for kind in REWRITES if kind.__name__.replace("_", " ") not in described] == []


@pytest.mark.parametrize("subject", [each for each in SUBJECTS if callable(each.source)], ids=lambda each: each.name)
def test_a_network_gets_all_its_data_drawn(subject):
    uses = variable_uses(subject.source())
    assert {name for name, use in uses.items() if not use.role.is_parameter} == subject.shapes.keys()
