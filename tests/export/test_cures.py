"""Each row of the table: MXNet's exporter fails on its example, and the cure is proved right."""

from pathlib import Path

import numpy as np
import pytest

from partcheck.ir.builder import Builder
from partcheck.ir.graph import Tensor
from partcheck.worker.export.cures import ANY, CURES


def op_of(cure):
    return cure.example.op or cure.ops.split()[0]


def graph_of(cure):
    b, example = Builder(), cure.example
    dtypes = [example.dtype if "float" in example.dtype else "float32"] * (len(example.shapes) - 1) + [example.dtype]
    inputs = [b.data(f"in{slot}", *form) for slot, form in enumerate(zip(example.shapes, dtypes))]
    result = b.op(op_of(cure), "guilty", *inputs, **example.attrs)
    if example.then:
        return b.graph(b.op(example.then, "reader", result))
    if not inputs:
        return b.graph(b.op("broadcast_add", "sum", result, b.data("data", (2, 1))))
    return b.graph(result, *[Tensor(result.node, 1)] * ("state_outputs" in example.attrs))


@pytest.mark.parametrize("cure", CURES, ids=op_of)
def test_the_exporter_fails_and_the_cure_holds(cure, save, contrast, exported, tmp_path):
    model, data = save(graph_of(cure)), {"in0": tmp_path / "in0.npy"} if cure.example.data else {}
    np.save(tmp_path / "in0.npy", np.float32(cure.example.data))
    assert contrast(model, export="onnx", input=data).verdict == "different"
    report = exported(model, input=data)
    assert (report.verdict, report.findings, report.doubts) == ("equivalent", [], [])
    assert any(cure.reason in remark for remark in report.remarks)


def test_the_manual_lists_every_cure():
    page = Path(__file__).parents[2].joinpath("docs/onnx-exporter-faults.md").read_text()
    rows = [(cure.ops if cure.ops == ANY else f"`{'`, `'.join(cure.ops.split())}`", cure.reason) for cure in CURES]
    assert [row for row in rows if "| {} | {} |".format(*row) not in page] == []
