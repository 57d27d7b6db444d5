"""The script that a competent user writes: quantise, run both models on two pictures, and measure the difference.

python benchmarks/quantised_baseline.py PREFIX SIDE
"""

import sys

import mxnet as mx
import numpy as np
from mxnet.contrib.quantization import quantize_model

BACKEND = "MKLDNN_QUANTIZE"


def main(prefix: str, side: str) -> None:
    pictures = np.random.RandomState(0).standard_normal((2, 1, 3, int(side), int(side))).astype("float32")
    symbol, arguments, aux = model = mx.model.load_checkpoint(prefix, 0)
    options = {"calib_mode": "naive", "quantized_dtype": "auto", "calib_data": mx.io.NDArrayIter(pictures[0])}
    small, *weights = quantize_model(symbol.get_backend_symbol(BACKEND), arguments, aux, label_names=(), **options)
    results = []
    for symbol, arguments, aux in (model, (small.get_backend_symbol(BACKEND), *weights)):
        executor = symbol.simple_bind(mx.cpu(), grad_req="null", data=pictures[0].shape)
        executor.copy_params_from(arguments, aux)
        results.append([output.asnumpy() for picture in pictures for output in executor.forward(data=picture)])
    print(max(np.abs(ours - theirs).max() for ours, theirs in zip(*results)))


if __name__ == "__main__":
    main(*sys.argv[1:])
