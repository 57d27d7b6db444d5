import itertools
import os
import subprocess
import sys

import hypothesis
import pytest
from toy import compile_toy

from partcheck.commands.compare import compare
from partcheck.commands.verify import verify
from partcheck.formats.checkpoint import save_checkpoint
from partcheck.ir.blob import Blob
from partcheck.options import CompareOptions, Options, parse_options
from partcheck.privacy import NO_TELEMETRY
from partcheck.runtime.session import Session

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
hypothesis.settings.load_profile("seeded")
# With one thread, jobs are forked and need no import of their own. One test covers the other way.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ.update(NO_TELEMETRY)  # Some tests import ONNX Runtime themselves.
LIMIT_S = 60


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if {"session", "cli"} & set(item.fixturenames):
            item.add_marker(pytest.mark.mxnet)


@pytest.fixture(autouse=True)
def only_marked_tests_start_mxnet(request, monkeypatch):
    if not request.node.get_closest_marker("mxnet"):
        monkeypatch.setattr(Session, "supervisor", lambda *_: pytest.fail("Mark this test with pytest.mark.mxnet."))


@pytest.fixture(scope="session")
def session():
    with Session() as shared:
        yield shared


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    """The example backend, compiled."""
    return compile_toy(tmp_path_factory.mktemp("toy"))


@pytest.fixture
def save(tmp_path):
    """Writes a graph, with any weights, and returns its symbol file."""
    numbers = itertools.count()

    def save(graph, **weights):
        blobs = {name: Blob.of(array) for name, array in weights.items()}
        return str(save_checkpoint(str(tmp_path / f"model{next(numbers)}"), graph, blobs, ())[0])

    return save


@pytest.fixture
def check(session, save):
    """Verifies a graph with real MXNet."""

    def check(graph, backend="default", weights=None, **options):
        return verify(
            session,
            save(graph, **weights or {}),
            parse_options(Options, {"backend": backend, "timeout": LIMIT_S, **options}),
        )

    return check


@pytest.fixture
def cli(tmp_path):
    def cli(*arguments, **env):
        command = [sys.executable, "-m", "partcheck", *map(str, arguments)]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, env=os.environ | env)
        assert "-v" in arguments or "Traceback" not in done.stderr
        return done

    return cli


@pytest.fixture
def contrast(session):
    """Compares two models, or one on two builds, with real MXNet."""

    def contrast(reference, candidate=None, **options):
        return compare(session, reference, candidate, parse_options(CompareOptions, {"timeout": LIMIT_S, **options}))

    return contrast
