"""Real limits, set only on the processes that each test starts."""

import os
import resource
import subprocess
import sys

import nets
import psutil
import pytest

from partcheck.commands.setups import open_framework
from partcheck.commands.verify import verify
from partcheck.errors import MachineError
from partcheck.generation.taste import GeneratorWeights
from partcheck.ir.builder import Builder
from partcheck.options import Options
from partcheck.parallel.workplace import Workplace
from partcheck.protocol.jobs import RunScript
from partcheck.results.finding import Finding
from partcheck.runtime.machine import shortage
from partcheck.runtime.session import Session
from partcheck.search import fuzz_jobs
from partcheck.search.case import Case
from partcheck.search.fuzz_jobs import Draw
from partcheck.search.reducer import Reducer

pytestmark = pytest.mark.mxnet
ONE_ROUTE = Options(backend="default", route=("bind",))
GATE = '[[check]]\nmodel = "model0"\nbackend = "default"\nroute = "bind"\n'


def spreading(rows=1024):
    """Its input is tiny and each row of its result takes 4 KiB, so the candidate is the first to need room."""
    b = Builder()
    wide = b.op("broadcast_to", "wide", b.var("data", __shape__=(1, 1024)), shape=(rows, 1024))
    return b.graph(b.op("sin", "wave", wide))


@pytest.fixture
def limited(tmp_path):
    """Runs Python after a shell command, with `scratch` as its temporary folder."""
    (tmp_path / "scratch").mkdir()

    def limited(setup, *arguments):
        private = ["unshare", "--map-root-user", "--mount"] if "mount" in setup else []
        if private and subprocess.run([*private, "sh", "-c", setup], cwd=tmp_path).returncode:
            pytest.skip("This machine lets no user mount a tmpfs.")
        command = [*private, "sh", "-c", f'{setup} && exec "$@"', "sh", sys.executable, *arguments]
        env = os.environ | {"TMPDIR": str(tmp_path / "scratch"), "PARTCHECK_CACHE": str(tmp_path / "cache")}
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, env=env)

    return limited


@pytest.mark.parametrize(
    ("setup", "said"),
    [
        ("mount -t tmpfs -o size=1m none scratch", "scratch is full (No space left on device)"),
        ("ulimit -f 1024", "scratch outgrew the limit"),
        ("ulimit -n 8", "ulimit -n"),
    ],
)
def test_a_shortage_is_an_error_and_never_enters_the_baseline(limited, save, tmp_path, setup, said):
    save(spreading())
    (tmp_path / "partcheck.toml").write_text(GATE)
    done = limited(setup, "-m", "partcheck", "gate", "--update-baseline")
    assert done.returncode == 2 and said in done.stderr and "Traceback" not in done.stderr
    assert not (tmp_path / "partcheck-baseline.json").exists()


def test_a_fault_on_a_small_disk_is_still_a_fault(limited, save):
    arguments = ("verify", save(nets.chain("sin")), "--backend", "default", "--route", "symbol", "--scenario", "reload")
    assert limited("mount -t tmpfs -o size=1m none scratch", "-m", "partcheck", *arguments).returncode == 1


def test_the_api_raises_its_own_error_when_the_host_runs_short(limited, save):
    script = f"import partcheck; partcheck.verify({save(spreading())!r})"
    assert "OverloadError: The machine ran out of file handles" in limited("ulimit -n 7", "-c", script).stderr


def workers(session):
    return [psutil.Process(supervisor._process.pid) for supervisor in session._supervisors.values()]


def test_lack_of_memory_stops_a_check_a_fuzz_and_a_reduction(save, monkeypatch):
    workplace, case = Workplace(ONE_ROUTE), Case(spreading(rows=1 << 17), ("sin",))
    monkeypatch.setattr(fuzz_jobs, "_generated", lambda *_: (case.graph, []))
    with Session() as session:
        assert workplace.framework(session).build and open_framework(session, ONE_ROUTE).build
        for worker in workers(session):
            worker.rlimit(resource.RLIMIT_AS, (worker.memory_info().vms + (400 << 20),) * 2)
        assert verify(session, save(spreading(rows=4)), ONE_ROUTE).verdict == "equivalent"
        finding = Finding(kind="values", message="", cause="", route="bind", scenario="data")
        draw = Draw("", GeneratorWeights(), fuzz_jobs.plan(session, workplace, None))
        for work in (
            lambda: verify(session, save(case.graph), ONE_ROUTE),
            lambda: fuzz_jobs.try_graph(session, workplace, draw),
            lambda: Reducer(workplace.framework(session), ONE_ROUTE, finding).attempt(case),
        ):
            with pytest.raises(MachineError, match="ran out of memory"):
                work()


def test_a_job_or_a_worker_that_is_killed_from_outside_is_no_crash(save, tmp_path):
    (tmp_path / "killed.py").write_text("import os; os.kill(os.getppid(), 9)")
    with Session() as session:
        with pytest.raises(MachineError, match="killed by SIGKILL"):
            open_framework(session, ONE_ROUTE).runtime.attempt(RunScript([str(tmp_path / "killed.py")]))
        assert verify(session, save(spreading(rows=4)), ONE_ROUTE).verdict == "equivalent"
        workers(session)[0].kill()
        with pytest.raises(MachineError, match="worker was ended"):
            verify(session, save(spreading(rows=5)), ONE_ROUTE)


def test_a_crash_is_the_machines_only_close_to_the_limit_on_memory(tmp_path):
    (tmp_path / "crash.py").write_text("import os, signal; os.kill(os.getppid(), signal.SIGABRT)")
    crash = RunScript([str(tmp_path / "crash.py")])
    with Session() as session:
        framework = open_framework(session, ONE_ROUTE)
        assert framework.build
        [worker] = workers(session)
        worker.rlimit(resource.RLIMIT_AS, (worker.memory_info().vms + (8 << 30),) * 2)
        assert framework.runtime.attempt(crash).failure.kind == "crash"
        worker.rlimit(resource.RLIMIT_AS, (worker.memory_info().vms + (400 << 20),) * 2)
        with pytest.raises(MachineError, match="close to the limit"):
            framework.runtime.attempt(crash)


@pytest.mark.parametrize(
    ("output", "is_machine"),
    [
        ("MXNetError: std: :bad_alloc\nwhile running node scores", True),
        ("Check failed: ret == 0 (12 vs. 0) : AlignedMallocPitch failed", True),
        ("MXNetError: Error in operator MemoryError: Shape inconsistent", False),
    ],
)
def test_mxnets_words_for_lack_of_memory_are_known(tmp_path, output, is_machine):
    assert bool(shortage(output, tmp_path)) == is_machine
