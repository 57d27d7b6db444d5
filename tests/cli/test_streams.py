import json
import os
import subprocess
import sys

import nets
import pytest

pytestmark = pytest.mark.mxnet


def verify_into(output, folder, model, *more):
    command = [sys.executable, "-m", "partcheck", "verify", model, "--backend", "default", "--route", "symbol", *more]
    return subprocess.run([*command, "--json", "report.json"], cwd=folder, stdout=output, stderr=output).returncode


@pytest.mark.parametrize(
    ("more", "code", "verdict"),
    [
        ((), 0, "equivalent"),
        (("--junit", "-", "--scenario", "reload"), 1, "different"),
        (("--ops", "nonesuch"), 2, "error"),
    ],
)
def test_a_reader_that_left_changes_neither_the_exit_code_nor_the_report(save, tmp_path, more, code, verdict):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        assert verify_into(pipe, tmp_path, save(nets.chain("sin")), *more) == code
    assert json.loads((tmp_path / "report.json").read_text())["verdict"] == verdict


def test_output_that_is_lost_to_a_full_disk_is_an_error(save, tmp_path):
    with open("/dev/full", "wb") as full:
        assert verify_into(full, tmp_path, save(nets.chain("sin"))) == 2
