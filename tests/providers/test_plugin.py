"""A real plugin, examples/toy_provider.cc, and the faults that it commits on request."""

import json
import subprocess
import sys

import pytest
from onnx_nets import NORM, TOY


@pytest.fixture
def toy(on_provider, plugin):
    return lambda bug="none", graph=TOY: on_provider(graph, "Toy", library=plugin, backend_option={"bug": bug})


def test_the_sound_plugin_passes(toy):
    report = toy()
    assert (report.verdict, report.runs[0].regions, report.runs[0].nodes_taken) == ("equivalent", 1, 2)


@pytest.mark.parametrize(
    ("bug", "kind", "node", "stage"),
    [
        ("by-position", "values", "shifted", "pass 1"),
        ("capped-relu", "values", "positive", "values near 10,000"),
        ("cached-input", "values", "shifted", "pass 2"),
        ("crash", "crash", "shifted", "pass 1"),
    ],
)
def test_each_fault_is_located(toy, bug, kind, node, stage):
    first = toy(bug).findings[0]
    assert (first.kind, first.nodes, first.stage) == (kind, (node,), stage)
    assert "--precision" not in first.message


def test_a_provider_that_takes_no_node_proves_nothing(toy):
    assert toy(graph="(float[4] x) => (float[4] y) { y = Tanh(x) }").verdict == "inconclusive"


def test_a_plugin_that_is_loaded_and_not_chosen_is_a_doubt(on_provider, plugin):
    assert "never used" in on_provider(NORM, library=plugin).doubts[0]


@pytest.mark.parametrize("bug", ["capped-relu", "cached-input"])
def test_a_case_keeps_the_edge_or_the_second_call(cli, written, plugin, tmp_path, bug):
    flags = "--library", plugin, "--backend", "Toy", "--backend-option", f"bug={bug}"
    assert "reproduces it" in cli("reduce", written(TOY), "-o", "case", *flags).stdout
    script = tmp_path / "case" / "repro.py"
    script.write_text(script.read_text().replace(bug, "none"))
    assert subprocess.run([sys.executable, script]).returncode == 0


@pytest.mark.parametrize(("bug", "status"), [("by-position", 1), ("none", 0)])
def test_fuzz_aims_at_what_is_named(cli, plugin, bug, status):
    flags = "--library", plugin, "--backend", "Toy", "--backend-option", f"bug={bug}", "--ops", "Sub,Relu"
    done = cli("fuzz", *flags, "--graphs", 40, "-o", "out", "--json", "-")
    rows = {row["op"]: row for row in json.loads(done.stdout)["search"]["covered"]["conformance"]}
    assert (done.returncode, bool(rows["onnx::Sub"]["wrong"])) == (status, bool(status))
    assert rows["onnx::Relu"]["right"]


def test_a_scalar_input_stays_a_scalar(toy):
    graph = "(float[4] x, float s) => (float[4] y, float q) { y = Relu(x)  q = Relu(s) }"
    assert toy(graph=graph).verdict == "equivalent"


@pytest.mark.parametrize(("bug", "verdict"), [("none", "equivalent"), ("by-position", "different")])
def test_a_branch_that_the_data_never_takes_is_tried(toy, bug, verdict):
    graph = """(float[2,4] z, float[2,4] a) => (float[2,4] y) <float k = {-1e9}> {
        s = ReduceMax<keepdims=0>(z)  c = Greater(s, k)  t = Tanh(a)
        y = If(c) <then_branch = u () => (float[2,4] o) { o = Add(z, t) },
            else_branch = v () => (float[2,4] p) { p = Sub(z, t) }> }"""
    assert toy(bug, graph).verdict == verdict
