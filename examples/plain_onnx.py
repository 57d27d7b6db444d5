"""Runs a checkpoint and its ONNX file on new data, with MXNet and ONNX Runtime alone. Exits 1 if they differ.

python examples/plain_onnx.py PREFIX FILE.onnx [--length NAME=N ...]
"""

import argparse
import os
import sys
from collections.abc import Callable
from typing import Any

os.environ["MXNET_SUBGRAPH_BACKEND"] = "NONE"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import mxnet as mx
import numpy as np
import onnxruntime

Array = Any
# Of an output's largest magnitude.
LIMIT = 2e-3
# A near tie in NMS can keep another box, which then suppresses others.
MOST_STRANGERS = 0.05


def error(got: Array, expected: Array) -> float:
    return float(np.abs(got - expected).max() / (np.abs(expected).max() or 1))


def strangers(got: list[Array], expected: list[Array]) -> float:
    """The share of a detector's rows (class, score, box) that the other side has nowhere in that picture."""
    ours, theirs = (np.concatenate([a.reshape(*a.shape[:2], -1) for a in side], axis=2) for side in (expected, got))
    shares = []
    for rows, others in zip(ours, theirs):
        apart = np.abs(rows[:, None] - others[None]) / np.maximum(np.abs(rows[:, None]), 1)
        is_known, is_real = (apart < LIMIT).all(axis=2), (rows != -1).any(axis=1)
        shares.append((np.sum(~is_known.any(axis=0)) + np.sum(~is_known.any(axis=1))) / 2 / is_real.sum())
    return float(np.max(shares))


def typical(run: Callable[[], list[Array]], draws: int) -> list[Array]:
    """Returns the median of each output over this many runs."""
    return [np.median(each, axis=0) for each in zip(*(run() for _ in range(draws)))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("prefix")
    parser.add_argument("file")
    parser.add_argument("--length", nargs="+", default=[], metavar="NAME=N", help="for the free axes")
    parser.add_argument("--whole", nargs="+", default=[], metavar="INPUT=N", help="it holds whole numbers up to N")
    parser.add_argument("--draws", type=int, default=1, metavar="N", help="for a random model: compares medians")
    arguments = parser.parse_args()
    session, random = onnxruntime.InferenceSession(arguments.file), np.random.RandomState(2026)
    lengths, whole = (dict(pair.split("=") for pair in pairs) for pairs in (arguments.length, arguments.whole))
    lengths = {"height": 160, "width": 192} | lengths
    data = {}
    for port in session.get_inputs():
        shape = [n if isinstance(n, int) else int(lengths.get(n, 3)) for n in port.shape]
        values = random.randint(1, int(whole[port.name]) + 1, shape) if port.name in whole else random.randn(*shape)
        data[port.name] = values.astype(port.type[7:-1].replace("float", "float32"))
    symbol, weights, states = mx.model.load_checkpoint(arguments.prefix, 0)
    arrays = {**weights, **{name: mx.nd.array(array, dtype=array.dtype) for name, array in data.items()}}
    executor = symbol.bind(mx.cpu(), arrays, aux_states=states)
    expected, again = (
        typical(lambda: [output.asnumpy() for output in executor.forward()], arguments.draws) for _ in range(2)
    )
    got = typical(lambda: session.run(None, data), arguments.draws)
    if [each.shape for each in got] != [each.shape for each in expected]:
        sys.exit("the shapes differ")
    worst, scatter = (max(map(error, each, expected)) for each in (got, again))
    limit = max(LIMIT, 2 * scatter)
    if worst <= limit or len(got) < 3:
        print(f"error {worst:.0e}" + f", and MXNet differs from itself by {scatter:.0e}" * bool(scatter))
        sys.exit(int(not worst <= limit))
    share = strangers(got, expected)
    print(f"rows reordered, {share:.1%} unmatched")
    sys.exit(int(not share <= MOST_STRANGERS))


if __name__ == "__main__":
    main()
