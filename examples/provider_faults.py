"""Replays the defects that docs/provider-faults.md lists, with onnx, onnxruntime and numpy alone.

python examples/provider_faults.py CPU|OpenVINO

Each case runs with default options, and on the CPU with optimisations off. Exits 0 if every case shows its defect.
"""

import os
import sys
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnx.parser
import onnxruntime

_NORM = "(float[4,4,4] x) => (y) <float two = {2}, float eps = {1e-5}, float[4] g = {1,2,3,4}, float[4] b = {0,1,0,1}>"
_SCALED = "p = Pow(d, two) v = ReduceMean<axes=[-1]>(p) e = Add(v, eps) s = Sqrt(e) n = Div(d, s) t = Mul(n, g)"
LAYER_NORM = _NORM + "{ m = ReduceMean<axes=[-1]>(x) d = Sub(x, m) " + _SCALED + " y = Add(t, b) }"
RMS_NORM = _NORM + "{ d = Neg(x) " + _SCALED + " y = Neg(t) }"
_ROWS = "(float[4,4,4] x) => (y) <float two = {2}, float eps = {1e-5}, int64[1] last = {-1}>"

#: In ONNX's text syntax, after the opset if that is not 17.
CASES = {
    "CPU": {
        "layer-norm-order": LAYER_NORM.replace("Sub(x, m)", "Sub(m, x)"),
        "layer-norm-exponent": LAYER_NORM.replace("two = {2}", "two = {4}"),
        "layer-norm-keepdims": LAYER_NORM.replace("[-1]>(x)", "[-1], keepdims=0>(x)"),
        "rms-norm-keepdims": RMS_NORM.replace("[-1]>", "[-1], keepdims=0>"),
        "skip-norm-axis": """(float[2,3,4] x, float[2,3,4] z) => (y) <float[4] g = {1,2,3,4}, float[4] b = {0,1,0,1}>
            { s = Add(x, z) y = LayerNormalization<axis=1>(s, g, b) }""",
        "transposed-vector": "(float[2,3] x, float[2] v) => (y) { t = Transpose<perm=[1,0]>(x) y = MatMul(t, v) }",
        "integer-reciprocal": "(int32[32] x, int32[32] z) => (y) <int32 one = {1}> { d = Div(one, x) y = Mul(d, z) }",
        "layer-norm-quotient": LAYER_NORM.replace("Div(d, s)", "Div(s, d)"),
        "layer-norm-base": LAYER_NORM.replace("Pow(d, two)", "Pow(two, d)"),
        "rms-norm-rank": RMS_NORM.replace("float two", "float[1,1,1,1] two"),
        "dynamic-scale-rank": """(float[2,2] x) => (y) <int8[2,2] w = {1,2,3,4}, int8 j = {0}, float[1,1,1] k = {0.1}> {
            q, s, z = DynamicQuantizeLinear(x) p = MatMulInteger(q, w, z, j) c = Cast<to=1>(p) t = Mul(s, k)
            m = Mul(c, t) y = Neg(m) }""",
        "quantised-bias-scale": """(uint8[4,2] x) => (y) <float s = {0.5}, uint8 z = {4}, int8[2,2] w = {1,2,3,4},
            float k = {0.1}, int8 j = {0}, int32[2] b = {40,-50}, float u = {0.003}> { d = DequantizeLinear(x, s, z)
            v = DequantizeLinear(w, k, j) c = DequantizeLinear(b, u) y = Gemm(d, v, c) }""",
        "resize-axes": """19 (float[1,4,4,4] x) => (y) <float[4] k = {1,1,2,3}> { t = Transpose<perm=[0,3,1,2]>(x)
            r = Resize<axes=[3,1,2,0]>(t, , k) y = Transpose<perm=[0,2,3,1]>(r) }""",
    },
    "OpenVINO": {
        "l2-norm-keepdims": _ROWS
        + "{ p = Pow(x, two) v = ReduceSum<keepdims=0>(p, last) e = Add(v, eps) s = Sqrt(e) y = Div(x, s) }",
        "softmax-keepdims": _ROWS + "{ e = Exp(x) s = ReduceSum<keepdims=0>(e, last) y = Div(e, s) }",
        "swish-rank": "(float[5,8] x) => (y) <float[1,1,1] k = {1.7}> { m = Mul(x, k) s = Sigmoid(m) y = Mul(x, s) }",
        "integer-product": "(int64[8,2] x, int64[2,8] z) => (y) <int64 k = {4}> { p = MatMul(x, z) y = Div(p, k) }",
        "left-shift": '(uint8[32] x) => (y) <uint8[1] by = {7}> { y = BitShift<direction="LEFT">(x, by) }',
        "l1-axes": "(float[2,4,2] x) => (y) { y = ReduceL1<axes=[1]>(x) }",
        "integer-dot": "(uint8[4] x) => (y) <uint8[4] w = {1,2,3,4}> { y = MatMulInteger(x, w) }",
        "dequantised-scalar": "(int32 x) => (y) <float[1] scale = {0.5}> { y = DequantizeLinear(x, scale) }",
        "normal-draws": """(float[100,1000] x) => (y) <float quartile = {0.6745}> { t = Transpose(x)
            r = RandomNormalLike(t) a = Greater(r, quartile) c = Cast<to=1>(a) y = ReduceMean(c) }""",
        "pool-last-window": """23 (float[1,1,3] x) => (y)
            { y = AveragePool<ceil_mode=1, kernel_shape=[2], pads=[1,1], strides=[2]>(x) }""",
        "log-sum-overflow": """(float[4,8] x) => (y) <float k = {100}>
            { m = Mul(x, k) y = ReduceLogSumExp<axes=[1]>(m) }""",
        "divisor-rank": """(float[3,4] x) => (y) <int64[2] i = {1,0}, float[1,1,1] k = {0.3}>
            { g = Gather<axis=1>(x, i) y = Div(g, k) }""",
        "l2-no-axes": "19 (float[8] x) => (y) { y = ReduceL2<noop_with_empty_axes=1>(x) }",
        "lrn-bias": "(float[2,2,2,2] x) => (y) { y = LRN<size=3, bias=1.5, beta=3.0>(x) }",
        "gelu-rank": """(float[3,6] x) => (y) <float[1,1,1] three = {3}, float c = {0.044715}, float k = {0.7978845},
            float one = {1}, float half = {0.5}> { p = Pow(x, three) q = Mul(p, c) a = Add(x, q) m = Mul(a, k)
            t = Tanh(m) s = Add(t, one) h = Mul(x, half) y = Mul(h, s) }""",
        "selu-zero": "(float[8] x) => (y) { y = Selu<alpha=0.0>(x) }",
        "shape-only-input": "(float[4] x, float[4] z) => (y) { s = Shape(x) c = Cast<to=1>(s) y = Add(z, c) }",
        "integer-means": "(int32[8,4,4] x) => (y) { a = ReduceMean<axes=[1]>(x) y = ReduceMean<axes=[2]>(a) }",
        "lone-sum": "(float[4,2,8,6] x) => (y) { y = Sum(x) }",
        "long-integers": "(int64[8] x) => (y) <int64 k = {5000000000}> { m = Mul(x, k) y = Abs(m) }",
    },
}


def outputs(text: str, provider: str, is_optimised: bool) -> Any:
    opset, _, graph = text.partition("(")
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset or 17}]> case ({graph}')
    options, random, feeds = onnxruntime.SessionOptions(), np.random.default_rng(0), {}
    options.log_severity_level = 4
    if not is_optimised:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    for each in model.graph.input:
        kind = each.type.tensor_type
        dtype, shape = onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type), [d.dim_value for d in kind.shape.dim]
        feeds[each.name] = np.asarray(
            random.normal(size=shape) if dtype.kind == "f" else random.integers(1, 9, shape), dtype
        )
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, [f"{provider}ExecutionProvider"])
    assert session.get_providers()[0].startswith(provider), f"This build has no {provider}."
    return session.run(None, feeds)[0]


def symptom(text: str, provider: str) -> str:
    got, expected = outputs(text, provider, is_optimised=True), outputs(text, "CPU", is_optimised=False)
    if got.shape != expected.shape:
        return f"shape {got.shape}, and not {expected.shape}"
    error = np.abs(got.astype(float) - expected).max() / np.abs(expected).max()
    return "" if error <= 0.03 else f"off by {error:.0%} of the largest value"


if __name__ == "__main__":
    seen = {name: symptom(text, sys.argv[1]) for name, text in CASES[sys.argv[1]].items()}
    print(*(f"{'shows ' if told else 'MISSES'}  {name:22}  {told}" for name, told in seen.items()), sep="\n")
    sys.exit(not all(seen.values()))
