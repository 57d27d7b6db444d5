"""Runs small graphs on one release. As a script, this is the half that runs under the release's own Python."""

from __future__ import annotations

import os
import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

RELEASES = tuple("1.0.0 1.1.0 1.2.1 1.3.1 1.4.1 1.5.1 1.6.0 1.7.0 1.8.0 1.9.1 2.0.0b1".split())
#: A symbol's JSON, and an array for each of its variables.
Job = tuple[str, Mapping[str, Any]]
#: The outputs, or why there are none.
Outcome = list[Any] | str

# A fork for each job is slow, and one for all of them lets a stray write spoil the rest.
_JOBS_PER_FORK = 20
_SECONDS_PER_JOB = 5


def agree(first: Outcome, second: Outcome) -> bool:
    """Whether both ran, and differ by no more than rounding."""
    if isinstance(first, str) or isinstance(second, str):
        return False
    return len(first) == len(second) and all(
        (a.shape, a.dtype) == (b.shape, b.dtype) and np.allclose(a, b, rtol=1e-4, atol=1e-4, equal_nan=True)
        for a, b in zip(first, second)
    )


def run_jobs(release: str, jobs: Sequence[Job]) -> list[Outcome]:
    # Imported here because a release's own Python lacks partcheck.
    from partcheck.runtime.builds import BuildSpec, find_python

    python = find_python(BuildSpec(release), lambda message: print(message, file=sys.stderr))
    # NaiveEngine raises at the call, where the threaded engine of old releases aborts.
    env = {"OMP_NUM_THREADS": "1", "MXNET_ENGINE_TYPE": "NaiveEngine"}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "jobs").write_bytes(pickle.dumps(jobs))
        done = subprocess.run([python, __file__], cwd=folder, env=os.environ | env, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"{python} cannot run MXNet: {done.stderr[-400:]}")
        return [pickle.loads(Path(folder, str(number)).read_bytes()) for number in range(len(jobs))]


def _forward(mx: Any, text: str, feeds: Mapping[str, Any]) -> Outcome:
    try:
        symbol = (mx.sym.fromjson if hasattr(mx.sym, "fromjson") else mx.sym.load_json)(text)
        args, aux = (
            {name: mx.nd.array(feeds[name], dtype=feeds[name].dtype) for name in names}
            for names in (symbol.list_arguments(), symbol.list_auxiliary_states())
        )
        bind = symbol._bind if hasattr(symbol, "_bind") else symbol.bind
        executor = bind(mx.cpu(), args, grad_req="null", aux_states=aux)
        return [output.asnumpy() for output in executor.forward(is_train=False)]
    except Exception as error:
        return " ".join(str(error).split("Stack trace")[0].split())[-160:]


def _serve() -> None:
    import mxnet as mx

    release = tuple(int(part) for part in mx.__version__.split(".")[:2])
    os.environ.pop("MXNET_SUBGRAPH_BACKEND", None)
    if release >= (1, 6):
        os.environ["MXNET_SUBGRAPH_BACKEND"] = "NONE"
    if release >= (2, 0):
        mx.npx.reset_np()
    jobs, start = pickle.loads(Path("jobs").read_bytes()), 0
    while start < len(jobs):
        batch = range(start, min(start + _JOBS_PER_FORK, len(jobs)))
        if not (child := os.fork()):
            for number in batch:
                signal.alarm(_SECONDS_PER_JOB)
                Path("partial").write_bytes(pickle.dumps(_forward(mx, *jobs[number])))
                os.rename("partial", str(number))
            os._exit(0)
        os.waitpid(child, 0)
        start = next((number for number in batch if not Path(str(number)).exists()), batch.stop)
        # Only a job that dies first in its fork is surely to blame. A later one gets a fresh fork.
        if start == batch.start:
            Path(str(start)).write_bytes(pickle.dumps("crashed or hung"))
            start += 1


if __name__ == "__main__":
    _serve()
