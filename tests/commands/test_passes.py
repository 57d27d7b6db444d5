"""Graph passes and chains, with the two passes of examples/toy_backend.cc."""

import subprocess
import sys

import pytest

from partcheck.errors import PartcheckError
from partcheck.gate.run import run_gate
from partcheck.ir.builder import Builder
from partcheck.options import SearchOptions, parse_options
from partcheck.search.reduce import reduce

ROUTES = ["optimize_for", "gluon", "gluon-static"]
WRONG = {"pass_fault": "True"}


def net():
    b = Builder()
    hidden = b.op("FullyConnected", "hidden", b.var("data", __shape__=(4, 6)), num_hidden=8)
    scores = b.op("FullyConnected", "scores", b.op("Activation", "relu", hidden, act_type="relu"), num_hidden=3)
    return b.graph(b.op("negative", "negated", scores))


def outcomes(report):
    return [(run.route, run.outcome) for run in report.runs]


@pytest.mark.parametrize("chain", [["toyNegate"], ["toyRescale"], ["toyRescale", "toyNegate", "toy"]])
def test_a_sound_pass_may_add_inputs_and_rewrite_weights(check, library, chain):
    report = check(net(), chain[0], then=chain[1:], library=library, scenario="all", grad="toy" not in chain)
    assert outcomes(report) == [(route, "equivalent") for route in ROUTES], report.findings
    assert {run.regions for run in report.runs} == {int("toy" in chain)}


@pytest.mark.parametrize("chain", [["toyNegate"], ["toyRescale"], ["toy", "toyNegate"]])
def test_a_wrong_pass_fails_by_its_values(check, library, chain):
    report = check(net(), chain[0], then=chain[1:], library=library, backend_option=WRONG)
    assert {(finding.kind, finding.route) for finding in report.findings} == {("values", route) for route in ROUTES}


def test_a_pass_that_finds_nothing_to_do_proves_nothing(check, library):
    b = Builder()
    graph = b.graph(b.op("FullyConnected", "only", b.var("data", __shape__=(4, 6)), num_hidden=2))
    assert check(graph, "toyRescale", library=library).exit_code == 3


def test_a_chain_may_hold_a_backend_of_mxnet(check, library):
    report = check(net(), "toyNegate", then="MKLDNN", library=library, route="optimize_for", edges=False)
    assert report.verdict == "equivalent" and report.runs[0].regions


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"then": "toyNegat"}, "no backend 'toyNegat'.*toyNegate"),
        ({"then": "default"}, "Put it first"),
        ({"then": "toyNegate", "route": "bind"}, "with --then by bind"),
    ],
)
def test_a_chain_that_cannot_be_applied_is_refused(check, library, options, error):
    with pytest.raises(PartcheckError, match=error):
        check(net(), "MKLDNN", library=library, **options)


def test_a_gate_tells_chains_apart(session, save, library, tmp_path):
    (tmp_path / "gate.toml").write_text(
        f'[defaults]\nmodel = "{save(net())}"\nbackend = "toy"\nlibrary = "{library}"\nroute = "optimize_for"\n'
        'edges = false\nbackend_option = {pass_fault = "True"}\n[[check]]\n[[check]]\nthen = ["toyNegate"]\n'
    )
    gate = run_gate(session, tmp_path / "gate.toml", None, None, False)
    assert [entry.outcome for entry in gate.entries] == ["equivalent", "different"]


@pytest.mark.parametrize(("route", "last"), [("optimize_for", "toyRescale"), ("gluon", "toyNegate")])
def test_repro_applies_the_chain(session, save, library, tmp_path, route, last):
    given = {"backend": "toyRescale" if last == "toyNegate" else "toyNegate", "then": last, "route": route}
    options = parse_options(SearchOptions, {**given, "library": library, "backend_option": WRONG, "time": 5})
    assert f"--then {last}" in options.command("verify")
    assert reduce(session, save(net()), tmp_path / "case", options).exit_code == 1
    script = tmp_path / "case" / "repro.py"
    assert subprocess.run([sys.executable, script]).returncode == 1
    script.write_text(script.read_text().replace(ascii(WRONG), "{}"))
    assert subprocess.run([sys.executable, script]).returncode == 0


def test_a_repro_that_lacks_a_secret_option_never_says_that_the_fault_is_gone(session, save, library, tmp_path):
    given = {"backend": "toyNegate", "route": "optimize_for", "backend_option": {**WRONG, "api_key": "hunter22"}}
    reduce(session, save(net()), tmp_path / "case", parse_options(SearchOptions, {**given, "library": library}))
    script = tmp_path / "case" / "repro.py"
    assert "hunter22" not in script.read_text()
    assert subprocess.run([sys.executable, script]).returncode == 1
    script.write_text(script.read_text().replace(ascii(WRONG), "{}"))
    assert subprocess.run([sys.executable, script]).returncode == 2
