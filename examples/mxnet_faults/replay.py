"""Replays the defects that docs/mxnet-faults.md lists. It needs MXNet 1.9.1, onnx and onnxruntime, and no partcheck.

python examples/mxnet_faults/replay.py [NAME ...]

Exits 0 if each case shows its defect.
"""

import json
import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any

os.environ.update(OMP_NUM_THREADS="1", MXNET_SUBGRAPH_BACKEND="NONE")

import numpy as np
from cases import CASES, CRASH, FORM, VALUES, Case

MOST_OPERATORS = 6
_case: Case


def _outputs(of_reference: bool) -> list[Any] | str:
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    symbol = _case.graph()
    assert sum(node["op"] != "null" for node in json.loads(symbol.tojson(False))["nodes"]) <= MOST_OPERATORS
    try:
        return (_case.reference if of_reference else _case.run)(symbol)
    except Exception as error:
        return " ".join(f"{type(error).__name__}: {error}".split())


def _in_new_process(of_reference: bool) -> list[Any] | str:
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        try:
            return pool.submit(_outputs, of_reference).result()
        except BrokenProcessPool:
            return CRASH


def symptom(case: Case) -> str:
    """What is wrong, if anything."""
    global _case
    _case = case  # The fork takes it along. It cannot be pickled.
    expected, got = _in_new_process(of_reference=True), _in_new_process(of_reference=False)
    if isinstance(expected, str):
        raise RuntimeError(f"the reference fails: {expected}")
    if isinstance(got, str):
        return got
    forms = [[(each.shape, each.dtype.name) for each in side] for side in (got, expected)]
    if forms[0] != forms[1]:
        return f"{FORM}: {forms[0]}, and not {forms[1]}"
    errors = [np.abs(a.astype(float) - b).max() / (np.abs(b).max() or 1) for a, b in zip(got, expected)]
    return "" if np.max(errors) <= case.limit else f"{VALUES}: off by {np.max(errors):.0%} of the largest"


def main() -> int:
    names, shown = sys.argv[1:] or list(CASES), 0
    for name in names:
        seen = symptom(CASES[name])
        shows = CASES[name].symptom in seen
        print(f"{'shows ' if shows else 'MISSES'}  {name:28}  {seen[:200] or 'nothing is wrong'}", flush=True)
        shown += shows
    print(f"{shown} of {len(names)} cases show their defect.")
    return int(shown < len(names))


if __name__ == "__main__":
    sys.exit(main())
