"""Shows, with MXNet alone, that `default` with the dense ops gives wrong outputs on some detectors.

partcheck zoo export yolo3_mobilenet1.0_voc -o yolo
python examples/plain_race.py yolo [gluon]
"""

import os
import sys
from typing import Any

import mxnet as mx
import numpy as np
from mxnet.base import _LIB, c_str_array, check_call

DENSE = ["Convolution", "Deconvolution", "FullyConnected", "BatchNorm", "Activation", "Pooling", "elemwise_add"]
SHAPE = (1, 3, 224, 224)
PASSES = 6
PICTURES = np.random.RandomState(0).standard_normal((PASSES, *SHAPE)).astype("float32")


def by_bind(prefix: str, partition: bool) -> list[list[Any]]:
    symbol, arguments, aux = mx.model.load_checkpoint(prefix, 0)
    os.environ["MXNET_SUBGRAPH_BACKEND"] = "default" if partition else "NONE"
    check_call(_LIB.MXSetSubgraphPropertyOpNames(b"default", len(DENSE), c_str_array(DENSE)))
    executor = symbol.simple_bind(mx.cpu(), grad_req="null", data=SHAPE)
    executor.copy_params_from(arguments, aux)
    return [[output.asnumpy() for output in executor.forward(data=picture)] for picture in PICTURES]


def by_gluon(prefix: str, partition: bool) -> list[list[Any]]:
    block = mx.gluon.SymbolBlock.imports(f"{prefix}-symbol.json", "data", f"{prefix}-0000.params")
    if partition:
        check_call(_LIB.MXSetSubgraphPropertyOpNamesV2(b"default", len(DENSE), c_str_array(DENSE)))
        block.optimize_for(mx.nd.array(PICTURES[0]), backend="default")
    return [[output.asnumpy() for output in block(mx.nd.array(picture))] for picture in PICTURES]


if __name__ == "__main__":
    run = by_gluon if "gluon" in sys.argv[2:] else by_bind
    passes = zip(run(sys.argv[1], partition=True), run(sys.argv[1], partition=False))
    wrong = sum(not all(np.array_equal(a, b, equal_nan=True) for a, b in zip(*both)) for both in passes)
    print(f"{wrong} of {PASSES} partitioned passes differ from the unpartitioned ones")
    sys.exit(bool(wrong))
