"""The script that a competent user writes: bind both ways, set the weights by name, and `allclose` the outputs.

python benchmarks/baseline.py PREFIX SIDE BACKEND OP,OP,… [check | floor | bind]

`floor` runs only the candidate's two passes, and `bind` only binds the candidate, without weights.
"""

import os
import sys
from typing import Any

import mxnet as mx
import numpy as np
from mxnet.base import _LIB, c_str_array, check_call


def bind(symbol: Any, backend: str, ops: list[str], side: int) -> Any:
    os.environ["MXNET_SUBGRAPH_BACKEND"] = backend
    check_call(_LIB.MXSetSubgraphPropertyOpNames(b"default", len(ops), c_str_array(ops)))
    return symbol.simple_bind(mx.cpu(), grad_req="null", data=(1, 3, side, side))


def main(prefix: str, side: str, backend: str, ops: str, mode: str = "check") -> int:
    if mode == "bind":
        bind(mx.sym.load(f"{prefix}-symbol.json"), backend, ops.split(","), int(side))
        return 0
    symbol, arguments, aux = mx.model.load_checkpoint(prefix, 0)
    executors = [bind(symbol, each, ops.split(","), int(side)) for each in [backend, *["NONE"] * (mode == "check")]]
    for executor in executors:
        executor.copy_params_from(arguments, aux)
    agree = True
    for picture in np.random.RandomState(0).standard_normal((2, 1, 3, int(side), int(side))):
        results = [[output.asnumpy() for output in executor.forward(data=picture)] for executor in executors]
        agree &= all(np.allclose(ours, theirs, rtol=1e-3, atol=1e-5) for ours, theirs in zip(results[0], results[-1]))
    return 0 if agree else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
