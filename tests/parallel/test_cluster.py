import json
import os
import subprocess
import sys

import nets
import pytest

from partcheck.errors import PartcheckError
from partcheck.options import Options
from partcheck.parallel.pool import open_pool
from partcheck.parallel.workplace import Workplace
from partcheck.runtime.session import Session

LACKING = "import sys; sys.modules['partcheck'] = None"
OLDER = "import partcheck; partcheck.__version__ = '0.0.1'"


@pytest.fixture
def start(tmp_path):
    """Starts a scheduler or a worker on this machine, after some Python, and returns the scheduler's address."""
    processes, address = [], tmp_path / "scheduler.json"

    def start(role, prelude="pass"):
        own = ["--port", "0"] if role == "scheduler" else ["--no-nanny", "--nthreads", "1"]
        local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        program = f"{prelude}; from distributed.cli.dask_{role} import main; main()"
        command = [sys.executable, "-c", program, "--scheduler-file", address, *own, *local]
        env = os.environ | {"TMPDIR": str(tmp_path)}
        processes.append(subprocess.Popen(command, stderr=subprocess.DEVNULL, cwd=tmp_path, env=env))
        nets.wait_for(lambda: address.exists() and address.read_text().rstrip().endswith("}"))
        return json.loads(address.read_text())["address"]

    start.processes = processes
    yield start
    for process in processes:
        process.kill()
        process.wait()


@pytest.mark.parametrize("role", ["scheduler", "worker"])
@pytest.mark.parametrize(("prelude", "cause"), [(LACKING, "cannot import partcheck"), (OLDER, "has partcheck 0.0.1")])
def test_a_cluster_without_this_partcheck_is_refused(start, role, prelude, cause):
    if role == "worker":
        start("scheduler")
    address = start(role, prelude)
    refused = pytest.raises(PartcheckError, match=rf"dask {role} at tcp://127\.0\.0\.1:\d+ {cause}.*Install")
    with refused, Session() as session, open_pool(session, Workplace(Options()), address):
        pass


def test_so_is_a_worker_of_another_version_that_joins_later(start):
    address = start("scheduler")
    start("worker")
    with Session() as session, open_pool(session, Workplace(Options()), address) as pool:
        assert list(pool.run(lambda _, __, item: item, ["right"])) == [(0, "right")]
        start.processes[-1].kill()
        start("worker", OLDER)
        with pytest.raises(PartcheckError, match=r"has partcheck 0\.0\.1"):
            list(pool.run(lambda _, __, item: item, ["wrong"]))


def test_a_search_with_a_time_limit_does_not_wait_for_ever_for_a_worker(start, tmp_path):
    command = [sys.executable, "-m", "partcheck", "fuzz", "-o", "out", "--time", "2", "--scheduler", start("scheduler")]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert done.returncode == 2 and "has had no worker for 2 s" in done.stderr


def test_a_scheduler_that_dies_is_named(start):
    address = start("scheduler")
    start("worker")
    named = pytest.raises(PartcheckError, match=f"scheduler at {address} has stopped answering")
    with named, Session() as session, open_pool(session, Workplace(Options()), address) as pool:
        start.processes[0].kill()
        list(pool.run(lambda _, __, item: item, ["lost"]))


def test_saved_tensors_come_home_from_a_cluster(start, cli, tmp_path):
    address = start("scheduler")
    start("worker")
    (tmp_path / "home").mkdir()
    check = 'model = "suite:unusual-attributes"\nbackend = "MKLDNN"\nroute = "bind"\nedges = false\nsave = "saved"'
    (tmp_path / "home" / "gate.toml").write_text(f"[[check]]\n{check}")
    (finding,) = json.loads(cli("gate", "home/gate.toml", "--scheduler", address, "--json", "-").stdout)["findings"]
    assert (tmp_path / "home" / finding["saved"] / "got.npz").exists()
    assert not (tmp_path / "saved").exists()
