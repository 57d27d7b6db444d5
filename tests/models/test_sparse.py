"""Sparse inputs and gradients stay sparse."""

import numpy as np
import pytest

from partcheck.formats.array_file import read_arrays, write_arrays
from partcheck.formats.recording import Recording, read_expected, write_recording
from partcheck.ir.blob import CSR, DENSE, EVERY_ROW, SOME_ROWS, Blob
from partcheck.ir.builder import Builder

VALUES = np.array([[0, 0, 0], [1, 0, 2], [0, 0, 0], [0, 3, 0]], "float32")
SHAPE = {"data": (4, 3)}


def decoder(**declared):
    """MXNet takes a bias in a column only from sparse storage."""
    b = Builder()
    weight, bias = b.var("weight", **declared), b.var("bias", __shape__=(4, 1), **declared)
    return b.graph(b.op("tanh", "out", b.op("FullyConnected", "decoder", b.var("data"), weight, bias, num_hidden=4)))


def lookup(through="_copy"):
    b = Builder()
    words = b.op("Embedding", "embed", b.var("data"), b.var("table"), input_dim=20, output_dim=4, sparse_grad=True)
    return b.graph(b.op("tanh", "out", b.op("FullyConnected", "dense", b.op(through, "on", words), num_hidden=3)))


def test_storage_survives_params_and_recordings(tmp_path):
    blobs = {storage: Blob.of(VALUES, storage) for storage in (DENSE, CSR, SOME_ROWS, EVERY_ROW)}
    write_arrays(tmp_path / "params", blobs)
    write_recording(tmp_path / "recording", Recording("1.9.1", decoder(), {}, blobs, [], {}))
    for read in (read_arrays(tmp_path / "params"), read_expected(tmp_path / "recording").weights):
        assert {name: blob.inline() for name, blob in read.items()} == blobs


def test_saved_sparse_weights_run_as_saved(check, tmp_path):
    params = tmp_path / "sparse.params"
    write_arrays(params, {"weight": Blob.of(VALUES, EVERY_ROW), "bias": Blob.of(VALUES[:, :1], EVERY_ROW)})
    assert check(decoder(), params=str(params), shape=SHAPE, route=["bind", "bind-arrays"]).verdict == "equivalent"


def test_declared_sparse_weights_are_synthesised_and_judged(check):
    graph = decoder(__storage_type__=1)
    assert check(graph, shape=SHAPE, route="symbol").verdict == "equivalent"
    assert check(graph, "MKLDNN", shape=SHAPE, route="bind-arrays").verdict == "different"


@pytest.mark.parametrize(("activation", "verdict"), [("tanh", "equivalent"), ("sin", "different")])
def test_sparse_data_is_judged(contrast, save, activation, verdict):
    def linear(activation):
        b = Builder()
        weight = b.var("weight", __shape__=(3, 5), __storage_type__=1, __init__="")
        return save(b.graph(b.op(activation, "out", b.op("dot", "dot", b.var("data", __storage_type__=2), weight))))

    assert contrast(linear("tanh"), linear(activation), shape=SHAPE, grad=True).verdict == verdict


def test_a_sparse_gradient_is_judged(contrast, save):
    options = {"shape": SHAPE, "grad": True, "backend": "NONE"}
    assert contrast(save(lookup()), save(lookup()), **options).verdict == "equivalent"
    report = contrast(save(lookup()), save(lookup("BlockGrad")), **options)
    assert "gradients" in {finding.kind for finding in report.findings}


def test_a_sparse_gradient_raises_no_alarm_in_a_partitioned_model(check):
    report = check(lookup(), shape=SHAPE, grad=True, ops="FullyConnected,tanh", route=["bind", "optimize_for"])
    assert report.verdict == "equivalent"
