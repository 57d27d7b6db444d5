import json
import os
import subprocess
import sys

import nets
import numpy as np
import pytest

from partcheck.cli import main
from partcheck.formats.text import shell_word
from partcheck.ir.builder import Builder

PASSED = '{"verdict": "equivalent"}'
GATE = """baseline = "known.json"
[defaults]
ops-file = "ops.txt"
[[check]]
model = ["net"]
input = {data = "x.npy"}
library = ["lib.so"]
mistake = 1
"""
NAMES = ["net-symbol.json", "net-0000.params", "net-0003.params", "ops.txt", "x.npy", "lib.so", "saved", "conv.py"]
ODD = os.fsdecode(b"caf\xe9")


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command that must end before it needs MXNet, among files that must stay. Returns its errors."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(main, "guard_streams", lambda: None)
    monkeypatch.setattr(main.signal, "signal", lambda *_: None)
    (tmp_path / "sub" / "01-old").mkdir(parents=True)
    kept = {name: name for name in [*NAMES, *(f"sub/{name}" for name in NAMES), "sub/01-old/ops.txt"]}
    kept |= {"sub/gate.toml": GATE, "partcheck.toml": "[[check", "partcheck-baseline.json": "{}"}
    for name, text in kept.items():
        (tmp_path / name).write_text(text)
    os.symlink("net-0000.params", "soft")
    os.link("net-symbol.json", "hard")

    def run(line):
        before = set(tmp_path.rglob("*"))
        monkeypatch.setattr(sys, "argv", ["partcheck", *line.split()])
        with pytest.raises(SystemExit, match="2"):
            main.main()
        assert {name: (tmp_path / name).read_text() for name in kept} == kept
        assert set(tmp_path.rglob("*")) == before
        return capsys.readouterr().err

    return run


@pytest.mark.parametrize(
    "line",
    [
        "verify net --json net-symbol.json",
        "verify net-symbol.json --html net-0003.params",
        "verify net --json soft",
        "inspect net --json hard",
        "sweep other net --junit sub/../net-0000.params",
        "verify other --library lib.so --markdown lib.so",
        "compare net --expected saved --json saved",
        "compare net new --convert true --json new-symbol.json",
        "compare net new-symbol.json --convert true --json new-0000.params",
        "compare net new --convert ./conv.py --json conv.py",
        "record net --ops-file ops.txt -o ops.txt",
        "record net -o net-0000.params",
        "migrate net-symbol.json --from 1.1.0 -o net",
        "zoo export alexnet --input data=net-0000.params -o net",
        "reduce net --ops-file sub/ops.txt -o sub",
        "fuzz --ops-file sub/01-old/ops.txt -o sub",
        "gate --json partcheck-baseline.json",
        "gate new.toml --init --json new.toml",
        *(f"gate sub/gate.toml --json sub/{name}" for name in ["known.json", *NAMES[:6]]),
    ],
)
def test_no_output_replaces_an_input(run, line):
    assert "is an input" in run(line)


@pytest.mark.mxnet
def test_a_converter_may_not_write_its_reference(run):
    assert "is an input" in run("compare net net-symbol.json --convert true")


@pytest.mark.parametrize(
    "line",
    [
        "verify net --json r --junit ./r",
        "verify net --json r --junit r/inside",
        "migrate net --from 1.1.0 -o new --json new-symbol.json",
        "reduce net -o case --json case/repro.py",
        "fuzz -o cases --json cases",
    ],
)
def test_two_outputs_never_share_a_path(run, line):
    assert "would both write" in run(line)


@pytest.mark.parametrize(
    "line",
    [
        "verify net --seed many --json r.json",
        "verify net --bogus --json=r.json",
        "verfy net --json r.json",
        "verify --json r.json",
        "verify net --json r.json --seed",
        "verify net --json r.json --html net-symbol.json",
        "verify net --json r.json --junit r.json",
        "gate --json r.json",
    ],
)
def test_a_usage_error_replaces_an_earlier_pass(run, tmp_path, line):
    (tmp_path / "r.json").write_text(PASSED)
    run(line)
    assert json.loads((tmp_path / "r.json").read_text())["verdict"] == "error"


@pytest.mark.parametrize(
    "line",
    [
        "verify --json net-symbol.json",
        "verify --json net",
        "verify net --seed many --json net-0000.params",
        "gate --bogus --json partcheck-baseline.json",
        "gate sub/gate.toml --jobs 0 --json sub/known.json",
        "gate --json ops.txt",
    ],
)
def test_a_usage_error_replaces_no_input(run, line):
    run(line)


def test_an_option_given_twice_gets_a_note(run):
    said = run("verify net --seed 1 --seed -2 --env A=1 --env B=1 --env A=2 --edges --no-edges --route a --route b")
    assert [line.split("The last wins: ")[1] for line in said.splitlines()[:-1]] == ["-2.", "A=2.", "--no-edges."]
    assert "last wins" not in run("verify net --seed -2 --env A=1 --env B=1 --grad --grad")
    assert "last wins" not in run("verify net --seed -2 --env A=1 --shape a=x=1,2 --shape a=y=1,2")
    assert "The last wins: add" in run("verify net --seed -2 --env A=1 --grad --grad-req write --grad-req add")


def test_a_shell_gets_back_the_bytes_of_a_path():
    for word in (ODD, f"it's {ODD}$x", "plain"):
        assert subprocess.check_output(f"printf %s {shell_word(word)}".encode(), shell=True) == os.fsencode(word)


def test_paths_need_not_be_utf_8(cli, save, tmp_path):
    folder = tmp_path / ODD
    folder.mkdir()
    os.rename(save(nets.chain("sin")), folder / "net-symbol.json")
    np.save(folder / "x.npy", np.linspace(0, 1, 6, dtype="float32").reshape(2, 3))
    given = [f"{ODD}/net", "--backend=MKLDNN", "--backend=default", "--route=bind", f"--input=data={ODD}/x.npy"]
    reports = [f"--{kind}={ODD}/r.{kind}" for kind in ("json", "junit", "markdown", "html")]
    for command in (["verify"], ["sweep", "--lists=1", "--jobs=1"]):
        done = cli(*command, *given, "--no-edges", *reports, PARTCHECK_CACHE=str(folder), TMPDIR=str(folder))
        report = json.loads((folder / "r.json").read_text())
        assert (done.returncode, report["model"]) == (0, r"caf\xe9/net"), done.stderr
        assert "printf" in report["command"] and "The last wins: default" in report["remarks"][-1]


@pytest.mark.parametrize("odd", ["a$b$", "é \"'\\,=:/[%s]{}\n<"])
def test_names_may_hold_any_character(check, odd):
    b = Builder()
    graph = b.graph(b.op("tanh", f"t{odd}", b.op("FullyConnected", odd, b.data(f"x{odd}", (2, 3)), num_hidden=2)))
    report = check(graph, edges=False, shape=f"x{odd}=2,3")
    assert (report.verdict, {run.outcome for run in report.runs}) == ("equivalent", {"equivalent"}), report


def test_weights_that_match_no_input_get_a_note(check):
    unused = check(nets.chain("sin"), weights={"stranger": np.ones(2, "float32")}, static=True, route="bind")
    assert "was not used: none of its arrays (stranger)" in unused.remarks[0]
    b = Builder()
    graph = b.graph(b.op("FullyConnected", "fc", b.data("data", (2, 3)), num_hidden=2, no_bias=True))
    assert not check(graph, weights={"fc_weight": np.ones((2, 3), "float32")}, static=True, route="bind").remarks
