"""The script that a competent user writes: bind both ways, set the weights by name, and `allclose` the outputs.

python benchmarks/baseline.py PREFIX SIDE BACKEND OP,OP,… [check | floor | bind | FOLDER]

`floor` runs only the candidate's two passes, and `bind` only binds the candidate, without weights. A folder
gives the pictures to check on.
"""

import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import mxnet as mx
import numpy as np
from mxnet.base import _LIB, c_str_array, check_call


def bind(symbol: Any, backend: str, ops: list[str], side: int) -> Any:
    os.environ["MXNET_SUBGRAPH_BACKEND"] = backend
    check_call(_LIB.MXSetSubgraphPropertyOpNames(b"default", len(ops), c_str_array(ops)))
    return symbol.simple_bind(mx.cpu(), grad_req="null", data=(1, 3, side, side))


def pictures(folder: Path, side: int) -> Iterator[Any]:
    from PIL import Image

    for path in sorted(folder.iterdir()):
        pixels = np.asarray(Image.open(path).resize((side, side), Image.Resampling.BILINEAR), "float32")
        yield np.moveaxis((pixels - (123.675, 116.28, 103.53)) / (58.395, 57.12, 57.375), 2, 0)[None]


def main(prefix: str, side: str, backend: str, ops: str, mode: str = "check") -> int:
    if mode == "bind":
        bind(mx.sym.load(f"{prefix}-symbol.json"), backend, ops.split(","), int(side))
        return 0
    symbol, arguments, aux = mx.model.load_checkpoint(prefix, 0)
    executors = [bind(symbol, each, ops.split(","), int(side)) for each in [backend, *["NONE"] * (mode != "floor")]]
    for executor in executors:
        executor.copy_params_from(arguments, aux)
    agree = True
    drawn = np.random.RandomState(0).standard_normal((2, 1, 3, int(side), int(side)))
    for picture in drawn if mode in ("check", "floor") else pictures(Path(mode), int(side)):
        results = [[output.asnumpy() for output in executor.forward(data=picture)] for executor in executors]
        agree &= all(np.allclose(ours, theirs, rtol=1e-3, atol=1e-5) for ours, theirs in zip(results[0], results[-1]))
    return 0 if agree else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
