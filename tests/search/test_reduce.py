import json
import shutil
import signal
import subprocess
import sys

import nets
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from partcheck.errors import PartcheckError
from partcheck.formats.symbol_file import read_symbol
from partcheck.ir.blob import Spec
from partcheck.ir.builder import Builder
from partcheck.ir.graph import Tensor
from partcheck.ir.surgery import cut
from partcheck.options import SearchOptions, parse_options
from partcheck.runtime.builds import BuildSpec, find_python
from partcheck.search.reduce import reduce


@pytest.fixture
def reduced(session, save, tmp_path):
    def reduced(graph, **options):
        report = reduce(session, save(graph), tmp_path / "case", parse_options(SearchOptions, options))
        assert "reproduces it" in report.remarks[-1]
        return [node.op for _, node in read_symbol(tmp_path / "case" / "model-symbol.json").operators()]

    return reduced


def repro(tmp_path, release):
    command = [find_python(BuildSpec(release), print), tmp_path / "case" / "repro.py"]
    return subprocess.run(command, capture_output=True).returncode


@given(nets.graphs(), st.data())
def test_a_cut_keeps_exactly_the_other_operators(graph, data):
    places = [place for place, _ in graph.operators()]
    removed = data.draw(st.sets(st.sampled_from(places)))
    smaller = cut(graph, removed, {Tensor(place): Spec((2,), "float32") for place in places})
    kept = {graph.nodes[place].name for place in places if place not in removed}
    assert ({node.name for _, node in smaller.operators()} if smaller else set()) == kept


def test_the_input_swap_of_faster_rcnn_needs_two_operators(cli, tmp_path):
    assert cli("reduce", nets.FASTER_RCNN, "--mxnet", "1.4.1", "--route", "bind", "-o", "case").returncode == 1
    assert len(list(read_symbol(tmp_path / "case" / "model-symbol.json").operators())) == 2
    assert (repro(tmp_path, "1.4.1"), repro(tmp_path, "1.9.1")) == (1, 0)


def test_a_wrong_fusion_needs_its_two_operators(reduced):
    assert reduced(nets.convnet(axis=2), backend="MKLDNN", shape=nets.PICTURE, route="gluon") == [
        "Convolution",
        "BatchNorm",
    ]


def test_a_fault_of_a_scenario_stays_that_fault(reduced):
    b = Builder()
    graph = b.graph(b.op("sin", "wave", b.op("FullyConnected", "dense", b.var("data"), num_hidden=4)))
    assert reduced(graph, backend="MKLDNN", route="symbol", scenario="new-weights") == ["FullyConnected"]


def test_a_fault_in_random_values_is_reproduced(reduced):
    b = Builder()
    graph = b.graph(b.op("Dropout", "drop", b.op("exp", "grown", b.var("data"))))
    assert reduced(graph, backend="MKLDNN", shape={"data": (16, 16)}, route="bind", scenario="train")[-1] == "Dropout"


def test_a_fault_in_gradients_is_reproduced(reduced, tmp_path):
    options = {"ops": nets.REORDERING_OPS, "shape": nets.reordered_shapes(), "mxnet": "1.4.1"}
    assert len(reduced(nets.reordered(), grad=True, route="bind-arrays", **options)) == 2
    assert repro(tmp_path, "1.9.1") == 0


def test_a_sound_model_has_nothing_to_reduce(session, save, tmp_path):
    report = reduce(session, save(nets.chain("sin")), tmp_path / "case", SearchOptions(route=("bind",)))
    assert (report.exit_code, (tmp_path / "case").exists()) == (0, False)


def test_a_model_in_the_output_folder_is_not_overwritten(session, save, tmp_path):
    (tmp_path / "model-symbol.json").write_text("mine")
    with pytest.raises(PartcheckError, match="would be replaced"):
        reduce(session, save(nets.chain("sin")), tmp_path, SearchOptions())


def test_an_interrupted_reduction_leaves_the_best_so_far(cli, tmp_path):
    options = ["--mxnet", "1.4.1", "--route", "bind", "--static", "--backend", "default"]
    process = subprocess.Popen(
        [sys.executable, "-m", "partcheck", "reduce", nets.FASTER_RCNN, *options, "-o", tmp_path]
    )
    symbol = tmp_path / "model-symbol.json"
    nets.wait_for(lambda: symbol.exists() and len(read_symbol(symbol).nodes) < 600)
    process.send_signal(signal.SIGTERM)
    process.wait()
    report = json.loads(cli("verify", symbol, "--ops-file", "ops.txt", *options, "--json", "-").stdout)
    assert report["findings"][0]["kind"] == "shape"


def test_a_reduction_says_which_epoch_it_took(session, save, tmp_path):
    model = save(nets.crossed(), unused=np.ones(1, "float32"))
    shutil.copy(tmp_path / "model0-0000.params", tmp_path / "model0-0001.params")
    options = SearchOptions(ops=("cos", "elemwise_mul"), route=("symbol",), shape={"x": (2, 2), "y": (2, 2)})
    report = reduce(session, model, tmp_path / "case", options)
    assert report.search and "took the last, model0-0001.params" in report.remarks[0]


def test_a_wrong_output_shape_is_reproduced(reduced):
    b = Builder()
    normed = b.op("BatchNorm", "norm", nets.conv(b, "conv", b.var("data")), output_mean_var=True)
    graph = b.graph(normed, normed._replace(output=1))
    assert reduced(graph, backend="MKLDNN", shape=nets.PICTURE, route="bind") == ["Convolution", "BatchNorm"]
