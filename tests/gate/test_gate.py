import json
import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import msgspec
import nets
import pytest
import toy
from click import unstyle

import partcheck
from partcheck.errors import PartcheckError
from partcheck.formats.symbol_file import write_symbol
from partcheck.gate.baseline import Baseline, Known, accepted, read_baseline
from partcheck.gate.checklist import Checklist
from partcheck.gate.entry import gone_faults, new_faults
from partcheck.gate.file import read_gate, write_starter
from partcheck.gate.run import _run_entry, run_gate
from partcheck.ir.builder import Builder
from partcheck.options import Options
from partcheck.parallel.workplace import Workplace
from partcheck.render.junit import junit_text
from partcheck.render.terminal import gate_lines
from partcheck.results.causes import FEWER_NODES, KNOWN_FAULT_GONE, RACE
from partcheck.results.finding import Finding
from partcheck.results.report import Entry, Report, Run

STORED = nets.ROOT / "tests" / "stored"
HOSTILE = "</script><b>[red]"
TOY_GATE = '[[check]]\nmodel = "toy.json"\nbackend = "toy"\nlibrary = "libtoy.so"\nroute = "optimize_for"\n'


@pytest.fixture
def gate(session, tmp_path):
    def gate(text=None, shard=None, update=False, strict=None):
        if text:
            (tmp_path / "partcheck.toml").write_text(text)
        return run_gate(session, tmp_path / "partcheck.toml", shard, None, update, strict)

    return gate


def outcomes(report):
    return [entry.outcome for entry in report.entries]


def test_a_backend_passes_then_fails_with_its_new_fault_alone_until_that_is_in_the_baseline(gate, session, tmp_path):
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
    strictly = gate(strict=True)
    assert "It no longer takes " in strictly.findings[0].message
    assert (strictly.exit_code, [found.cause for found in strictly.findings]) == (1, [FEWER_NODES, KNOWN_FAULT_GONE])

    other = shutil.copy(tmp_path / "partcheck.toml", tmp_path / "other.toml")
    assert [found.cause for found in run_gate(session, other, None, None, False, True).findings] == [FEWER_NODES]


def test_the_starter_runs_the_suite_and_its_baseline_accepts_mxnets_own_faults(cli, tmp_path):
    assert (cli("gate", "--init").returncode, cli("gate", "--init").returncode) == (0, 2)
    starter = tmp_path / "partcheck.toml"
    # By one route alone, the threaded engine races too seldom for one baseline to be sure to see it.
    steady = 'route = "symbol"\nenv.MXNET_ENGINE_TYPE = "NaiveEngine"'
    starter.write_text(starter.read_text().replace('# route = ["bind", "optimize_for"]', steady))
    first = json.loads(cli("gate", "--json", "-").stdout)
    assert {"a cycle between regions", "a region without inputs"} <= {finding["cause"] for finding in first["findings"]}
    assert cli("gate", "--update-baseline").returncode == 0

    workflow = (nets.ROOT / "examples" / "github-actions.yml").read_text()
    command, summary = re.search("run: partcheck (gate .*)", workflow)[1], tmp_path / "summary"
    summary.write_text("Built.")
    for shard in json.loads(re.search(r"shard: (\[.*\])", workflow)[1]):
        words = command.replace("${{ matrix.shard }}", str(shard)).replace('"$GITHUB_STEP_SUMMARY"', "summary").split()
        assert cli(*words, GITHUB_STEP_SUMMARY=str(summary)).returncode == 0
    assert summary.read_text().startswith("Built.\n\n## partcheck") and summary.read_text().count("## partcheck") == 2


def test_a_known_fault_in_values_says_that_the_gradients_went_unchecked(gate):
    text = '[[check]]\nmodel = "suite:inner-output"\nbackend = "MKLDNN"\nroute = "bind"\ngrad = true\n'
    assert gate(text, update=True).entries[0].notes[0] == "Its known fault leaves the gradients unchecked by bind."


def test_a_known_fault_that_stops_a_compare_says_that_the_values_went_unchecked(gate):
    text = '[[check]]\nmodel = "suite:addend-input"\ncandidate = "suite:inner-output"\n'
    assert gate(text, update=True).entries[0].notes[0] == "Its known fault leaves the values unchecked by any route."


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
    assert new_faults([Report(findings=[finding(RACE, "anywhere")])], known) == []
    assert new_faults([Report(findings=[finding("a crash")]), Report()], known) == []
    assert new_faults([Report(findings=[finding("wrong values", "conv")])] * 3, known) == [
        finding("wrong values", "conv")
    ]


def test_with_no_known_race_a_new_fault_counts_in_whichever_run_it_shows():
    known, crash = accepted([Report(findings=[finding("wrong values", "conv")])] * 3, Known()), finding("a crash")
    assert new_faults([Report(), Report(findings=[crash]), Report()], known) == [crash]


def test_a_crash_that_only_free_runs_show_is_never_called_gone():
    crash = Finding(kind="crash", route="bind", message="", cause="a crash", failed_runs=6, runs=6)
    assert gone_faults([Report()], accepted([Report(findings=[crash])] * 3, Known())) == []


def test_a_steady_fault_is_gone_only_if_no_run_shows_it():
    faulty = Report(findings=[finding("wrong values", "conv")])
    known = accepted([faulty] * 3, Known())
    assert gone_faults([Report(), faulty], known) == []
    assert list(map(str, gone_faults([Report()] * 3, known))) == ["wrong values at conv, by route bind"]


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
        ('strict = "yes"', "Write strict = true"),
        ('[[check]]\nmodel = "m"\nstrict = true', "Move it to the top"),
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


def test_a_known_fault_that_grows_fails_until_the_baseline_has_its_new_size(gate, tmp_path):
    def scale_by(name, factor):
        b = Builder()
        write_symbol(tmp_path / name, b.graph(b.op("_mul_scalar", "scale", b.data("data", (2, 8)), scalar=factor)))

    scale_by("a.json", 1)
    scale_by("b.json", 1.0002)
    assert outcomes(gate('[[check]]\nmodel = "a.json"\ncandidate = "b.json"\n', update=True)) == ["known"]
    scale_by("b.json", 1.0004)
    assert gate(strict=True).exit_code == 0
    scale_by("b.json", 1.6)
    (grown,) = gate().findings
    assert "was 0.0002 in the baseline and is now 0.6." in grown.message
    assert gate(update=True).exit_code == 0


def test_a_shard_whose_part_of_a_suite_is_unchanged_takes_the_whole_suite(gate):
    text = '[[check]]\nmodel = "suite:faults"\nbackend = "default"\nroute = "bind"\nstatic = true\nops = ["sin"]\n'
    report = gate(text, shard="6/13")
    assert (report.exit_code, len(report.entries)) == (0, 13)
    assert report.command.endswith("partcheck.toml --shard 6/13")
    with pytest.raises(PartcheckError, match="splits into 13 at most"):
        gate(shard="14/14")


def test_a_job_summary_survives_an_error_and_any_other_report_is_replaced(cli, tmp_path):
    for name in ("summary", "other"):
        (tmp_path / name).write_text("## partcheck: equivalent")
        assert cli("gate", "--markdown", name, GITHUB_STEP_SUMMARY=str(tmp_path / "summary")).returncode == 2
    assert (tmp_path / "summary").read_text().startswith("## partcheck: equivalent\n\n## partcheck: error")
    assert (tmp_path / "other").read_text().startswith("## partcheck: error")


@pytest.mark.parametrize(
    ("shape", "entries"),
    [
        ('{ x = "1x2" }', {"": {"x": (1, 2)}}),
        ("{ x = [1, 2] }", {"": {"x": (1, 2)}}),
        ('["x=1,2", "y=3"]', {"": {"x": (1, 2), "y": (3,)}}),
        ('["x=1,2", "x=3,2"]', {" shape=x:1x2": {"x": (1, 2)}, " shape=x:3x2": {"x": (3, 2)}}),
        ('{ x = ["1x2", [3, 2]] }', {" shape=x:1x2": {"x": (1, 2)}, " shape=x:3x2": {"x": (3, 2)}}),
        ('[{ x = "1", y = "2" }, ["x=3"]]', {" shape=x:1,y:2": {"x": (1,), "y": (2,)}, " shape=x:3": {"x": (3,)}}),
    ],
)
def test_a_list_of_shapes_gives_an_entry_each_and_a_lone_shape_keeps_its_name(tmp_path, shape, entries):
    (tmp_path / "g.toml").write_text(f'[[check]]\nmodel = "m"\nbackend = "b"\nshape = {shape}')
    checks = read_gate(tmp_path / "g.toml").checks
    assert {check.name.removeprefix("m backend=b"): check.options.shape for check in checks} == entries


def test_a_baseline_of_format_1_knows_the_last_of_a_list_of_shapes():
    known = accepted([Report(findings=[finding("a crash")])], Known())
    stored, names = Baseline(format=1, entries={"m": known}), {"m": "m shape=x:3"}
    assert stored.renamed(names).of("m shape=x:3") == known
    assert Baseline(entries={"m": known}).renamed(names).of("m shape=x:3") == Known()


def test_the_starter_is_strict_and_a_file_without_the_key_is_not(tmp_path):
    write_starter(tmp_path / "g.toml")
    assert (read_gate(tmp_path / "g.toml").strict, read_gate(STORED / "gate-1.toml").strict) == (True, False)


def test_the_flag_for_strict_overrides_the_key(cli, save, tmp_path):
    model = save(nets.chain("sin"))
    text = f'[[check]]\nmodel = "{model}"\nbackend = "default"\nroute = "bind"\nstatic = true\n'
    (tmp_path / "partcheck.toml").write_text("strict = true\n" + text)
    entries = {f"{model} backend=default": {"faults": [{"cause": "a crash"}]}}
    (tmp_path / "partcheck-baseline.json").write_text(json.dumps({"entries": entries}))
    failed = cli("gate")
    assert failed.stdout.endswith("DIFFERENT  1 of 1 entry no longer matches the baseline.\n")
    assert (failed.returncode, cli("gate", "--no-strict").returncode) == (1, 0)


def test_junit_names_are_unique():
    runs = [Run(route="bind"), Run(route="bind (2)"), Run(route="bind"), Run(route="bind")]
    suite = ElementTree.fromstring(junit_text(Report(verdict="equivalent", runs=runs)))
    assert len({case.get("name") for case in suite.iter("testcase")}) == 4


@pytest.mark.parametrize(
    ("states", "line"),
    [
        (["known"] * 5, "PASSED  No new fault; 5 known faults remain."),
        (["equivalent", "unchanged"], "EQUIVALENT  No fault in 2 entries; the backend left 1 graph unchanged."),
        (["different", "different", "known"], "DIFFERENT  2 of 3 entries have new faults; 1 known fault remains."),
        (["error", "inconclusive"], "ERROR  1 of 2 entries could not run; 1 of 2 entries is inconclusive."),
    ],
)
def test_the_last_line_says_what_is_true(states, line):
    fault = [finding("wrong values", "conv")]
    entries = [Entry(name="e", outcome=s, new=fault * (s == "different"), known=fault * (s == "known")) for s in states]
    report = Report(entries=entries, findings=[found for entry in entries for found in entry.new])
    for entry in entries:
        report.enter("entry", ["a doubt"] * (entry.outcome == "inconclusive"), entry.new)
    report.concluded()
    assert unstyle(list(gate_lines(report))[-1]) == line
    assert report.verdict == line.split()[0].lower().replace("passed", "equivalent")
