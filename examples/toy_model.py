"""Writes toy.onnx, a model for the provider in toy_provider.cc."""

import onnx
import onnx.parser

MODEL = """
<ir_version: 8, opset_import: ["" : 17]>
toy (float[2,8] scores, float[2,8] offsets) => (float[2,8] result) {
    squashed = Tanh(scores)
    shifted = Sub(squashed, offsets)
    positive = Relu(shifted)
    result = Sigmoid(positive)
}
"""
onnx.save(onnx.parser.parse_model(MODEL), "toy.onnx")
