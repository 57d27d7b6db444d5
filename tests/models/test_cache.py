"""Cached weights and reference results save time, and never change a verdict."""

import shutil
import subprocess
import sys

import nets
import numpy as np
import pytest
import toy

from partcheck.commands.verify import verify
from partcheck.ir.builder import Builder
from partcheck.options import Options
from partcheck.runtime.session import Session

pytestmark = pytest.mark.mxnet
LARGE = {"data": (1, 8, 128, 128)}


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PARTCHECK_CACHE", str(tmp_path / "cache"))


def run(model, backend="default", route="bind", **options):
    """The verdict, and the kinds of work that were not taken from the cache."""
    told = []
    with Session(tell=told.append) as session:
        report = verify(session, model, Options(backend=backend, route=(route,), edges=False, **options))
    return report.verdict, {work for work in ("synthesising", "reference") if any(work in text for text in told)}


COLD, WARM = ("equivalent", {"synthesising", "reference"}), ("equivalent", set())


def test_a_second_run_reuses_the_reference_until_the_seed_changes(save):
    model = save(nets.convnet())
    assert [run(model, shape=LARGE, seed=seed) for seed in (0, 0, 1)] == [COLD, WARM, COLD]


def test_rewritten_data_is_never_served_from_the_cache(save, tmp_path):
    model, data = save(nets.convnet()), tmp_path / "data.npy"
    for seed in range(2):
        np.save(data, np.random.RandomState(seed).standard_normal(LARGE["data"]))
        assert run(model, input={"data": str(data)}) == COLD


def test_a_damaged_cache_is_a_miss(save, tmp_path):
    model = save(nets.convnet())
    run(model, shape=LARGE)
    for path in (tmp_path / "cache" / "results").iterdir():
        path.write_bytes(path.read_bytes()[:100])
    assert run(model, shape=LARGE) == COLD


def test_a_rebuilt_mxnet_never_gets_a_stale_result(save, tmp_path):
    installed, library = toy.mxnet_folder() / "libmxnet.so", tmp_path / "libmxnet.so"
    shutil.copy2(installed, library)
    env = {"MXNET_LIBRARY_PATH": str(library), "LD_LIBRARY_PATH": str(installed.parent)}
    model = save(nets.convnet())
    assert [run(model, shape=LARGE, env=env) for _ in range(2)] == [COLD, WARM]
    shutil.copy2(installed, library)  # The same path, size and modification time.
    assert run(model, shape=LARGE, env=env) == COLD


def test_a_rebuilt_backend_never_gets_a_stale_result(save, tmp_path):
    b = Builder()
    hidden = b.op("FullyConnected", "hidden", b.data("data", (64, 512)), num_hidden=512)
    model = save(b.graph(b.op("LeakyReLU", "leaky", hidden, act_type="leaky", slope=0.1)))
    options = {"backend": "toy", "route": "optimize_for", "library": (str(toy.compile_toy(tmp_path)),)}
    assert run(model, **options) == COLD
    toy.compile_toy(tmp_path, "attribute")
    assert run(model, **options) == ("different", COLD[1])


def test_two_commands_can_share_a_cache(save):
    command = [
        sys.executable,
        "-m",
        "partcheck",
        "verify",
        save(nets.convnet()),
        "--backend",
        "default",
        "--route",
        "bind",
    ]
    both = [subprocess.Popen(command, stdout=subprocess.DEVNULL) for _ in range(2)]
    assert [process.wait() for process in both] == [0, 0]
