"""Shows, with MXNet alone, that quantised convolutions are wrong if they have groups or a signed addend.

partcheck zoo export resnet18_v1 --shape data=1,3,96,96 -o resnet
python examples/plain_int8.py resnet 96

It quantises the model on one picture, and runs the float nodes of each convolution on that convolution's own inputs.
"""

import json
import sys
from typing import Any

import mxnet as mx
import numpy as np
from mxnet.contrib.quantization import quantize_model

BACKEND = "MKLDNN_QUANTIZE"
# As a share of the range. Without VNNI, saturated sums put a sound convolution off by up to a fifth.
TOLERANCE = 1 / 3


def run(symbol: Any, arrays: dict[str, Any]) -> Any:
    return mx.nd.CachedOp(symbol)(*(arrays[name] for name in symbol.list_inputs()))


def errors(prefix: str, side: int) -> dict[str, list[float]]:
    """The worst error of each convolution, as a share of its range, by its kind."""
    picture = mx.nd.array(np.random.RandomState(0).standard_normal((1, 3, side, side)))
    symbol, *weights = mx.model.load_checkpoint(prefix, 0)
    options = {"calib_mode": "naive", "quantized_dtype": "auto", "calib_data": mx.io.NDArrayIter(picture)}
    symbol, arguments, aux = quantize_model(symbol.get_backend_symbol(BACKEND), *weights, label_names=(), **options)
    symbol, tensors = symbol.get_backend_symbol(BACKEND), dict[str, list[Any]]()
    for each, array in zip(symbol.get_internals(), run(symbol.get_internals(), {**arguments, **aux, "data": picture})):
        tensors.setdefault(each.name, []).append(array)

    def real(name: str) -> Any:
        """Codes are followed by their range."""
        return mx.nd.contrib.dequantize(*tensors[name]) if len(tensors[name]) == 3 else tensors[name][0]

    nodes, found = json.loads(symbol.tojson())["nodes"], dict[str, list[float]]()
    for node in (node for node in nodes if node["name"].startswith("quantized_sg_mkldnn_conv")):
        (inner,), sources = node["subgraphs"], [nodes[source[0]]["name"] for source in node["inputs"]]
        # The kernel takes its addend last, wherever the float nodes have it.
        addends = {source[0] for each in inner["nodes"] if each["op"] == "elemwise_add" for source in each["inputs"]}
        names = [inner["nodes"][place]["name"] for place in sorted(inner["arg_nodes"], key=addends.__contains__)]
        exact = run(mx.sym.load_json(json.dumps(inner)), dict(zip(names, map(real, sources)))).asnumpy()
        codes, low, high = (each.asnumpy() for each in tensors[node["name"]])
        peak = max(-low.item(), high.item())
        error = np.abs(real(node["name"]).asnumpy() - exact.clip(-peak, peak)).max() / peak
        conv, kind = next(each["attrs"] for each in inner["nodes"] if each["op"] == "Convolution"), "others"
        if 1 < int(conv.get("num_group", 1)) < int(conv["num_filter"]):
            kind = "grouped"
        elif addends and tensors[sources[len(names) - 1]][0].dtype == np.int8 and codes.dtype == np.uint8:
            kind = "signed addend"
        found.setdefault(kind, []).append(error)
    return found


if __name__ == "__main__":
    by_kind = errors(sys.argv[1], int(sys.argv[2]))
    for label, shares in by_kind.items():
        print(f"{label}: {len(shares)} convolutions, off by {min(shares):.1%} to {max(shares):.1%} of their range")
    sys.exit(int(max(map(max, by_kind.values())) > TOLERANCE))
