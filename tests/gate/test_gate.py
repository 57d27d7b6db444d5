import json
import re
from pathlib import Path
from xml.etree import ElementTree

import msgspec
import nets
import pytest
import toy

import partcheck
from partcheck.errors import PartcheckError
from partcheck.formats.symbol_file import write_symbol
from partcheck.gate.baseline import Known, accepted, read_baseline
from partcheck.gate.checklist import Checklist
from partcheck.gate.file import read_gate
from partcheck.gate.run import _fixed, _new, _run_entry, run_gate
from partcheck.ir.builder import Builder
from partcheck.options import Options
from partcheck.parallel.workplace import Workplace
from partcheck.render.junit import junit_text
from partcheck.results.causes import RACE
from partcheck.results.finding import Finding
from partcheck.results.report import Report, Run

STORED = nets.ROOT / "tests" / "stored"
HOSTILE = "</script><b>[red]"
TOY_GATE = '[[check]]\nmodel = "toy.json"\nbackend = "toy"\nlibrary = "libtoy.so"\nroute = "optimize_for"\n'


@pytest.fixture
def gate(session, tmp_path):
    def gate(text=None, shard=None, update=False):
        if text:
            (tmp_path / "partcheck.toml").write_text(text)
        return run_gate(session, tmp_path / "partcheck.toml", shard, None, update)

    return gate


def outcomes(report):
    return [entry.outcome for entry in report.entries]


def test_a_backend_passes_then_fails_with_its_new_fault_alone_until_that_is_in_the_baseline(gate, tmp_path):
    write_symbol(tmp_path / "toy.json", toy.toy_net())
    toy.compile_toy(tmp_path)
    assert gate(TOY_GATE).exit_code == 0

    toy.compile_toy(tmp_path, "attribute")
    assert [set(finding.nodes) for finding in gate().findings] == [set(toy.FIRST)]
    assert gate(update=True).exit_code == 0
    assert (gate().exit_code, outcomes(gate())) == (0, ["known"])

    toy.compile_toy(tmp_path, "by-position")
    assert [set(finding.nodes) for finding in gate().findings] == [set(toy.SECOND)]

    toy.compile_toy(tmp_path)
    fewer = gate(TOY_GATE + 'backend-option = { skip = "LeakyReLU" }\n')
    assert fewer.exit_code == 0
    assert ["fewer nodes" in remark or "fixed since" in remark for remark in fewer.remarks].count(True) == 2


def test_the_starter_runs_the_suite_and_its_baseline_accepts_mxnets_own_faults(cli, tmp_path):
    assert (cli("gate", "--init").returncode, cli("gate", "--init").returncode) == (0, 2)
    starter = tmp_path / "partcheck.toml"
    # By one route alone, the threaded engine races too seldom for one baseline to be sure to see it.
    steady = 'route = "symbol"\nenv.MXNET_ENGINE_TYPE = "NaiveEngine"'
    starter.write_text(starter.read_text().replace('# route = ["bind", "optimize_for"]', steady))
    first = json.loads(cli("gate", "--json", "-").stdout)
    assert {"a cycle between regions", "a region without inputs"} <= {finding["cause"] for finding in first["findings"]}
    assert (cli("gate", "--update-baseline").returncode, cli("gate", "--shard", "1/3").returncode) == (0, 0)


def test_a_known_fault_in_values_says_that_the_gradients_went_unchecked(gate):
    text = '[[check]]\nmodel = "suite:inner-output"\nbackend = "MKLDNN"\nroute = "bind"\ngrad = true\n'
    assert gate(text, update=True).entries[0].notes == ["Its known fault leaves the gradients unchecked by bind."]


def test_a_known_fault_that_stops_a_compare_says_that_the_values_went_unchecked(gate):
    text = '[[check]]\nmodel = "suite:addend-input"\ncandidate = "suite:inner-output"\n'
    assert gate(text, update=True).entries[0].notes == ["Its known fault leaves the values unchecked by any route."]


def test_an_inconclusive_entry_is_never_a_pass(gate, save):
    text = f'[[check]]\nmodel = "{save(nets.chain("sin"))}"\nbackend = ["default", "MKLDNN"]\nroute = "bind"\n'
    assert (gate(text, update=True).exit_code, outcomes(gate())) == (3, ["equivalent", "inconclusive"])
    assert [outcomes(gate(shard=shard)) for shard in ("1/2", "2/2")] == [["equivalent"], ["inconclusive"]]


def test_a_check_with_a_second_side_is_a_compare(gate, save):
    text = f'[[check]]\nmodel = "{save(nets.padded_pool())}"\nreference-mxnet = ["1.0.0", "1.4.1"]\n'
    text += 'shape.data = "2x8x8x8"\n'
    assert outcomes(gate(text)) == ["different", "equivalent"]
    assert outcomes(gate(text + "expect-fail = true\n")) == ["equivalent", "different"]


def test_a_compare_is_not_asked_for_a_scenario_that_only_a_backend_can_do(gate):
    assert outcomes(gate('[[check]]\nmodel = "suite:reload"\nreference-mxnet = "1.4.1"\n')) == ["equivalent"]


def test_a_packed_check_needs_none_of_its_files(session, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_symbol(tmp_path / "net.json", nets.convnet(axis=2))
    (tmp_path / "g.toml").write_text(
        '[[check]]\nmodel = "net.json"\nbackend = "MKLDNN"\nroute = "bind"\nshape.data = [2, 8, 8, 8]'
    )
    checklist = Checklist(read_gate(tmp_path / "g.toml").checks)
    packed, local = checklist.packed(), _run_entry(session, checklist, (0, Known(), False))
    (tmp_path / "net.json").unlink()
    assert _run_entry(session, packed, (0, Known(), False)) == local


def test_a_packed_search_reads_its_own_copies_and_remembers_where_the_library_was(session, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    contents = {"lib.so": b"\x7fELF", "data.npy": b"data"}
    for name, content in contents.items():
        Path(name).write_bytes(content)
    packed = Workplace(Options(library=("lib.so",), input={"data": "data.npy"})).packed()
    for name in contents:
        Path(name).unlink()
    options = packed.local_options(session)
    assert [Path(name).read_bytes() for name in (*options.library, options.input["data"])] == list(contents.values())
    assert packed.options.library == (str(tmp_path / "lib.so"),)


def finding(cause, *nodes):
    return Finding(kind="values", route="bind", nodes=nodes, message="", cause=cause)


def test_a_baseline_is_steady_under_an_intermittent_fault_yet_sees_a_steady_new_one():
    known = accepted([Report(findings=[finding(RACE)]), Report(), Report()], Known())
    assert accepted([Report()], known).faults == known.faults
    assert _new([Report(findings=[finding(RACE, "anywhere")])], known) == []
    assert _new([Report(findings=[finding("a crash")]), Report()], known) == []
    assert _new([Report(findings=[finding("wrong values", "conv")])] * 3, known) == [finding("wrong values", "conv")]


def test_a_crash_that_only_free_runs_show_is_never_called_gone():
    crash = Finding(kind="crash", route="bind", message="", cause="a crash", failed_runs=6, runs=6)
    assert _fixed([Report()], accepted([Report(findings=[crash])] * 3, Known())) == []


def test_a_steady_fault_is_gone_only_if_no_run_shows_it():
    faulty = Report(findings=[finding("wrong values", "conv")])
    known = accepted([faulty] * 3, Known())
    assert (_fixed([Report(), faulty], known), _fixed([Report()] * 3, known)) == ([], ["wrong values"])


def test_files_of_format_1_still_open():
    (check,) = read_gate(STORED / "gate-1.toml").checks
    assert (
        read_baseline(STORED / "baseline-1.json")
        .entries[check.name]
        .covers(msgspec.structs.replace(finding("wrong values", "conv"), scenario="data"))
    )


def test_a_gate_file_reads_the_same_however_it_is_saved(tmp_path):
    plain = '[[check]]\nmodel = "suite:faults"\nbackend = "default"\nops = [["sin", "cos"], ["exp"]]\nseed = 3\n'
    header, *keys = plain.splitlines()
    forms = [
        plain,
        plain.replace("\n", "\r\n"),
        "\ufeff" + plain,
        "\n\n\t".join([header, *keys[::-1]]).replace(" = ", "="),
    ]
    gates = []
    for form in forms:
        (tmp_path / "gate.toml").write_bytes(form.encode())
        gates.append(read_gate(tmp_path / "gate.toml"))
    assert gates == [gates[0]] * 4
    assert len(gates[0].checks) == 26


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            '[[check]]\nmodel = "suite:faults"\nbakend = "default"',
            "check 1: there is no key 'bakend'. Did you mean backend",
        ),
        ('[defaults]\nbakend = "default"\n[[check]]\nmodel = "m"', "defaults: there is no key 'bakend'"),
        ('[[checks]]\nmodel = "m"', "Did you mean check"),
        ("[[check]\n", "not valid TOML"),
        ("format = 2", "upgrade"),
        ('[[check]]\nmodel = "absent"\nbackend = "default"', "absent: no such file"),
        ('[[check]]\nmodel = "suite:faults"\nbackend = []', "would check nothing"),
        ('[[check]]\nmodel = "suite:faults"\nbackend = "default"\nseed = "x"', "at `seed`"),
        ('[[check]]\nmodel = "suite:reload"\nbackend = "default"\n' * 2, "two entries"),
    ],
)
def test_a_bad_gate_file_is_refused_with_the_cause(gate, text, cause):
    with pytest.raises(PartcheckError, match=rf"partcheck\.toml: .*{re.escape(cause)}"):
        gate(text)


def test_a_name_stays_text_in_every_report(cli, save, tmp_path):
    b = Builder()
    inner = nets.conv(b, HOSTILE + "\x1b[2J```", b.data("data", (1, 2, 4, 4)))
    model = save(b.graph(b.op("Activation", "relu", inner, act_type="relu"), inner))
    reports = ["--json", "r.json", "--junit", "r.xml", "--markdown", "r.md"]
    done = cli("verify", model, "--backend", "MKLDNN", "--route", "bind", *reports)
    assert HOSTILE in done.stdout and "\x1b" not in done.stdout
    assert json.loads((tmp_path / "r.json").read_text())["findings"][0]["nodes"][0].startswith(HOSTILE)
    assert HOSTILE in ElementTree.parse(tmp_path / "r.xml").find(".//failure").text
    assert HOSTILE in re.search(r"^````text$(.*?)^````$", (tmp_path / "r.md").read_text(), re.S | re.M)[1]


@pytest.mark.parametrize(
    ("report", "counts"),
    [
        (Report(verdict="equivalent", runs=[Run(route="bind")]), ("0", "0")),
        (Report(verdict="different", findings=[finding("wrong values")]), ("1", "0")),
        (Report(verdict="inconclusive", runs=[Run(route="bind", outcome="unchanged")]), ("0", "1")),
        (Report(verdict="error", error="bad file"), ("0", "1")),
    ],
)
def test_junit_is_green_exactly_when_the_exit_code_is_0(report, counts):
    suite = ElementTree.fromstring(junit_text(report))[0]
    assert (suite.get("failures"), suite.get("errors")) == counts


@pytest.mark.mxnet
def test_the_assertion_for_pytest_fails_with_the_report(save):
    options = {"backend": "MKLDNN", "route": "bind", "shape": nets.PICTURE}
    assert partcheck.testing.assert_equivalent(save(nets.convnet()), **options).coverage == 1
    with pytest.raises(AssertionError, match="two_norm"):
        partcheck.testing.assert_equivalent(save(nets.convnet(axis=2)), **options)


def test_a_known_fault_does_not_cover_more_inputs():
    one, two = (Finding(kind="gradients", names=names, message="", cause="wrong") for names in (("a",), ("a", "b")))
    known = accepted([Report(findings=[one])], Known())
    assert (known.covers(one), known.covers(two)) == (True, False)


def test_an_infinite_error_is_a_fault_like_any_other(gate, save):
    text = f'[[check]]\nmodel = "{save(nets.chain("sin", "abs"))}"\ncandidate = "{save(nets.chain("sin", "log"))}"\n'
    assert outcomes(gate(text)) == ["different"]


def test_a_backend_that_takes_nothing_of_a_suite_is_no_pass(gate):
    text = '[[check]]\nmodel = "suite:faults"\nbackend = "default"\nroute = "bind"\nstatic = true\n'
    text += 'ops = [["sin"], ["erf"]]'
    assert ["ops=erf" in doubt for doubt in gate(text).doubts] == [True]


def test_a_known_fault_does_not_hide_that_a_scenario_could_not_run(gate):
    text = '[[check]]\nmodel = "suite:inner-output"\nbackend = "MKLDNN"\nroute = "bind"\nscenario = "reload"\n'
    assert gate(text, update=True).exit_code == 3
