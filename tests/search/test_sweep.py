"""`sweep`."""

import json
import os
import subprocess
import sys

import msgspec
import nets
import pytest

from partcheck.formats.symbol_file import read_symbol
from partcheck.options import SearchOptions, parse_options
from partcheck.results.causes import INPUT_ORDER
from partcheck.runtime.session import Session
from partcheck.search.list_families import sweep_lists
from partcheck.search.sweep import REPEATED, sweep

SWAPPING = {"mxnet": "1.4.1", "route": "bind", "shape": nets.reordered_shapes(), "lists": 30}


def swept(session, *models, **options):
    return sweep(session, models, parse_options(SearchOptions, options))


def test_op_lists_are_distinct_seeded_and_of_every_family():
    graph = read_symbol(nets.FASTER_RCNN)
    lists, everything = sweep_lists(graph, (), 50, seed=0), len(graph.op_types())
    assert len(set(lists)) == 50
    assert lists == sweep_lists(graph, (), 50, seed=0) != sweep_lists(graph, (), 50, seed=1)
    assert {1, everything - 1, everything} <= set(map(len, lists))


def test_a_sweep_groups_failures_by_cause_with_the_smallest_list(session, save):
    (cause,) = swept(session, save(nets.reordered()), **SWAPPING).search.causes
    assert (cause.cause, cause.count, cause.finding.ops) == (INPUT_ORDER, 6, tuple(sorted(nets.REORDERING_OPS)))


@pytest.mark.parametrize("release", ["1.4.1", "1.9.1"])
def test_a_sweep_finds_the_cycle(session, save, release):
    report = swept(
        session, save(nets.crossed()), shape={"x": (2, 3), "y": (2, 3)}, static=True, route="bind", mxnet=release
    )
    assert [(c.cause, c.finding.ops) for c in report.search.causes] == [
        ("a cycle between regions", ("cos", "elemwise_mul"))
    ]


def test_lists_that_repeat_a_partition_are_skipped(session, save):
    report = swept(session, save(nets.convnet()), backend="MKLDNN", shape=nets.PICTURE, route="bind", lists=6)
    assert (report.verdict, report.search.outcomes) == ("equivalent", {"equivalent": 1, REPEATED: 5})


def test_an_interrupted_sweep_resumes_without_repeating_work(session, save):
    def interrupt(text):
        if text.startswith("binding: 20 of") and "·" not in text:
            raise KeyboardInterrupt

    model = save(nets.reordered())
    with pytest.raises(KeyboardInterrupt), Session(tell=interrupt) as interrupted:
        swept(interrupted, model, static=True, **SWAPPING)
    binds = []
    with Session(tell=binds.append) as resuming:
        resumed = swept(resuming, model, static=True, **SWAPPING)
    assert sum(text.startswith("binding") and "·" not in text for text in binds) == resumed.search.tried - 20
    afresh = swept(session, model, static=True, **SWAPPING)
    assert (resumed.search, afresh.remarks) == (afresh.search, [])


def test_a_cluster_that_loses_a_worker_gives_the_local_report(session, save, tmp_path):
    model, address_file = save(nets.reordered()), tmp_path / "scheduler.json"
    common = [
        "--scheduler-file",
        address_file,
        "--host",
        "127.0.0.1",
        "--no-dashboard",
        "--dashboard-address",
        "127.0.0.1:0",
    ]
    dask = [sys.executable, "-m", "dask"]
    quiet = {"stderr": subprocess.DEVNULL, "cwd": tmp_path, "env": os.environ | {"TMPDIR": str(tmp_path)}}
    processes = [subprocess.Popen([*dask, "scheduler", "--port", "0", *common], **quiet)]
    try:
        nets.wait_for(lambda: address_file.exists() and address_file.read_text().rstrip().endswith("}"))
        processes += [
            subprocess.Popen([*dask, "worker", "--no-nanny", "--nthreads", "1", *common], **quiet) for _ in range(2)
        ]

        def kill_one(text):
            # Once both have a session, and so both are at work.
            if text.startswith(("binding", "running")) and len(list(tmp_path.glob("partcheck-*"))) == 2:
                processes[1].kill()

        with Session(tell=kill_one) as host:
            remote = swept(host, model, scheduler=json.loads(address_file.read_text())["address"], **SWAPPING)
        assert processes[1].poll() is not None
    finally:
        for process in processes:
            process.kill()
            process.wait()
    assert msgspec.json.encode(remote) == msgspec.json.encode(swept(session, model, **SWAPPING))
