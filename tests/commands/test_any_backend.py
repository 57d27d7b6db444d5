"""Backends, routes and models beyond the usual ones."""

import contextlib

import nets
import numpy as np
import pytest

import partcheck
from partcheck.errors import PartcheckError
from partcheck.ir.builder import Builder
from partcheck.ir.partition import opaque_partition


def dense_pair():
    b = Builder()
    hidden = b.op("FullyConnected", "hidden", b.data("data", (4, 8)), num_hidden=8)
    return b.graph(b.op("Activation", "relu", hidden, act_type="relu"))


@pytest.mark.parametrize(("route", "verdict"), [("gluon", "equivalent"), ("gluon-static", "different")])
def test_static_memory_keeps_stale_weights(check, route, verdict):
    assert check(dense_pair(), "MKLDNN", route=route, scenario="new-weights", edges=False).verdict == verdict


@pytest.mark.mxnet
@pytest.mark.parametrize(("release", "nodes"), [("1.8.0", [("up",)]), ("1.9.1", [])])
def test_a_reference_without_mkldnn_finds_a_kernel_that_both_sides_would_share(save, release, nodes):
    b = Builder()
    window = {"kernel": (3, 3), "pad": (1, 1), "stride": (2, 2), "adj": (1, 1), "no_bias": False, "num_filter": 16}
    x = nets.conv(b, "conv", b.data("data", (2, 4, 5, 5)), num_filter=16)
    model, env = save(b.graph(b.op("Deconvolution", "up", x, **window))), {"MXNET_MKLDNN_ENABLED": "0"}
    report = partcheck.verify(model, "MKLDNN", route="bind", mxnet=release, reference_env=env, edges=False)
    assert [finding.nodes for finding in report.findings] == nodes


def test_a_volume_is_calibrated_under_the_naive_engine(check):
    b = Builder()
    x = b.op("Convolution", "conv", b.data("data", (1, 3, 2, 8, 8)), kernel=(1, 3, 3), num_filter=16, no_bias=True)
    graph = b.graph(b.op("BatchNorm", "norm", x, fix_gamma=False))
    assert check(graph, "MKLDNN", route="bind", env={"MXNET_ENGINE_TYPE": "NaiveEngine"}).verdict == "equivalent"


def test_an_output_may_have_a_shape_that_depends_on_the_data(check):
    b = Builder()
    hidden = b.op("FullyConnected", "hidden", b.data("data", (8, 8)), num_hidden=8)
    graph = b.graph(b.op("_contrib_boolean_mask", "kept", hidden, b.data("mask", (8,))))
    assert check(graph, "MKLDNN", route="bind-arrays").verdict == "equivalent"


@pytest.mark.parametrize(("marks", "is_data"), [({"__lr_mult__": 1}, True), ({}, False)])
def test_only_gluons_marks_tell_several_data_inputs_from_lost_weights(check, marks, is_data):
    b = Builder()
    total = b.op("elemwise_add", "sum", b.var("data0"), b.var("data1"))
    graph = b.graph(b.op("FullyConnected", "dense", total, b.var("weight", **marks), num_hidden=4, no_bias=True))
    options = {"weights": {"weight": np.eye(4, dtype="float32")}, "route": "bind", "static": True}
    with contextlib.nullcontext() if is_data else pytest.raises(PartcheckError, match="lacks data0, data1"):
        assert check(graph, **options).verdict == "equivalent"


def test_all_that_an_opaque_backend_took_is_one_region():
    partition = opaque_partition(nets.chain("sin", "cos", "exp"), [("_fused", "region0"), ("exp", "exp2")])
    assert [(region.name, region.op, region.nodes) for region in partition.regions] == [("region0", "_fused", (1, 2))]
    assert partition.changed and partition.is_opaque
