"""`fuzz` with each kind of candidate, and what it counts as one defect."""

import subprocess
import sys
from itertools import count
from pathlib import Path

import pytest
from quantised_nets import BACKEND, grouped

from partcheck.errors import PartcheckError
from partcheck.formats.symbol_file import read_symbol
from partcheck.ir.builder import Builder
from partcheck.options import SearchOptions
from partcheck.protocol.facts import Generated
from partcheck.render.html_report import html_text
from partcheck.render.search import search_lines
from partcheck.results.causes import GAINED_INPUTS, INPUT_ORDER
from partcheck.runtime.session import Session
from partcheck.search import fuzz_jobs
from partcheck.search.fuzz import fuzz
from partcheck.search.oddities import less_odd, oddities


def one(op, shape=(4, 4, 4), dtype="float32", **attrs):
    b = Builder()
    return b.graph(b.op(op, "guilty", b.op("negative", "before", b.data("data", shape, dtype)), **attrs))


def test_the_operators_that_are_named_are_generated(session, tmp_path):
    options = SearchOptions(graphs=8, backend="MKLDNN", route=("bind",), ops=("Deconvolution",), edges=False)
    rows = {row.op: row for row in fuzz(session, tmp_path / "out", options).search.covered.conformance}
    assert rows["Deconvolution"].declined >= 3 and not rows["Deconvolution"].right


@pytest.fixture
def fuzzed(session, tmp_path, monkeypatch):
    """A campaign on these very graphs."""
    runs = count()

    def fuzzed(*graphs, **options):
        monkeypatch.setattr(fuzz_jobs, "_generated", lambda _, draw, *__: Generated(graphs[int(draw.seed[2:])], []))
        return fuzz(session, tmp_path / str(next(runs)), SearchOptions(graphs=len(graphs), **options))

    return fuzzed


def test_it_finds_the_input_swap_and_a_seed_repeats_it(session, tmp_path):
    options = SearchOptions(mxnet="1.4.1", route=("bind",), graphs=40, static=True)
    first = fuzz(session, tmp_path, options)
    swap = next(cause for cause in first.search.causes if cause.cause == INPUT_ORDER)
    assert subprocess.run([sys.executable, f"{swap.folder}/repro.py"], capture_output=True).returncode == 0
    with Session(jobs=1) as alone:
        assert fuzz(alone, tmp_path, options).search == first.search


def test_a_build_agrees_with_itself_and_the_report_tells_what_was_covered(session, tmp_path):
    report = fuzz(session, tmp_path, SearchOptions(reference_env={"ANY": "1"}, graphs=20))
    covered = report.search.covered
    assert (report.verdict, report.doubts) == ("equivalent", [])
    assert all("Never run:" in text for text in (html_text(report), "".join(search_lines(report))))
    assert len(covered.operators) > 20 and covered.never_ran and not set(covered.never_ran) & set(covered.operators)


def test_another_release_gets_a_script_that_tells_the_two_apart(fuzzed):
    padded = one("Pooling", (2, 2, 4, 4), kernel=(2, 2), pad=(1, 1), pool_type="avg", global_pool=True)
    [cause] = fuzzed(padded, candidate_mxnet="1.1.0").search.causes
    assert subprocess.run([sys.executable, f"{cause.folder}/repro.py"], capture_output=True).returncode == 0


def test_one_defect_of_the_exporter_is_one_folder(fuzzed):
    report = fuzzed(
        one("sum", axis=1, exclude=True),
        one("mean", axis=1, exclude=True, keepdims=True),
        one("_mul_scalar", dtype="float16", scalar=2),
        one("_maximum_scalar", dtype="float16", scalar=0.5),
        one("sum", axis=1),
        export="onnx",
    )
    assert [cause.count for cause in report.search.causes] == [2, 2]
    assert {"exclude" in cause.cause for cause in report.search.causes} == {True, False}
    assert all(len(read_symbol(Path(c.folder, "model-symbol.json")).op_types()) == 1 for c in report.search.causes)


def test_a_quantiser_gets_a_folder_for_a_wrong_kernel_and_for_a_weight_that_it_leaves_out(fuzzed):
    b = Builder()
    nameless = b.graph(b.op("FullyConnected", "fc", b.data("data", (2, 4)), b.var("w"), no_bias=True, num_hidden=4))
    choices = {"calib_mode": "naive", "quantize_granularity": "tensor-wise"}
    kernel, weight = fuzzed(grouped(), nameless, backend=BACKEND, quantize=choices).search.causes
    assert "num_group" in kernel.cause and Path(kernel.folder, "repro.py").exists()
    assert weight.cause == GAINED_INPUTS and "w_quantize" in weight.finding.names


def test_a_quantised_node_is_not_taken_for_its_namesake(fuzzed):
    b = Builder()
    pooled = b.op("Pooling", "same", b.data("data", (2, 4, 4, 4)), kernel=(2, 2))
    report = fuzzed(b.graph(b.op("sin", "same", pooled)), backend=BACKEND, quantize={"quantize_mode": "full"})
    assert report.search.outcomes == {"equivalent": 1}


def test_options_that_stop_every_graph_are_an_error(fuzzed):
    with pytest.raises(PartcheckError, match="--opset 999"):
        fuzzed(one("sin"), one("cos"), export="onnx", opset=999)
    with pytest.raises(PartcheckError, match="need --export"):
        fuzzed(one("sin"), opset=17)


def test_graphs_that_prove_nothing_do_not_pass_on_the_strength_of_one(fuzzed):
    dead, options = one("_mul_scalar", scalar=0), {"reference_env": {"ANY": "1"}}
    assert fuzzed(one("sin"), one("cos"), dead, **options).verdict == "equivalent"
    assert fuzzed(one("sin"), dead, dead, **options).verdict == "inconclusive"


def test_the_script_of_an_error_accepts_no_other_error(fuzzed):
    [cause] = fuzzed(one("SequenceReverse", (2, 2)), export="onnx").search.causes
    script = Path(cause.folder, "repro.py")
    script.write_text(script.read_text().replace("opset_version=", "unheard_of="))
    assert subprocess.run([sys.executable, script], capture_output=True).returncode == 2


def test_a_failure_that_no_script_confirms_is_a_doubt_and_its_graph_is_kept(fuzzed, monkeypatch, tmp_path):
    monkeypatch.setattr(fuzz_jobs.repro, "reproduces", lambda *_: False)
    report = fuzzed(graph := one("sum", axis=1, exclude=True), one("sin"), export="onnx")
    [kept] = tmp_path.glob("*/unconfirmed/*.json")
    assert report.verdict == "inconclusive" and str(kept) in report.doubts[0] and read_symbol(kept) == graph


def test_a_larger_case_stands_in_for_a_smallest_one_that_no_script_confirms(fuzzed, monkeypatch):
    def size(folder):
        return Path(folder, "model-symbol.json").read_text().count('"op": "sin"')

    b, reproduces = Builder(), fuzz_jobs.repro.reproduces
    graph = b.graph(b.op("SequenceReverse", "it", b.op("sin", "wave", b.data("data", (2, 2)))))
    monkeypatch.setattr(fuzz_jobs, "_guilty_alone", lambda *_: None)
    monkeypatch.setattr(fuzz_jobs.repro, "reproduces", lambda *given: bool(size(given[1])) and reproduces(*given))
    [cause] = fuzzed(graph, export="onnx").search.causes
    assert size(cause.folder) == 1


def test_each_oddity_is_seen_and_can_be_taken_away():
    odd = one("sum", dtype="float64", axis=[0, 1], keepdims="true")
    assert oddities(odd) == {"float64", "a list in brackets", "a boolean in lower case"}
    assert [len(oddities(each)) for each in less_odd(odd)] == [2, 2, 2]
    b = Builder()
    first = b.op("sin", "same", b.var("data"))
    assert oddities(b.graph(b.op("cos", "same", first), first)) == {"repeated names", "an output that is used again"}
    assert not oddities(one("sum", axis=(0, 1), keepdims=True))


def test_a_node_that_mxnet_cannot_run_is_cut_off(fuzzed):
    report = fuzzed(one("_contrib_ifft"), reference_env={"ANY": "1"})
    assert list(report.search.covered.operators) == ["negative"]


@pytest.mark.parametrize("candidate", [{"export": "onnx"}, {"reference_env": {"ANY": "1"}}])
def test_operators_can_be_aimed_at_with_no_backend(session, tmp_path, candidate):
    report = fuzz(session, tmp_path, SearchOptions(graphs=6, ops=("relu",), edges=False, **candidate))
    assert report.search.covered.operators["relu"] > 1
