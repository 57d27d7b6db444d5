import json
import os
import signal
import subprocess
import sys

import nets
import numpy as np
import pytest

pytestmark = pytest.mark.usefixtures("models")
FAULT = ("axis", "--backend", "MKLDNN", "--route", "bind", "--no-edges")
PARTCHECK = f"{sys.executable} -m partcheck"
QUICK = f"{PARTCHECK} verify dense --backend default --route bind --static"
CHECK = '[[check]]\nmodel = "axis"\nbackend = "MKLDNN"\nroute = "bind"\nedges = false\n'


@pytest.fixture
def shell(tmp_path, cli):
    return lambda line: subprocess.run(["bash", "-c", line], cwd=tmp_path, capture_output=True, text=True)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def entries(tmp_path):
    return json.loads((tmp_path / "partcheck-baseline.json").read_text())["entries"]


@pytest.mark.parametrize(
    ("words", "own"),
    [
        (("reduce", *FAULT, "-o", "out"), ["repro.py", "model.onnx", "ops.txt"]),
        (("fuzz", "--backend", "MKLDNN", "--graphs", 1, "-o", "out"), ["01-wrong-values/repro.py"]),
        (("fuzz", "--backend", "MKLDNN", "--graphs", 1, "-o", "out"), ["unconfirmed/1-symbol.json"]),
        (("verify", *FAULT, "--save", "out"), ["01-norm/got.npz"]),
    ],
)
def test_a_file_of_the_users_is_refused_before_any_work(cli, tmp_path, words, own):
    for name in own:
        (tmp_path / "out" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "out" / name).write_text("mine")
    before, done = contents(tmp_path), cli(*words, "-v")
    assert (done.returncode, contents(tmp_path)) == (2, before)
    assert done.stderr.startswith("error: out/") and "cannot tell that it wrote" in done.stderr


def test_a_case_replaces_an_earlier_one_until_the_user_edits_that(cli, tmp_path):
    reduce = ("reduce", *FAULT, "-o", "bug", "--time", 0.1)
    assert cli(*reduce).returncode == 1
    (tmp_path / "bug" / "notes.txt").write_text("mine")
    assert (cli(*reduce).returncode, (tmp_path / "bug" / "notes.txt").read_text()) == (1, "mine")
    with (tmp_path / "bug" / "repro.py").open("a") as script:
        script.write("# My own line.\n")
    before = contents(tmp_path)
    assert (cli(*reduce).returncode, contents(tmp_path)) == (2, before)


def test_saved_tensors_are_replaced_unless_they_are_an_input(cli, tmp_path):
    assert [cli("verify", *FAULT, "--save", "saved").returncode for _ in range(2)] == [1, 1]
    before = contents(tmp_path)
    done = cli("verify", *FAULT, "--input", "data=saved/01-norm/got.npz", "--save", "saved")
    assert (done.returncode, contents(tmp_path)) == (2, before)
    assert "is an input" in done.stderr


def test_saving_onto_a_plain_file_is_refused_before_any_work(cli, tmp_path):
    (tmp_path / "plain").write_text("mine")
    done = cli("verify", *FAULT, "--save", "plain", "-v")
    assert done.returncode == 2
    assert done.stderr.startswith("error: ") and "plain is not a folder" in done.stderr


@pytest.mark.parametrize(
    ("ending", "shown"),
    [
        ("--json /dev/stdout >> build.log", '"verdict"'),
        ("--json build.log >> build.log", '"verdict"'),
        ("--junit /dev/fd/3 3>> build.log", "<testsuite"),
        ("--json >(cat >> build.log); wait $!", '"verdict"'),
        ("--log /dev/stderr 2>> build.log", ": bind"),
        ("--log - >> build.log", ": bind"),
        ("--json /dev/null --html /dev/null >> build.log", "EQUIVALENT"),
    ],
)
def test_devices_and_pipes_are_written_to(shell, tmp_path, ending, shown):
    (tmp_path / "build.log").write_text("earlier\n")
    assert shell(f"set -e; {QUICK} {ending}").returncode == 0
    text = (tmp_path / "build.log").read_text()
    assert text.startswith("earlier\n") and shown in text
    assert not (tmp_path / "-").exists()


def test_a_replaced_report_keeps_its_mode(shell, tmp_path):
    (tmp_path / "r.json").touch()
    (tmp_path / "r.json").chmod(0o640)
    assert shell(f"{QUICK} --json r.json").returncode == 0
    assert (tmp_path / "r.json").stat().st_mode & 0o777 == 0o640


def test_the_log_has_all_that_a_job_printed(cli, tmp_path):
    (tmp_path / "chatty.py").write_text("for n in range(20_000): print('line', n, flush=True)")
    cli("verify", *FAULT, "--static", "--import", "chatty.py", "--log", "all.log")
    assert "| line 0\n" in (tmp_path / "all.log").read_text()


@pytest.mark.mxnet
@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGHUP])
def test_a_killed_command_leaves_no_earlier_pass(tmp_path, ending):
    (tmp_path / "r.json").write_text('{"verdict": "equivalent"}')
    (tmp_path / "slow.py").write_text("import time; open('started', 'w'); time.sleep(100)")
    command = subprocess.Popen([*QUICK.split(), "--import", "slow.py", "--json", "r.json"], cwd=tmp_path)
    nets.wait_for((tmp_path / "started").exists)
    os.kill(command.pid, ending)
    command.wait()
    assert json.loads((tmp_path / "r.json").read_text())["verdict"] == "error"


def test_shards_that_update_at_once_keep_each_others_entries(shell, tmp_path):
    (tmp_path / "partcheck.toml").write_text(f'{CHECK}name = "a"\n{CHECK}name = "b"\n')
    shell(f"for n in 1 2; do {PARTCHECK} gate --update-baseline --shard $n/2 & done; wait")
    assert sorted(name[0] for name in entries(tmp_path)) == ["a", "b"]


def test_gates_that_share_a_baseline_keep_each_others_entries(cli, tmp_path):
    (tmp_path / "quick.toml").write_text(f'{CHECK}{CHECK}name = "quick"\nstatic = true\n')
    # Its entry has the name of quick.toml's first, and no fault.
    (tmp_path / "nightly.toml").write_text(f"{CHECK}static = true\n")
    for name in ("quick.toml", "nightly.toml"):
        assert cli("gate", name, "--update-baseline").returncode == 0
    assert len(entries(tmp_path)) == 3
    assert [cli("gate", name, "--strict").returncode for name in ("quick.toml", "nightly.toml")] == [0, 0]
    (tmp_path / "quick.toml").write_text(CHECK)
    assert "Dropped from the baseline" in cli("gate", "quick.toml", "--update-baseline").stdout
    assert len(entries(tmp_path)) == 2


def test_a_gate_does_not_inherit_what_another_has_accepted(cli, tmp_path):
    for name in ("quick.toml", "nightly.toml"):
        (tmp_path / name).write_text(CHECK)
    cli("gate", "quick.toml", "--update-baseline")
    assert [cli("gate", name).returncode for name in ("quick.toml", "nightly.toml")] == [0, 1]


def test_so_do_gates_whose_baseline_is_of_an_earlier_format(cli, tmp_path):
    (tmp_path / "quick.toml").write_text(CHECK)
    (tmp_path / "nightly.toml").write_text(f"{CHECK}static = true\n")
    cli("gate", "quick.toml", "--update-baseline")
    unowned = {name: {"faults": known["faults"]} for name, known in entries(tmp_path).items()}
    (tmp_path / "partcheck-baseline.json").write_text(json.dumps({"format": 2, "entries": unowned}))
    assert [cli("gate", "nightly.toml", "--update-baseline").returncode, cli("gate", "quick.toml").returncode] == [0, 0]


def test_a_path_in_the_home_folder_is_guarded_too(cli, tmp_path):
    (tmp_path / "ops.py").write_text("mine = 1")
    done = cli("verify", *FAULT, "--import=~/ops.py", "--json", "~/ops.py", HOME=str(tmp_path))
    assert (done.returncode, (tmp_path / "ops.py").read_text()) == (2, "mine = 1")


def test_each_entry_of_a_gate_keeps_its_own_tensors(cli, tmp_path):
    (tmp_path / "partcheck.toml").write_text(f'[defaults]\nsave = "saved"\n{CHECK}{CHECK}name = "b"\nseed = 1\n')
    findings = json.loads(cli("gate", "--json", "-").stdout)["findings"]
    first, second = (next(iter(np.load(tmp_path / each["saved"] / "got.npz").values())) for each in findings)
    assert not np.array_equal(first, second)
