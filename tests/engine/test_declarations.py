"""Backends with one large region, approximate kernels and caches, and what their authors may declare."""

import re

import pytest

from partcheck.engine.probes import sizes
from partcheck.ir.builder import Builder
from partcheck.ir.graph import attribute_numbers


@pytest.fixture
def toy(check, library):
    def toy(fault, **options):
        given = {"library": library, "backend_option": {"fault": fault}, "route": "optimize_for"}
        return check(deep(), "toy", **given, **options)

    return toy


def deep():
    """One region of twelve nodes, whose values stay small."""
    b = Builder()
    x = b.data("data", (2, 16))
    for number, kind in enumerate(["tanh", "relu", "sigmoid"] * 2):
        x = b.op("FullyConnected", f"dense{number}", x, num_hidden=16)
        x = b.op("Activation", f"{kind}{number}", x, act_type=kind)
    return b.graph(x)


def test_a_fused_kernel_is_probed_in_a_large_region(toy):
    (finding,) = toy("fused-cap").findings
    assert set(finding.nodes) == {"dense1", "relu1", "dense4", "relu4"}


def test_a_failing_probe_says_what_size_it_needs_and_fixed_shape_accepts_it(toy):
    (finding,) = toy("block").findings
    assert "It needs a batch of 4" in finding.message and "--fixed-shape" in finding.message
    assert toy("block", fixed_shape=True).verdict == "equivalent"


def test_a_small_error_names_the_declaration_that_accepts_it(toy):
    (finding,) = toy("rough").findings
    (declared,) = re.findall(r"--accuracy (\S+)\.", finding.message)
    assert declared == "Activation:act_type:tanh=1e-3"
    report = toy("rough", accuracy=declared)
    assert report.verdict == "equivalent" and declared.partition("=")[0] in report.assumes[0]


def test_a_declaration_loosens_no_other_operator(toy):
    assert toy("rough", accuracy="Activation:act_type:sigmoid=1e-2").verdict == "different"


@pytest.mark.parametrize("loosened", [{"accuracy": "Activation=1e-2"}, {"rtol": 0.01}, {"precision": "float16"}])
def test_no_declaration_excuses_an_overflow(toy, loosened):
    (finding,) = toy("overflow", **loosened).findings
    assert set(finding.nodes) == {"sigmoid2", "sigmoid5"} and "--accuracy" not in finding.message


def test_a_declaration_that_matches_no_node_is_remarked_on(toy):
    assert "--accuracy softmax matches no node of this model." in toy("none", accuracy="softmax=1e-3").remarks


def test_frozen_weights_excuse_a_cache_that_belongs_to_one_executor(toy):
    assert "--frozen-weights" in toy("stale-weights").findings[0].message
    assert toy("stale-weights", frozen_weights=True).verdict == "equivalent"
    assert {finding.scenario for finding in toy("shared-weights", frozen_weights=True).findings} == {"second-executor"}


def test_a_cache_that_compares_only_part_of_a_weight_is_found(toy):
    (finding,) = toy("sampled-weights").findings
    assert "changed only in the last element" in finding.message and "dense0" in finding.nodes


@pytest.mark.parametrize(("stride", "remainders"), [((1, 1), 0), ((1, 2), 8), ((3, 3), 12)])
def test_a_strided_window_is_tried_with_every_remainder_of_a_block(stride, remainders):
    b = Builder()
    graph = b.graph(b.op("Pooling", "pool", b.data("data", (1, 4, 16, 16)), kernel=(3, 3), stride=stride))
    shapes = [
        attribute_numbers(next(sizes.variants(graph, size)).nodes[0].attrs["__shape__"])
        for size in sizes.every_remainder(graph)
    ]
    assert [len({shape[axis] % (4 * max(stride)) for shape in shapes}) for axis in (2, 3)] == [remainders] * 2


def test_short_floats_pass_in_a_large_region_once_declared(toy):
    assert "--precision float16" in toy("half").findings[0].message
    assert toy("half", precision="float16").verdict == "equivalent"


def test_no_size_divides_a_width_among_heads_unevenly():
    b = Builder()
    graph = b.graph(b.op("_contrib_interleaved_matmul_selfatt_qk", "scores", b.data("data", (5, 2, 24)), heads=4))
    for size, _ in zip(sizes.drawn(0), range(20)):
        assert all(each.nodes[0].attrs["__shape__"].endswith(" 24)") for each in sizes.variants(graph, size))
